//! The ways in which the nodes of a simulated cluster can be uneven.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use dunlin_policy::Seed;
use dunlin_workload::Arrival;
use rand::seq::SliceRandom;

/// A workload's kinds are numbered in the order of their names, and the numbers repeat after this many.
const KINDS: usize = 8;
const DRIFT_PERIOD: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fleet {
    #[default]
    Equal,
    /// A quarter of the nodes are 3 times slower.
    Slow,
    /// A tenth of the nodes are 5 times slower, and which they are changes every 20 s.
    Drifting,
    /// Kinds 0 and 1 share a node's disk, so that `n` of them together are `n` times slower.
    Crowding,
    /// Kinds 4 and 5 are 3 times slower on two thirds of the nodes.
    Suited,
    /// All four of those at once.
    All,
}

impl Fleet {
    pub const ALL: [(&str, Self); 6] = [
        ("equal", Self::Equal),
        ("slow", Self::Slow),
        ("drifting", Self::Drifting),
        ("crowding", Self::Crowding),
        ("suited", Self::Suited),
        ("all", Self::All),
    ];

    /// The work that the fleet does with every slot busy and no task badly placed, as a share of what
    /// equal nodes do.
    pub fn capacity(self) -> f64 {
        let keeps = |quirk, share| if self.has(quirk) { share } else { 1.0 };
        keeps(Self::Slow, 0.75 + 0.25 / 3.0) * keeps(Self::Drifting, 0.9 + 0.1 / 5.0)
    }

    fn has(self, quirk: Self) -> bool {
        self == quirk || self == Self::All
    }
}

impl FromStr for Fleet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let fleet = Self::ALL.into_iter().find(|(name, _)| *name == text).map(|(_, fleet)| fleet);
        fleet.ok_or_else(|| format!("use one of {}", Self::ALL.map(|(name, _)| name).join(", ")))
    }
}

/// How fast each task of a workload truly runs on each node. Both are named by their indices.
#[derive(Debug)]
pub(crate) struct TrueSpeeds {
    fleet: Fleet,
    /// The number of each task's kind.
    kinds: Vec<u8>,
    /// For each quirk, each node's place in a random order. The first in that order have the quirk.
    slow: Vec<usize>,
    drifting: Vec<usize>,
    unsuited: Vec<usize>,
}

impl TrueSpeeds {
    pub fn new(fleet: Fleet, nodes: usize, tasks: &[Arrival], seed: Seed) -> Self {
        let names = Vec::from_iter(tasks.iter().map(|task| &task.kind).collect::<BTreeSet<_>>());
        let number = |task: &Arrival| (names.partition_point(|it| **it < task.kind) % KINDS) as u8;
        let [slow, drifting, unsuited] = ["slow", "drifting", "unsuited"].map(|quirk| {
            let mut places = Vec::from_iter(0..nodes);
            places.shuffle(&mut seed.stream(quirk));
            places
        });
        Self { fleet, kinds: tasks.iter().map(number).collect(), slow, drifting, unsuited }
    }

    /// How many times its duration a task takes if it starts at this time, and has the disk to itself.
    pub fn slowdown(&self, task: usize, node: usize, start: Duration) -> u32 {
        let nodes = self.slow.len();
        let factor =
            |quirk, applies, factor| if self.fleet.has(quirk) && applies { factor } else { 1 };
        let turns = (start.as_secs() / DRIFT_PERIOD.as_secs()) as usize;
        let drifting = nodes.div_ceil(10);
        let is_choosy = matches!(self.kinds[task], 4 | 5);
        factor(Fleet::Slow, self.slow[node] < nodes.div_ceil(4), 3)
            * factor(
                Fleet::Drifting,
                (self.drifting[node] + turns * drifting) % nodes < drifting,
                5,
            )
            * factor(Fleet::Suited, is_choosy && self.unsuited[node] < 2 * nodes / 3, 3)
    }

    pub fn uses_disk(&self, task: usize) -> bool {
        self.fleet.has(Fleet::Crowding) && self.kinds[task] < 2
    }
}
