//! What this node knows of its neighbours, and when it exchanges states with them.

use std::mem;
use std::time::Duration;

use dunlin_policy::{NEIGHBOURS, Random, Room};
use dunlin_protocol::message::NodeState;
use dunlin_protocol::{NodeId, Profile, Resources, Time, Timing};
use rand::seq::SliceRandom;

/// How long a node goes on exchanging states at the full rate after it last needed its neighbours.
const BUSY_FOR: Duration = Duration::from_secs(1);
/// A clock may run fast or slow by one part in this many without its messages seeming late.
const DRIFT: u32 = 1000;
/// A node has an event at least once a heartbeat. A longer gap means that it was paused, or that its
/// clock jumped.
const EVENT_GAP_MAX: Duration = Timing::HEARTBEAT.saturating_add(Duration::from_millis(100));

/// The newest state of each neighbour, less the room that this node has since asked of it.
#[derive(Debug, Default)]
pub(crate) struct Neighbours {
    neighbours: Vec<Neighbour>,
    /// A neighbour has gained room since the last call of `take_room_gained`.
    room_gained: bool,
    last_event: Time,

    /// The time between exchanges at the full rate.
    busy_period: Duration,
    busy_until: Time,
    last_exchange: Time,
    /// This node's own state has changed since the last exchange.
    own_state_changed: bool,
}

#[derive(Debug)]
struct Neighbour {
    id: NodeId,
    /// It shows no capacity until the neighbour is first heard from, so no task seems to fit there.
    state: NodeState,
    sighting: Sighting,
    /// What the tasks and probes need that this node has sent there since `state` arrived.
    sent: Resources,
    /// The least difference seen between this node's clock and an arriving stamp, in nanoseconds.
    /// It is the offset between the two clocks, plus the time that the quickest message took.
    least_lag: Option<i128>,
}

/// Relates two clocks: by the time this node's read `at`, the neighbour's had read `stamp`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sighting {
    pub stamp: Time,
    pub at: Time,
}

impl Neighbours {
    pub fn new(busy_period: Duration) -> Self {
        Self { busy_period, ..Self::default() }
    }

    /// Must be called at every event. After a pause or a jump of the clock, it moves each sighting
    /// forward by the gap. A move's permit counts from a sighting, so it would otherwise be
    /// lengthened by time that the neighbour's clock may not have seen.
    pub fn skip_clock_gap(&mut self, now: Time) {
        let gap = now - self.last_event;
        self.last_event = now;
        if gap > EVENT_GAP_MAX {
            for neighbour in &mut self.neighbours {
                neighbour.sighting.at = neighbour.sighting.at + gap;
            }
        }
    }

    /// Replaces the set of neighbours with the one that the controller gave.
    pub fn assign(&mut self, ids: Vec<NodeId>, now: Time) {
        self.neighbours.retain(|neighbour| ids.contains(&neighbour.id));
        for id in ids {
            if self.get(id).is_none() {
                self.neighbours.push(Neighbour::new(id));
                self.keep_fresh(now);
            }
        }
    }

    /// Records a neighbour's state, unless a newer one is known. Returns how much longer it took to
    /// arrive than the quickest so far, which can be told even though the two clocks disagree.
    pub fn observe(&mut self, id: NodeId, state: NodeState, now: Time) -> Duration {
        let Some(neighbour) = self.neighbours.iter_mut().find(|other| other.id == id) else {
            return Duration::ZERO;
        };
        let lag = i128::from(now.as_nanos()) - i128::from(state.stamp.as_nanos());
        let least_lag = neighbour.least_lag.map_or(lag, |least| least.min(lag));
        if neighbour.least_lag.is_none() || state.stamp > neighbour.state.stamp {
            let drift = ((now - neighbour.sighting.at) / DRIFT).as_nanos() as i128;
            neighbour.least_lag = Some(lag.min(least_lag + drift));
            let mut expected_free = neighbour.state.free.clone();
            expected_free -= &mem::take(&mut neighbour.sent);
            self.room_gained |= !state.free.fits_in(&expected_free);
            neighbour.sighting = Sighting { stamp: state.stamp, at: now };
            neighbour.state = state;
        }
        Duration::from_nanos((lag - least_lag) as u64)
    }

    /// Counts `needs` against a neighbour's room until its next state arrives.
    pub fn count_sent(&mut self, id: NodeId, needs: &Resources) {
        if let Some(neighbour) = self.get_mut(id) {
            neighbour.sent += needs;
        }
    }

