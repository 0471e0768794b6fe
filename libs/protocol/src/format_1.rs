//! Jobs, results and models as they are in storage format 1.
//!
//! These declarations never change. Only their [conversions](Upgrade) are kept in step with the
//! live types.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;

use crate::upgrade::{Shared, Upgrade};
use crate::{
    self as live, AttemptId, JobId, NodeId, TaskId, frozen_enums, frozen_structs, placeholder,
};

frozen_structs! {
    pub struct JobSpec => live::JobSpec {
        template: Shared<Template>,
        inputs: Inputs,
        graph: Vec<Vertex>,
        after: Vec<Dependency>,
        key: Option<String>,
        options: JobOptions,
    } => { sizes: None, done_before: Vec::new(), retry_of: None, own_files: Vec::new() }

    struct Vertex => live::Vertex {
        template: Shared<Template>,
        kind: String,
        estimate: Option<Duration>,
        delay: Duration,
        needed_by: Vec<u32>,
    }

    struct JobOptions => live::JobOptions {
        kind: String,
        estimate: Option<Duration>,
        deadline: Option<Deadline>,
        group: String,
        weight: f32,
        max_running: Option<u32>,
        delay: Duration,
        affinity: Option<String>,
        retries: u32,
        retry_delay: Duration,
        max_fails: Option<u32>,
        at_most_once: bool,
        policy: Option<Policy>,
        hidden: bool,
    } ..live::JobOptions::default();

    struct Deadline => live::Deadline {
        allowed: Duration,
        value: Option<f64>,
        sensitivity: Sensitivity,
        drop_late: bool,
    }

    struct Template => live::Template {
        body: Body,
        needs: Resources,
        timeout: Option<Duration>,
        priority: i32,
    } => { owner: String::new(), grace: None, further_nodes: 0 }

    struct Call => live::Call { pool: Shared<Pool>, function: Function }

    struct Inputs => live::Inputs {
        strides: Vec<Stride>,
        count: u32,
        values: Vec<Value>,
        axes: Vec<Axis>,
    }

    pub struct BlobRef => live::message::BlobRef { id: u64, length: u64 }

    pub struct TaskResult => live::TaskResult {
        task: TaskId,
        attempt: AttemptId,
        run: u32,
        node: NodeId,
        wait: Duration,
        exit: Exit,
        path: Vec<Step>,
    }

    struct Output => live::Output { length: u64, cut: u64, tail: Bytes } => { object: None }

    struct Step => live::Step { node: NodeId, action: ActionKind, scored: Option<Score> }

    struct Score => live::Score { model: u32, probability: f32 }

    struct Dependency => live::Dependency { job: JobId, must_succeed: bool }

    struct Stride => live::inputs::Stride { ordinal: u32, first: u64, step: u64 }

    pub struct SetGroup => live::api::SetGroup {
        name: String,
        weight: Option<f32>,
        max_cpus: Option<f64>,
        reset: bool,
    } => { rate: None }

    pub struct Origin => live::evidence::Origin {
        source: String,
        figures: BTreeMap<String, f64>,
        curves: BTreeMap<String, Vec<f32>>,
        held_back: Option<Comparison>,
    }

    pub struct Comparison => live::evidence::Comparison {
        against: u32,
        candidate: f64,
        active: f64,
        error: f64,
        count: u64,
    }
}

frozen_enums! {
    pub enum Policy => live::Policy { Learned = "learned", Heuristic = "heuristic", Rule = "rule" }
    enum Sensitivity => live::Sensitivity { Hard = "hard", Soft = "soft", None = "none" }
    enum ActionKind => live::ActionKind { Wait = "wait", Forward = "forward", Hop = "hop" }
    enum Filling => placeholder::Filling { Index, Line, Row }
}

#[derive(Debug, Deserialize)]
enum Body {
    Command(Command),
    Call(Call),
}

#[derive(Debug, Deserialize)]
struct Command {
    argv: Vec<String>,
    env: BTreeMap<String, String>,
    cwd: Option<String>,
    filling: Filling,
    send: Vec<(String, Value)>,
    fetch: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub struct Pool {
    name: String,
    revision: u64,
    worker: Command,
    min_warm: u16,
}

#[derive(Debug, Deserialize)]
enum Function {
    Named(String),
    Code(Value),
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Value {
    Stored(BlobRef),
    Inline(Bytes),
}

#[derive(Debug, Deserialize)]
enum Axis {
    Rows(Vec<String>),
    Numbers { name: String, numbers: Inputs, width: u8 },
}

#[derive(Debug, Deserialize)]
struct Resources {
    millicpus: u64,
    memory: u64,
    named: Vec<(String, u64)>,
}

#[derive(Debug, Deserialize)]
struct Exit {
    ending: Ending,
    ran: Duration,
    stdout: Output,
    stderr: Output,
    files: Output,
}

#[derive(Debug, Deserialize)]
enum Ending {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    OutOfMemory,
    Incomplete(String),
    Crashed(String),
    Lost,
    Stopped,
    Unstartable(String),
    Returned,
}

impl Upgrade for Body {
    type Live = live::Body;

