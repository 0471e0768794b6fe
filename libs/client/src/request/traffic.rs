//! Telling a slow link from a dead one, by the bytes that are seen to cross it.

use std::time::Duration;

use tokio::time::Instant;

/// A slow link takes noticeable time to send this much, as one request or as several.
pub const BULK_BYTES: u64 = 32 << 10;
/// Fewer incoming bytes than this may be only greetings and small replies, and not a transfer.
const TRANSFER_BYTES_MIN: u64 = 2 << 10;
/// A reply is prompt if it takes less than this, beyond the time allowed for its request's work.
const PROMPT_REPLY: Duration = Duration::from_secs(1);
/// How long a prompt reply or a transfer goes on counting as a sign of the link's state.
const RECENT: Duration = Duration::from_secs(1);
/// The rate of sending that is assumed until one has been measured, in bytes a second.
const RATE_INITIAL: f64 = 32_768.0;
const RATE_MIN: f64 = 8_192.0;
/// Only this share of a measured rate is assumed to last.
const RATE_MARGIN: f64 = 0.25;

/// The bytes that the NATS library has counted on one connection.
#[derive(Clone, Copy, Debug)]
pub struct ByteCounts {
    pub received: u64,
    /// Bytes that the socket has taken, which may still be in the system's buffers.
    pub written: u64,
}

/// Where one request lies in the stream of bytes that were sent.
#[derive(Clone, Copy, Debug)]
pub struct SendMark {
    /// The bytes of all requests up to and including this one.
    end: u64,
    /// How many of those bytes were not yet known to have arrived when the request was sent.
    undelivered: u64,
    sent_at: Instant,
}

/// An estimate of how much is on its way over a connection, and of how fast it moves.
///
/// Incoming bytes can be counted as they come. Outgoing bytes vanish into buffers, but requests
/// arrive in order, so a reply to one shows that all earlier requests have arrived.
#[derive(Debug)]
pub struct Traffic {
    /// The bytes of all requests that were given to the NATS library.
    sent: u64,
    /// How many of the sent bytes are known to have arrived.
    delivered: u64,
    /// Since when the bytes that are sent but not delivered have been on their way.
    sending_since: Instant,
    /// The library's write buffer will be empty when its count of written bytes reaches this.
    buffer_end: u64,
    /// The bytes that were sent since that buffer was last empty.
    burst: u64,
    /// The count of received bytes when an incoming transfer was last seen.
    received: u64,
    /// When a transfer was last seen, in either direction.
    last_transfer: Option<Instant>,
    last_prompt_reply: Option<Instant>,
    /// The rate of sending that is assumed, in bytes a second.
    rate: f64,
}

impl Traffic {
    pub fn new(now: Instant) -> Self {
        Self {
            sent: 0,
            delivered: 0,
            sending_since: now,
            buffer_end: 0,
            burst: 0,
            received: 0,
            last_transfer: None,
            last_prompt_reply: None,
            rate: RATE_INITIAL,
        }
    }

    /// Forgets what was on its way over the old connection.
    pub fn record_reconnect(&mut self, counts: ByteCounts) {
        self.delivered = self.sent;
        self.buffer_end = 0;
        self.received = counts.received;
    }

    pub fn record_send(&mut self, bytes: u64, counts: ByteCounts, now: Instant) -> SendMark {
        if !self.has_backlog() {
            self.sending_since = now;
        }
        if self.is_buffer_empty(counts) {
            self.burst = 0;
        }
        self.sent += bytes;
        self.burst += bytes;
        self.buffer_end = self.buffer_end.max(counts.written) + bytes;
        SendMark { end: self.sent, undelivered: self.undelivered(), sent_at: now }
    }

    /// Records the reply to a request that allowed the controller `work_time`.
    pub fn record_reply(
        &mut self,
        request: SendMark,
        work_time: Duration,
        counts: ByteCounts,
        now: Instant,
    ) {
        self.record_received(counts, now);
        let elapsed = now - request.sent_at;
        if elapsed < work_time.saturating_add(PROMPT_REPLY) {
            self.last_prompt_reply = Some(now);
        }
        if request.end <= self.delivered {
            return;
        }
        if request.end - self.delivered >= BULK_BYTES {
            let elapsed = elapsed.max(now - self.sending_since);
            let measured = request.undelivered as f64 / elapsed.as_secs_f64().max(1e-6);
            self.rate = (measured * RATE_MARGIN).max(RATE_MIN);
        }
        self.delivered = request.end;
        self.sending_since = now;
    }

    /// Records that a large request was carried out. One that is refused must not count as a
    /// transfer, or it could be sent for ever.
    pub fn record_upload(&mut self, now: Instant) {
        self.last_transfer = Some(now);
    }

    /// Records that what was sent has not arrived in time, perhaps because the link has slowed.
    pub fn record_stall(&mut self) {
        if self.has_backlog() {
            self.rate = (self.rate / 2.0).clamp(RATE_MIN, RATE_INITIAL);
        }
    }

    /// Whether the library would write another request at once, and not queue it. Once its buffer
    /// has been full, it may not look at its queue again until the buffer is empty.
    pub fn can_send_now(&self, counts: ByteCounts) -> bool {
        self.is_buffer_empty(counts) || self.burst < BULK_BYTES
    }

    /// Whether data is moving while no reply is prompt, so that a request may be queued behind it.
    pub fn is_congested(&mut self, counts: ByteCounts, now: Instant) -> bool {
        self.record_received(counts, now);
        let is_recent = |time: Option<Instant>| time.is_some_and(|time| now - time < RECENT);
        is_recent(self.last_transfer) && !is_recent(self.last_prompt_reply)
    }

    /// Whether, at the assumed rate, what has been sent may still be on its way.
    pub fn may_be_sending(&self, now: Instant) -> bool {
        self.has_backlog()
            && (now - self.sending_since).as_secs_f64() < self.undelivered() as f64 / self.rate
    }

    fn record_received(&mut self, counts: ByteCounts, now: Instant) {
        if counts.received >= self.received + TRANSFER_BYTES_MIN {
            self.received = counts.received;
            self.last_transfer = Some(now);
        }
    }

    fn undelivered(&self) -> u64 {
        self.sent - self.delivered
    }

    fn has_backlog(&self) -> bool {
        self.undelivered() >= BULK_BYTES
    }

    fn is_buffer_empty(&self, counts: ByteCounts) -> bool {
        self.buffer_end <= counts.written
    }
}
