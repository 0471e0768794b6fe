//! Monotonic time, and the periods that nodes and controllers must agree on.

use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A reading of one process's monotonic clock, or of the simulator's. A controller sets its clock to
/// the time since 1970 as it takes charge, so the readings in the journal are dates.
///
/// A reading that appears in a message is a *stamp*: the receiver may echo it or compare it with
/// the same sender's other stamps, but it says nothing about the receiver's own clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(u64);

impl Time {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);

    pub fn as_nanos(self) -> u64 {
        self.0
    }

    /// The reading that is `span` earlier than this one.
    pub fn less(self, span: Duration) -> Self {
        Self::ZERO + (self - Self::ZERO).saturating_sub(span)
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

/// Gives the time since an earlier reading, or zero if that reading was in fact later.
impl Sub for Time {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// The periods that all processes agree on. The guarantee that a task runs once depends on the
/// first three. They are constants so that no two processes can be configured to disagree.
#[derive(Debug)]
pub struct Timing;

impl Timing {
    /// The longest that a healthy node stays silent.
    pub const HEARTBEAT: Duration = Duration::from_millis(500);
    /// How long a node may start the tasks that a heartbeat claimed, counted from when it sent that
    /// heartbeat, once the controller has answered it.
    pub const PERMIT: Duration = Duration::from_secs(2);
    /// How long the controller waits for a claim before it deals a task again.
    pub const LEASE: Duration = Duration::from_secs(3);
    /// How long a task of a [`Launch`](crate::Launch) may wait for its turn.
    pub const TURN: Duration = Duration::from_millis(50);
    /// How long a task has between SIGTERM and SIGKILL, unless it has a grace of its own.
    pub const GRACE: Duration = Duration::from_secs(2);
    /// How long the controller keeps an object after a client has asked it to.
    pub const KEEP: Duration = Duration::from_secs(15);
    /// How often a client asks that again.
    pub const KEEP_RENEWAL: Duration = Duration::from_secs(5);
    /// The time in which the controller should hear of an object that a client has given to a node.
    pub const OBJECT_NEWS: Duration = Duration::from_secs(1);
    /// How long a trainer has to answer.
    pub const TRAINING: Duration = Duration::from_mins(5);
}

// A cut-off node must have lost the right to start a task before anyone else gains it.
const _: () = assert!(Timing::PERMIT.as_millis() < Timing::LEASE.as_millis());
