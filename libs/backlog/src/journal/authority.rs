//! A controller's right to give permits, which it renews by writing to the journal.
//!
//! Each entry states a term, counted from when its write began, for which its writer may go on
//! giving permits. A successor waits out the last term and a permit before it deals old tasks again.
//! The term grows with the time that writes take, so a slow disk slows the work but does not stop it.

use std::time::Duration;

use dunlin_protocol::Time;

use crate::ledger::TERM_MIN;

const TERM_MAX: Duration = Duration::from_mins(2);
/// A term lasts as long as this many writes take.
const WRITES_PER_TERM: u32 = 4;
/// Writes that take this long are mentioned to whoever asks why work is waiting.
const SLOW_WRITE: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(crate) struct Authority {
    /// When this controller's term is over.
    until: Time,
    /// When the term of any earlier controller is over.
    inherited_until: Time,
    /// How long the last two writes took.
    write_times: [Duration; 2],
    writing: Option<Write>,
    is_in_doubt: bool,
}

/// The write that is under way.
#[derive(Debug)]
struct Write {
    began: Time,
    /// The term that it will give, once it is stored.
    term: Duration,
    /// Why the last try at it failed.
    failure: Option<String>,
}

impl Authority {
    /// `inherited` is the term that the predecessor's last entry stated.
    pub(super) fn new(inherited: Duration, now: Time) -> Self {
        Self {
            until: Time::ZERO,
            inherited_until: now + inherited,
            write_times: [Duration::ZERO; 2],
            writing: None,
            is_in_doubt: false,
        }
    }

    pub fn is_held(&self, now: Time) -> bool {
        now < self.until
    }

    /// Whether another controller may have taken over unseen. The next write that succeeds ends the
    /// doubt.
    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt
    }

    /// Whether a write is so late that the trouble is with NATS, and not with the nodes.
    pub fn is_stalled(&self, now: Time) -> bool {
        self.stalled_write(now).is_some()
    }

    /// Says what is wrong, if the journal has stopped taking writes.
    pub fn stall(&self, now: Time) -> Option<String> {
        let write = self.stalled_write(now)?;
        let cause = write.failure.as_deref().unwrap_or("NATS has not answered yet");
        Some(format!(
            "the journal has taken no write for {} s ({cause}); check that NATS runs, and that its \
             disk works and has space",
            (now - write.began).as_secs()
        ))
    }

    /// Says what is wrong, if the journal takes writes but slowly.
    pub fn slowness(&self) -> Option<String> {
        let took = self.usual_write_time();
        (took >= SLOW_WRITE).then(|| {
            format!("each write to the journal takes {took:.1?}, since NATS's disk is slow to sync")
        })
    }

    /// Like [`stall`](Self::stall), but only if NATS has refused the write and is not merely late.
    pub(super) fn failure(&self, now: Time) -> Option<String> {
        let has_failed = self.writing.as_ref().is_some_and(|write| write.failure.is_some());
        if has_failed { self.stall(now) } else { None }
    }

    pub(super) fn needs_renewal(&self, now: Time) -> bool {
        self.until - now < self.wanted_term() / 2
    }

    pub(super) fn doubt(&mut self) {
        self.is_in_doubt = true;
    }

    /// Returns the term for the entry to state. It covers what is left of every earlier term, since a
    /// successor reads only the last.
    pub(super) fn begin_write(&mut self, now: Time) -> Duration {
        let term = self.wanted_term();
        self.writing = Some(Write { began: now, term, failure: None });
        term.max(self.until.max(self.inherited_until) - now)
    }

    pub(super) fn on_failed(&mut self, cause: String) {
        if let Some(write) = &mut self.writing {
            write.failure = Some(cause);
        }
    }

    pub(super) fn on_stored(&mut self, now: Time) {
        let Write { began, term, .. } = self.writing.take().expect("a write was under way");
        self.until = self.until.max(began + term);
        self.is_in_doubt = false;
        self.write_times = [self.write_times[1], now - began];
    }

    fn stalled_write(&self, now: Time) -> Option<&Write> {
        self.writing.as_ref().filter(|write| now - write.began > write.term)
    }

    /// The quicker of the last two writes, so that one long write, as in an outage, does not count.
    fn usual_write_time(&self) -> Duration {
        self.write_times[0].min(self.write_times[1])
    }

    fn wanted_term(&self) -> Duration {
        (WRITES_PER_TERM * self.usual_write_time()).clamp(TERM_MIN, TERM_MAX)
    }
}
