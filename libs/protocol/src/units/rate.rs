//! How often tasks may start.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::{Span, from_text_or_number};

/// So many tasks in a period, such as `10/s` or `100/15m`. A bare number is for each second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    count: f64,
    period: Span,
}

impl Rate {
    /// The time from one start to the next.
    pub fn interval(self) -> Duration {
        self.period.0.div_f64(self.count)
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (count, period) = text.split_once('/').unwrap_or((text, "s"));
        let period =
            format!("{}{period}", if period.starts_with(char::is_alphabetic) { "1" } else { "" });
        let (Ok(count), Ok(period)) = (count.trim().parse::<f64>(), period.parse::<Span>()) else {
            return Err(format!("`{text}` is not a rate; write one like 10/s, 100/m or 5/30s"));
        };
        if !(1e-6..=366.0 * 86_400.0).contains(&(period.0.as_secs_f64() / count)) {
            return Err(format!("`{text}` is not between one a year and a million a second"));
        }
        Ok(Self { count, period })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = self.period.to_string();
        let unit = period.strip_prefix('1').filter(|rest| rest.chars().all(char::is_alphabetic));
        write!(f, "{}/{}", self.count, unit.unwrap_or(&period))
    }
}

impl Serialize for Rate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

from_text_or_number!(Rate, "tasks a second, or a rate like \"100/m\"");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_reads_back_as_it_is_written() {
        for (text, milliseconds) in [("10/s", 100), ("0.5/m", 120_000), ("5/10s", 2000), ("4", 250)]
        {
            let rate: Rate = text.parse().unwrap();
            assert_eq!(rate.interval(), Duration::from_millis(milliseconds));
            assert_eq!(rate.to_string().parse(), Ok(rate));
        }
        for text in ["0/s", "-1/s", "1/0s", "nan", "inf", "ten/s", "1/"] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }
}
