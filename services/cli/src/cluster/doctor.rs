//! `dunlin doctor`: what is wrong with this machine or its cluster, and how to mend each thing.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use dunlin_client::settings::read_table;
use dunlin_client::{Client, Credentials};
use dunlin_inference::{BUILT_IN, Runtime};
use dunlin_protocol::NodeId;
use dunlin_protocol::api::{GetSetup, Health, Setup};
use dunlin_protocol::message::NodeState;
use dunlin_protocol::units::Size;
use dunlin_transport::states::States;
use dunlin_transport::{Bus, Role};
use rustix::process::{Resource, getrlimit};
use serde::Serialize;

use super::{dev, tools};
use crate::failure::FAILED;
use crate::print::{Printer, printable};
use crate::settings::Global;

/// Enough for two thousand tasks at once.
const DESCRIPTORS_MIN: u64 = 4096;
const DISK_MIN: u64 = 2 << 30;

#[derive(Debug, Serialize)]
struct Finding {
    check: String,
    verdict: Verdict,
    detail: String,
    fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Warn,
    Fail,
}

#[derive(Debug, Default)]
struct Findings(Vec<Finding>);

pub async fn run(global: &Global, print: Printer) -> Result<ExitCode> {
    let (home, mut findings) = (global.home()?, Findings::default());
    findings.examine_machine(&home, global.credentials().is_err());
    findings.examine_files(&home).await;
    let connected = async { anyhow::Ok(Client::connect(&global.credentials()?).await?) }.await;
    let fix = "start the cluster, or point to it with --config";
    if let Some(client) = findings.outcome(
        "connection",
        connected,
        |_| "NATS accepts the credentials".into(),
        Verdict::Fail,
        fix,
    ) {
        findings.examine_cluster(&client).await;
    }
    for finding @ Finding { check, verdict, detail, fix } in &findings.0 {
        let (verdict, fix) = (
            format!("{verdict:?}").to_lowercase(),
            fix.as_ref().map(|fix| format!("\n{:24}to fix: {fix}", "")),
        );
        print.show(
            finding,
            format_args!("{verdict:5} {check:17} {}{}", printable(detail), fix.unwrap_or_default()),
        )?;
    }
    Ok(if findings.0.iter().any(|finding| finding.verdict == Verdict::Fail) {
        FAILED.into()
    } else {
        ExitCode::SUCCESS
    })
}

impl Findings {
    fn examine_machine(&mut self, home: &Path, is_new: bool) {
        let setup = "run `dunlin setup`";
        if is_new || home.join(dev::LOCK).exists() {
            for server in [tools::NATS, tools::REDIS] {
                self.outcome(
                    server.package,
                    server.find(),
                    |found| found.program.display().to_string(),
                    Verdict::Fail,
                    setup,
                );
            }
        }
        let library = tools::onnxruntime();
        let runs = || anyhow::Ok(Runtime::load(&library)?.open(BUILT_IN)?);
        let fix = "run `dunlin setup`; until then an agent here decides by rule, and `dev` and the trainer do not start";
        self.outcome(
            "ONNX Runtime",
            runs(),
            |_| format!("{} runs the built-in model", library.display()),
            Verdict::Warn,
            fix,
        );

        let files = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
        let fix =
            "raise the hard limit, with `ulimit -Hn` or LimitNOFILE; each running task takes two";
        self.add(
            "open files",
            files >= DESCRIPTORS_MIN,
            format!("up to {files}"),
            Verdict::Warn,
            fix,
        );
        if let Ok(disk) = rustix::fs::statvfs(home) {
            let free = Size(disk.f_bavail * disk.f_frsize);
            self.add(
                "disk",
                free.0 >= DISK_MIN,
                format!("{free} free in {}", home.display()),
                Verdict::Warn,
                "make room, or use another --home",
            );
        }
        let controllers = dunlin_executor::own_cgroup()
            .and_then(|cgroup| fs::read_to_string(cgroup.join("cgroup.controllers")).ok());
        let can_limit = controllers.is_some_and(|controllers| controllers.contains("memory"));
        let detail = if can_limit {
            "cgroup v2 has its memory controller"
        } else {
            "there is no cgroup v2 memory controller, so --memory is kept by polling"
        };
        self.add(
            "memory limits",
            can_limit,
            detail.into(),
            Verdict::Warn,
            "run agents on a host with cgroup v2, under the systemd unit",
        );
    }

