//! Objects between hosts. Agents that have different temporary folders share no files, so each of
//! them stands for a host.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use dunlin_client::Client;
use dunlin_objects::http::{Dialler, PeerError};
use dunlin_protocol::ObjectId;
use dunlin_protocol::api::{FindObject, Found, GetPeers, NodeView, ObjectUsage, Peer};
use rustix::process::{Signal, geteuid};

use crate::support::*;

/// Each file that a test passes on has at least this many bytes.
const FILE_BYTES: u64 = 3 << 20;
/// A loopback address at which no agent listens.
const ELSEWHERE: &str = "127.0.0.2";

/// A cluster whose agents are started by the test.
struct Hosts(Cluster);

impl Hosts {
    fn start() -> Self {
        let cluster = Cluster::start("--agents 0");
        let mut settings: toml::Table = cluster.read("home/agent.toml").parse().unwrap();
        settings.remove("object_listen").unwrap();
        cluster.write("old-agent.toml", settings.to_string());
        Self(cluster)
    }

    /// Starts an agent, and waits until it has joined.
    fn agent(&self, name: &str, options: &str) -> Process {
        let temporary = self.0.path(name);
        fs::create_dir_all(&temporary).unwrap();
        fs::set_permissions(&temporary, fs::Permissions::from_mode(0o1777)).unwrap();
        let mut agent = self.0.command(&format!("agent --name {name} --cpus 2 {options}"));
        let agent = Process(agent.env("TMPDIR", temporary).stderr(Stdio::null()).spawn().unwrap());
        eventually(|| self.0.rows("nodes").iter().any(|node| node["pid"] == agent.0.id()));
        agent
    }

    fn node(&self, name: &str) -> NodeView {
        let mut nodes = self.0.rows("nodes").into_iter();
        let node = nodes.find(|node| node["name"] == name && node["state"] == "ready");
        serde_json::from_value(node.unwrap()).unwrap()
    }

    /// Waits for the heartbeat that shows a node to have moved a file by one route, and returns all of
    /// its figures.
    fn await_usage(&self, name: &str, moved: impl Fn(ObjectUsage) -> u64) -> ObjectUsage {
        eventually(|| moved(self.node(name).objects) >= FILE_BYTES);
        self.node(name).objects
    }

    /// Submits a graph in which one node makes a file, and another checks it once `go` exists. Each
    /// `seed` gives a different file.
    fn pass_file(&self, from: &str, to: &str, seed: u32) -> String {
        let (numbers, go) = (format!("seq {seed} 500000"), self.0.path("go"));
        let graph = format!(
            r#"
            [[task]]
            name = "make"
            command = ["sh", "-c", "{numbers} > data"]
            outputs = ["data"]
            require.node = "{from}"

            [[task]]
            name = "pause"
            command = ["sh", "-c", "until [ -e {go} ]; do sleep 0.02; done"]
            require.node = "{to}"

            [[task]]
            name = "check"
            command = ["sh", "-c", "{numbers} | cmp - data"]
            after = ["make", "pause"]
            require.node = "{to}"
            "#,
            go = go.display()
        );
        self.0.write("job.toml", graph);
        self.0.submit("--file job.toml")
    }

    fn go(&self) {
        self.0.write("go", "");
    }

    #[track_caller]
    fn await_success(&self, job: &str) {
        let has_succeeded = self.0.output(&format!("wait {job} --timeout 100s")).status.success();
        assert!(has_succeeded, "{}", self.0.text(&format!("tasks {job}")));
    }

    /// The files in the folders of objects on one host, whole or not.
    fn files_on(&self, name: &str) -> Vec<PathBuf> {
        let roots = fs::read_dir(self.0.path(name)).unwrap().flatten();
        let entries = roots.flat_map(|root| fs::read_dir(root.path().join("objects"))).flatten();
        entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file()).collect()
    }

    /// Waits until the first task of a job has succeeded, and returns the file that it left.
    fn await_object(&self, job: &str, host: &str) -> PathBuf {
        eventually(|| self.0.rows(&format!("tasks {job}"))[0]["state"] == "succeeded");
        let [file] = self.files_on(host).try_into().unwrap();
        file
    }
}

