//! What training and checking both need to know about a logged sample.

use dunlin_policy::features::{CONTRACT, FEATURES};
use dunlin_policy::{Action, Legal};
use dunlin_protocol::log::{Choice, Sample};

/// Whether a sample follows this build's contract, and holds only values that make sense.
pub(crate) fn is_usable(Sample { choice, goodness }: &Sample) -> bool {
    let is_legal = Action::from_index(choice.action.into())
        .is_some_and(|action| Legal(choice.legal).allows(action));
    let has_all_features =
        choice.features.len() == FEATURES && choice.features.iter().all(|value| value.is_finite());
    choice.contract == CONTRACT && is_legal && has_all_features && (0.0..=1.0).contains(goodness)
}

/// How much a decision counts: the inverse of the probability with which its action was taken, up
/// to 1,000. Without this correction, a model would mostly copy the policy that made the log.
pub(crate) fn importance(choice: &Choice) -> f32 {
    1.0 / choice.probability.max(0.001)
}
