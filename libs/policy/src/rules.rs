//! The hand-written policies. Each returns an action, and for a forward the other node to probe.

use rand::seq::IteratorRandom;

use crate::{Action, Random, Room, Situation};

pub(crate) type Proposal = (Action, Option<usize>);

/// The baseline: run the task here if it fits, and otherwise probe two random neighbours.
pub(crate) fn heuristic(situation: &Situation, random: &mut Random) -> Proposal {
    let forwards = situation.legal.forwards();
    match forwards.clone().choose(random) {
        Some(first) if !situation.local.fits() => {
            (Action::Forward(first), forwards.filter(|other| *other != first).choose(random))
        }
        _ => (Action::Wait, None),
    }
}

/// Run the task here if it fits, unless it is better packed elsewhere. Otherwise hop towards room
/// for as long as that is allowed, and then leave probes with the two emptiest neighbours.
pub(crate) fn rule(situation: &Situation) -> Proposal {
    let legal = situation.legal;
    if situation.local.fits() {
        let hop = tighter_fit(situation).map(Action::Hop).filter(|hop| legal.allows(*hop));
        return (hop.unwrap_or(Action::Wait), None);
    }
    if legal.allows(Action::Hop(0)) {
        return (Action::Hop(0), None);
    }
    let mut forwards = legal.forwards();
    forwards.next().map_or((Action::Wait, None), |first| (Action::Forward(first), forwards.next()))
}

/// Where the controller compares few nodes, the packing is left to them: in a busy cluster a small
/// task should not spoil a gap that may soon do for a large one. This is the fullest neighbour that
/// has room for it. The thresholds were tuned in the simulator.
fn tighter_fit(
    &Situation { local, largest, load, compared, moves, ref neighbours, .. }: &Situation,
) -> Option<usize> {
    let is_worth_it =
        largest > 1.0 && compared < 16 && load >= 0.7 && local.free >= 0.4 * largest && moves < 8;
    let is_tighter = |room: &Room| room.spare >= 1.0 && room.free < local.free.min(largest);
    neighbours.iter().rposition(is_tighter).filter(|_| is_worth_it)
}
