//! Amounts as users write them: `500ms`, `01:30:00`, `512M`, `10/s`, `2030-01-31 18:00`.

mod amount;
mod delay;
mod rate;
mod swept;

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use serde::{Serialize, Serializer, de};

pub use self::amount::Amount;
pub use self::delay::Delay;
pub use self::rate::Rate;
pub use self::swept::Swept;

/// A duration. A number without a unit means seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);

/// A number of bytes. Every suffix is a power of 1024, as in Slurm and Docker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl Span {
    pub fn within(self, range: RangeInclusive<Duration>) -> Result<Self, String> {
        if !range.contains(&self.0) {
            let (min, max) = (Self(*range.start()), Self(*range.end()));
            return Err(format!("give a duration from {min} to {max}"));
        }
        Ok(self)
    }

    /// The duration, cut to a century so that a date this far ahead can still be written.
    pub(crate) fn capped(self) -> Duration {
        self.0.min(Duration::from_hours(100 * 8766))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let duration = match text.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(text).ok().or_else(|| parse_slurm_time(text)),
        };
        duration.map(Self).ok_or_else(|| match text.split_once(':') {
            Some((left, right)) if left.parse::<u32>().and(right.parse::<u32>()).is_ok() => {
                format!(
                    "`{text}` could be minutes or hours; write {left}m{right}s or {left}h{right}m"
                )
            }
            _ => format!("`{text}` is not a duration; write one like 500ms, 30s or 2m"),
        })
    }
}

/// Reads `HOURS:MINUTES:SECONDS`, or `DAYS-HOURS` with optional minutes and seconds.
fn parse_slurm_time(text: &str) -> Option<Duration> {
    let (days, clock) =
        text.split_once('-').or((text.matches(':').count() == 2).then_some(("0", text)))?;
    let mut units = [86_400, 3600, 60, 1].into_iter();
    let mut seconds = 0;
    for part in [days].into_iter().chain(clock.split(':')) {
        seconds += u64::from(part.parse::<u32>().ok()?) * units.next()?;
    }
    Some(Duration::from_secs(seconds))
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = parse_size::Config::new().with_binary().parse_size(text);
        bytes.map(Self).map_err(|_| format!("`{text}` is not a size; write one like 512M or 2GiB"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() / 10).min(4);
        let amount = (self.0 as f64 / 1024f64.powi(power as i32) * 10.0).round() / 10.0;
        write!(f, "{amount} {}", ["B", "KiB", "MiB", "GiB", "TiB"][power as usize])
    }
}

/// Converts a duration to the form that the API reports: milliseconds, to the microsecond.
pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.0.as_secs_f64())
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(self.0)
    }
}

/// Lets a request give `$type` either as a number or as the text that the command line takes.
macro_rules! from_text_or_number {
    ($type:ident, $description:literal) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any($crate::units::TextOrNumber::new($description))
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": ["string", "number"], "description": $description })
            }
        }
    };
}
pub(crate) use from_text_or_number;

from_text_or_number!(Span, "seconds, or a duration like \"500ms\"");
from_text_or_number!(Size, "bytes, or a size like \"512M\"");

/// Decodes a `T` by parsing a string, or by parsing a number as if it were a string.
pub(crate) struct TextOrNumber<T> {
    /// What an error says that it expected.
    expected: &'static str,
    parsed: PhantomData<T>,
}

impl<T> TextOrNumber<T> {
    pub fn new(expected: &'static str) -> Self {
        Self { expected, parsed: PhantomData }
    }
}

impl<T: FromStr<Err: fmt::Display>> de::Visitor<'_> for TextOrNumber<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.expected)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_read_as_people_write_them() {
        assert_eq!("500ms".parse(), Ok(Span(Duration::from_millis(500))));
        assert_eq!("2m".parse(), Ok(Span(Duration::from_secs(120))));
        assert_eq!("1.5".parse(), Ok(Span(Duration::from_millis(1500))));
        assert_eq!("512M".parse(), Ok(Size(512 << 20)));
        assert_eq!("2GiB".parse(), Ok(Size(2 << 30)));
        assert_eq!(Size(1536 << 20).to_string(), "1.5 GiB");
    }

    #[test]
    fn slurms_times_are_read_unless_they_are_ambiguous() {
        assert_eq!("01:30:00".parse(), Ok(Span(Duration::from_mins(90))));
        assert_eq!("2-12".parse(), Ok(Span(Duration::from_hours(60))));
        assert_eq!("1-00:00:30".parse(), Ok(Span(Duration::from_secs(86_430))));
        assert!("30:00".parse::<Span>().unwrap_err().contains("30m00s or 30h00m"));
        assert!("1-2:3:4:5".parse::<Span>().is_err());
    }

    #[test]
    fn negative_amounts_are_refused() {
        assert!("-1".parse::<Span>().is_err());
        assert!(serde_json::from_str::<Size>("-5").is_err());
    }
}
