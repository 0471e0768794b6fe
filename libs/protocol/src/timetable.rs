//! The times at which a schedule is due.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::TimeZoneDatabase;
use jiff::{Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};

use crate::Time;

/// A cron expression, and the zone whose clocks it reads. Its times count from 1970.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timetable {
    pub cron: String,
    pub zone: String,
}

impl Timetable {
    pub fn first_after(&self, time: Time) -> Result<Time, String> {
        let (cron, from) = self.read_at(time)?;
        let next = cron.find_next_occurrence(&from, false);
        next.map(|next| next.timestamp().into())
            .map_err(|_| format!("`{}` is never due", self.cron))
    }

    pub fn last_until(&self, time: Time) -> Option<Time> {
        let (cron, from) = self.read_at(time).ok()?;
        Some(cron.find_previous_occurrence(&from, true).ok()?.timestamp().into())
    }

    fn read_at(&self, time: Time) -> Result<(Cron, ZonedDateTime), String> {
        let Self { cron, zone } = self;
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let parsed = parser.parse(cron).map_err(|error| {
            format!("`{cron}` is not a cron expression such as '30 2 * * MON-FRI': {error}")
        })?;
        let found = TimeZoneDatabase::bundled().get(zone);
        let zone =
            found.map_err(|_| format!("`{zone}` is not a time zone such as Europe/Paris"))?;
        let second = Timestamp::from_second((time - Time::ZERO).as_secs() as i64);
        Ok((parsed, second.map_err(|error| error.to_string())?.to_zoned_datetime(zone)))
    }
}

impl From<Timestamp> for Time {
    fn from(date: Timestamp) -> Self {
        Self::ZERO + Duration::try_from(date.as_duration()).unwrap_or_default()
    }
}
