//! What is stored: for how long, and what is left of it after damage.

use std::fs;
use std::path::{Path, PathBuf};

use dunlin_client::Client;
use dunlin_client::api::{Data, Upload};
use dunlin_transport::blobs::Blobs;
use dunlin_transport::{Clock, Role, Store};

use crate::support::*;

#[tokio::test]
async fn jobs_expire_with_their_output_and_an_unfinished_one_outlasts_them_all() {
    let settings = "keep_jobs = \"1s\"\njournal_size = \"1M\"";
    let cluster = Cluster::start_in(Home::new().with("controller", settings), "--cpus 3");
    let old = cluster.submit("--wait -- seq 100000");
    let jetstream = async_nats::jetstream::new(cluster.join(Role::Controller).await.nats().clone());
    eventually(|| cluster.output(&format!("status {old}")).status.code() == Some(2));
    cluster.fails(&format!("logs {old}"), 2, "no longer kept");
    while jetstream.get_stream("DUNLIN_OUTPUT").await.unwrap().cached_info().state.messages > 0 {
        cluster.text("jobs");
    }

    let lasting = cluster
        .submit(&format!("--array 1-2 -- sh -c 'echo {{index}}; [ {{index}} = 1 ] || {AWAIT_GO}'"));
    // Three times the journal's budget.
    for _ in 0..15 {
        eventually(|| cluster.output("submit --array 1-15 --wait -- seq 3000").status.success());
        eventually(|| cluster.rows("jobs").len() <= 2);
    }
    let cluster = Cluster::start_in(cluster.stop(), "");
    assert_eq!(cluster.text(&format!("logs {lasting} --task 1")), "1\n");
    cluster.write("go", "");
    cluster.text(&format!("wait {lasting}"));
}

#[tokio::test]
async fn a_full_store_of_uploads_refuses_at_once_until_those_that_are_not_wanted_go() {
    let cluster = Cluster::start("");
    let bus = cluster.join(Role::Controller).await;
    let jetstream = async_nats::jetstream::new(bus.nats().clone());
    let mut stream = jetstream.get_stream(Store::VALUES.name).await.unwrap();
    let mut config = stream.info().await.unwrap().config.clone();
    config.max_bytes = 7 << 19;
    jetstream.update_stream(config).await.unwrap();

    let values = Blobs::new(&bus, Store::VALUES).await;
    let put = async || values.put(vec![7; 1 << 20].into()).await.unwrap();
    let (wanted, unwanted) = (put().await, put().await);
    let (time, recent) = (Clock::start_at_date().now(), put().await);
    let client = Client::connect(&cluster.credentials("client")).await.unwrap();
    let upload = |id| Upload { id, offset: 0, keep: true, data: Data(vec![0; 700 << 10].into()) };
    let refusal = client.request(&upload(1)).await.unwrap_err();
    assert!(refusal.to_string().contains("is full; it makes room"));

    values.discard_before(time, &[wanted.id].into()).await.unwrap();
    for (blob, is_kept) in [(wanted, true), (unwanted, false), (recent, true)] {
        assert_eq!(values.get(blob).await.unwrap().is_some(), is_kept);
    }
    client.request(&upload(2)).await.unwrap();
}

#[test]
fn what_is_intact_of_a_damaged_store_loads_and_the_damage_is_reported() {
    let damages: [fn(&mut Vec<u8>); 2] = [
        |bytes| bytes.truncate(bytes.len() * 3 / 4),
        |bytes| {
            let start = bytes.len() * 3 / 4;
            bytes[start..].iter_mut().take(64).for_each(|byte| *byte = 0);
        },
    ];
    for damage in damages {
        let cluster = Cluster::start("");
        (0..8).for_each(|_| drop(cluster.submit("--wait -- seq 9000")));
        let (logs, home) = (cluster.text("logs 1"), cluster.stop());
        for block in blocks(&home.path("home/data")) {
            let mut bytes = fs::read(&block).unwrap();
            damage(&mut bytes);
            fs::write(block, bytes).unwrap();
        }

        let cluster = Cluster::start_in(home, "");
        assert_eq!(cluster.text("logs 1"), logs);
        assert!(
            cluster.read("dev.log").contains("the journal is damaged"),
            "{}{}",
            cluster.read("dev.log"),
            cluster.read("home/nats.log")
        );
        assert_eq!(cluster.text("run -- echo fine"), "fine\n");
        let last = cluster.json("status last")["job"].as_str().unwrap().parse::<u64>().unwrap();
        assert!(last > 8, "the id {last} was issued twice");
        let doctor = cluster.output("doctor");
        let said = String::from_utf8_lossy(&doctor.stdout);
        assert!(!doctor.status.success() && said.contains("--accept-damage"), "{said}");
    }
}

/// The files in which JetStream keeps messages.
fn blocks(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.flat_map(|path| if path.is_dir() { blocks(&path) } else { vec![path] });
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "blk")).collect()
}
