//! How much of a job is left, and how fast it is going.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use dunlin_policy::{Forecast, Runs};
use dunlin_protocol::{JobSpec, Time};

/// A graph's kinds beyond this many are told apart only by their needs.
const BATCHES_MAX: usize = 64;
/// Run times often grow or shrink along a job. So with a deadline, each kind is split into this many
/// batches, unless those would be smaller than this.
const PARTS: u32 = 8;
const PART_MIN: u32 = 8;
/// A job's speed is measured over the last one or two such parts of it.
const STRETCHES: u32 = 10;

#[derive(Debug)]
pub(super) struct Progress {
    pub batches: Vec<Batch>,
    /// For each task of a graph: its batch, and how many tasks must follow it one after another.
    places: Vec<(u16, u32)>,
    /// How many unfinished tasks have each such height.
    heights: BTreeMap<u32, u32>,
    /// The longest of its tasks' own delays.
    pub last_delay: Duration,
    /// The CPU-seconds that its tasks have run for.
    pub done: f64,
    /// Two earlier readings of the work done, of which the first is the older.
    marks: Option<[(Time, f64); 2]>,
    since_mark: u32,
}

/// Tasks of a job that are alike.
#[derive(Debug)]
pub(super) struct Batch {
    /// From the first of them to the last. In a graph, others may lie between.
    pub span: Range<u32>,
    /// How many have ever been dealt.
    pub tried: u32,
    pub unfinished: u32,
    pub out: u32,
    /// The sum of the times at which those that are out were dealt, in nanoseconds.
    dealt: u128,
    runs: Runs,
}

impl Progress {
    pub fn new(spec: &JobSpec) -> Self {
        let mut progress = Self {
            batches: Vec::new(),
            places: vec![(0, 0); spec.graph.len()],
            heights: BTreeMap::new(),
            last_delay: spec.graph.iter().map(|vertex| vertex.delay).max().unwrap_or_default(),
            done: 0.0,
            marks: None,
            since_mark: 0,
        };
        let batch_size = |tasks: u32| match spec.options.deadline {
            Some(_) => {
                tasks.div_ceil(PARTS).max(PART_MIN).max(spec.inputs.count() / BATCHES_MAX as u32)
            }
            None => tasks,
        };
        if spec.graph.is_empty() {
            let (tasks, size) = (spec.inputs.count(), batch_size(spec.inputs.count()));
            let parts =
                (0..tasks).step_by(size as usize).map(|first| (first, size.min(tasks - first)));
            progress.batches =
                parts.map(|(first, count)| Batch::new(first..first + count, count)).collect();
            return progress;
        }
        let heights = heights(spec);
        for alike in alike_tasks(spec) {
            for part in alike.chunks(batch_size(alike.len() as u32) as usize) {
                for &task in part {
                    progress.places[task as usize] =
                        (progress.batches.len() as u16, heights[task as usize]);
                    *progress.heights.entry(heights[task as usize]).or_default() += 1;
                }
                progress
                    .batches
                    .push(Batch::new(part[0]..part[part.len() - 1] + 1, part.len() as u32));
            }
        }
        progress
    }

    pub fn batch(&self, ordinal: u32) -> &Batch {
        &self.batches[self.place(ordinal)]
    }

    /// The longest chain of unfinished tasks.
    pub fn chain(&self) -> u32 {
        1 + self.heights.last_key_value().map_or(0, |(height, _)| *height)
    }

    pub fn on_dealt(&mut self, first: u32, count: u32, now: Time) {
        self.marks.get_or_insert([(now, 0.0); 2]);
        let batch = self.batch_mut(first);
        batch.out += count;
        batch.tried = batch.tried.saturating_add(count);
        batch.dealt += u128::from(count) * u128::from(now.as_nanos());
    }

    /// A task that is out has spent this much more time in a queue, which is no part of its run.
    pub fn on_queued(&mut self, ordinal: u32, time: Duration) {
        self.batch_mut(ordinal).dealt += time.as_nanos();
    }

    pub fn on_back(&mut self, ordinal: u32, dealt: Time) {
        let batch = self.batch_mut(ordinal);
        batch.out -= 1;
        batch.dealt -= u128::from(dealt.as_nanos());
    }

