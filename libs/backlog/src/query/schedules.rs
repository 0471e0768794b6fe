//! Describes the schedules.

use dunlin_protocol::api::{JobRef, ScheduleView, Schedules};
use dunlin_protocol::users;

use super::jobs::{JobsView, command_summary};
use crate::date::rfc3339;
use crate::ledger::RetryChain;
use crate::stored::Schedule;

pub(super) fn schedules<C>(only: Option<&str>, viewer: &str, jobs: &JobsView<'_, C>) -> Schedules {
    let view = |Schedule { spec, due, jobs: started, skipped }: &Schedule| {
        let chain = started.back().and_then(|job| RetryChain::of(*job, jobs.ledger).ok());
        let name = users::as_seen_by(viewer, &spec.name)
            .filter(|name| only.is_none_or(|only| only == *name))?;
        Some(ScheduleView {
            name: name.to_owned(),
            cron: spec.timetable.cron.clone(),
            zone: spec.timetable.zone.clone(),
            overlap: spec.overlap,
            command: command_summary(&spec.job),
            next: due.map(rfc3339),
            job: started.back().copied().map(JobRef),
            state: chain.map(|chain| jobs.status_of(&chain).state),
            skipped: skipped.as_ref().map(|(time, cause)| format!("{}: {cause}", rfc3339(*time))),
        })
    };
    Schedules { schedules: jobs.ledger.cluster().schedules.values().filter_map(view).collect() }
}
