//! What can be tuned in a node.

use std::time::Duration;

use crate::tenure::Terms;

#[derive(Clone, Debug)]
pub struct Settings {
    /// How often the policy is asked again about a waiting task.
    pub tick: Duration,
    /// How often a busy node publishes its state and reads its neighbours' states.
    pub exchange: Duration,
    /// How long a task's first probes wait for room. With zero, a full node declines at once.
    pub probe_timeout: Duration,
    /// After this many of a task's probes are declined, the policy is asked about it again.
    pub declines_max: usize,
    /// How many times a task may hop to a node that shows no room, in search of one that has some.
    /// The limit doubles once the task is a tick old.
    pub search_hops: u16,
    /// How long a task waits before smaller tasks are held back for it.
    pub hold_after: Duration,
    /// The share of tasks whose decisions are logged for training.
    pub trace_rate: f32,
    /// The share of a logged task's decisions that are drawn at random.
    pub explore_rate: f32,
    /// A node draws decisions at random only while at least this share of its tasks take over half
    /// a tick to start. Below that there is little to learn, and random hops would cause most of
    /// the delays.
    pub explore_above: f32,
    /// As in [`Exploring::within`](dunlin_policy::Exploring::within).
    pub explore_within: f32,
    pub terms: Terms,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            tick: Duration::from_millis(10),
            exchange: Duration::from_millis(10),
            probe_timeout: Duration::from_millis(10),
            declines_max: 2,
            search_hops: 8,
            hold_after: Duration::from_millis(300),
            trace_rate: 0.25,
            explore_rate: 0.04,
            explore_above: 0.02,
            explore_within: 1.2,
            terms: Terms::default(),
        }
    }
}