#[test]
fn a_file_goes_straight_to_its_reader_or_else_through_the_head() {
    let hosts = Hosts::start();
    let _agents = [
        hosts.agent("reader", ""),
        hosts.agent("open", ""),
        hosts.agent("old", "--config old-agent.toml"),
        hosts.agent("walled", &format!("--object-host {ELSEWHERE}")),
        hosts.agent("small", "--object-space 1M"),
    ];
    hosts.go();
    hosts.await_success(&hosts.pass_file("open", "reader", 1));
    assert_eq!(hosts.await_usage("open", |usage| usage.sent).uploaded, 0);
    assert_eq!(hosts.await_usage("reader", |usage| usage.received).downloaded, 0);
    let table = hosts.0.text("nodes");
    assert!(table.lines().any(|row| row.contains("open") && row.contains("3.2 MiB")), "{table}");

    for (seed, maker) in [(2, "old"), (3, "walled")] {
        hosts.await_success(&hosts.pass_file(maker, "reader", seed));
        assert_eq!(hosts.await_usage(maker, |usage| usage.uploaded).sent, 0);
    }
    hosts.await_usage("reader", |usage| usage.downloaded / 2);

    let findings = hosts.0.rows("doctor");
    let routes = findings.iter().filter(|finding| finding["check"] == "object routes");
    let routes: Vec<_> = routes.map(|it| format!("{} {}", it["verdict"], it["detail"])).collect();
    let [direct, walled, old] = &routes[..] else { panic!("{routes:?}") };
    assert!(direct.starts_with(r#""ok" "direct: open at 127.0.0.1:"#), "{direct}");
    assert!(walled.starts_with(r#""warn""#) && walled.contains("here: walled at"), "{walled}");
    assert!(old.starts_with(r#""warn""#) && old.contains("`object_listen`: old"), "{old}");

    // A node that is over its limit spills what it makes, and can still read a file that large.
    hosts.await_success(&hosts.pass_file("small", "reader", 4));
    hosts.await_usage("small", |usage| usage.uploaded);
    hosts.await_success(&hosts.pass_file("open", "small", 5));
    eventually(|| hosts.files_on("small").is_empty());
}

#[tokio::test]
async fn an_object_is_given_only_for_its_ticket_and_is_closed_to_other_users() {
    let hosts = Hosts::start();
    let is_root = geteuid().is_root();
    let users = if is_root { "--task-user nobody --run-as daemon" } else { "" };
    let _agents = [hosts.agent("maker", users), hosts.agent("reader", users)];
    let job = hosts.pass_file("maker", "reader", 1);
    let file = hosts.await_object(&job, "maker");
    let object: ObjectId = file.file_name().unwrap().to_str().unwrap().parse().unwrap();

    let client = Client::connect(&hosts.0.credentials("client")).await.unwrap();
    let find = FindObject { object, failed: Vec::new(), node: None };
    let Found::Node(peer) = client.request(&find).await.unwrap() else { panic!("no node has it") };
    let peers = client.request(&GetPeers::default()).await.unwrap().peers;
    let named = |name| peers.iter().find(|peer| peer.name == name).unwrap().clone();
    let read = async |peer: &Peer, object| {
        let mut bytes = Vec::new();
        Dialler::default().read(peer, object, 0, |part| bytes.write_all(part)).await.map(|()| bytes)
    };
    assert_eq!(ObjectId::of(&read(&peer, object).await.unwrap()), object);
    for (peer, object) in [
        (Peer { ticket: String::new(), ..peer.clone() }, object),
        (peer.clone(), ObjectId::of(b"another object")),
        (named("maker"), object),
        (Peer { ticket: peer.ticket.clone(), ..named("reader") }, object),
    ] {
        let outcome = read(&peer, object).await.map(drop);
        assert!(matches!(outcome, Err(PeerError::Refused(status)) if status == 403), "{outcome:?}");
    }
    let impostor = Peer { certificate: named("reader").certificate, ..peer.clone() };
    assert!(matches!(read(&impostor, object).await, Err(PeerError::Unreachable(_))));

    let mut plain = TcpStream::connect(&peer.address).unwrap();
    let request = format!("GET /{object} HTTP/1.1\r\ndunlin-ticket: {}\r\n\r\n", peer.ticket);
    plain.write_all(request.as_bytes()).unwrap();
    let mut reply = Vec::new();
    // The node may reset the connection.
    let _ = plain.read_to_end(&mut reply);
    assert!(!reply.starts_with(b"HTTP") && reply.len() < 100, "{reply:?}");

    let private = fs::metadata(file.ancestors().nth(2).unwrap()).unwrap();
    assert_eq!(private.permissions().mode() & 0o077, 0);
    if is_root {
        let can_read = |user| {
            let mut test = Command::new("test");
            test.arg("-r").arg(&file).uid(user).gid(user).status().unwrap().success()
        };
        let nobody = nix::unistd::User::from_name("nobody").unwrap().unwrap().uid.as_raw();
        assert!(can_read(nobody) && !can_read(nobody - 1));
    }
    hosts.go();
    hosts.await_success(&job);
    hosts.await_usage("reader", |usage| usage.received);
}

#[test]
fn a_corrupt_copy_is_found_out_and_made_again() {
    let hosts = Hosts::start();
    let _agents = [hosts.agent("maker", ""), hosts.agent("reader", "")];
    let job = hosts.pass_file("maker", "reader", 1);
    let path = hosts.await_object(&job, "maker");
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    let file = File::options().write(true).open(&path).unwrap();
    let sealed = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(b"rot", FILE_BYTES / 2).unwrap();
    file.set_modified(sealed).unwrap();

    hosts.go();
    hosts.await_success(&job);
    hosts.await_usage("reader", |usage| usage.received / 2);
}

#[test]
fn a_kill_in_mid_transfer_spoils_no_result_and_leaves_no_object() {
    let hosts = Hosts::start();
    let behind_gate = format!("--object-host {ELSEWHERE}");
    let (maker, reader) = (hosts.agent("maker", &behind_gate), hosts.agent("reader", ""));
    hosts.go();
    // Returns the job, once the victim has died with a part of the file on its way.
    let interrupt = |gate: &Gate, victim: u32, seed| {
        gate.is_armed.store(true, SeqCst);
        let job = hosts.pass_file("maker", "reader", seed);
        let connection = gate.stalled.recv_timeout(Duration::from_secs(100)).unwrap();
        signal(victim, Signal::KILL);
        eventually(|| !is_alive(victim));
        let _ = connection.shutdown(Shutdown::Both);
        job
    };
    let gate = Gate::before(&hosts.node("maker"));
    hosts.await_success(&interrupt(&gate, hosts.0.pid("controller"), 1));

    let job = interrupt(&gate, reader.0.id(), 2);
    let _reader = hosts.agent("reader", "");
    hosts.await_success(&job);

    let job = interrupt(&gate, maker.0.id(), 3);
    let _maker = hosts.agent("maker", "");
    hosts.await_success(&job);
    eventually(|| hosts.files_on("maker").is_empty() && hosts.files_on("reader").is_empty());
}

/// Passes connections on from the address that a node advertises to the one at which it listens.
struct Gate {
    /// The next reply that is long enough stops part of the way through.
    is_armed: Arc<AtomicBool>,
    /// The reader's end of each connection that has been stopped.
    stalled: mpsc::Receiver<TcpStream>,
}

impl Gate {
    fn before(node: &NodeView) -> Self {
        let advertised = node.object_address.as_ref().unwrap();
        let listener = TcpListener::bind(advertised).unwrap();
        let real = advertised.replace(ELSEWHERE, "127.0.0.1");
        let (sender, stalled) = mpsc::channel();
        let gate = Self { is_armed: Arc::default(), stalled };
        let is_armed = Arc::clone(&gate.is_armed);
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(&real) else { continue };
                let (mut asker, mut node) = (near.try_clone().unwrap(), far.try_clone().unwrap());
                thread::spawn(move || io::copy(&mut asker, &mut node));
                let (is_armed, sender) = (Arc::clone(&is_armed), sender.clone());
                thread::spawn(move || {
                    let part = FILE_BYTES / 3;
                    while io::copy(&mut (&far).take(part), &mut &near).is_ok_and(|it| it == part) {
                        if is_armed.swap(false, SeqCst) {
                            return sender.send(near).unwrap();
                        }
                    }
                    let _ = near.shutdown(Shutdown::Both);
                });
            }
        });
        gate
    }
}
