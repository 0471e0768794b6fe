//! Describes the schedules.

use dunlin_protocol::api::{JobRef, ScheduleView, Schedules};

use super::jobs::{JobsView, command_summary};
use crate::date::rfc3339;
use crate::ledger::RetryChain;
use crate::stored::Schedule;

pub(super) fn schedules<C>(only: Option<&str>, jobs: &JobsView<'_, C>) -> Schedules {
    let view = |Schedule { spec, due, jobs: started, skipped }: &Schedule| {
        let chain = started.back().and_then(|job| RetryChain::of(*job, jobs.ledger).ok());
        ScheduleView {
            name: spec.name.clone(),
            cron: spec.timetable.cron.clone(),
            zone: spec.timetable.zone.clone(),
            overlap: spec.overlap,
            command: command_summary(&spec.job),
            next: due.map(rfc3339),
            job: started.back().copied().map(JobRef),
            state: chain.map(|chain| jobs.status_of(&chain).state),
            skipped: skipped.as_ref().map(|(time, cause)| format!("{}: {cause}", rfc3339(*time))),
        }
    };
    let all = jobs.ledger.cluster().schedules.values();
    Schedules {
        schedules: all
            .filter(|it| only.is_none_or(|name| name == it.spec.name))
            .map(view)
            .collect(),
    }
}
