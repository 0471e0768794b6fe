//! The scheduling policies that a user chooses between, and the strategy that each one follows.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How nodes decide where a task runs.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    /// Use the active model. A node that cannot run it uses `rule`.
    #[default]
    Learned,
    /// Use the baseline, which has every step of the scheduling method in its plain form.
    Heuristic,
    /// Use the best hand-written policy.
    Rule,
}

/// How a task is dealt, queued and probed for. Each field turns on one refinement of the method.
///
/// The controller and the nodes read the field that concerns them, and never ask which policy it
/// came from. The choice among waiting, probing and hopping is made apart, in `dunlin-policy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strategy {
    /// The controller compares the load of several nodes, instead of dealing to one at random.
    pub compares_nodes: bool,
    /// The controller uses predicted run times, to deal more tasks at once if they are short and to
    /// put short jobs first.
    pub predicts_run_times: bool,
    /// Jobs get fair shares of the cluster, instead of being served in the order of their arrival.
    pub shares_fairly: bool,
    /// A node does not search for room for a task that was dealt into a full cluster.
    pub skips_search_when_full: bool,
    /// A task's place in a node's queue counts the time that it has spent on other nodes.
    pub queues_by_age: bool,
    /// Smaller tasks may not take the room that an old or urgent task is waiting for.
    pub holds_room: bool,
    /// A waiting task is decided on again as soon as a neighbour has room, not only at each tick.
    pub reacts_to_room: bool,
    /// A task may start on its owner while its probes are still out.
    pub starts_while_probing: bool,
    /// Each round of probes that finds no room lets the next round stay parked for longer.
    pub backs_off_probes: bool,
    /// When one probe is accepted, the other is withdrawn at once instead of after its offer.
    pub withdraws_probes_early: bool,
}

impl Strategy {
    /// Every step of the method in its plain form. This is the baseline that the rest must beat.
    const BASELINE: Self = Self::with_refinements(false);
    const REFINED: Self = Self::with_refinements(true);

    const fn with_refinements(on: bool) -> Self {
        Self {
            compares_nodes: on,
            predicts_run_times: on,
            shares_fairly: on,
            skips_search_when_full: on,
            queues_by_age: on,
            holds_room: on,
            reacts_to_room: on,
            starts_while_probing: on,
            backs_off_probes: on,
            withdraws_probes_early: on,
        }
    }
}

impl Policy {
    pub fn strategy(self) -> Strategy {
        match self {
            Self::Heuristic => Strategy::BASELINE,
            Self::Learned | Self::Rule => Strategy::REFINED,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Learned => "learned",
            Self::Heuristic => "heuristic",
            Self::Rule => "rule",
        }
    }
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "learned" => Ok(Self::Learned),
            "heuristic" => Ok(Self::Heuristic),
            "rule" => Ok(Self::Rule),
            _ => Err(format!("`{text}` is not a policy; use learned, rule or heuristic")),
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
