//! The hand-written policies. Each returns an action, and for a forward the other node to probe.

use rand::seq::IteratorRandom;

use crate::{Action, Random, Situation};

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

/// Run the task here if it fits. Otherwise hop towards room for as long as that is allowed, and
/// then leave probes with the two emptiest neighbours.
pub(crate) fn rule(situation: &Situation) -> Proposal {
    if situation.local.fits() {
        return (Action::Wait, None);
    }
    if situation.legal.allows(Action::Hop(0)) {
        return (Action::Hop(0), None);
    }
    let mut forwards = situation.legal.forwards();
    forwards.next().map_or((Action::Wait, None), |first| (Action::Forward(first), forwards.next()))
}
