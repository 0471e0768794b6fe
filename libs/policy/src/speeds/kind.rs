//! What is usual for one kind of task. Times here are logarithms of seconds.

use dunlin_protocol::Time;

use super::classes::Traits;
use super::crowding::Crowding;

/// The averages follow roughly this many of the latest runs.
const MEMORY: f32 = 64.0;
/// A kind says nothing of nodes until it has had this many runs.
const RUNS_MIN: f32 = 4.0;
/// The standard deviation that is assumed at first, and how many runs that counts for.
const ASSUMED_SPREAD: f32 = 0.5;
const ASSUMED_RUNS: f32 = 2.0;
/// Even tasks that are all alike are taken to vary by this much.
const SPREAD_MIN: f32 = 0.15;
/// If this many runs in a row were on slow nodes, it is more likely the kind that has become slower.
const SLOW_RUNS_MAX: u32 = 64;

#[derive(Debug)]
pub(super) struct Kind {
    pub name: String,
    pub class: u8,
    pub traits: Traits,
    pub crowding: Crowding,
    pub last_run: Time,
    /// How many runs the averages stand for.
    runs: f32,
    usual: f32,
    variance: f32,
    slow_runs: u32,
    latest: Option<Contrast>,
}

/// The figures of one run, or how they differ from those of the kind's run before it.
///
/// The tasks of one job or burst are often alike in more than their kind. Runs that end one after another
/// mostly share that, so it drops out of their differences.
#[derive(Clone, Copy, Debug)]
pub(super) struct Contrast {
    pub time: f32,
    /// The logarithm of how many of its class shared its node.
    pub company: f32,
    /// The slowness that was sure before it started.
    pub predicted: f32,
}

impl Kind {
    pub fn new(name: &str, class: u8, traits: Traits) -> Self {
        Self {
            name: name.into(),
            class,
            traits,
            crowding: Crowding::default(),
            last_run: Time::ZERO,
            runs: 0.0,
            usual: 0.0,
            variance: ASSUMED_SPREAD.powi(2),
            slow_runs: 0,
            latest: None,
        }
    }

    pub fn usual(&self) -> f32 {
        self.usual
    }

    pub fn spread(&self) -> f32 {
        self.variance.sqrt().max(SPREAD_MIN)
    }

    pub fn is_measured(&self) -> bool {
        self.runs >= RUNS_MIN
    }

    /// Whether it has too few runs to show how it is crowded.
    pub fn is_new(&self) -> bool {
        self.runs < MEMORY
    }

    pub fn contrast(&mut self, run: Contrast) -> Option<Contrast> {
        let before = self.latest.replace(run)?;
        Some(Contrast {
            time: run.time - before.time,
            company: run.company - before.company,
            predicted: run.predicted - before.predicted,
        })
    }

    /// Takes in a run that would have taken `time` by itself, on a node that has this `slowness` for it.
    ///
    /// Only the runs on nodes that are not slow move the usual time. It so comes to be the time on the
    /// fastest nodes that are in common use.
    pub fn observe(&mut self, time: f32, slowness: f32, traits: &Traits) {
        if self.runs > 0.0 {
            let error = (time - slowness - self.usual).powi(2).min(9.0 * self.spread().powi(2));
            self.variance += (error - self.variance) / (self.runs + ASSUMED_RUNS);
        }
        self.slow_runs = if slowness > 0.0 { self.slow_runs.saturating_add(1) } else { 0 };
        if !(1..=SLOW_RUNS_MAX).contains(&self.slow_runs) {
            self.runs = (self.runs + 1.0).min(MEMORY);
            self.usual += (time - self.usual) / self.runs;
            for (average, new) in self.traits.iter_mut().zip(traits) {
                *average += (new - *average) / self.runs;
            }
        }
    }
}
