//! The jobs that a seed draws: what is submitted, and how the tasks behave when they run.

use std::mem;
use std::time::Duration;

use dunlin_policy::Random;
use dunlin_protocol::api::{Attachment, GraphTask, Submit};
use dunlin_protocol::message::BlobRef;
use dunlin_protocol::units::Span;
use dunlin_protocol::{Policy, Value};
use rand::RngExt;

use super::draw::{pick, up_to_seconds};
use crate::faults::ids::OperationId;

/// The one group that jobs may join. A client sets its weight and its cap at some point in the run.
pub(super) const GROUP: &str = "a";
const GRAPH_TASKS_MAX: u32 = 20;

#[derive(Debug)]
pub struct JobPlan {
    pub submit: Submit,
    pub task_count: u32,
    /// An earlier operation. If that has made a job by the time that this job is first sent, this
    /// job depends on it.
    pub depends_on: Option<OperationId>,
    pub behaviour: TaskBehaviour,
}

/// What each task of a job does when it runs.
#[derive(Clone, Copy, Debug)]
pub struct TaskBehaviour {
    pub run_time: Duration,
    pub failure_rate: f64,
    /// The share of runs that cannot start, for a reason that passes.
    pub unstartable_rate: f64,
    /// How much a command prints, or how large a value a call returns.
    pub output_bytes: usize,
    pub kills_its_node: bool,
}

#[derive(Clone, Copy)]
struct JobSize {
    tasks: u32,
    run_millis: u64,
}

impl JobPlan {
    /// Draws an array of commands, a graph of commands or a batch of calls. Commands may have
    /// files.
    pub(super) fn draw(
        id: OperationId,
        is_fault_free: bool,
        has_large_data: bool,
        random: &mut Random,
    ) -> Self {
        let kills_its_node = random.random_bool(0.01) && !is_fault_free;
        let size =
            if kills_its_node { JobSize::new(1, 100) } else { pick(random, JobSize::CHOICES) };
        let mut submit = draw_array(id, size, random);
        let mut task_count = size.tasks;

        let blob = BlobRef { id: id.blob_id(), length: 1 << 20 };
        let form = random.random_range(0..10);
        let has_files = form < 2;
        let is_calls = form >= 7;
        if has_files {
            submit.send.insert("input".into(), Attachment::Stored(blob));
            submit.fetch.push("output".into());
        }
        if is_calls {
            let argument_bytes = if has_large_data { 20_000 } else { 8 };
            turn_into_calls(&mut submit, task_count, argument_bytes, blob);
        } else if random.random_bool(0.3) {
            task_count = task_count.min(GRAPH_TASKS_MAX);
            turn_into_graph(&mut submit, task_count);
        }

        let has_dependency = id.0 > 0 && random.random_bool(0.3);
        let depends_on = has_dependency.then(|| OperationId(random.random_range(0..id.0)));
        let behaviour = TaskBehaviour {
            run_time: Duration::from_millis(size.run_millis),
            failure_rate: pick(random, [0.0, 0.0, 0.3]),
            unstartable_rate: if has_files { pick(random, [0.0, 0.3]) } else { 0.0 },
            output_bytes: if has_large_data { 15_000 } else { 200 },
            kills_its_node,
        };
        Self { submit, task_count, depends_on, behaviour }
    }

    /// Whether the job has a stored argument or a file, which must be kept until the job is over.
    pub fn needs_blob(&self) -> bool {
        self.submit.worker || !self.submit.send.is_empty()
    }
}

impl JobSize {
    const CHOICES: [Self; 6] = [
        Self::new(1, 1),
        Self::new(1, 300),
        Self::new(80, 1),
        Self::new(20, 100),
        Self::new(6, 1500),
        Self::new(2, 9000),
    ];

    const fn new(tasks: u32, run_millis: u64) -> Self {
        Self { tasks, run_millis }
    }
}

/// The task that a task of a graph depends on. Every graph is a binary tree, with task 0 as its
/// root.
pub fn graph_parent(ordinal: u32) -> Option<u32> {
    Some(ordinal.checked_sub(1)? / 2)
}

/// An array of commands with random job options.
fn draw_array(id: OperationId, size: JobSize, random: &mut Random) -> Submit {
    let at_most_once = random.random_bool(0.25);
    let mut submit = Submit {
        command: vec![id.key()],
        array: Some(format!("1-{}", size.tasks)),
        cpus: Some(pick(random, [0.5, 1.0, 1.0, 2.0])),
        retries: if at_most_once { 0 } else { pick(random, [0, 0, 2]) },
        retry_delay: Some(Span(up_to_seconds(random, 1.0))),
        at_most_once,
        priority: pick(random, [0, 0, 1]),
        kind: Some(size.run_millis.to_string()),
        policy: Some(pick(random, [Policy::Learned, Policy::Rule, Policy::Heuristic])),
        lost_after: random.random_bool(0.15).then_some(Span(Duration::from_secs(7))),
        key: Some(id.key()),
        group: random.random_bool(0.2).then(|| GROUP.into()),
        max_running: random.random_bool(0.15).then_some(2),
        max_fails: random.random_bool(0.15).then_some(2),
        delay: random.random_bool(0.1).then(|| Span(up_to_seconds(random, 5.0))),
        affinity: random.random_bool(0.15).then(|| "{index}".into()),
        ..Submit::default()
    };
    if random.random_bool(0.1) {
        submit.require.insert("node".into(), "0".into());
    }
    if random.random_bool(0.3) {
        submit.deadline = Some(Span(Duration::from_secs(6) + up_to_seconds(random, 20.0)));
    }
    submit.hidden = random.random_bool(0.7);
    submit
}

/// The command becomes the worker's. The first call's argument is in `blob`, and the others' are
/// inline.
fn turn_into_calls(submit: &mut Submit, calls: u32, argument_bytes: usize, blob: BlobRef) {
    let mut payloads = vec![Value::Inline(vec![0; argument_bytes].into()); calls as usize];
    payloads[0] = Value::Stored(blob);
    submit.worker = true;
    submit.code = Some(String::from("code").into());
    submit.array = None;
    submit.payloads = Some(payloads);
}

fn turn_into_graph(submit: &mut Submit, tasks: u32) {
    let command = mem::take(&mut submit.command);
    let task = |ordinal: u32| GraphTask {
        name: ordinal.to_string(),
        command: command.clone(),
        after: graph_parent(ordinal).map_or(Vec::new(), |parent| vec![parent.to_string()]),
        cpus: Some(1.0 + f64::from(ordinal % 2)),
        delay: (ordinal % 3 == 1).then_some(Span(Duration::from_secs(2))),
        ..GraphTask::default()
    };
    submit.array = None;
    submit.tasks = (0..tasks).map(task).collect();
}