    /// Counts a task among those that run on a neighbour, until its next state arrives.
    pub fn count_class(&mut self, id: NodeId, profile: &Profile) {
        if let Some(neighbour) = self.get_mut(id) {
            let count = &mut neighbour.state.classes[profile.class_index()];
            *count = count.saturating_add(1);
        }
    }

    /// Rules out a neighbour that does not answer, until its next state arrives.
    pub fn mark_silent(&mut self, id: NodeId) {
        if let Some(neighbour) = self.get_mut(id) {
            neighbour.state = NodeState { stamp: neighbour.state.stamp, ..NodeState::default() };
        }
    }

    /// For a node that is no longer a neighbour, this returns a sighting from which any permit has
    /// already lapsed. The receiver then gets a new permit, which costs it only a heartbeat.
    pub fn sighting(&self, id: NodeId) -> Sighting {
        match self.get(id) {
            Some(neighbour) => neighbour.sighting,
            None => Sighting { stamp: Time::ZERO, at: Time::MAX },
        }
    }

    /// The neighbours that are large enough for a task, and at the same index the room that each has
    /// for it. Those with the most room come first, and equals are in random order.
    pub fn rooms(
        &self,
        needs: &Resources,
        now: Time,
        random: &mut Random,
    ) -> (Vec<NodeId>, Vec<Room>) {
        let mut rooms: Vec<_> = (self.neighbours.iter())
            .filter(|neighbour| needs.fits_in(&neighbour.state.capacity))
            .map(|neighbour| (neighbour.id, neighbour.room(needs, now)))
            .collect();
        rooms.shuffle(random);
        rooms.sort_by(|(_, a), (_, b)| b.sort_key().total_cmp(&a.sort_key()));
        rooms.into_iter().take(NEIGHBOURS).unzip()
    }

    pub fn has_room_for(&self, needs: &Resources, except: &[NodeId]) -> bool {
        self.neighbours
            .iter()
            .any(|neighbour| neighbour.free_copies(needs) >= 1.0 && !except.contains(&neighbour.id))
    }

    pub fn take_room_gained(&mut self) -> bool {
        mem::take(&mut self.room_gained)
    }

    pub fn mark_own_state_changed(&mut self) {
        self.own_state_changed = true;
    }

    /// Exchanges states at the full rate for a while, because tasks are having to wait or move.
    pub fn keep_fresh(&mut self, now: Time) {
        self.busy_until = now + BUSY_FOR;
    }

    pub fn next_exchange(&self) -> Option<Time> {
        if self.neighbours.is_empty() {
            return None;
        }
        let is_busy = self.own_state_changed || self.last_exchange < self.busy_until;
        let period =
            if is_busy { self.busy_period } else { self.busy_period.max(Timing::HEARTBEAT) };
        Some(self.last_exchange + period)
    }

    /// If an exchange is due, records it and returns the neighbours whose states are to be read.
    pub fn begin_exchange(&mut self, now: Time) -> Option<Vec<NodeId>> {
        if now < self.next_exchange()? {
            return None;
        }
        self.last_exchange = now;
        self.own_state_changed = false;
        Some(self.neighbours.iter().map(|neighbour| neighbour.id).collect())
    }

    fn get(&self, id: NodeId) -> Option<&Neighbour> {
        self.neighbours.iter().find(|neighbour| neighbour.id == id)
    }

    fn get_mut(&mut self, id: NodeId) -> Option<&mut Neighbour> {
        self.neighbours.iter_mut().find(|neighbour| neighbour.id == id)
    }
}

impl Neighbour {
    fn new(id: NodeId) -> Self {
        Self {
            id,
            state: NodeState::default(),
            sighting: Sighting::default(),
            sent: Resources::default(),
            least_lag: None,
        }
    }

    /// How many tasks with these needs could start there now. Negative if too much was sent there.
    fn free_copies(&self, needs: &Resources) -> f64 {
        needs.copies_after(&self.state.free, &self.sent)
    }

    fn room(&self, needs: &Resources, now: Time) -> Room {
        let mut booked = self.state.queued.clone();
        booked += &self.sent;
        let age = now - self.sighting.at;
        Room {
            free: self.free_copies(needs).max(0.0) as f32,
            spare: needs.copies_after(&self.state.free, &booked) as f32,
            capacity: needs.copies_in(&self.state.capacity) as f32,
            age,
            classes: self.state.classes,
            next_end: (self.state.next_end - age.as_secs_f32()).abs(),
            pressure: self.state.pressure,
            ..Room::default()
        }
    }
}
