//! What can be tuned in a node.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Settings {
    /// How often a waiting task is decided about again.
    pub tick: Duration,
    /// How often a node publishes its state and reads its neighbours', while either matters.
    pub exchange: Duration,
    /// How long a first probe waits for room. Zero has a full node decline at once.
    pub probe_timeout: Duration,
    /// How many declined probes make the owner decide again.
    pub declines_max: usize,
    /// How often a task may hop to a node that shows no room, in search of one that does. It may
    /// do so as often again once it is a tick old.
    pub search_hops: u16,
    /// How long a task waits before smaller ones are held back for it.
    pub hold_after: Duration,
    /// The share of tasks whose decisions are logged.
    pub trace_rate: f32,
    /// The share of a traced task's decisions that are drawn at random.
    pub explore_rate: f32,
    /// A node explores only while this share of its tasks takes over half a tick to start. With a
    /// shorter tail there is little to learn, and random hops would be most of what is left.
    pub explore_above: f32,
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
        }
    }
}
