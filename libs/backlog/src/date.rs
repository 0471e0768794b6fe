//! Dates, as replies show them.

use std::time::UNIX_EPOCH;

use dunlin_protocol::Time;

/// Formats a reading of a controller's clock, which counts from 1970.
pub(crate) fn rfc3339(time: Time) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + (time - Time::ZERO)).to_string()
}
