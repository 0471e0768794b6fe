//! How much of a job is left, and how fast it is going. Forecasts are made from this.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use dunlin_policy::{Forecast, Runs};
use dunlin_protocol::{JobSpec, Time};

/// Beyond this many cohorts, a graph's tasks are told apart only by their needs.
const COHORTS_MAX: usize = 64;
/// Run times often grow or shrink along a job. So if it has a deadline, tasks that are alike are
/// split into this many cohorts.
const PARTS: u32 = 8;
/// Such a split makes no cohort smaller than this.
const PART_MIN: u32 = 8;
/// A reading of the work done is taken about this many times in a job.
const READINGS: u32 = 10;

#[derive(Debug)]
pub(crate) struct JobProgress {
    cohorts: Vec<Cohort>,
    /// One for each task of a graph.
    graph_tasks: Vec<GraphTask>,
    /// How many unfinished tasks of a graph have each height.
    heights: BTreeMap<u32, u32>,
    /// The longest of its tasks' own delays.
    longest_delay: Duration,
    /// The CPU-seconds that its tasks have run for.
    work_done: f64,
    /// The last two readings, the older first. The job's speed is measured from the older.
    readings: Option<[Reading; 2]>,
    runs_since_reading: u32,
}

/// Tasks of a job that are expected to take about the same time.
#[derive(Debug)]
pub(crate) struct Cohort {
    /// From the first of them to the last. In a graph, other tasks may lie between.
    pub ordinals: Range<u32>,
    /// How many have ever been dealt.
    pub tried: u32,
    pub unfinished: u32,
    pub leased: u32,
    /// The sum of the times at which the leased ones were dealt, in nanoseconds.
    dealt: u128,
    runs: Runs,
}

#[derive(Clone, Copy, Debug, Default)]
struct GraphTask {
    cohort: u16,
    /// The length of the longest chain of tasks that must follow it.
    height: u32,
}

#[derive(Clone, Copy, Debug)]
struct Reading {
    at: Time,
    work_done: f64,
}

impl JobProgress {
    pub(super) fn new(spec: &JobSpec) -> Self {
        let mut progress = Self {
            cohorts: Vec::new(),
            graph_tasks: vec![GraphTask::default(); spec.graph.len()],
            heights: BTreeMap::new(),
            longest_delay: spec.graph.iter().map(|vertex| vertex.delay).max().unwrap_or_default(),
            work_done: 0.0,
            readings: None,
            runs_since_reading: 0,
        };
        if spec.graph.is_empty() {
            let tasks = spec.inputs.count();
            let size = cohort_size(spec, tasks);
            for first in (0..tasks).step_by(size as usize) {
                let count = size.min(tasks - first);
                progress.cohorts.push(Cohort::new(first..first + count, count));
            }
            return progress;
        }
        let heights = heights(spec);
        for alike in alike_tasks(spec) {
            for part in alike.chunks(cohort_size(spec, alike.len() as u32) as usize) {
                let cohort = progress.cohorts.len() as u16;
                for &task in part {
                    let height = heights[task as usize];
                    progress.graph_tasks[task as usize] = GraphTask { cohort, height };
                    *progress.heights.entry(height).or_default() += 1;
                }
                progress
                    .cohorts
                    .push(Cohort::new(part[0]..part[part.len() - 1] + 1, part.len() as u32));
            }
        }
        progress
    }

    pub fn cohorts(&self) -> &[Cohort] {
        &self.cohorts
    }

    pub fn cohort_of(&self, ordinal: u32) -> &Cohort {
        &self.cohorts[self.cohort_index(ordinal)]
    }

    /// How many unfinished tasks must still run one after another.
    pub fn longest_chain(&self) -> u32 {
        1 + self.heights.last_key_value().map_or(0, |(height, _)| *height)
    }

    /// The length of the longest chain of tasks that must follow this one.
    pub fn height_of(&self, ordinal: u32) -> u32 {
        self.graph_tasks.get(ordinal as usize).map_or(0, |task| task.height)
    }

    pub fn longest_delay(&self) -> Duration {
        self.longest_delay
    }

    pub fn work_done(&self) -> f64 {
        self.work_done
    }

    /// The CPU-seconds that the job has lately been doing each second, given the work done by now.
    pub fn speed(&self, work_done: f64, now: Time) -> Option<f64> {
        let [older, _] = self.readings?;
        let speed = (work_done - older.work_done) / (now - older.at).as_secs_f64();
        (speed.is_normal() && speed > 0.0).then_some(speed)
    }

    /// Takes note of a run of one of the job's `tasks`. Returns whether a reading is due.
    pub fn on_run(&mut self, ordinal: u32, ran: Duration, cpus: f64, tasks: u32) -> bool {
        self.work_done += cpus * ran.as_secs_f64();
        self.runs_since_reading += 1;
        let cohort = self.cohort_mut(ordinal);
        cohort.runs.add(ran);
        let enough = (tasks / READINGS).max(cohort.leased + 8);
        self.runs_since_reading >= enough
    }

