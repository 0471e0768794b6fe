//! The hand-written policies.

use rand::seq::IteratorRandom;

use crate::action::Proposal;
use crate::{Action, Random, Room, Situation};

// These thresholds were tuned in the simulator.
/// Two times are taken to be the same unless one is this many times the other.
const CLEAR_GAIN: f32 = 1.2;
/// A controller that compares at least this many nodes packs tasks well enough by itself.
const PACKING_COMPARED_LIMIT: u8 = 16;
/// Packing is worth a hop only when at least this share of the cluster is in use.
const PACKING_LOAD_MIN: f32 = 0.7;
/// A gap is worth keeping open once it is this share of the largest recent request.
const PACKING_GAP_MIN: f32 = 0.4;
/// A task that has moved this many times is not moved again for the sake of packing.
const PACKING_MOVES_LIMIT: u16 = 8;
/// How firm `rule` is about a task that has to wait, or would run slowly.
const FIRMNESS: f32 = 2.0;
/// How firm it is about a task that is well placed, and how much each move adds to that.
const FIRMNESS_PER_MOVE: f32 = 3.0;
/// How firm it is about a task whose kind has no usual time. Such tasks are never logged, so a model
/// knows nothing of them.
const FIRMNESS_IF_UNKNOWN: f32 = 100.0;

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

/// Sends the task where it should finish soonest.
///
/// If it fits here, it stays unless a neighbour is clearly quicker or packs it better. If it does not
/// fit, it goes to a neighbour that has room, unless waiting here is quicker. Failing that it searches
/// among the neighbours that are as fast as this node, by hops while those are legal and then by probes.
pub(crate) fn rule(situation: &Situation) -> Proposal {
    let Situation { local, neighbours, legal, .. } = situation;
    let finish = |index: &usize| situation.finish_factor(&neighbours[*index]);
    let sooner = |a: &usize, b: &usize| finish(a).total_cmp(&finish(b));
    let hops = (0..neighbours.len()).filter(|index| legal.allows(Action::Hop(*index)));
    let here = situation.finish_factor(local);
    let is_as_fast = |index: &usize| {
        situation.run_factor(&neighbours[*index]) <= CLEAR_GAIN * situation.run_factor(local)
    };
    let best = hops.clone().min_by(sooner);

    if local.fits() {
        let tighter = || {
            tighter_fit(situation).filter(|it| finish(it) <= here && legal.allows(Action::Hop(*it)))
        };
        let quicker = best.filter(|best| CLEAR_GAIN * finish(best) < here);
        return quicker.or_else(tighter).map_or(Action::Wait, Action::Hop).into();
    }
    let is_worth_hop = |index: &usize| finish(index) < here || is_as_fast(index);
    if let Some(index) = hops.filter(is_worth_hop).min_by(sooner) {
        return Action::Hop(index).into();
    }
    let forwards = legal.forwards().filter(is_as_fast);
    match forwards.clone().min_by(sooner) {
        Some(first) => Proposal::forward(first, forwards.filter(|it| *it != first).min_by(sooner)),
        None => Action::Wait.into(),
    }
}

/// How many margins a model must beat to overrule [`rule`].
///
/// Of eight neighbours, one often seems a little better by the model's error alone. So each move makes it
/// harder to send a task on from a node where it could start now and run at its usual speed.
pub(crate) fn firmness(situation: &Situation) -> f32 {
    let Situation { profile, local, moves, .. } = situation;
    match profile {
        None => FIRMNESS_IF_UNKNOWN,
        Some(_) if local.fits() && situation.finish_factor(local) < CLEAR_GAIN => {
            FIRMNESS_PER_MOVE * (1.0 + f32::from(*moves))
        }
        Some(_) => FIRMNESS,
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
