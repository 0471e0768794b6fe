//! A cluster of several hosts, set up as the docs say: containers that share no file, which are killed,
//! paused and cut off.

use std::collections::BTreeMap;
use std::process::Command;
use std::thread;

use futures_util::future::join_all;
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, GenericImage, ImageExt};

use crate::support::*;

struct Hosts {
    home: Home,
    network: String,
    containers: BTreeMap<&'static str, ContainerAsync<GenericImage>>,
}

impl Hosts {
    async fn start() -> Self {
        let (home, network) = (Home::new(), format!("dunlin-hosts-{}", std::process::id()));
        let nats = [1, 2, 3].map(|number| format!("{network}-nats-{number}")).join(",");
        home.text(&format!("init --host {nats} --redis-host {network}-redis"));
        let path = |name: &str| home.path("home").join(name);
        let start = async |name: &'static str| {
            let (kind, _) = name.split_once('-').unwrap_or((name, ""));
            let is_server = ["nats", "redis"].contains(&kind);
            let (image, tag) = match kind {
                "nats" => ("dunlin-stand-in/nats", "2.10-alpine"),
                "redis" => ("dunlin-stand-in/redis", "7.2-alpine"),
                _ => ("dunlin", "test"),
            };
            let request = GenericImage::new(image, tag).with_user("root").with_network(&network);
            let mut request = request.with_container_name(format!("{network}-{name}"));
            let conf = format!("{}.conf", name.trim_end_matches("-1"));
            let (settings, role) = (path(&conf).display().to_string(), format!("{kind}.toml"));
            if is_server {
                for file in [&conf, "server.pem", "server-key.pem", "ca.pem"] {
                    request = request.with_copy_to(path(file).display().to_string(), path(file));
                }
            } else {
                request = request
                    .with_copy_to(format!("/{role}"), path(&role))
                    .with_copy_to("/client.toml", path("client.toml"));
            }
            let command = match kind {
                "nats" => vec!["nats-server", "-c", &settings],
                "redis" => vec!["redis-server", &settings],
                "agent" => vec![kind, "--config", &role, "--name", name, "--cpus", "2"],
                _ => vec![kind, "--config", &role],
            };
            (name, request.with_cmd(command).start().await.unwrap())
        };
        let first = start("redis").await;
        let rest = [
            "nats-1",
            "nats-2",
            "nats-3",
            "controller-1",
            "controller-2",
            "agent-1",
            "agent-2",
            "agent-3",
            "labeller",
        ];
        let containers = join_all(rest.map(&start)).await.into_iter().chain([first]).collect();
        Self { home, network, containers }
    }

    fn docker(&self, verb: &str, name: &str) -> String {
        let output = Command::new("docker")
            .args(verb.split(' '))
            .arg(self.containers[name].id())
            .output()
            .unwrap();
        assert!(output.status.success(), "{verb} {name}: {output:?}");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    /// Runs a client on a host that nothing happens to.
    fn client(&self, arguments: &str) -> String {
        let mut command = Command::new("docker");
        command.args([
            "exec",
            self.containers["labeller"].id(),
            "dunlin",
            "--config",
            "/client.toml",
        ]);
        let output = command.args(self.home.command(arguments).get_args()).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    fn active_controller(&self) -> &'static str {
        let last_takeover = |name| {
            self.docker("logs", name)
                .lines()
                .rfind(|line| line.contains("in charge, in"))
                .map(str::to_owned)
        };
        ["controller-1", "controller-2"]
            .into_iter()
            .max_by_key(|name| last_takeover(*name))
            .unwrap()
    }

    /// Strikes while tasks are running, sees them through, and then heals.
    fn survive(&self, victim: &str, harm: &str, remedy: &str) {
        eventually(|| self.client("nodes").matches(" ready ").count() == 3);
        let job =
            self.client("submit --cwd /tmp --array 1-12 -- sh -c 'echo {index}; sleep 1; id -un'");
        let job = job.trim();
        eventually(|| !self.client(&format!("status {job}")).contains("is pending"));
        self.docker(harm, victim);
        let expected: String = (1..=12).map(|index| format!("{index}\nnobody\n")).collect();
        eventually(|| self.client(&format!("wait {job}")).contains("succeeded: 12 succeeded"));
        assert_eq!(self.client(&format!("logs {job}")), expected, "after `{harm}` of {victim}");
        self.docker(remedy, victim);
    }

    /// Leaves every service on a NATS server that runs, but that the other two will not talk to.
    fn strand_on_third_server(&self) {
        let settings = self.home.read("home/nats-3.conf");
        let astray = settings.replace("//route:", "//stray:").replace("\"route\"", "\"stray\"");
        self.home.write("astray.conf", astray);
        let place = self.home.path("home/nats-3.conf");
        let place = format!("{}:{}", self.containers["nats-3"].id(), place.display());
        succeed(Command::new("docker").arg("cp").arg(self.home.path("astray.conf")).arg(place));

        for server in ["nats-1", "nats-2", "nats-3"] {
            self.docker("kill", server);
        }
        let connections = || {
            ["controller-1", "controller-2", "agent-1", "agent-2", "agent-3"]
                .map(|name| self.docker("logs", name).matches("connected to NATS").count())
        };
        let before = connections();
        self.docker("start", "nats-3");
        eventually(|| connections().iter().zip(before).all(|(now, before)| *now > before));
        self.docker("start", "nats-1");
        self.docker("start", "nats-2");
    }
}

/// The containers are removed with the test, so this is the only trace of why one of them failed it.
impl Drop for Hosts {
    fn drop(&mut self) {
        for name in self.containers.keys().filter(|_| thread::panicking()) {
            let state = self.docker("inspect --format {{.State.Status}}", name);
            eprintln!("{name} is {state}{}", self.docker("logs --tail 40", name));
        }
    }
}

#[tokio::test]
async fn containers_that_are_killed_paused_or_cut_off_lose_nothing() {
    let hosts = Hosts::start().await;
    let [cut, join] =
        ["disconnect", "connect"].map(|verb| format!("network {verb} {}", hosts.network));
    let harms = [("kill", "start"), ("pause", "unpause"), (&cut[..], &join[..])];
    eventually(|| hosts.client("nodes").matches(" ready ").count() == 3);
    assert!(!hosts.docker("logs", "agent-1").contains("without Redis"));
    for (round, (harm, remedy)) in (1..).zip(harms) {
        hosts.survive(&format!("agent-{round}"), harm, remedy);
        hosts.survive(hosts.active_controller(), harm, remedy);
        hosts.survive("redis", harm, remedy);
        hosts.survive(&format!("nats-{round}"), harm, remedy);
    }

    hosts.strand_on_third_server();
    // What a client says of waiting, for agents that have yet to move, comes after this.
    let echo = || hosts.client("run --cwd /tmp -- echo through");
    eventually(|| echo().starts_with("through\n"));
    // Each of these clients begins at a random server.
    for said in std::iter::repeat_with(echo).take(6) {
        assert!(said.starts_with("through\n"), "{said}");
    }
    eventually(|| hosts.client("nodes").matches(" ready ").count() == 3);
    let zeros = hosts.client("run --cwd /tmp -- head -c 3000000 /dev/zero");
    assert_eq!(zeros.matches('\0').count(), 3_000_000, "{}", zeros.trim_matches('\0'));
    let stranger = Home::new();
    stranger.text("init --host elsewhere");
    let foreign = stranger.credentials("client").tls_ca.unwrap();
    assert!(hosts.client(&format!("jobs --tls-ca '{foreign}'")).contains("certificate"));
}
