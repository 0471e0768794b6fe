//! The checks of this machine, which need no cluster.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use dunlin_client::Home;
use dunlin_inference::{BUILT_IN, Runtime};
use dunlin_protocol::units::Size;
use rustix::process::{Resource, getrlimit};

use super::findings::{Check, Findings};
use crate::cluster::{disk, init, tools};

/// This is enough for two thousand tasks at once.
const OPEN_FILES_MIN: u64 = 4096;
const FREE_DISK_MIN: u64 = 2 << 30;

pub fn check_servers(findings: &mut Findings) {
    for server in [tools::NATS, tools::REDIS] {
        let check = Check::vital(server.package, "run `dunlin setup`");
        match server.find() {
            Ok(installation) => findings.add(check, true, installation.program.display()),
            Err(error) => findings.add_problem(check, error),
        }
    }
}

pub fn check_onnxruntime(findings: &mut Findings) {
    let fix = "run `dunlin setup`; until then an agent here follows hand-written rules in place of \
               the model, and `dunlin dev` and the trainer cannot start";
    let library = tools::onnxruntime();
    let open_model = || anyhow::Ok(Runtime::load(&library)?.open(BUILT_IN)?);
    let success = format!("{} runs the built-in model", library.display());
    findings.add_outcome(Check::minor("ONNX Runtime", fix), open_model(), &success);
}

pub fn check_open_files(findings: &mut Findings) {
    let fix = "raise the hard limit with `ulimit -Hn` or systemd's LimitNOFILE; each running task \
               takes two open files";
    let limit = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    let detail = format!("a process may open up to {limit}");
    findings.add(Check::minor("open files", fix), limit >= OPEN_FILES_MIN, detail);
}

pub fn check_disk(home: &Home, findings: &mut Findings) {
    let Some(free) = disk::free_bytes(home) else { return };
    let check = Check::minor("disk", "make room, or choose a folder on another disk with --home");
    findings.add(check, free >= FREE_DISK_MIN, format!("{} is free in {home}", Size(free)));
}

pub fn check_memory_limits(findings: &mut Findings) {
    let fix = "run agents under Dunlin's systemd unit, on a host that has cgroup v2";
    let can_limit = dunlin_executor::own_cgroup()
        .and_then(|cgroup| fs::read_to_string(cgroup.join("cgroup.controllers")).ok())
        .is_some_and(|controllers| controllers.contains("memory"));
    let detail = if can_limit {
        "cgroup v2 has its memory controller"
    } else {
        "there is no cgroup v2 memory controller, so a task's --memory is enforced only by polling"
    };
    findings.add(Check::minor("memory limits", fix), can_limit, detail);
}

/// Reports each file of passwords that anyone but its owner may use.
pub fn check_permissions(home: &Home, findings: &mut Findings) {
    let settings_files = init::nats_users().map(|user| home.settings_file(user));
    for path in settings_files.chain([home.passwords_file()]) {
        if fs::metadata(&path).is_ok_and(|metadata| metadata.permissions().mode() & 0o077 != 0) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let fix = format!("chmod 600 {}", path.display());
            let detail = "other users may read the passwords in this file";
            findings.add_problem(Check::vital(&name, &fix), detail);
        }
    }
}
