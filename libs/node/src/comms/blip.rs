//! A blip is work that an idle node is expected to finish before anyone could act on the news of it.

use std::time::Duration;

use dunlin_protocol::Time;

/// A task that is expected to take less than this begins a blip.
const RUN_MAX: Duration = Duration::from_millis(1);
/// Work that lasts longer than this is announced after all.
const LENGTH_MAX: Duration = Duration::from_millis(10);

/// While there is one, changes of the node's load bring on neither an exchange nor a heartbeat.
#[derive(Debug, Default)]
pub(crate) struct Blip {
    until: Option<Time>,
}

impl Blip {
    /// For tasks that reach an idle node.
    pub fn begin_if_brief(&mut self, expected: Option<Duration>, now: Time) {
        self.until = expected.filter(|run| *run < RUN_MAX).map(|_| now + LENGTH_MAX);
    }

    pub fn deadline(&self) -> Option<Time> {
        self.until
    }

    /// Ends the blip if it is over. Returns true if its work is not, and so must be announced.
    pub fn has_overrun(&mut self, is_idle: bool, now: Time) -> bool {
        self.until.take_if(|until| is_idle || *until <= now).is_some() && !is_idle
    }
}
