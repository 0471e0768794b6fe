//! `dunlin serve`.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;

use rustix::process::Signal;

use crate::support::*;

const SERVE: &str = "serve --host 127.0.0.2,localhost --free-ports";

#[test]
fn the_head_answers_over_tls_under_each_name_and_restarts_what_dies() {
    let cluster = Cluster::launch(Home::new(), SERVE, &[]);
    let url = cluster.credentials("client").nats_url;
    let urls: Vec<_> = url.split(',').collect();
    assert_eq!(urls.len(), 2, "{url}");
    let server = TcpStream::connect(urls[0].trim_start_matches("nats://")).unwrap();
    let greeting = BufReader::new(server).lines().next().unwrap().unwrap();
    assert!(greeting.contains(r#""tls_required":true"#), "{greeting}");
    let _agent = cluster.spawn("agent", "agent.log");
    for url in urls {
        assert_eq!(cluster.text(&format!("run --cwd / --nats-url {url} -- echo hi")), "hi\n");
    }
    cluster.fails(SERVE, 2, "already running");

    for process in ["nats", "redis", "controller"] {
        signal(cluster.pid(process), Signal::KILL);
        eventually(|| !is_alive(cluster.pid(process)));
    }
    eventually(|| cluster.output("jobs").status.success());
    assert_eq!(cluster.text("run --cwd / -- echo again"), "again\n");

    // The agent finds it at the same ports, with the same certificate.
    let cluster = Cluster::launch(cluster.stop(), SERVE, &[]);
    assert_eq!(cluster.text("run --cwd / -- echo back"), "back\n");
    assert_eq!(cluster.rows("jobs").len(), 4);
}
