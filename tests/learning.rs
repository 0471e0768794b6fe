//! The loop from decisions to a model, and from a model to decisions.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use dunlin_client::Client;
use dunlin_inference::{BUILT_IN, Runtime};
use dunlin_learning::{DualNetwork, onnx};
use dunlin_policy::features::{CONTRACT, FEATURES};
use dunlin_policy::{ACTIONS, Model, Seed};
use dunlin_protocol::log::{Choice, Labelled, Sample};
use dunlin_protocol::message::Publish;
use dunlin_transport::blobs::Blobs;
use dunlin_transport::{Role, Store, feed};
use rand::RngExt;
use serde_json::Value;

use crate::support::*;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Runtime::load(Path::new(Home::new().json("setup")["onnxruntime"].as_str().unwrap())).unwrap()
});

fn random_rows(count: usize) -> Vec<f32> {
    Seed(1).stream("rows").random_iter().take(count * FEATURES).collect()
}

fn random_samples() -> Vec<Sample> {
    let sample = |(number, row): (usize, &[f32])| {
        let action = (row[0] * ACTIONS as f32) as u8;
        let choice = Choice {
            contract: CONTRACT,
            features: row.to_vec(),
            legal: !0,
            action,
            probability: 1.0,
            explored: true,
        };
        Sample { choice, goodness: (number % 3 > 0).into() }
    };
    random_rows(400).chunks(FEATURES).enumerate().map(sample).collect()
}

fn small_model() -> DualNetwork {
    DualNetwork::untrained(&mut Seed(1).stream("weights"))
}

/// A cluster whose trainer has these settings, and whose nodes log every task.
fn learning_cluster(trainer: &str) -> Cluster {
    let home =
        Home::new().with("trainer", trainer).with("agent", "trace_rate = 1.0\nexplore_rate = 0.2");
    let rows: String = (0..300).map(|task| format!("{},0.01,{}\n", task, 1 + task % 2)).collect();
    home.write("trace.csv", format!("arrival,duration,cpus\n{rows}"));
    Cluster::start_in(home, "--agents 3 --cpus 2")
}

fn replay(cluster: &Cluster) -> Value {
    cluster.json("replay trace.csv --load 0.5")
}

fn await_model(cluster: &Cluster, version: impl Into<Value> + Copy) {
    eventually(|| cluster.rows("nodes").iter().all(|node| node["model"] == version.into()));
}

fn states(cluster: &Cluster) -> Vec<Value> {
    cluster.rows("model list").iter().map(|model| model["state"].clone()).collect()
}

#[test]
fn the_exported_graph_gives_the_trainers_outputs() {
    let mut model = onnx::import(BUILT_IN).unwrap();
    assert!(onnx::export(&model) == BUILT_IN);
    let mut loaded = RUNTIME.open(&onnx::export(&model)).unwrap();
    for rows in [1, 64].map(random_rows) {
        let (mut expected, mut scores) = (Vec::new(), Vec::new());
        model.score(&rows, &mut expected).unwrap();
        loaded.score(&rows, &mut scores).unwrap();
        assert_eq!(scores.len(), expected.len());
        assert!(scores.iter().zip(&expected).all(|(ours, theirs)| (ours - theirs).abs() < 1e-5));
        assert!(
            expected.iter().any(|score| *score > 1.2 / ACTIONS as f32),
            "a uniform output would prove little"
        );
    }
}

#[test]
fn a_model_of_contract_1_is_imported_and_decides_and_training_goes_on_from_it() {
    let cluster = learning_cluster("interval = \"1h\"");
    let file = include_bytes!("stored/model-contract-1.onnx");
    cluster.write("old.onnx", file);
    cluster.text("model import old.onnx");
    cluster.text("model pin 1");
    await_model(&cluster, 1);
    assert!(replay(&cluster)["counters"]["by_model"].as_u64() > Some(0));
    cluster.text("model export 1 out.onnx");
    assert!(std::fs::read(cluster.path("out.onnx")).unwrap() == file);
    eventually(|| {
        replay(&cluster);
        cluster.output("model train").status.success()
    });
    assert_eq!(cluster.json("model show")["origin"]["source"], "trained");
}

#[test]
fn a_slow_node_is_found_and_named_and_a_small_job_then_avoids_it() {
    let cluster = Cluster::start("--agents 4 --cpus 2");
    let task = "--wait -- sh -c 'case $DUNLIN_NODE in node-2) sleep 0.6;; *) sleep 0.06;; esac'";
    eventually(|| {
        cluster.submit(&format!("--array 1-60 {task}"));
        cluster.json("model show")["learnt"]["speeds"][0]["node"] == "node-2"
    });
    assert!(cluster.text("model show").contains("times as long on node-2"));
    eventually(|| {
        let job = cluster.submit(&format!("--array 1-12 {task}"));
        cluster.rows(&format!("tasks {job}")).iter().all(|task| task["node"] != "node-2")
    });
}

