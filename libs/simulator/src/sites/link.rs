//! The link between the gateway and one site.

use std::time::Duration;

use dunlin_policy::Random;
use dunlin_protocol::Time;
use rand::RngExt;

/// The longest that a message is held up, when it is.
const HOLD_MAX: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Way {
    Outward,
    Homeward,
}

#[derive(Debug)]
pub(super) struct Link {
    round_trip: Duration,
    /// In bytes a second, in each direction.
    pub bandwidth: f64,
    pub cut_until: Time,
    /// The share of messages that are lost, and the same shares are repeated and held up.
    pub mischief: f64,
    busy_until: [Time; 2],
}

impl Link {
    pub fn new(round_trip: Duration, bandwidth: f64) -> Self {
        Self {
            round_trip,
            bandwidth,
            cut_until: Time::ZERO,
            mischief: 0.0,
            busy_until: [Time::ZERO; 2],
        }
    }

    /// The times at which a message arrives. One that is sent during a cut is lost, or arrives after it, as
    /// what a TCP connection holds would.
    pub fn arrivals(&self, bytes: usize, now: Time, random: &mut Random) -> Vec<Time> {
        let usual = now.max(self.cut_until)
            + self.round_trip / 2
            + Duration::from_secs_f64(bytes as f64 / self.bandwidth);
        let late = usual + HOLD_MAX.mul_f64(random.random::<f64>().powi(3));
        match random.random::<f64>() / self.mischief {
            _ if now < self.cut_until && random.random() => Vec::new(),
            ..1.0 => Vec::new(),
            ..2.0 => vec![usual, late],
            ..3.0 => vec![late],
            _ => vec![usual],
        }
    }

    /// Queues an object behind the others, and returns when the sender will know that it has crossed.
    pub fn carry(&mut self, way: Way, bytes: u64, now: Time) -> Time {
        let busy_until = &mut self.busy_until[way as usize];
        *busy_until = now.max(self.cut_until).max(*busy_until)
            + Duration::from_secs_f64(bytes as f64 / self.bandwidth);
        *busy_until + self.round_trip
    }
}
