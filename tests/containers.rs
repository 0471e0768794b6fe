//! Dunlin with NATS and Redis in containers. `./run test` builds the images first.

use std::io::BufRead;
use std::process::Command;

use testcontainers::core::{IntoContainerPort, WaitFor};
use testcontainers::runners::AsyncRunner;
use testcontainers::{GenericImage, ImageExt};

use crate::support::*;

#[tokio::test]
async fn a_job_runs_against_nats_and_redis_containers() {
    let home = Home::new();
    home.text("init --host 127.0.0.1 --listen 0.0.0.0 --no-tls");
    let nats = GenericImage::new("dunlin-nats", "test")
        .with_exposed_port(4222.tcp())
        .with_wait_for(WaitFor::message_on_stderr("Server is ready"))
        .with_copy_to("/nats.conf", home.path("home/nats.conf"))
        .with_cmd(["--config", "/nats.conf"]);
    let redis = GenericImage::new("dunlin-redis", "test")
        .with_exposed_port(6379.tcp())
        .with_wait_for(WaitFor::message_on_stdout("Ready to accept connections"))
        .with_copy_to("/redis.conf", home.path("home/redis.conf"))
        .with_cmd(["/redis.conf", "--loglevel", "notice"]);
    let (nats, redis) = tokio::try_join!(nats.start(), redis.start()).unwrap();
    let ports =
        tokio::try_join!(nats.get_host_port_ipv4(4222), redis.get_host_port_ipv4(6379)).unwrap();
    home.text(&format!(
        "init --host 127.0.0.1 --listen 0.0.0.0 --no-tls --nats-port {} --redis-port {}",
        ports.0, ports.1
    ));

    let _services = ["controller", "agent --name a --cpus 1", "agent --name b --cpus 1"]
        .map(|service| home.spawn(service, service));
    eventually(|| home.output("nodes").stdout.lines().count() == 3);
    let job = home.submit("--array 1-50 --cwd / --wait -- echo {index}");
    assert_eq!(
        home.text(&format!("logs {job}")),
        (1..=50).map(|index| format!("{index}\n")).collect::<String>()
    );

    // A node probes only neighbours whose state it has, and it first has that from Redis.
    eventually(|| {
        home.submit("--array 1-20 --cwd / --policy heuristic --wait -- sleep 0.01");
        home.rows("nodes").iter().any(|node| node["counters"]["forwards"].as_u64() > Some(0))
    });
}

#[test]
fn under_compose_a_client_on_the_host_gets_its_result() {
    let (home, compose) = (Home::new(), Compose::up());
    home.write(
        "client.toml",
        compose.run("run --rm -T --entrypoint cat cli /var/lib/dunlin/client.toml"),
    );
    let url = format!("nats://{}", compose.run("port nats 4222").trim());
    let settings = home.path("client.toml");
    eventually(|| {
        home.output(&format!("nodes --config client.toml --nats-url {url}")).stdout.lines().count()
            == 4
    });

    let task = |script| nats_py(&["--url", &url, settings.to_str().unwrap(), "sh", "-c", script]);
    assert_eq!(task("id -un; cat /var/lib/dunlin/agent.toml || echo closed"), "nobody\nclosed\n");
    assert_eq!(compose.run("run --rm -T cli run -- echo hello"), "hello\n");
}

/// A compose project of its own, removed when dropped.
struct Compose {
    program: &'static [&'static str],
}

impl Compose {
    fn up() -> Self {
        let has_plugin =
            Command::new("docker").args(["compose", "version"]).output().unwrap().status.success();
        let compose =
            Self { program: if has_plugin { &["docker", "compose"] } else { &["docker-compose"] } };
        compose.run("up --detach");
        compose
    }

    fn run(&self, arguments: &str) -> String {
        succeed(&mut self.command(arguments))
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(self.program[0]);
        command
            .args(&self.program[1..])
            .args(["--project-name", &format!("dunlin-test-{}", std::process::id())]);
        command
            .args(arguments.split(' '))
            .current_dir(repository())
            .envs([("DUNLIN_TAG", "test"), ("DUNLIN_PORT", "0")]);
        command
    }
}

impl Drop for Compose {
    fn drop(&mut self) {
        let _ = self.command("down --volumes").output();
    }
}
