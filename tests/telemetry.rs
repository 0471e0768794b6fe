//! Metrics, traces, logs and readiness, as a collector on this machine sees them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;

use axum::Router;
use axum::body::Bytes;
use axum::routing::post;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

const SERVICES: [&str; 5] = ["controller", "agent", "log-collector", "labeller", "trainer"];

/// An OTLP endpoint, and the bodies of the traces and of the metrics that it gets.
fn collector() -> (String, [mpsc::Receiver<Bytes>; 2]) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, mut routes) = (format!("http://{}", listener.local_addr().unwrap()), Router::new());
    let bodies = ["/v1/traces", "/v1/metrics"].map(|path| {
        let (sender, receiver) = mpsc::channel();
        routes = std::mem::take(&mut routes)
            .route(path, post(async move |body: Bytes| drop(sender.send(body))));
        receiver
    });
    listener.set_nonblocking(true).unwrap();
    std::thread::spawn(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), routes).await
        })
    });
    (url, bodies)
}

#[test]
fn one_trace_follows_a_task_through_the_controller_and_two_agents() {
    let (url, [traces, metrics]) = collector();
    let settings = |role| {
        format!(
            "otlp_endpoint = '{url}'\n{}",
            if role == "controller" { "span_one_in = 1" } else { "" }
        )
    };
    let home =
        SERVICES.into_iter().fold(Home::new(), |home, role| home.with(role, &settings(role)));
    let cluster = Cluster::start_in(home, "--agents 2 --cpus 1");
    eventually(|| {
        let job = cluster.submit("--array 1-20 --policy heuristic --wait -- sleep 0.01");
        cluster
            .rows(&format!("tasks {job}"))
            .iter()
            .any(|task| task["path"][0]["node"] != task["node"])
    });
    cluster.stop();

    let mut spans = BTreeMap::<_, Vec<_>>::new();
    let batches = traces
        .try_iter()
        .flat_map(|body| ExportTraceServiceRequest::decode(body).unwrap().resource_spans);
    for batch in batches {
        let attributes = batch.resource.unwrap().attributes.into_iter();
        let sender = format!(
            "{:?}",
            attributes.filter(|pair| pair.key == "service.instance.id").collect::<Vec<_>>()
        );
        for span in batch.scope_spans.into_iter().flat_map(|scope| scope.spans) {
            spans.entry(span.trace_id.clone()).or_default().push((sender.clone(), span));
        }
    }
    let trace = spans
        .into_values()
        .find(|spans| spans.iter().any(|(_, span)| span.name == "forward"))
        .unwrap();
    let named = |name| trace.iter().find(|(_, span)| span.name == name).unwrap();
    let [task, forward, stay, run] = ["task", "forward", "stay", "run"].map(named);
    assert_eq!(
        [&forward.1, &stay.1, &run.1].map(|span| &span.parent_span_id),
        [&task.1.span_id, &task.1.span_id, &stay.1.span_id]
    );
    assert_eq!(BTreeSet::from([&task.0, &forward.0, &stay.0]).len(), 3);

    let batches = metrics
        .try_iter()
        .flat_map(|body| ExportMetricsServiceRequest::decode(body).unwrap().resource_metrics);
    let names: BTreeSet<_> = batches
        .flat_map(|batch| batch.scope_metrics)
        .flat_map(|scope| scope.metrics)
        .map(|metric| metric.name)
        .collect();
    for name in [
        "dunlin.tasks",
        "dunlin.probes",
        "dunlin.records",
        "dunlin.samples",
        "dunlin.models.published",
    ] {
        assert!(names.contains(name), "{names:?}");
    }
}

#[tokio::test]
async fn scraped_counters_equal_the_jobs_counts_and_readiness_follows_nats() {
    let settings = "metrics_listen = '127.0.0.1:0'\nlog_format = 'json'";
    let cluster = Cluster::start_in(
        Home::new().with("controller", settings).with("agent", settings),
        "--agents 2",
    );
    let lines: Vec<Value> = cluster
        .read("dev.log")
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect();
    let urls = lines.iter().filter_map(|line| {
        line["message"]
            .as_str()?
            .strip_prefix("serving metrics at http://")?
            .strip_suffix("/metrics")
    });
    let addresses: Vec<_> = urls.collect();
    assert_eq!(addresses.len(), 3);

    cluster.fails(
        "submit --array 1-50 --retries 1 --retry-delay 0 --wait -- test {index} -gt 7",
        1,
        "43 succeeded, 7 failed",
    );
    cluster.submit("--array 1-5 --delay 1h -- true");
    cluster.text("cancel last");
    let (client, mut totals) =
        (reqwest::Client::builder().no_proxy().build().unwrap(), BTreeMap::<String, f64>::new());
    for address in &addresses {
        let text = client
            .get(format!("http://{address}/metrics"))
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap();
        for (name, value) in text
            .lines()
            .filter(|line| line.starts_with("dunlin"))
            .filter_map(|line| line.rsplit_once(' '))
        {
            *totals.entry(name.into()).or_default() += value.parse::<f64>().unwrap();
        }
    }
    let states = ["succeeded", "failed", "cancelled", "lost"]
        .map(|state| totals[&format!("dunlin_tasks_total{{state=\"{state}\"}}")]);
    let others = ["dunlin_retries_total", "dunlin_task_wait_seconds_count", "dunlin_nodes"]
        .map(|name| totals[name]);
    assert_eq!((states, others), ([43.0, 7.0, 5.0, 0.0], [7.0, 50.0, 2.0]));
    let waits = || {
        cluster
            .rows("nodes")
            .iter()
            .filter_map(|node| node["counters"]["waits"].as_f64())
            .sum::<f64>()
    };
    eventually(|| waits() > 0.0 && waits() == totals["dunlin_decisions_total{action=\"wait\"}"]);

    let all_are = |is_ready| {
        addresses
            .iter()
            .all(|address| cluster.output(&format!("ready {address}")).status.success() == is_ready)
    };
    eventually(|| all_are(true));
    signal(cluster.pid("nats"), Signal::STOP);
    eventually(|| all_are(false));
    assert!(
        client
            .get(format!("http://{}/livez", addresses[0]))
            .send()
            .await
            .unwrap()
            .status()
            .is_success()
    );
    signal(cluster.pid("nats"), Signal::CONT);
    eventually(|| all_are(true));
}
