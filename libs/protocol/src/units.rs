//! Durations and sizes as users write them: `500ms`, `2m`, `512M`, `2GiB`.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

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
            Err(_) => humantime::parse_duration(text).ok(),
        };
        let remedy = || format!("`{text}` is not a duration; write one like 500ms, 30s or 2m");
        duration.map(Self).ok_or_else(remedy)
    }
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
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(TextOrNumber::new($description))
            }
        }

        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": ["string", "number"], "description": $description })
            }
        }
    };
}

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
    fn negative_amounts_are_refused() {
        assert!("-1".parse::<Span>().is_err());
        assert!(serde_json::from_str::<Size>("-5").is_err());
    }
}
