//! A `dunlin dev` cluster for one test, and ways to wait for things.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use dunlin_client::Credentials;
use dunlin_transport::{Bus, Role};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// Only there so that a broken test ends. Nothing is meant to come near it.
const PATIENCE: Duration = Duration::from_secs(120);

/// A home folder, and a folder for commands to run in.
pub struct Home(TempDir);

pub struct Cluster {
    /// First, so that it stops before its home is deleted.
    dev: Process,
    pub home: Home,
    /// What `dev --json` printed.
    pub ready: Value,
}

/// Stopped when dropped.
pub struct Process(pub Child);

impl Home {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The words of `arguments`, which splits as a shell would on spaces and single quotes.
    pub fn command(&self, arguments: &str) -> Command {
        let parts = arguments.split('\'').enumerate();
        let words = parts.flat_map(|(place, part)| {
            if place % 2 == 1 { vec![part] } else { part.split_whitespace().collect() }
        });
        let mut command = Command::new(env!("CARGO_BIN_EXE_dunlin"));
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("DUNLIN_")) {
            if !["DUNLIN_TOOLS", "DUNLIN_ONNXRUNTIME"].contains(&name.as_str()) {
                command.env_remove(name);
            }
        }
        command
            .args(words)
            .env("DUNLIN_HOME", self.path("home"))
            .current_dir(self.0.path())
            .stdin(Stdio::null());
        command
    }

    pub fn output(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap()
    }

    /// The standard output of a command that must succeed.
    pub fn text(&self, arguments: &str) -> String {
        succeed(&mut self.command(arguments))
    }

    pub fn rows(&self, arguments: &str) -> Vec<Value> {
        self.text(&format!("--json {arguments}"))
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn json(&self, arguments: &str) -> Value {
        let [document] = self.rows(arguments).try_into().expect("one JSON document");
        document
    }

    /// Checks that a command exits with `status`, and says `cause`.
    #[track_caller]
    pub fn fails(&self, arguments: &str, status: i32, cause: &str) {
        let output = self.output(arguments);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(status) && said.contains(cause),
            "`{arguments}`: {}: {said}",
            output.status
        );
    }

    /// Returns the job's id.
    pub fn submit(&self, arguments: &str) -> String {
        self.text(&format!("submit {arguments}")).trim().to_owned()
    }

    /// Starts a service, whose log goes to the file `log`.
    pub fn spawn(&self, arguments: &str, log: &str) -> Process {
        Process(
            self.command(arguments)
                .stdout(Stdio::null())
                .stderr(File::create(self.path(log)).unwrap())
                .spawn()
                .unwrap(),
        )
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// The lines of a file, once it has at least `count`.
    #[track_caller]
    pub fn await_lines(&self, name: &str, count: usize) -> Vec<String> {
        eventually(|| self.read(name).matches('\n').count() >= count);
        self.read(name).lines().map(str::to_owned).collect()
    }

    pub fn credentials(&self, role: &str) -> Credentials {
        toml::from_str(&self.read(&format!("home/{role}.toml"))).unwrap()
    }

    pub async fn join(&self, role: Role) -> Bus {
        Bus::join(&self.credentials(role.name()), role).await.unwrap()
    }

    /// Adds settings to a role's file, before a cluster is started here.
    pub fn with(self, role: &str, settings: &str) -> Self {
        fs::create_dir_all(self.path("home")).unwrap();
        self.write(&format!("home/{role}.toml"), settings);
        self
    }
}

impl Cluster {
    pub fn start(options: &str) -> Self {
        Self::start_in(Home::new(), options)
    }

    pub fn start_in(home: Home, options: &str) -> Self {
        Self::start_with(home, options, &[])
    }

    pub fn start_with(home: Home, options: &str, variables: &[(&str, &str)]) -> Self {
        Self::launch(home, &format!("dev {options}"), variables)
    }

    /// `arguments` are those of `dev` or of `serve`.
    pub fn launch(home: Home, arguments: &str, variables: &[(&str, &str)]) -> Self {
        let log = File::create(home.path("dev.log")).unwrap();
        let mut dev = Process(
            home.command(&format!("{arguments} --json"))
                .envs(variables.iter().copied())
                .stdout(Stdio::piped())
                .stderr(log)
                .spawn()
                .unwrap(),
        );
        let line = BufReader::new(dev.0.stdout.take().unwrap()).lines().next();
        let ready = serde_json::from_str(
            &line.unwrap_or_else(|| panic!("{}", home.read("dev.log"))).unwrap(),
        )
        .unwrap();
        Self { dev, home, ready }
    }

    /// Stops it with SIGTERM, and keeps its data.
    pub fn stop(self) -> Home {
        drop(self.dev);
        self.home
    }

    /// The process that `dev` first started under this name.
    pub fn pid(&self, name: &str) -> u32 {
        self.ready["pids"][name].as_u64().unwrap() as u32
    }

    /// The child of `dev` that now runs this program.
    pub fn current_pid(&self, program: &str) -> u32 {
        let children =
            fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.dev_pid())).unwrap();
        let runs_it = |pid: &&str| {
            fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name.trim() == program)
        };
        children.split_whitespace().find(runs_it).unwrap().parse().unwrap()
    }

    pub fn dev_pid(&self) -> u32 {
        self.dev.0.id()
    }
}

impl std::ops::Deref for Cluster {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.home
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.0.try_wait().is_ok_and(|status| status.is_none()) {
            signal(self.0.id(), Signal::CONT);
            signal(self.0.id(), Signal::TERM);
            self.0.wait().unwrap();
        }
    }
}

#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "the condition never held");
        thread::sleep(Duration::from_millis(20));
    }
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

pub fn is_alive(pid: impl std::fmt::Display) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn repository() -> PathBuf {
    Path::new(&std::env::var("CARGO_MANIFEST_DIR").unwrap()).join("../..")
}

/// Runs the example that uses nats-py.
pub fn nats_py(arguments: &[&str]) -> String {
    succeed(
        Command::new("python3").arg(repository().join("examples/nats_submit.py")).args(arguments),
    )
}

/// A shell fragment that returns once the file `go` exists.
pub const AWAIT_GO: &str = "until [ -e go ]; do sleep 0.02; done";
