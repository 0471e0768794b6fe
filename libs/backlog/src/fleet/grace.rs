//! When silent nodes must not be blamed, because the trouble is more likely with NATS or with the
//! controller itself.

use std::time::Duration;

use dunlin_protocol::{Time, Timing};

/// How long nobody is judged while most nodes are silent. It is longer than a NATS election takes.
const OUTAGE_GRACE: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub(super) struct Grace {
    until: Time,
    /// Since when most nodes have been silent.
    outage_since: Option<Time>,
    /// The last time at which every node was silent.
    all_silent_at: Time,
}

impl Grace {
    pub fn new(now: Time) -> Self {
        Self { until: Time::ZERO, outage_since: None, all_silent_at: now }
    }

    /// Gives every node a whole lease from now in which to be heard.
    pub fn grant(&mut self, now: Time) {
        self.until = now + Timing::LEASE;
    }

    /// Takes note that, of the nodes that are `present`, this many are `silent`.
    pub fn observe(&mut self, silent: usize, present: usize, now: Time) {
        let is_outage = silent >= 2 && 2 * silent > present;
        if !is_outage {
            self.outage_since = None;
        } else if now - *self.outage_since.get_or_insert(now) < OUTAGE_GRACE {
            self.grant(now);
        }
        if silent == present {
            self.all_silent_at = now;
        }
    }

    pub fn may_judge_nodes(&self, now: Time) -> bool {
        now >= self.until
    }

    /// After an outage of any length, the other nodes get a lease in which to follow the first one
    /// back. Otherwise it would be dealt all their tasks.
    pub fn may_expire_leases(&self, now: Time) -> bool {
        self.may_judge_nodes(now) && now - self.all_silent_at > Timing::LEASE
    }
}
