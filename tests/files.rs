//! Files on their way to tasks, between them and back, on agents that share no folder.

use std::fs;

use dunlin_client::api::{Attachment, Data, JobRef, Submit};
use dunlin_client::{Client, Uploads};
use dunlin_protocol::JobId;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// Agents with different temporary folders can no more share objects than two hosts can.
struct Hosts {
    /// First, so that they stop before the cluster does.
    agents: Vec<Process>,
    cluster: Cluster,
}

impl Hosts {
    /// The nodes are called `a` and `b`.
    fn start() -> Self {
        let cluster = Cluster::start("--agents 0");
        let agent = |name: &str| {
            fs::create_dir(cluster.path(name)).unwrap();
            let mut agent = cluster.command(&format!("agent --name {name} --cpus 2"));
            let log = fs::File::create(cluster.path(&format!("{name}.log"))).unwrap();
            Process(agent.env("TMPDIR", cluster.path(name)).stderr(log).spawn().unwrap())
        };
        let agents = ["a", "b"].map(agent).into();
        eventually(|| cluster.text("nodes").matches(" ready ").count() == 2);
        Self { agents, cluster }
    }
}

/// Too long to travel inside a message.
fn long(line: &str) -> String {
    format!("{line}\n").repeat(50_000)
}

const PIPELINE: &str = r#"
each_row = "samples.csv"

[[task]]
name = "align-{sample}"
command = ["sh", "-c", 'cat "$2"_*.fq > "$1.aligned"; echo * > seen', "sh", "{sample}", "{reads}"]
send = ["{reads}_*.fq"]
outputs = ["*.aligned", "seen"]
require.node = "a"

[[task]]
name = "sort-{sample}"
command = ["sh", "-c", 'sort *.aligned > "$1.sorted"; echo *.* > seen', "sh", "{sample}"]
after = ["align-{sample}"]
outputs = ["{sample}.*", "seen"]
require.node = "b"

[[task]]
name = "merge"
command = ["sh", "-c", "sort -m *.sorted > merged; grep . */seen > all-seen"]
after = ["sort-{sample}"]
fetch = ["merged", "all-*"]
require.node = "a"
"#;

#[test]
fn a_pipeline_with_a_merge_runs_from_one_job_file() {
    let Hosts { cluster, .. } = &Hosts::start();
    for folder in ["work", "client"] {
        fs::create_dir(cluster.path(folder)).unwrap();
    }
    for (file, line) in [("work/x_1", "4"), ("work/x_2", "1"), ("work/[x]_1", "3"), ("z_1", "2")] {
        cluster.write(&format!("{file}.fq"), long(line));
    }
    let outside = cluster.path("z");
    let sheet = format!("Sample,Reads\nx,x\n[x],[x]\nz,{}\n", outside.display());
    cluster.write("work/samples.csv", sheet);
    cluster.write("work/job.toml", PIPELINE);
    cluster.submit("--file work/job.toml --wait");

    succeed(cluster.command("fetch last --into out").env("TMPDIR", cluster.path("client")));
    assert!(cluster.read("out/merged") == ["1", "2", "3", "4"].map(long).concat());
    assert_eq!(fs::read_dir(cluster.path("client")).unwrap().count(), 0);
    // Every task of a step left `seen`, and none was given another sample's files.
    let mut seen: Vec<_> = cluster.read("out/all-seen").lines().map(str::to_owned).collect();
    seen.sort();
    let expected = ["[x]", "x", "z"].map(|it| format!("sort-{it}/seen:{it}.aligned {it}.sorted"));
    assert_eq!(seen, expected);
    eventually(|| {
        cluster.rows("nodes").iter().all(|node| node["objects"]["received"].as_u64() > Some(0))
    });
}

#[tokio::test]
async fn each_task_is_sent_only_its_own_files() {
    let Hosts { cluster, .. } = &Hosts::start();
    fs::create_dir(cluster.path("data")).unwrap();
    for name in ["data/a.csv", "data/b.csv", "data/c.txt", "one", "on*", "far"] {
        cluster.write(name, long(name));
    }
    let far = cluster.path("far").display().to_string();
    cluster.write("sheet", format!("r1,r2\none,data/c.txt\non*,\n{far},\n"));
    let list = r#"sh -c 'head -n1 "./$1"; find * -type f | wc -l' sh {r1}"#;
    let send = "--send {r1} --send {r2} --send data/*.csv";
    cluster.submit(&format!("--each-row sheet {send} --wait -- {list}"));
    assert_eq!(cluster.text("logs last"), "one\n4\non*\n3\nfar\n3\n");

    cluster.fails("run --send *.gz -- true", 2, "cannot send *.gz: no file has that name");
    cluster.fails("submit --each-row sheet --send {r3} -- true", 2, "no column `r3`");
    let outside = format!("--param n=far --send {far}/../{{n}} -- cat {far}/../{{n}}");
    cluster.fails(&format!("submit {outside}"), 2, "use that name in the command");

    // A request needs no files on any disk, and its graph may have sweeps too.
    let client = Client::connect(&cluster.credentials("client")).await.unwrap();
    let request = json!({"wait": true, "files": {"1": "p", "2": "q"}, "tasks": [
        {"name": "a", "array": "1-2", "command": ["cp", "{index}", "{index}.out"],
            "send": ["{index}"], "outputs": ["*"]},
        {"name": "b", "command": ["sh", "-c", "cat *"], "after": ["a"]}]});
    let time = std::time::Duration::from_secs(60);
    let _: Value =
        client.exchange("dunlin.submit", request.to_string().into(), time).await.unwrap();
    assert_eq!(cluster.text("logs last"), "pq");
}