    /// Says whether it is time for a [`mark`](Self::mark).
    pub fn on_run(&mut self, ordinal: u32, ran: Duration, cpus: f64, tasks: u32) -> bool {
        self.done += cpus * ran.as_secs_f64();
        self.since_mark += 1;
        let batch = self.batch_mut(ordinal);
        batch.runs.add(ran);
        let enough = (tasks / STRETCHES).max(batch.out + 8);
        self.since_mark >= enough
    }

    pub fn on_closed(&mut self, ordinal: u32) {
        self.batch_mut(ordinal).unfinished -= 1;
        let Some((_, height)) = self.places.get(ordinal as usize) else { return };
        let count = self.heights.get_mut(height).expect("the task was unfinished");
        *count -= 1;
        if *count == 0 {
            self.heights.remove(height);
        }
    }

    /// `done` includes what running tasks have done so far.
    pub fn mark(&mut self, done: f64, now: Time) {
        self.marks = self.marks.map(|[_, newer]| [newer, (now, done)]);
        self.since_mark = 0;
    }

    /// The CPU-seconds that it has lately been doing each second.
    pub fn speed(&self, done: f64, now: Time) -> Option<f64> {
        let [(then, done_then), _] = self.marks?;
        Some((done - done_then) / (now - then).as_secs_f64())
            .filter(|speed| speed.is_normal() && *speed > 0.0)
    }

    fn place(&self, ordinal: u32) -> usize {
        let of_array = || (ordinal / self.batches[0].span.end) as usize;
        self.places.get(ordinal as usize).map_or_else(of_array, |(place, _)| usize::from(*place))
    }

    fn batch_mut(&mut self, ordinal: u32) -> &mut Batch {
        let place = self.place(ordinal);
        &mut self.batches[place]
    }
}

impl Batch {
    fn new(span: Range<u32>, unfinished: u32) -> Self {
        Self { span, tried: 0, unfinished, out: 0, dealt: 0, runs: Runs::default() }
    }

    /// How long ago, on average, those that are out were dealt.
    pub fn age(&self, now: Time) -> f64 {
        let dealt = self.dealt.checked_div(self.out.into());
        dealt.map_or(0.0, |dealt| now.as_nanos().saturating_sub(dealt as u64) as f64 / 1e9)
    }

    /// `running` of those that are out are thought to be running, and to have been for `age`.
    pub fn forecast(&self, prior: Option<Forecast>, running: u32, age: f64) -> Option<Forecast> {
        self.runs.refine(prior, running, age)
    }
}

/// A graph's tasks, by their needs, kind and estimate.
fn alike_tasks(spec: &JobSpec) -> impl Iterator<Item = Vec<u32>> {
    let mut sorts = BTreeMap::<_, Vec<u32>>::new();
    for (task, vertex) in (0..).zip(&spec.graph) {
        let key = (&vertex.template.needs, Some((&vertex.kind, vertex.estimate)));
        let is_known = sorts.len() < BATCHES_MAX || sorts.contains_key(&key);
        sorts.entry(if is_known { key } else { (key.0, None) }).or_default().push(task);
    }
    sorts.into_values()
}

/// For each task of a graph, the longest chain of tasks that follow it.
fn heights(spec: &JobSpec) -> Vec<u32> {
    let children = |task: usize| spec.graph[task].needed_by.iter().map(|child| *child as usize);
    let (mut unmet, mut heights) = (vec![0; spec.graph.len()], vec![0; spec.graph.len()]);
    (0..unmet.len()).flat_map(children).for_each(|child| unmet[child] += 1);
    let mut order: Vec<_> = (0..unmet.len()).filter(|task| unmet[*task] == 0).collect();
    for next in 0..unmet.len() {
        for child in children(order[next]) {
            unmet[child] -= 1;
            order.extend((unmet[child] == 0).then_some(child));
        }
    }
    for task in order.into_iter().rev() {
        heights[task] = children(task).map(|child| heights[child] + 1).max().unwrap_or(0);
    }
    heights
}
