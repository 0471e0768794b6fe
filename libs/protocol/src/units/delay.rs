//! When a job may begin.

use std::str::FromStr;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime, civil};
use serde::{Serialize, Serializer};

use super::{Span, from_text_or_number};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delay {
    /// It counts from when the job is stored.
    For(Span),
    Until(Timestamp),
}

impl From<Span> for Delay {
    fn from(span: Span) -> Self {
        Self::For(span)
    }
}

/// A date that has neither an offset nor a zone is in the zone of the process that parses it.
impl FromStr for Delay {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Slurm's `--begin 18:00:00` is a time of day, and must not be taken for 18 hours.
        if let Ok(span) = text.parse()
            && !text.contains([':', '-'])
        {
            return Ok(Self::For(span));
        }
        let local = || text.parse::<civil::DateTime>()?.to_zoned_datetime(TimeZone::system());
        let date = text.parse().or_else(|_| {
            let zoned = if text.contains('[') { text.parse::<ZonedDateTime>() } else { local() };
            zoned.map(|zoned| zoned.timestamp())
        });
        date.map(Self::Until).map_err(|_| {
            format!("`{text}` is not a duration or a date; write one like 90m or 2030-01-31T18:00")
        })
    }
}

impl Serialize for Delay {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::For(span) => span.serialize(serializer),
            Self::Until(date) => serializer.collect_str(date),
        }
    }
}

from_text_or_number!(
    Delay,
    "seconds, a duration like \"90m\", or a date like \"2030-01-31T18:00:00Z\""
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_may_have_an_offset_or_a_zone_but_is_never_only_a_time() {
        let expected = Ok(Delay::Until("2030-07-01T16:00:00Z".parse().unwrap()));
        assert_eq!("2030-07-01 18:00+02:00".parse(), expected);
        assert_eq!("2030-07-01T18:00[Europe/Paris]".parse(), expected);
        assert!(matches!("2030-07-01".parse(), Ok(Delay::Until(_))));
        assert!(matches!("90m".parse(), Ok(Delay::For(_))));
        for text in ["18:00:00", "2030-07", "2030-02-30"] {
            assert!(text.parse::<Delay>().is_err(), "{text}");
        }
    }
}
