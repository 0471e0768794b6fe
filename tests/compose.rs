//! `compose.yaml` and the Dockerfile, on the stand-in base images that `./run test` builds first.

use std::process::Command;

use dunlin_inference::BUILT_IN;
use serde_json::Value;

use crate::support::*;

#[test]
fn no_task_or_model_is_lost_to_scaling_a_rollout_or_down_and_up() {
    let compose = Compose::up("plain", "");
    let task = |script| {
        nats_py(&[compose.home.path("home/client.toml").to_str().unwrap(), "sh", "-c", script])
    };
    assert_eq!(task("id -un; cat /var/lib/dunlin/agent.toml || echo closed"), "nobody\nclosed\n");
    assert_eq!(compose.run("run --rm -T cli run -- echo hello"), "hello\n");
    let agent = compose.run("ps --quiet agent");
    let users = succeed(Command::new("docker").args([
        "top",
        agent.lines().next().unwrap(),
        "-o",
        "uid,pid,args",
    ]));
    let mut services =
        users.lines().filter(|line| line.contains(" agent") || line.contains("supervisor"));
    assert!(
        services.clone().count() == 2 && services.all(|line| !line.trim().starts_with("0 ")),
        "{users}"
    );

    // The two tasks are in different containers, as each requires a node by its name.
    let nodes = compose.home.rows("nodes");
    let task = |name, script, rest, node: &Value| {
        format!(
            "[[task]]\nname = '{name}'\ncommand = ['sh', '-c', '{script}']\n{rest}\nrequire.node = {}\n",
            node["name"]
        )
    };
    let make = task("make", "seq 500000 > data", "outputs = ['data']", &nodes[0]);
    let count = task("count", "wc -l < data", "after = ['make']", &nodes[1]);
    compose.home.write("job.toml", make + &count);
    let job = compose.home.submit("--file job.toml --wait");
    assert_eq!(compose.home.text(&format!("logs {job}")), "500000\n");
    eventually(|| compose.home.rows("nodes")[1]["objects"]["received"].as_u64() > Some(3 << 20));

    let job = compose
        .home
        .submit("--cwd /tmp --array 1-600 --max-running 6 -- sh -c 'sleep 0.2; echo {index}'");
    compose.run("up --wait --scale agent=6");
    assert_eq!(compose.home.rows("nodes").len(), 6);
    compose.home.write("model.onnx", BUILT_IN);
    compose.home.text("model import --force model.onnx");
    for (command, version) in [("model rollout 1", 1), ("model rollback", 0)] {
        compose.home.text(command);
        eventually(|| compose.home.rows("nodes").iter().all(|node| node["model"] == version));
    }

    compose.run("down");
    compose.start();
    compose.home.text(&format!("wait {job}"));
    assert!(
        compose
            .home
            .text(&format!("logs {job}"))
            .lines()
            .eq((1..=600).map(|index| index.to_string()))
    );
    compose.home.text("model export 1 kept.onnx");
    assert!(std::fs::read(compose.home.path("kept.onnx")).unwrap() == BUILT_IN);
}

#[test]
fn the_ha_profile_works_on_without_a_server_and_a_controller() {
    let compose = Compose::up("ha", "ha,sites");
    assert_eq!(
        compose.home.rows("doctor").iter().filter(|finding| finding["check"] == "syncing").count(),
        3
    );
    // Only a gateway that has reached the cluster can find that out.
    let own_site = "run --rm -T cli site add own /var/lib/dunlin/client.toml";
    let said = String::from_utf8(compose.command(own_site).output().unwrap().stderr).unwrap();
    assert!(said.contains("the login is for this cluster"), "{said}");
    compose.run("kill nats-2 controller");
    assert_eq!(compose.run("run --rm -T cli run -- echo hello"), "hello\n");
    let all: Value =
        serde_json::from_str(&compose.run("--profile * config --format json")).unwrap();
    let ports = all["services"]
        .as_object()
        .unwrap()
        .values()
        .filter_map(|service| service["ports"].as_array());
    assert_eq!(ports.flatten().map(|port| &port["host_ip"]).collect::<Vec<_>>(), ["127.0.0.1"; 3]);
    assert_eq!(all["services"]["cli"]["init"], true);
}

#[test]
fn systemd_never_gives_up_on_a_unit_and_has_one_for_each_nats_server() {
    let folder = repository().join("deploy/systemd");
    let read = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();
    for file in folder.read_dir().unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        // Under any other heading the setting is ignored.
        let unit = read(&name);
        let (general, _) = unit.split_once("[Service]").unwrap();
        assert!(general.lines().any(|line| line == "StartLimitIntervalSec=0"), "{name}");
    }

    let home = Home::new();
    home.text("init --host a.example,b.example,c.example");
    let template = read("dunlin-nats@.service");
    let units =
        [read("dunlin-nats.service"), template.replace("%i", "2"), template.replace("%i", "3")];
    for (number, unit) in (1..).zip(units) {
        let file = unit.split_once("--config /var/lib/dunlin/").unwrap().1.lines().next().unwrap();
        assert!(home.read(&format!("home/{file}")).contains(&format!("\"nats-{number}\"")));
    }
}

/// A compose project of its own, removed when dropped, and a home from which the host reaches it.
struct Compose {
    program: &'static [&'static str],
    name: String,
    profiles: &'static str,
    home: Home,
}

impl Compose {
    fn up(name: &str, profiles: &'static str) -> Self {
        let has_plugin =
            Command::new("docker").args(["compose", "version"]).output().unwrap().status.success();
        let program: &[_] = if has_plugin { &["docker", "compose"] } else { &["docker-compose"] };
        let compose = Self {
            program,
            name: format!("dunlin-test-{name}-{}", std::process::id()),
            profiles,
            home: Home::new().with("client", ""),
        };
        compose.start();
        compose
    }

    fn start(&self) {
        self.run("up --wait");
        let mut settings: toml::Table = self
            .run("run --rm -T --entrypoint cat cli /var/lib/dunlin/client.toml")
            .parse()
            .unwrap();
        settings["nats_url"] = format!("nats://{}", self.run("port nats 4222").trim()).into();
        self.home.write("home/client.toml", settings.to_string());
        succeed(Command::new("chmod").arg("600").arg(self.home.path("home/client.toml")));
    }

    fn run(&self, arguments: &str) -> String {
        succeed(&mut self.command(arguments))
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(self.program[0]);
        command
            .args(&self.program[1..])
            .args(["--project-name", &self.name])
            .args(arguments.split(' '))
            .current_dir(repository());
        command.envs([
            ("DUNLIN_TAG", "test"),
            ("DUNLIN_BASES", "dunlin-stand-in"),
            ("DUNLIN_PORT", "0"),
            ("DUNLIN_DASHBOARD_PORT", "0"),
            ("COMPOSE_PROFILES", self.profiles),
        ]);
        command
    }
}

impl Drop for Compose {
    fn drop(&mut self) {
        let _ = self.command("down --volumes --timeout 0").output();
    }
}
