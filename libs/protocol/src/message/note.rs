//! What one node sends to another.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Permit;
use crate::{Policy, Resources, TaskBatch, TaskId};

/// A message from one node to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Note {
    Probe(Probe),
    /// The sender has reserved room for this probe. The receiver must confirm it with a move, or
    /// withdraw the probe.
    Offer(ProbeId),
    Decline(ProbeId, Refusal),
    Withdraw(ProbeId),
    /// The receiver now owns the task. This is either a hop, or the confirmation of an offer.
    Move {
        batch: Box<TaskBatch>,
        permit: Permit,
        confirms: Option<ProbeId>,
    },
    /// Acknowledges a move. The number is the task's count of moves, including that one.
    Received(TaskId, u16),
}

/// Identifies one round of probing among those of one node.
pub type ProbeId = u64;

/// A request for room. It carries what the receiver needs to queue it fairly, but not the task
/// itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub id: ProbeId,
    pub needs: Resources,
    pub priority: i32,
    pub policy: Policy,
    pub age: Duration,
    pub penalty: Duration,
    /// How long after sending the probe the task's owner still wants an offer.
    pub timeout: Duration,
    /// Whether the probe may wait in the receiver's queue until its timeout, if there is no room
    /// now.
    pub may_park: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// The probe's timeout had passed when the probe arrived.
    Expired,
    Full,
}
