//! Measuring a link, from the traffic that crosses it anyway.

use std::time::Duration;

use dunlin_protocol::Time;
use dunlin_protocol::sites::Link;

/// Fewer bytes than this tell nothing of a link's bandwidth, and more than the second are old news.
const BYTES_MIN: f64 = 256e3;
const BYTES_MAX: f64 = 64e6;
/// A link that was found narrow is avoided, so what was found must be forgotten in time.
const MEMORY: Duration = Duration::from_mins(10);
/// How many round trips a lone transfer takes, besides the time for its bytes.
const TRIPS: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Way {
    Outward,
    Homeward,
}

#[derive(Debug, Default)]
pub(crate) struct Meter {
    link: Link,
    /// For each way, how many transfers are under way, and since when their time has not been counted.
    busy: [(u32, Time); 2],
    bytes: f64,
    seconds: f64,
    measured: Time,
}

impl Meter {
    pub fn link(&mut self, now: Time) -> Link {
        if now - self.measured > MEMORY {
            (self.bytes, self.seconds) = (0.0, 0.0);
        }
        let bandwidth = (self.bytes >= BYTES_MIN).then(|| self.bytes / self.seconds.max(1e-4));
        Link { bandwidth, ..self.link }
    }

    /// A slow reply may have waited behind something, so the figure falls at once and rises slowly.
    pub fn on_round_trip(&mut self, time: Duration) {
        let old = self.link.round_trip;
        self.link.round_trip =
            if old.is_zero() { time } else { time.min(old + old / 8 + Duration::from_micros(100)) };
    }

    /// The time in which a site did not answer says nothing of how wide its link is.
    pub fn on_silence(&mut self, now: Time) {
        self.busy.iter_mut().for_each(|(_, since)| *since = now);
    }

    pub fn queued(&mut self, way: Way) -> &mut u64 {
        match way {
            Way::Outward => &mut self.link.outward,
            Way::Homeward => &mut self.link.homeward,
        }
    }

    pub fn begin(&mut self, way: Way, now: Time) {
        let (count, since) = &mut self.busy[way as usize];
        if *count == 0 {
            *since = now + TRIPS * self.link.round_trip;
        }
        *count += 1;
    }

    /// `bytes` is zero for a transfer that failed.
    pub fn end(&mut self, way: Way, bytes: u64, now: Time) {
        let (count, since) = &mut self.busy[way as usize];
        *count -= 1;
        if bytes > 0 {
            let kept = (BYTES_MAX / self.bytes).min(1.0);
            self.bytes = kept * self.bytes + bytes as f64;
            self.seconds = kept * self.seconds + (now - *since).as_secs_f64();
            self.measured = now;
            *if way == Way::Outward { &mut self.link.sent } else { &mut self.link.received } +=
                bytes;
        }
        *since = now.max(*since);
    }
}