    /// Format 1 had no escapes, and did not fill in placeholders in variables or in the folder. So
    /// a command's texts are rewritten here, to give its tasks what they would have got then.
    fn upgrade(self) -> live::Body {
        let mut command = match self {
            Self::Call(call) => return live::Body::Call(call.upgrade()),
            Self::Command(command) => command.upgrade(),
        };
        for text in command.argv.iter_mut().chain(&mut command.fetch) {
            *text = placeholder::from_format_1(text, command.filling);
        }
        for text in command.env.values_mut().chain(&mut command.cwd) {
            *text = placeholder::escape(text, command.filling);
        }
        live::Body::Command(command)
    }
}

impl Upgrade for Command {
    type Live = live::Command;

    fn upgrade(self) -> live::Command {
        let Self { argv, env, cwd, filling, send, fetch } = self;
        let send = send.into_iter().map(|(path, contents)| live::SentFile {
            path,
            mode: live::SentFile::DEFAULT_MODE,
            contents: Some(contents.upgrade()),
            modified: None,
        });
        let send = send.collect();
        let filling = filling.upgrade();
        live::Command { argv, env, cwd, filling, send, fetch, ..live::Command::default() }
    }
}

impl Upgrade for Pool {
    type Live = live::Pool;

    fn upgrade(self) -> live::Pool {
        let Self { name, revision, worker, min_warm } = self;
        live::Pool { name, revision, worker: worker.upgrade(), min_warm }
    }
}

impl Upgrade for Function {
    type Live = live::Function;

    fn upgrade(self) -> live::Function {
        match self {
            Self::Named(name) => live::Function::Named(name),
            Self::Code(code) => live::Function::Code(code.upgrade()),
        }
    }
}

impl Upgrade for Value {
    type Live = live::Value;

    fn upgrade(self) -> live::Value {
        match self {
            Self::Stored(blob) => live::Value::Stored(blob.upgrade()),
            Self::Inline(bytes) => live::Value::Inline(bytes),
        }
    }
}

impl Upgrade for Axis {
    type Live = live::inputs::Axis;

    fn upgrade(self) -> Self::Live {
        match self {
            Self::Rows(rows) => Self::Live::Rows(rows),
            Self::Numbers { name, numbers, width } => {
                Self::Live::Numbers { name, numbers: numbers.upgrade(), width }
            }
        }
    }
}

impl Upgrade for Resources {
    type Live = live::Resources;

    fn upgrade(self) -> live::Resources {
        let mut resources = live::Resources::new(0.0, self.memory);
        resources.millicpus = self.millicpus;
        self.named.iter().fold(resources, |resources, (name, amount)| resources.with(name, *amount))
    }
}

impl Upgrade for Exit {
    type Live = live::Exit;

    fn upgrade(self) -> live::Exit {
        live::Exit {
            outputs: None,
            ending: self.ending.upgrade(),
            ran: self.ran,
            stdout: self.stdout.upgrade(),
            stderr: self.stderr.upgrade(),
            artifact: live::Artifact::Format1 { files: self.files.upgrade() },
            killed: Vec::new(),
            usage: None,
            call: None,
        }
    }
}

impl Upgrade for Ending {
    type Live = live::Ending;

    fn upgrade(self) -> live::Ending {
        match self {
            Self::Exited(code) => live::Ending::Exited(code),
            Self::Signalled(signal) => live::Ending::Signalled(signal),
            Self::TimedOut => live::Ending::TimedOut,
            Self::OutOfMemory => live::Ending::OutOfMemory,
            Self::Incomplete(cause) => live::Ending::Incomplete(cause),
            Self::Crashed(cause) => live::Ending::Crashed(cause),
            Self::Lost => live::Ending::Lost,
            Self::Stopped => live::Ending::Stopped,
            Self::Unstartable(cause) => live::Ending::Unstartable(cause),
            Self::Returned => live::Ending::Returned,
        }
    }
}
