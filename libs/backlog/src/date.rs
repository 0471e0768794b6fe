//! Dates, as replies show them.

use std::time::{Duration, UNIX_EPOCH};

use dunlin_protocol::Time;

/// Formats a reading of a controller's clock, which counts from 1970.
pub(crate) fn rfc3339(time: Time) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + (time - Time::ZERO)).to_string()
}

/// For a time since 1970 by a node's clock, which may be wrong by any amount.
pub(crate) fn rfc3339_millis(since_1970: Duration) -> String {
    let date = UNIX_EPOCH + since_1970.min(Duration::from_hours(24 * 365 * 7000));
    humantime::format_rfc3339_millis(date).to_string()
}
