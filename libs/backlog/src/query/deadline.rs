//! How a job stands with its deadline.

use std::time::Duration;

use dunlin_protocol::JobId;
use dunlin_protocol::api::{DeadlineView, Prospect};

use super::reasons::Reasons;
use crate::date::rfc3339;
use crate::deadlines::Verdict;
use crate::stored::Job;

/// Returns `None` if the job has no deadline.
pub(super) fn deadline_view<C>(id: JobId, reasons: &Reasons<'_, C>) -> Option<DeadlineView> {
    let stored = reasons.ledger.jobs().get(id)?;
    let due = stored.submitted + stored.spec.options.deadline?.allowed;
    let (prospect, reason) = match stored.ended {
        Some(ended) if ended <= due && stored.counts().cancelled == 0 => (Prospect::Met, None),
        None if reasons.now <= due => prospect(id, stored, reasons),
        _ => (Prospect::Missed, None),
    };
    Some(DeadlineView { due: rfc3339(due), prospect, reason })
}

/// The prospect of an unfinished job whose deadline is still ahead, and the reason for it.
fn prospect<C>(id: JobId, stored: &Job, reasons: &Reasons<'_, C>) -> (Prospect, Option<String>) {
    let &Reasons { dispatcher, fleet, now, .. } = reasons;
    let options = &stored.spec.options;
    if let (Some(_), Some(deadline)) = (&options.reach, options.deadline) {
        let outlook = reasons.sites.outlook(id);
        let prospect = outlook
            .map(|it| it.prospect(stored.submitted + deadline.allowed, options.budget(), now));
        return prospect.unwrap_or_else(|| (Prospect::Unknown, reasons.of_job(id)));
    }
    let verdict = dispatcher.verdict(id, now);
    if let Verdict::TooLong(alone) = verdict
        && fleet.open_count() > 0
    {
        let alone = Duration::try_from_secs_f64(alone).unwrap_or(Duration::MAX);
        let reason =
            format!("even with all the nodes that fit it to itself, it would take {alone:.1?}");
        return (Prospect::OutOfReach, Some(reason));
    }
    // The plan allows for a job's delay, but not for anything else that holds it back.
    if now >= stored.spec.options.ready_at(stored.submitted)
        && let Some(reason) = reasons.of_job(id)
    {
        return (Prospect::Unknown, Some(reason));
    }
    let is_outranked =
        dispatcher.tasks().queue().top_priority() > Some(stored.spec.template.priority);
    let (prospect, reason) = match verdict {
        Verdict::Crowded => (
            Prospect::OutOfReach,
            "running tasks, and jobs of more value or priority, leave it too little room",
        ),
        Verdict::Unknown | Verdict::TooLong(_)
            if dispatcher.forecaster().is_predictable(id, now) =>
        {
            (Prospect::Unknown, "it is about to be planned")
        }
        Verdict::Unknown | Verdict::TooLong(_) => {
            (Prospect::Unknown, "no task of its kind has ended yet, and it has no estimate")
        }
        _ if is_outranked => (Prospect::AtRisk, "jobs of higher priority are waiting"),
        Verdict::Tight => {
            (Prospect::AtRisk, "slow tasks, a late start or further jobs would make it late")
        }
        Verdict::Reachable => return (Prospect::Reachable, None),
    };
    (prospect, Some(reason.into()))
}
