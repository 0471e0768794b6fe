//! The limits on where a task may go, whatever the policy would like.

use dunlin_policy::{Action, Legal, Room};
use dunlin_protocol::Time;

use crate::settings::Settings;
use crate::task::OwnedTask;

/// After this many moves a task stays where it is.
const MOVES_MAX: u16 = 64;

/// How freely a task may move. Tasks lose mobility as they hop, which keeps a full cluster quiet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mobility {
    /// The task stays on this node.
    Fixed,
    /// The task was dealt into a full cluster, or is to keep its place. If there is no room here, it
    /// may probe or hop to a neighbour that shows room.
    DealtAhead,
    /// The task has used up its search. It may do the same, and may also probe full neighbours.
    Settled,
    /// The task may hop to any neighbour that is large enough, and probe any if there is no room here.
    Searching,
}

impl Mobility {
    pub fn of(owned: &OwnedTask, settings: &Settings, now: Time) -> Self {
        let attempt = &owned.task.attempt;
        let age = owned.age(now);
        let searches = if age < settings.tick { 1 } else { 2 };
        if attempt.pinned || age < attempt.stay_for || attempt.moves >= MOVES_MAX {
            Self::Fixed
        } else if attempt.dealt_ahead || attempt.keeps_place {
            Self::DealtAhead
        } else if attempt.moves >= searches * settings.search_hops {
            Self::Settled
        } else {
            Self::Searching
        }
    }

    pub fn legal_actions(self, local: &Room, neighbours: &[Room], may_probe: bool) -> Legal {
        let mut legal = Legal::WAIT;
        for (index, room) in neighbours.iter().enumerate() {
            let is_better = room.fits() && !local.fits();
            let (may_forward, may_hop) = match self {
                Self::Fixed => (false, false),
                Self::DealtAhead => (is_better, is_better),
                Self::Settled => (!local.fits(), is_better),
                Self::Searching => (!local.fits(), true),
            };
            if may_forward && may_probe {
                legal.allow(Action::Forward(index));
            }
            if may_hop {
                legal.allow(Action::Hop(index));
            }
        }
        legal
    }
}
