//! The hand-written policies.

use rand::seq::IteratorRandom;

use crate::action::Proposal;
use crate::{Action, Random, Room, Situation};

// The thresholds for packing were tuned in the simulator.
/// A controller that compares at least this many nodes packs tasks well enough by itself.
const PACKING_COMPARED_LIMIT: u8 = 16;
/// Packing is worth a hop only when at least this share of the cluster is in use.
const PACKING_LOAD_MIN: f32 = 0.7;
/// A gap is worth keeping open once it is this share of the largest recent request.
const PACKING_GAP_MIN: f32 = 0.4;
/// A task that has moved this many times is not moved again for the sake of packing.
const PACKING_MOVES_LIMIT: u16 = 8;

/// The baseline. It runs the task here if it fits, and otherwise probes two random neighbours.
pub(crate) fn heuristic(situation: &Situation, random: &mut Random) -> Proposal {
    let forwards = situation.legal.forwards();
    match forwards.clone().choose(random) {
        Some(first) if !situation.local.fits() => {
            Proposal::forward(first, forwards.filter(|other| *other != first).choose(random))
        }
        _ => Action::Wait.into(),
    }
}

/// Runs the task here if it fits, unless it packs better on a neighbour. If it does not fit, it hops
/// to the emptiest neighbour for as long as that is legal, and after that probes the two emptiest.
pub(crate) fn rule(situation: &Situation) -> Proposal {
    let legal = situation.legal;
    if situation.local.fits() {
        return match tighter_fit(situation).map(Action::Hop) {
            Some(hop) if legal.allows(hop) => hop.into(),
            _ => Action::Wait.into(),
        };
    }
    if legal.allows(Action::Hop(0)) {
        return Action::Hop(0).into();
    }
    let mut forwards = legal.forwards();
    match forwards.next() {
        Some(first) => Proposal::forward(first, forwards.next()),
        None => Action::Wait.into(),
    }
}

/// In a busy cluster, a small task should not fill a gap that may soon be big enough for a large
/// one. If the task would do that here, this returns the fullest neighbour that has room for it.
fn tighter_fit(situation: &Situation) -> Option<usize> {
    let Situation { local, largest, .. } = *situation;
    let is_worth_packing = largest > 1.0
        && situation.compared < PACKING_COMPARED_LIMIT
        && situation.load >= PACKING_LOAD_MIN
        && local.free >= PACKING_GAP_MIN * largest
        && situation.moves < PACKING_MOVES_LIMIT;
    if !is_worth_packing {
        return None;
    }
    let is_tighter = |room: &Room| room.spare >= 1.0 && room.free < local.free.min(largest);
    situation.neighbours.iter().rposition(is_tighter)
}
