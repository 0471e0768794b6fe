//! Gangs: tasks that run on several nodes at once.
//!
//! The task itself is the gang's *leader*, and runs its command on the first node. Each other node is
//! dealt a *member*, which holds the room there and starts the processes that the leader asks for.

use serde::{Deserialize, Serialize};

use crate::{TaskId, limits};

/// A member's ordinal has this bit, then its rank, and then its leader's ordinal.
const MEMBER: u32 = 1 << 31;
const ORDINAL_BITS: u32 = 21;

const _: () = assert!(limits::TASKS_PER_JOB < MEMBER && limits::GANG_TASKS <= 1 << ORDINAL_BITS);
const _: () = assert!((limits::NODES_PER_TASK as u32) < MEMBER >> ORDINAL_BITS);

/// One node's place in a gang.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    /// The leader's is 0.
    pub rank: u16,
    /// The names of the gang's nodes, by rank.
    pub nodes: Vec<String>,
    /// A random number, from which the names of the pipes to the members are made.
    pub pipes: u128,
}

impl TaskId {
    /// The id under which a node holds the member of this task's gang that has this rank.
    pub fn member(self, rank: u16) -> Self {
        Self { ordinal: MEMBER | u32::from(rank) << ORDINAL_BITS | self.ordinal, ..self }
    }

    /// If this is the id of a member, its leader and its rank.
    pub fn as_member(self) -> Option<(Self, u16)> {
        let rest = self.ordinal.checked_sub(MEMBER)?;
        Some((Self { ordinal: rest % (1 << ORDINAL_BITS), ..self }, (rest >> ORDINAL_BITS) as u16))
    }
}