    /// `work_done` includes what the running tasks have done so far.
    pub fn take_reading(&mut self, work_done: f64, now: Time) {
        self.readings = self.readings.map(|[_, newer]| [newer, Reading { at: now, work_done }]);
        self.runs_since_reading = 0;
    }

    pub(super) fn on_dealt(&mut self, first: u32, count: u32, now: Time) {
        self.readings.get_or_insert([Reading { at: now, work_done: 0.0 }; 2]);
        let cohort = self.cohort_mut(first);
        cohort.leased += count;
        cohort.tried = cohort.tried.saturating_add(count);
        cohort.dealt += u128::from(count) * u128::from(now.as_nanos());
    }

    /// A leased task has spent this much more time in a node's queue, which is no part of its run.
    pub(super) fn on_queued(&mut self, ordinal: u32, time: Duration) {
        self.cohort_mut(ordinal).dealt += time.as_nanos();
    }

    pub(super) fn on_released(&mut self, first: u32, count: u32, dealt: Time) {
        let cohort = self.cohort_mut(first);
        cohort.leased -= count;
        cohort.dealt -= u128::from(count) * u128::from(dealt.as_nanos());
    }

    pub(super) fn on_closed(&mut self, ordinal: u32) {
        self.cohort_mut(ordinal).unfinished -= 1;
        let Some(GraphTask { height, .. }) = self.graph_tasks.get(ordinal as usize) else { return };
        let count = self.heights.get_mut(height).expect("the task was unfinished");
        *count -= 1;
        if *count == 0 {
            self.heights.remove(height);
        }
    }

    pub(super) fn on_reopened(&mut self, ordinal: u32) {
        self.cohort_mut(ordinal).unfinished += 1;
        if let Some(GraphTask { height, .. }) = self.graph_tasks.get(ordinal as usize) {
            *self.heights.entry(*height).or_default() += 1;
        }
    }

    fn cohort_index(&self, ordinal: u32) -> usize {
        match self.graph_tasks.get(ordinal as usize) {
            Some(task) => task.cohort.into(),
            None => (ordinal / self.cohorts[0].ordinals.end) as usize,
        }
    }

    fn cohort_mut(&mut self, ordinal: u32) -> &mut Cohort {
        let index = self.cohort_index(ordinal);
        &mut self.cohorts[index]
    }
}

impl Cohort {
    fn new(ordinals: Range<u32>, unfinished: u32) -> Self {
        Self { ordinals, tried: 0, unfinished, leased: 0, dealt: 0, runs: Runs::default() }
    }

    /// How many seconds ago, on average, its leased tasks were dealt.
    pub fn age(&self, now: Time) -> f64 {
        let dealt = self.dealt.checked_div(self.leased.into());
        dealt.map_or(0.0, |dealt| now.as_nanos().saturating_sub(dealt as u64) as f64 / 1e9)
    }

    /// How long its tasks take. The `prior` is corrected by those that have ended, and by the
    /// `running` ones, which have already run for `age` seconds.
    pub fn forecast(&self, prior: Option<Forecast>, running: u32, age: f64) -> Option<Forecast> {
        self.runs.refine(prior, running, age)
    }
}

/// How many tasks go in each cohort, out of this many that are alike.
fn cohort_size(spec: &JobSpec, alike: u32) -> u32 {
    match spec.options.deadline {
        Some(_) => {
            alike.div_ceil(PARTS).max(PART_MIN).max(spec.inputs.count() / COHORTS_MAX as u32)
        }
        None => alike,
    }
}

/// A graph's tasks, grouped by their needs, kind and estimate.
fn alike_tasks(spec: &JobSpec) -> impl Iterator<Item = Vec<u32>> {
    let mut groups = BTreeMap::<_, Vec<u32>>::new();
    for (task, vertex) in (0..).zip(&spec.graph) {
        let needs = &vertex.template.needs;
        let key = (needs, Some((&vertex.kind, vertex.estimate)));
        let has_room = groups.len() < COHORTS_MAX || groups.contains_key(&key);
        groups.entry(if has_room { key } else { (needs, None) }).or_default().push(task);
    }
    groups.into_values()
}

/// For each task of a graph, the length of the longest chain of tasks that must follow it.
fn heights(spec: &JobSpec) -> Vec<u32> {
    let count = spec.graph.len();
    let children = |task: usize| spec.graph[task].needed_by.iter().map(|child| *child as usize);
    let mut parents_left = vec![0; count];
    for child in (0..count).flat_map(children) {
        parents_left[child] += 1;
    }
    let mut parents_first: Vec<_> = (0..count).filter(|task| parents_left[*task] == 0).collect();
    for next in 0..count {
        for child in children(parents_first[next]) {
            parents_left[child] -= 1;
            if parents_left[child] == 0 {
                parents_first.push(child);
            }
        }
    }
    let mut heights = vec![0; count];
    for task in parents_first.into_iter().rev() {
        heights[task] = children(task).map(|child| heights[child] + 1).max().unwrap_or(0);
    }
    heights
}