#[test]
fn a_model_trained_on_the_clusters_own_log_is_swapped_in_everywhere() {
    let cluster = learning_cluster("interval = \"1h\"");
    let agents: Vec<_> = cluster.rows("nodes").iter().map(|node| node["id"].clone()).collect();
    eventually(|| {
        replay(&cluster);
        cluster.output("model train").status.success()
    });
    cluster.text("model rollout 1");
    await_model(&cluster, 1);
    assert!(replay(&cluster)["counters"]["by_model"].as_u64() > Some(0));
    let job = cluster.submit("--wait -- true");
    let step = &cluster.json(&format!("tasks {job}"))["path"][0];
    assert!(step["model"] == 1 && step["score"].as_f64() > Some(0.0), "{step}");
    assert!(cluster.rows("nodes").iter().map(|node| &node["id"]).eq(&agents), "no agent restarted");

    assert_eq!(cluster.json("model train")["version"], 2);
    cluster.text("model rollout 2");
    let _late = cluster.spawn("agent --name latecomer", "late.log");
    eventually(|| cluster.rows("nodes").len() == 4);
    await_model(&cluster, 2);

    cluster.text("model rollback");
    await_model(&cluster, 1);
    assert_eq!(states(&cluster), ["retired", "active", "retired"]);
    cluster.text("model rollout 2");
    await_model(&cluster, 2);
}

#[tokio::test]
async fn the_trainer_rests_at_its_target_and_resumes_above_it() {
    let cluster = learning_cluster("interval = \"20ms\"\ntarget_p99 = \"5ms\"");
    let feed = feed::samples(&cluster.join(Role::Labeller).await).await.unwrap();
    // Delays from before a trainer started do not count, so one that is still starting may miss some.
    let report = async |millis, until: &str, times| {
        while cluster.read("dev.log").matches(until).count() < times {
            feed.append(&Labelled {
                samples: Vec::new(),
                delays: vec![Duration::from_millis(millis); 100],
            })
            .await;
        }
    };
    feed.append(&Labelled { samples: random_samples(), delays: Vec::new() }).await;

    report(5, "resting", 1).await;
    assert_eq!(states(&cluster), ["active"]);
    report(6, "over the target of 5ms", 1).await;
    eventually(|| states(&cluster).len() > 1);
    report(5, "resting", 2).await;
}

#[tokio::test]
async fn a_bad_model_is_refused_and_the_old_one_stays() {
    let cluster = Cluster::start("--agents 2");
    let bus = cluster.join(Role::Trainer).await;
    let publish = async |file: Vec<u8>| {
        let file = Blobs::new(&bus, Store::MODELS).await.put(file.into()).await.unwrap();
        Client::over(bus.clone())
            .request(&Publish { file, origin: Default::default(), objection: None })
            .await
            .unwrap()
            .version
    };
    let sound = onnx::export(&small_model());
    cluster.text(&format!("model rollout {}", publish(sound.clone()).await));
    await_model(&cluster, 1);

    let mut giving_nan = small_model();
    giving_nan.lambda = f32::NAN;
    let renamed = |from: &[u8], to: &[u8]| {
        let mut file = sound.clone();
        while let Some(at) = file.windows(from.len()).position(|window| window == from) {
            file[at..at + to.len()].copy_from_slice(to);
        }
        file
    };
    for (file, cause) in [
        (sound[..sound.len() / 2].to_vec(), "not a usable ONNX model"),
        (onnx::export(&giving_nan), "NaN"),
        (renamed(b"features", b"feathers"), "does not map `features`"),
        (renamed(b"dunlin.contract", b"dunlin.contrast"), "metadata is missing"),
    ] {
        cluster.write("bad.onnx", &file);
        cluster.fails("model import bad.onnx", 2, cause);
        let version = publish(file).await as usize;
        eventually(|| states(&cluster)[version] == "rejected");
        assert!(
            cluster.rows("model list")[version]["reason"].as_str().unwrap().contains(cause),
            "{cause}"
        );
        assert!(
            states(&cluster)[1] == "active"
                && cluster.rows("nodes").iter().all(|node| node["model"] == 1)
        );
    }

    assert_eq!(cluster.text("run -- echo fine"), "fine\n");
}

/// The built-in model turned upside down, which is valid and takes the worst action.
fn perverse_model() -> Vec<u8> {
    let mut model = onnx::import(BUILT_IN).unwrap();
    model.lambda = -10.0;
    onnx::export(&model)
}

#[test]
fn a_bad_model_fails_the_offline_check_and_if_forced_is_rolled_back_unaided() {
    let cluster = learning_cluster("interval = \"1h\"");
    await_model(&cluster, 0);
    cluster.write("bad.onnx", perverse_model());
    eventually(|| {
        replay(&cluster);
        cluster.json("model import bad.onnx")["state"] == "rejected"
    });
    assert!(cluster.text("model show").contains("did not beat model 0 on held-back decisions"));

    assert_eq!(cluster.json("model import --force bad.onnx")["state"], "canary");
    eventually(|| {
        assert_eq!(replay(&cluster)["finished"], 300);
        cluster.json("model show")["state"] != "canary"
    });
    let model = cluster.json("model show");
    assert_eq!(model["reason"], "rolled back: it did worse as a canary");
    assert!(model["canary"]["candidate"].as_f64() > model["canary"]["active"].as_f64(), "{model}");
    await_model(&cluster, 0);
}

#[test]
fn a_model_is_exported_as_it_was_imported_and_a_pin_keeps_it_from_trial() {
    let cluster = Cluster::start("");
    cluster.text("model export 0 built-in.onnx");
    assert!(std::fs::read(cluster.path("built-in.onnx")).unwrap() == BUILT_IN);

    assert_eq!(cluster.json("model pin")["pinned"], true);
    cluster.write("in.onnx", perverse_model());
    assert_eq!(cluster.json("model import in.onnx")["reason"], "another version was pinned");
    cluster.text("model export 1 out.onnx");
    assert!(std::fs::read(cluster.path("out.onnx")).unwrap() == perverse_model());
    cluster.text("model pin 1");
    await_model(&cluster, 1);
}