    /// Whichever roles' files are here.
    async fn examine_files(&mut self, home: &Path) {
        let names = Role::ALL
            .map(Role::name)
            .into_iter()
            .chain(["client", "passwords"])
            .map(|name| format!("{name}.toml"));
        let is_open = |path: &Path| {
            fs::metadata(path).is_ok_and(|found| found.permissions().mode() & 0o077 != 0)
        };
        for name in names.filter(|name| is_open(&home.join(name))) {
            self.add(
                &name,
                false,
                "others may read its passwords".into(),
                Verdict::Fail,
                &format!("chmod 600 {}", home.join(&name).display()),
            );
        }
        for role in Role::ALL {
            let name = format!("{}.toml", role.name());
            let Some(settings) = read_table(&home.join(&name)).transpose() else { continue };
            let login = async {
                let settings = settings?;
                let credentials: Credentials = settings.clone().try_into()?;
                Bus::connect(&credentials).await?;
                anyhow::Ok((settings, credentials))
            };
            let fix = "start NATS; if it runs, run `dunlin init` again, restart it and hand out the new files";
            let Some((settings, credentials)) =
                self.outcome(&name, login.await, |_| "NATS accepts it".into(), Verdict::Fail, fix)
            else {
                continue;
            };
            if let Some(url) = settings.get("redis_url").and_then(|url| url.as_str()) {
                let exchange = async {
                    States::new(url, credentials.tls_ca.as_deref())?
                        .exchange(NodeId(0), &NodeState::default(), &[NodeId(0)])
                        .await
                };
                let fix = "start Redis with the generated redis.conf; until then nodes know less of each other";
                self.outcome(
                    "Redis",
                    exchange.await,
                    |_| "it accepts the agents' password".into(),
                    Verdict::Warn,
                    fix,
                );
            }
        }
    }

    async fn examine_cluster(&mut self, client: &Client) {
        let asked = async {
            Ok::<_, dunlin_client::Error>((
                client.request(&GetSetup {}).await?,
                client.nodes().await?.nodes,
            ))
        };
        let Some((setup, nodes)) = self.outcome(
            "controller",
            asked.await,
            |_| "it answers".into(),
            Verdict::Fail,
            "run `dunlin controller`, and read its log",
        ) else {
            return;
        };
        let (Setup { version, journal_bytes, journal_budget, servers }, ours) =
            (setup, env!("CARGO_PKG_VERSION"));
        self.add(
            "version",
            version == ours,
            format!("the controller is {version}, and this is {ours}"),
            Verdict::Warn,
            "install the same release everywhere",
        );
        if servers.is_empty() {
            self.add(
                "syncing",
                false,
                "NATS does not show its settings".into(),
                Verdict::Warn,
                "make sure that it has `sync_interval: always`",
            );
        }
        for server in servers {
            let habit = if server.syncs {
                "syncs each write before it acknowledges it"
            } else {
                "can lose acknowledged jobs in a power cut"
            };
            let detail = format!("{} ({}) {habit}", server.name, server.version);
            self.add(
                "syncing",
                server.syncs,
                detail,
                Verdict::Fail,
                "set `sync_interval: always` for JetStream, and restart it",
            );
        }
        let detail = format!("{} of {}", Size(journal_bytes), Size(journal_budget));
        let fix = "cancel unfinished jobs, or restart the controller with a larger --journal-size";
        self.add("journal", journal_bytes <= journal_budget / 4 * 3, detail, Verdict::Fail, fix);
        let ready = nodes.iter().filter(|node| node.state == Health::Ready).count();
        let fix = "see `dunlin nodes`; resume a drained one with `dunlin node resume`, or start `dunlin agent`";
        let verdict = if ready == 0 { Verdict::Fail } else { Verdict::Warn };
        self.add(
            "nodes",
            ready > 0 && ready == nodes.len(),
            format!("{ready} of {} are ready", nodes.len()),
            verdict,
            fix,
        );
    }

    fn outcome<T>(
        &mut self,
        check: &str,
        outcome: Result<T, impl ToString>,
        detail: impl Fn(&T) -> String,
        otherwise: Verdict,
        fix: &str,
    ) -> Option<T> {
        self.add(
            check,
            outcome.is_ok(),
            outcome.as_ref().map_or_else(ToString::to_string, detail),
            otherwise,
            fix,
        );
        outcome.ok()
    }

    fn add(&mut self, check: &str, is_sound: bool, detail: String, otherwise: Verdict, fix: &str) {
        let verdict = if is_sound { Verdict::Ok } else { otherwise };
        self.0.push(Finding {
            check: check.into(),
            verdict,
            detail,
            fix: (!is_sound).then(|| fix.into()),
        });
    }
}
