//! The simulated tasks, and the jobs that submit them. A task is named by its index in the table of all.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::{
    Body, Command, InputFiles, Inputs, JobId, JobOptions, JobSpec, ObjectId, Resources, SentFile,
    TaskId, Template, Value, Vertex, limits,
};

#[derive(Clone, Debug, Default)]
pub(super) struct Task {
    /// How long it runs where nothing slows it.
    pub duration: Duration,
    pub needs: Resources,
    /// It is also the name of its program.
    pub kind: String,
    /// For a task of a graph, the ordinals of those that it follows.
    pub parents: Vec<u32>,
    pub sent: Vec<ObjectId>,
    /// The size of the outputs that it hands on, and of the files that it leaves for its user.
    pub output_bytes: u64,
    pub fetched_bytes: u64,
    /// How many of its first runs fail.
    pub failures: u32,
}

/// A job of some consecutive tasks. Unless it is a graph, they differ only in how they run.
pub(super) fn job_of(
    all: &[Task],
    tasks: Range<usize>,
    is_graph: bool,
    options: JobOptions,
) -> JobSpec {
    let template = |task: &Task| {
        let sent = |object: &ObjectId| SentFile {
            path: object.to_string(),
            mode: SentFile::DEFAULT_MODE,
            contents: Some(Value::Object(*object)),
            modified: None,
        };
        let producers = task
            .parents
            .iter()
            .filter(|parent| all[tasks.start + **parent as usize].output_bytes > 0);
        let input = |&ordinal| InputFiles {
            task: TaskId { job: JobId::OWN, ordinal },
            name: String::new(),
            archive: None,
        };
        let command = Command {
            argv: vec![task.kind.clone(), tasks.start.to_string()],
            send: task.sent.iter().map(sent).collect(),
            inputs: producers.map(input).collect(),
            ..Command::default()
        };
        Arc::new(Template::new(Body::Command(command), task.needs.clone()))
    };
    let own = &all[tasks.clone()];
    let vertex = |task: &Task| Vertex {
        template: template(task),
        kind: task.kind.clone(),
        estimate: None,
        delay: Duration::ZERO,
        needed_by: Vec::new(),
    };
    let mut graph: Vec<_> = own.iter().filter(|_| is_graph).map(vertex).collect();
    for (ordinal, task) in (0..).zip(own) {
        task.parents.iter().for_each(|parent| graph[*parent as usize].needed_by.push(ordinal));
    }
    let options = JobOptions { kind: own[0].kind.clone(), ..options };
    JobSpec {
        graph,
        ..JobSpec::uniform(template(&own[0]), Inputs::range(0, own.len() as u32), options)
    }
}

/// The task that has this template and this index in its job.
pub(super) fn task_of(template: &Template, index: u64) -> usize {
    command_of(template).argv[1].parse::<usize>().expect("it is the job's first task")
        + index as usize
}

pub(super) fn command_of(template: &Template) -> &Command {
    let Body::Command(command) = &template.body else { unreachable!("every task is a command") };
    command
}

/// The archive that a task hands on, if any.
pub(super) fn outputs_of(index: usize, task: &Task) -> Option<Value> {
    Some(match task.output_bytes {
        0 => return None,
        short if short <= limits::OUTPUT_INLINE_BYTES as u64 => {
            Value::Inline(vec![0; short as usize].into())
        }
        long => Value::Object(object(index, Purpose::Outputs, long)),
    })
}

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Sent,
    Outputs,
    Fetched,
}

pub(super) fn object(number: usize, purpose: Purpose, bytes: u64) -> ObjectId {
    ObjectId::imagined(4 * number as u128 + purpose as u128, bytes)
}
