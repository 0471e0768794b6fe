//! The jobs that a seed draws: what is submitted, and how the tasks behave when they run.

use std::mem;
use std::time::Duration;

use dunlin_policy::Random;
use dunlin_protocol::api::{Attachment, ErrorCode, GraphTask, JobRef, Submit};
use dunlin_protocol::message::BlobRef;
use dunlin_protocol::units::Span;
use dunlin_protocol::{JobId, ObjectId, Policy, TaskId, Value};
use rand::RngExt;

use super::calls::{CallsPlan, Links};
use super::draw::{pick, product_bytes, up_to_seconds};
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
    /// The object that is given with the job, as a file or as its first call's argument.
    pub object: Option<ObjectId>,
    /// An upload is given in its place, which must be kept until the job is over.
    pub needs_blob: bool,
}

/// What each task of a job does when it runs.
#[derive(Clone, Copy, Debug)]
pub struct TaskBehaviour {
    pub run_time: Duration,
    pub failure_rate: f64,
    /// The share of runs that cannot start, for a reason that passes.
    pub unstartable_rate: f64,
    /// How much a command prints.
    pub output_bytes: usize,
    /// The length of a call's value, and of a command's outputs and fetched files.
    pub product_bytes: usize,
    /// Every run of a task makes the same bytes.
    pub is_repeatable: bool,
    /// The calls that each call submits and waits for.
    pub children: Option<CallsPlan>,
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
        let object = ObjectId::imagined(random.random(), pick(random, [100_000, 2_000_000]));
        let form = random.random_range(0..10);
        let has_files = form < 3;
        let is_calls = form >= 7;
        let needs_blob = (has_files || is_calls) && random.random_bool(0.4);
        let object = ((has_files || is_calls) && !needs_blob).then_some(object);
        if has_files {
            let file =
                object.map_or(Attachment::Stored(blob), |object| Attachment::Object { object });
            submit.send.insert("input".into(), file);
            submit.fetch.push("output".into());
        }
        if is_calls {
            let first = object.map_or(Value::Stored(blob), Value::Object);
            let own = Value::Inline(vec![0; if has_large_data { 20_000 } else { 8 }].into());
            turn_into_calls(&mut submit, Links::draw(random).payloads(task_count, first, &own));
        } else if random.random_bool(0.4) {
            task_count = task_count.min(GRAPH_TASKS_MAX);
            turn_into_graph(&mut submit, task_count, random.random_bool(0.8));
        }

        let has_dependency = id.0 > 0 && random.random_bool(0.3);
        let depends_on = has_dependency.then(|| OperationId(random.random_range(0..id.0)));
        let output_bytes = if has_large_data { 15_000 } else { 200 };
        let behaviour = TaskBehaviour {
            run_time: Duration::from_millis(size.run_millis),
            failure_rate: pick(random, [0.0, 0.0, 0.3]),
            unstartable_rate: if has_files { pick(random, [0.0, 0.3]) } else { 0.0 },
            output_bytes,
            product_bytes: product_bytes(task_count, random).max(output_bytes),
            is_repeatable: random.random(),
            children: None,
            kills_its_node,
        };
        Self { submit, task_count, depends_on, behaviour, object, needs_blob }
    }

    /// A job like those that a client with futures submits. `argument` is its first call's.
    pub fn transient(
        id: OperationId,
        calls: CallsPlan,
        argument: Value,
        parent: Option<TaskId>,
    ) -> Self {
        let object = argument.objects().next();
        let mut submit = Submit {
            command: vec![id.key()],
            key: Some(id.key()),
            kind: Some(format!("{}-{}", calls.run_time.as_millis(), calls.depth)),
            transient: true,
            hidden: true,
            parent: parent.map(Into::into),
            ..Submit::default()
        };
        turn_into_calls(&mut submit, calls.links.payloads(calls.count, argument, &id.key().into()));
        let behaviour = TaskBehaviour {
            run_time: calls.run_time,
            failure_rate: calls.failure_rate,
            unstartable_rate: 0.0,
            output_bytes: 0,
            product_bytes: calls.value_bytes,
            is_repeatable: true,
            children: calls.children(),
            kills_its_node: false,
        };
        let task_count = calls.count;
        Self { submit, task_count, depends_on: None, behaviour, object, needs_blob: false }
    }

    /// Has this job take a value or the files of an earlier one if it can, and else just follow it.
    pub fn depend_on(&mut self, job: JobId, theirs: &Self) {
        match &mut self.submit.payloads {
            Some(payloads) if theirs.submit.worker => {
                let result = Value::Result(TaskId { job, ordinal: theirs.task_count - 1 });
                payloads[0] = Value::Parts([payloads[0].clone(), result].into());
            }
            None if !theirs.submit.fetch.is_empty() => self.submit.inputs_from = vec![JobRef(job)],
            _ => self.submit.after = vec![JobRef(job)],
        }
    }

    /// Whether there is a fair reason to refuse the job with this error: a job that it names has
    /// expired or ended, or an outage has outlasted the time for which its object was kept.
    pub fn may_be_refused(&self, code: ErrorCode) -> bool {
        let Submit { after, inputs_from, parent, worker, .. } = &self.submit;
        match code {
            ErrorCode::Expired => *worker || !after.is_empty() || !inputs_from.is_empty(),
            ErrorCode::Conflict => parent.is_some(),
            ErrorCode::NotFound => self.object.is_some(),
            _ => false,
        }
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

/// The tasks that a task of a graph depends on, in order. Every graph is a binary tree with task 0 as
/// its root, in which every third task also follows the task before it.
pub fn graph_parents(ordinal: u32) -> impl Iterator<Item = u32> {
    let before = ordinal.checked_sub(1);
    let in_tree = before.map(|before| before / 2);
    in_tree.into_iter().chain(before.filter(|_| ordinal.is_multiple_of(3)))
}

/// An array of commands with random job options.
fn draw_array(id: OperationId, size: JobSize, random: &mut Random) -> Submit {
    let at_most_once = random.random_bool(0.25);
    let mut submit = Submit {
        command: vec![id.key()],
        array: Some(format!("1-{}", size.tasks)),
        cpus: Some(pick(random, [0.5, 1.0, 1.0, 2.0]).into()),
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
        delay: random.random_bool(0.1).then(|| Span(up_to_seconds(random, 5.0)).into()),
        rate: "20/s".parse().ok().filter(|_| size.tasks.is_multiple_of(7)),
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

/// The command becomes the worker's.
fn turn_into_calls(submit: &mut Submit, payloads: Vec<Value>) {
    submit.worker = true;
    submit.code = Some(String::from("code").into());
    submit.array = None;
    submit.payloads = Some(payloads);
}

fn turn_into_graph(submit: &mut Submit, tasks: u32, has_outputs: bool) {
    let command = mem::take(&mut submit.command);
    let task = |ordinal: u32| GraphTask {
        name: ordinal.to_string(),
        command: command.clone(),
        after: graph_parents(ordinal).map(|parent| parent.to_string()).collect(),
        outputs: Vec::from_iter((has_outputs && ordinal % 5 != 4).then(|| "made".into())),
        cpus: Some(1.0 + f64::from(ordinal % 2)),
        delay: (ordinal % 3 == 1).then_some(Span(Duration::from_secs(2))),
        ..GraphTask::default()
    };
    submit.array = None;
    submit.tasks = (0..tasks).map(task).collect();
}
