//! What a release stored opens whole in every later one. `stored/make` packs each format's sample.
//! The samples of calls are opened by the Python package's tests.

use std::process::Command;

use crate::support::*;

#[test]
fn format_1_opens_whole() {
    opens_whole("format-1.tar.gz");
}

#[test]
fn format_2_opens_whole() {
    opens_whole("format-2.tar.gz");
}

#[test]
fn format_2_opens_whole_at_an_origin_and_at_its_site() {
    let [origin, site] = ["origin", "site"].map(|folder| {
        let home = Home::new().with("controller", "keep_jobs = '100y'\nkeep_calls = '100y'");
        let archive = repository().join("tests/stored/format-2-sites.tar.gz");
        let mut tar = Command::new("tar");
        tar.args(["--strip-components=1", "-xf"]).arg(archive).arg(folder);
        succeed(tar.current_dir(home.path("home")));
        home
    });
    let origin = Cluster::start_in(origin, "--agents 0");
    assert_eq!(origin.text("logs 1"), "1\n2\n3\n");
    assert_eq!(origin.json("status 1")["spending"]["sites"][0]["finished"], 3);
    let far = origin.json("site list");
    assert_eq!((&far["price"], &far["tasks"]), (&36.0.into(), &1.into()));
    assert!(Cluster::start_in(site, "--agents 0").rows("jobs --owner lab").len() >= 2);
}

fn opens_whole(sample: &str) {
    let home = Home::new().with("controller", "keep_jobs = '100y'");
    let archive = repository().join("tests/stored").join(sample);
    succeed(Command::new("tar").arg("-xf").arg(archive).current_dir(home.path("home")));
    let cluster = Cluster::start_in(home, "--agents 2");

    assert_eq!(cluster.rows("jobs").len(), 24);
    assert_eq!(cluster.submit("--cwd / --key first --array 1-9:4 -- echo {index}"), "1");
    assert_eq!(cluster.text("logs 1"), "1\n5\n9\n");
    assert!(cluster.text("logs 2").lines().eq((1..=5000).map(|number| number.to_string())));
    assert_eq!(cluster.text("logs 3"), "08a\n08b\n09a\n09b\n");
    cluster.text("fetch 3");
    assert_eq!(cluster.read("job-3/0/count"), "2000\n");
    cluster.text("retry 3 --wait");
    assert_eq!(cluster.text("logs last"), "09b\n");
    cluster.text("wait 24");
    assert_eq!(cluster.text("logs 24"), "early\nlate\n");

    assert_eq!(cluster.json("group list")["weight"], 3.0);
    assert_eq!(cluster.json("pool list")["name"], "idle");
    eventually(|| cluster.rows("nodes").iter().all(|node| node["model"] == 1));
    cluster.text("model export 1 kept.onnx");
    cluster.text("model import --force kept.onnx");
}
