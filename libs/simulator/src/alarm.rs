//! The timer that wakes a simulated state machine at its next deadline.

use dunlin_protocol::Time;

/// The time of the earliest tick that is on the agenda for one state machine.
///
/// An event cannot be taken off the agenda. So when a deadline moves earlier, a second tick is
/// added, and the alarm tells the tick that counts from the one that it replaced.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Alarm(Time);

impl Alarm {
    pub const OFF: Self = Self(Time::MAX);

    pub fn at(time: Time) -> Self {
        Self(time)
    }

    /// Moves the alarm to `deadline` if it is set for later than that. If it moves, this returns
    /// the time at which the caller must add a tick to the agenda.
    pub fn bring_forward(&mut self, deadline: Time, now: Time) -> Option<Time> {
        let time = deadline.max(now);
        if time >= self.0 {
            return None;
        }
        self.0 = time;
        Some(time)
    }

    /// Whether a tick that comes now counts. If it does, the alarm is turned off.
    pub fn rings(&mut self, now: Time) -> bool {
        let rings = self.0 <= now;
        if rings {
            *self = Self::OFF;
        }
        rings
    }
}
