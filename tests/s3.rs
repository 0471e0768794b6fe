//! The durable store on S3, with SeaweedFS as the server.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use dunlin_client::Client;
use dunlin_protocol::ObjectId;
use dunlin_protocol::api::{Binary, GetSetup, ReadPiece, WritePiece};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::support::*;

const BUCKET: &str = "bucket";
const KEY: &str = "s3_access_key = 'tester'\ns3_secret_key = 'secret'";
/// SeaweedFS's servers. Each has one port for HTTP, and one for gRPC.
const SERVERS: [&str; 4] = ["master", "volume", "filer", "s3"];

/// An S3 server on loopback, with one bucket.
struct Seaweed {
    /// First, so that it stops before its folder is deleted.
    server: Process,
    _folder: Home,
    ports: [[u16; 2]; 4],
}

impl Seaweed {
    async fn start() -> Self {
        let folder = Home::new();
        let credentials = [json!({ "accessKey": "tester", "secretKey": "secret" })];
        let user = json!({ "name": "tester", "credentials": credentials, "actions": ["Admin"] });
        folder.write("s3.json", json!({ "identities": [user] }).to_string());
        let free = SERVERS.map(|_| [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()));
        let ports = free.map(|pair| pair.map(|socket| socket.local_addr().unwrap().port()));

        let mut weed = Command::new("weed");
        weed.args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"])
            .args(["-master.telemetry=false", "-master.peers=none"])
            .args(["-master.volumeSizeLimitMB=64", "-volume.preStopSeconds=0"])
            .args(["-volume.minFreeSpace=0", "-filer.localSocket=filer.sock"])
            .args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock"]);
        for (server, [http, grpc]) in SERVERS.iter().zip(ports) {
            weed.args([format!("-{server}.port={http}"), format!("-{server}.port.grpc={grpc}")]);
        }
        weed.current_dir(folder.path("")).stdout(Stdio::null());
        let server =
            Process(weed.stderr(File::create(folder.path("log")).unwrap()).spawn().unwrap());
        let [_, _, [filer, _], [s3, _]] = ports;
        eventually(|| TcpStream::connect(("127.0.0.1", s3)).is_ok());

        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let creation = client.post(format!("http://127.0.0.1:{filer}/buckets/{BUCKET}/")).send();
        creation.await.unwrap().error_for_status().unwrap();
        Self { server, _folder: folder, ports }
    }

    /// The controller's settings, apart from the key.
    fn settings(&self, prefix: &str) -> String {
        let [.., [port, _]] = self.ports;
        format!(
            "object_store = 's3://{BUCKET}/{prefix}'\ns3_endpoint = 'http://127.0.0.1:{port}'\n"
        )
    }
}

impl Drop for Seaweed {
    fn drop(&mut self) {
        let _ = self.server.0.kill();
        // It has no option to put these sockets anywhere else.
        for (server, [_, grpc]) in SERVERS.iter().zip(self.ports) {
            let _ = fs::remove_file(format!("/tmp/seaweedfs-{server}-grpc-{grpc}.sock"));
        }
    }
}

/// The lines of a file that takes two pieces.
fn numbers(first: u32) -> String {
    (first..=150_000).map(|number| format!("{number}\n")).collect()
}

/// Runs a job that fetches those lines.
fn store_numbers(cluster: &Cluster, first: u32) {
    cluster.submit(&format!("--wait --fetch data -- sh -c 'seq {first} 150000 > data'"));
}

fn fetched(cluster: &Cluster, job: u32) -> String {
    let row = cluster.json(&format!("fetch {job} --into fetched-{job}"));
    cluster.read(row["file"].as_str().unwrap())
}

/// Stores an object that no job names, so that the controller is soon to delete it.
async fn store_unwanted(cluster: &Cluster, text: &'static str) -> ReadPiece {
    let object = ObjectId::of(text.as_bytes());
    let write = WritePiece { object, piece: 0, data: Binary(text.into()) };
    connect(cluster).await.request(&write).await.unwrap();
    ReadPiece { object, piece: 0 }
}

async fn connect(cluster: &Cluster) -> Client {
    Client::connect(&cluster.credentials("client")).await.unwrap()
}

#[tokio::test]
async fn a_cluster_moves_to_s3_and_shares_its_prefix_without_losing_an_object() {
    let s3 = Seaweed::start().await;
    let on_s3 = s3.settings("shared") + KEY;
    let cluster = Cluster::start("");
    store_numbers(&cluster, 1);
    let in_jetstream = store_unwanted(&cluster, "left in JetStream").await;

    let home = cluster.stop().with("controller", &format!("{on_s3}\nresults_size = '64MiB'"));
    let cluster = Cluster::start_in(home, "");
    let neighbour = Cluster::start_in(Home::new().with("controller", &on_s3), "");
    store_numbers(&neighbour, 3);
    store_numbers(&cluster, 2);
    let client = connect(&cluster).await;
    let on_s3_only = store_unwanted(&cluster, "left on S3").await;
    let setup = client.request(&GetSetup {}).await.unwrap();
    assert_eq!(setup.results_budget, 64 << 20);
    assert!(cluster.text("doctor").contains("it is in s3://bucket/shared/dunlin-"));
    assert_eq!(client.request(&on_s3_only).await.unwrap().data.0, "left on S3");

    // A successor knows only what it finds in the two stores.
    let (cluster, neighbour) = (Cluster::start_in(cluster.stop(), ""), neighbour.stop());
    let client = connect(&cluster).await;
    for unwanted in [in_jetstream, on_s3_only] {
        let deleted = async {
            loop {
                match client.request(&unwanted).await {
                    Ok(_) => sleep(Duration::from_millis(100)).await,
                    Err(error) => break error,
                }
            }
        };
        assert!(timeout(Duration::from_mins(2), deleted).await.unwrap().is_expired());
    }
    assert!(fetched(&cluster, 1) == numbers(1) && fetched(&cluster, 2) == numbers(2));
    assert!(fetched(&Cluster::start_in(neighbour, ""), 1) == numbers(3));

    let mut home = cluster.stop();
    let folder =
        setup.results_store.split(['/', ' ']).find(|it| it.starts_with("dunlin-")).unwrap();
    for (settings, remedy) in [
        (String::new(), format!("--abandon-objects {folder}")),
        (s3.settings("other") + KEY, format!("--abandon-objects {folder}")),
        (s3.settings("other") + &KEY.replace("'secret'", "'wrong'"), "a key that may".into()),
        (s3.settings("shared") + "s3_access_key = 'tester'", "needs a key for S3".into()),
    ] {
        home = home.with("controller", &settings);
        home.fails("dev --agents 0", 1, &remedy);
    }
    let home = home.with("controller", &format!("abandon_objects = '{folder}'"));
    let cluster = Cluster::start_in(home, "");
    assert!(fetched(&cluster, 1) == numbers(1));
    assert!(!cluster.output("fetch 2").status.success());
}
