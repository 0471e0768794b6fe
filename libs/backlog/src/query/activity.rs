//! The last minutes in figures, for the dashboard. A successor starts them afresh.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::mem;

use dunlin_protocol::api::{Flow, Second};
use dunlin_protocol::{ModelVersion, NodeId, TaskResult, Time};

const SECONDS_KEPT: usize = 600;
/// Moves between nodes are counted in periods of this many seconds, and the last two are reported.
const FLOW_SECONDS: u64 = 5;
const FLOWS_MAX: usize = 500;
/// The histogram of waits has this many buckets for each doubling.
const BUCKETS_PER_DOUBLING: f32 = 6.0;

/// How many tasks moved from one node to another.
type Moves = BTreeMap<(NodeId, NodeId), u32>;

#[derive(Debug)]
pub(crate) struct RecentActivity {
    seconds: VecDeque<Second>,
    /// The second that is being counted, since 1970.
    this_second: u64,
    /// The waits of the tasks that ended in it, by the logarithm of their microseconds.
    waits: [u32; 256],
    moves: Moves,
    earlier_moves: Moves,
}

impl RecentActivity {
    pub fn new(now: Time) -> Self {
        Self {
            seconds: VecDeque::new(),
            this_second: (now - Time::ZERO).as_secs(),
            waits: [0; _],
            moves: Moves::new(),
            earlier_moves: Moves::new(),
        }
    }

    pub fn observe(&mut self, TaskResult { wait, path, node, exit, .. }: &TaskResult) {
        let bucket = ((wait.as_secs_f32() * 1e6).log2() * BUCKETS_PER_DOUBLING).round() as u8;
        self.waits[usize::from(bucket)] += exit.count();
        for (index, step) in path.iter().enumerate() {
            let next = path.get(index + 1).map_or(*node, |next| next.node);
            if step.node != next {
                *self.moves.entry((step.node, next)).or_default() += exit.count();
            }
        }
    }

    /// Closes the second that was being counted, if it is over. `model` is the active one.
    pub fn advance(&mut self, model: ModelVersion, now: Time) {
        let second = (now - Time::ZERO).as_secs();
        if second == self.this_second {
            return;
        }
        if second / FLOW_SECONDS != self.this_second / FLOW_SECONDS {
            self.earlier_moves = mem::take(&mut self.moves);
        }
        let waits = mem::replace(&mut self.waits, [0; _]);
        self.seconds.push_back(Second {
            at: mem::replace(&mut self.this_second, second),
            finished: waits.iter().sum(),
            wait_p50_ms: percentile_ms(&waits, 0.5),
            wait_p99_ms: percentile_ms(&waits, 0.99),
            model,
        });
        if self.seconds.len() > SECONDS_KEPT {
            self.seconds.pop_front();
        }
    }

    pub(super) fn seconds(&self) -> Vec<Second> {
        self.seconds.iter().copied().collect()
    }

    /// The commonest moves between nodes, most tasks first.
    pub(super) fn flows(&self) -> Vec<Flow> {
        let mut moves = self.earlier_moves.clone();
        for (pair, tasks) in &self.moves {
            *moves.entry(*pair).or_default() += tasks;
        }
        let mut moves: Vec<_> = moves.into_iter().collect();
        moves.sort_by_key(|(_, tasks)| Reverse(*tasks));
        let commonest = moves.into_iter().take(FLOWS_MAX);
        commonest
            .map(|((from, to), tasks)| Flow { from: from.to_string(), to: to.to_string(), tasks })
            .collect()
    }
}

fn percentile_ms(waits: &[u32], share: f32) -> Option<f32> {
    let wanted = share * waits.iter().sum::<u32>() as f32;
    let mut counted = 0;
    for (bucket, count) in waits.iter().enumerate() {
        counted += count;
        if counted > 0 && counted as f32 >= wanted {
            return Some((bucket as f32 / BUCKETS_PER_DOUBLING).exp2() / 1000.0);
        }
    }
    None
}
