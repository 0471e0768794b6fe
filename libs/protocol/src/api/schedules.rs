//! The requests about schedules, each of which starts a job at the times of a cron expression.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use super::checks::{check_job_name, check_name};
use super::{ApiError, JobRef, Submit, TaskState};
use crate::display::display_as_serialized;
use crate::units::{Size, Span};
use crate::{JobSpec, Timetable, Value, limits};

const DEFAULT_CATCH_UP: Duration = Duration::from_mins(10);

/// Defines a schedule, or replaces the one that has this name.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SetSchedule {
    /// The schedule's jobs get this name too.
    pub name: String,
    /// Five fields as in a crontab, or six with the seconds first.
    pub cron: String,
    /// A time zone such as `Europe/Paris`. The default is UTC.
    pub zone: Option<String>,
    pub overlap: Overlap,
    /// A time that is later than this by when it can start is skipped, unless it is the latest that is
    /// due. The default is ten minutes.
    pub catch_up: Option<Span>,
    pub job: Box<Submit>,
}

/// What happens to a time that comes while the schedule's previous job is not over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Overlap {
    /// Its job waits for the previous one.
    #[default]
    Wait,
    /// It gets no job.
    Skip,
    /// Its job runs beside the previous one.
    Allow,
}

/// A schedule that has been checked, in the form that the journal stores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScheduleSpec {
    pub name: String,
    pub timetable: Timetable,
    pub overlap: Overlap,
    pub catch_up: Duration,
    pub job: Arc<JobSpec>,
}

/// Ends a schedule. The jobs that it has started carry on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveSchedule {
    pub name: String,
}

/// Lists the schedules.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetSchedules {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Schedules {
    pub schedules: Vec<ScheduleView>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleView {
    pub name: String,
    pub cron: String,
    pub zone: String,
    pub overlap: Overlap,
    /// The start of its job's command, or the kind of its calls.
    pub command: String,
    /// The next time, in RFC 3339 form, or null if there is none.
    pub next: Option<String>,
    /// The latest job that it has started, and the state of that job if it is still kept.
    pub job: Option<JobRef>,
    pub state: Option<TaskState>,
    /// The latest time that was skipped, and why.
    pub skipped: Option<String>,
}

impl SetSchedule {
    pub fn into_spec(self) -> Result<ScheduleSpec, ApiError> {
        let Self { name, cron, zone, overlap, catch_up, mut job } = self;
        let timetable = Timetable { cron, zone: zone.unwrap_or_else(|| "UTC".into()) };
        check_job_name(&name)
            .and(check_name("cron", &timetable.cron))
            .and(check_name("zone", &timetable.zone))
            .map_err(ApiError::invalid)?;
        let waits_for_jobs =
            !(job.after.is_empty() && job.after_any.is_empty() && job.inputs_from.is_empty());
        if waits_for_jobs
            || job.key.is_some()
            || job.resume.is_some()
            || job.parent.is_some()
            || job.transient
        {
            return Err(ApiError::invalid(
                "a schedule's job can have no `key`, and cannot refer to other jobs".into(),
            ));
        }
        job.name = Some(name.clone());
        let job = job.into_spec()?;
        let is_fleeting =
            |value: &Value| value.uploads().next().is_some() || value.results().next().is_some();
        if job.bytes() > limits::SCHEDULED_JOB_BYTES || job.values().any(is_fleeting) {
            return Err(ApiError::invalid(format!(
                "a schedule's job may take at most {} apart from its objects, and can name no upload or result",
                Size(limits::SCHEDULED_JOB_BYTES as u64)
            )));
        }
        let catch_up = catch_up.map_or(DEFAULT_CATCH_UP, Span::capped);
        Ok(ScheduleSpec { name, timetable, overlap, catch_up, job: Arc::new(job) })
    }
}

impl FromStr for Overlap {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(text.into_deserializer())
    }
}

display_as_serialized!(Overlap);