#[test]
fn a_job_takes_the_files_that_another_and_its_retry_fetched() {
    let Hosts { cluster, .. } = &Hosts::start();
    let go = cluster.path("go");
    let script =
        format!("seq {{index}}0000 > part; cp part n{{index}}; [ {{index}} = 1 ] || rm {go:?}");
    let parts = "--require node=a --array 1-2 --fetch part --fetch n*";
    cluster.fails(&format!("submit {parts} --wait -- sh -c '{script}'"), 1, "1 failed");
    cluster.write("go", "");
    cluster.text("retry 1 --wait");
    let count = "--require node=b -- sh -c 'cat n1 n2 1/part 2/part | wc -l'";
    assert_eq!(cluster.text(&format!("run --inputs-from last {count}")), "60000\n");
    assert_eq!(cluster.text(&format!("run --inputs-from 1 {count}")), "60000\n");
    cluster.fails("run --inputs-from last -- true", 127, "it fetched none");
}

/// `make` notes each of its runs in `ran`. `use` runs on the node `b`, and ends with `script`.
/// `options` are further keys for `make`.
fn write_graph(cluster: &Cluster, script: &str, options: &str) {
    let graph = format!(
        r#"env.HERE = {:?}
        [[task]]
        name = "make"
        command = ["sh", "-c", 'cat in in > made; echo >> "$HERE/ran"']
        send = ["in"]
        outputs = ["made"]
        {options}
        [[task]]
        name = "use"
        command = ["sh", "-ec", 'cat made in > result; cd "$HERE"; {script}']
        after = ["make"]
        send = ["in"]
        fetch = ["result"]
        require.node = "b"
        "#,
        cluster.path("")
    );
    cluster.write("in", long("in"));
    cluster.write("job.toml", graph);
}

#[test]
fn a_retry_of_a_graph_finds_its_inputs_and_what_was_made_before() {
    let Hosts { cluster, .. } = &Hosts::start();
    write_graph(cluster, "test -e go", r#"require.node = "a""#);
    cluster.fails("submit --file job.toml --wait", 1, "1 failed");
    fs::remove_file(cluster.path("in")).unwrap();
    cluster.write("go", "");
    cluster.text("retry last --wait");
    cluster.text("fetch 1 --into .");
    assert!(cluster.read("result") == long("in").repeat(3));
    assert_eq!(cluster.read("ran"), "\n");
}

#[test]
fn no_link_among_a_tasks_inputs_leads_out_of_its_folder() {
    let cluster = Cluster::start("");
    let graph = r#"
        [[task]]
        name = "make"
        command = ["sh", "-c", "mkdir d; ln -s /no/such d/out; ln -s ../../up d/up; ln -s dead d/in"]
        outputs = ["d"]
        [[task]]
        name = "use"
        command = ["ls", "d"]
        after = ["make"]"#;
    cluster.write("job.toml", graph);
    cluster.submit("--file job.toml --wait");
    assert_eq!(cluster.text("logs last"), "in\n");
}

#[test]
fn outputs_that_are_lost_with_their_node_are_made_again() {
    let Hosts { cluster, agents } = &Hosts::start();
    write_graph(cluster, "true", "");
    // While `b` is drained, `make` can run only on `a`, and `use` cannot start.
    cluster.text("node drain b");
    let job = cluster.submit("--file job.toml");
    eventually(|| cluster.json(&format!("status {job}"))["counts"]["succeeded"] == 1);
    signal(agents[0].0.id(), Signal::KILL);
    cluster.text("node resume b");
    cluster.text(&format!("wait {job}"));
    cluster.text(&format!("fetch {job} --into ."));
    assert!(cluster.read("result") == long("in").repeat(3));
    assert_eq!(cluster.read("ran"), "\n\n");
}

#[tokio::test]
async fn a_file_is_sent_once_and_is_refused_if_it_changes_or_does_not_fit() {
    let cluster = Cluster::start_in(Home::new().with("controller", "results_size = '4M'"), "");
    let client = Client::connect(&cluster.credentials("client")).await.unwrap();
    let uploaded = || {
        client.objects().transfers().traffic().uploaded.load(std::sync::atomic::Ordering::Relaxed)
    };
    let command = Vec::from(["wc", "-c", "file"].map(String::from));
    let bytes = vec![7; 2 << 20];
    cluster.write("file", &bytes);
    let sending = |contents| Submit {
        command: command.clone(),
        send: [("file".into(), contents)].into(),
        ..Submit::default()
    };
    let local = || sending(Attachment::Local(cluster.path("file")));

    // The first job never starts, so the store keeps its file.
    let inline = sending(Attachment::Inline(Data(bytes.into())));
    client.submit(Submit { gpus: Some(9), ..inline }).await.unwrap();
    client.run(local()).await.unwrap();
    let output = client.output(JobRef(JobId::LAST), 0, dunlin_protocol::Stream::Stdout).await;
    assert_eq!((&output.unwrap()[..], uploaded()), (&b"2097152 file\n"[..], 2 << 20));

    cluster.write("file", long("old"));
    let mut job = local();
    let uploads = Uploads::prepare(&mut job, client.objects(), &Default::default()).await.unwrap();
    cluster.write("file", long("newer"));
    let refusal = uploads.store_then(client.objects(), client.submit(job)).await.unwrap_err();
    assert!(refusal.to_string().contains("/file: it changed while"), "{refusal}");

    cluster.write("file", vec![8; 2 << 20]);
    cluster.fails("run --send file -- true", 1, "has no room for 2 MiB more; restart");
    cluster.write("file", vec![8; 5 << 20]);
    cluster.fails("run --send file -- true", 2, "is too small for 5 MiB more; restart");
}
