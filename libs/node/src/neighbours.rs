//! What this node knows of its neighbours, and when it refreshes that.

use std::mem;
use std::time::Duration;

use dunlin_policy::{NEIGHBOURS, Random, Room};
use dunlin_protocol::message::NodeState;
use dunlin_protocol::{NodeId, Resources, Time, Timing};
use rand::seq::SliceRandom;

/// How long after it last needed its neighbours a node goes on reading their state at the full rate.
const BUSY_FOR: Duration = Duration::from_secs(1);
/// A clock may run fast or slow by one part in this many without its messages seeming late.
const DRIFT: u32 = 1000;
/// A node has an event at least every heartbeat. After a longer gap it was paused, or its clock jumped.
const GAP: Duration = Timing::HEARTBEAT.saturating_add(Duration::from_millis(100));

#[derive(Debug, Default)]
pub(crate) struct Neighbours {
    links: Vec<Link>,
    /// A neighbour has gained room since this was last asked.
    gain: bool,
    exchanged: Time,
    busy_until: Time,
    /// This node's own state has changed since.
    has_news: bool,
    last_event: Time,
}

#[derive(Debug)]
struct Link {
    id: NodeId,
    /// With no capacity until it is first heard from, so that no task is thought to fit there.
    state: NodeState,
    sighting: Sighting,
    /// What this node has sent there since `state`.
    sent: Resources,
    /// The least that this node's clock has been ahead of a stamp on its arrival, in nanoseconds.
    lead: Option<i128>,
}

/// A neighbour's stamp, and when this node first saw it. The stamp was read before that moment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sighting {
    pub stamp: Time,
    pub at: Time,
}

impl Neighbours {
    /// Leaves a gap out of the time since each sighting. A permit that is passed on is lengthened by
    /// that time, and the neighbour's clock may not have had it.
    pub fn note_event(&mut self, now: Time) {
        let gap = now - mem::replace(&mut self.last_event, now);
        if gap > GAP {
            self.links.iter_mut().for_each(|link| link.sighting.at = link.sighting.at + gap);
        }
    }

    pub fn assign(&mut self, ids: Vec<NodeId>, now: Time) {
        self.links.retain(|link| ids.contains(&link.id));
        for id in ids {
            if self.link(id).is_none() {
                let (state, sighting, sent) = Default::default();
                self.links.push(Link { id, state, sighting, sent, lead: None });
                self.keep_fresh(now);
            }
        }
    }

    /// Takes in a neighbour's state. Returns how much slower it was in coming than the quickest
    /// so far, which two clocks can show without agreeing on the time.
    pub fn observe(&mut self, id: NodeId, state: NodeState, now: Time) -> Duration {
        let Some(link) = self.links.iter_mut().find(|link| link.id == id) else {
            return Duration::ZERO;
        };
        let lead = i128::from(now.as_nanos()) - i128::from(state.stamp.as_nanos());
        let least = link.lead.map_or(lead, |least| least.min(lead));
        if link.lead.is_none() || state.stamp > link.state.stamp {
            let drift = ((now - link.sighting.at) / DRIFT).as_nanos() as i128;
            link.lead = Some(lead.min(least + drift));
            let mut known = link.state.free.clone();
            known -= &mem::take(&mut link.sent);
            self.gain |= !state.free.fits_in(&known);
            link.sighting = Sighting { stamp: state.stamp, at: now };
            link.state = state;
        }
        Duration::from_nanos((lead - least) as u64)
    }

    /// Counts `needs` against a neighbour's room until it is next heard from.
    pub fn expect(&mut self, id: NodeId, needs: &Resources) {
        if let Some(link) = self.link(id) {
            link.sent += needs;
        }
    }

    /// Rules out a neighbour that does not answer, until it shows new state.
    pub fn forget(&mut self, id: NodeId) {
        if let Some(link) = self.link(id) {
            link.state = NodeState { stamp: link.state.stamp, ..NodeState::default() };
        }
    }

    /// For a node that is no longer a neighbour, one that makes any permit void. The receiver
    /// then asks the controller, which costs only a heartbeat.
    pub fn sighting(&mut self, id: NodeId) -> Sighting {
        self.link(id).map_or(Sighting { stamp: Time::ZERO, at: Time::MAX }, |link| link.sighting)
    }

    /// Those that could ever run a task, most room first and equals in random order.
    pub fn rooms(
        &self,
        needs: &Resources,
        now: Time,
        random: &mut Random,
    ) -> (Vec<NodeId>, Vec<Room>) {
        let able = self.links.iter().filter(|link| needs.fits_in(&link.state.capacity));
        let mut rooms: Vec<_> = able.map(|link| (link.id, link.room(needs, now))).collect();
        rooms.shuffle(random);
        rooms.sort_by(|(_, a), (_, b)| b.expected().total_cmp(&a.expected()));
        rooms.into_iter().take(NEIGHBOURS).unzip()
    }

    pub fn has_room_for(&self, needs: &Resources, except: &[NodeId]) -> bool {
        let fits = |link: &Link| needs.copies_after(&link.state.free, &link.sent) >= 1.0;
        self.links.iter().any(|link| fits(link) && !except.contains(&link.id))
    }

    pub fn take_gain(&mut self) -> bool {
        mem::take(&mut self.gain)
    }

    pub fn note_change(&mut self) {
        self.has_news = true;
    }

    /// A task has had to wait or move, so neighbours' state is worth reading at the full rate.
    pub fn keep_fresh(&mut self, now: Time) {
        self.busy_until = now + BUSY_FOR;
    }

    pub fn next_exchange(&self, period: Duration) -> Option<Time> {
        let is_busy = self.has_news || self.exchanged < self.busy_until;
        let period = if is_busy { period } else { period.max(Timing::HEARTBEAT) };
        (!self.links.is_empty()).then_some(self.exchanged + period)
    }

    /// Whose state to read, if it is time to.
    pub fn exchange_due(&mut self, period: Duration, now: Time) -> Option<Vec<NodeId>> {
        self.next_exchange(period).filter(|due| *due <= now)?;
        (self.exchanged, self.has_news) = (now, false);
        Some(self.links.iter().map(|link| link.id).collect())
    }

    fn link(&mut self, id: NodeId) -> Option<&mut Link> {
        self.links.iter_mut().find(|link| link.id == id)
    }
}

impl Link {
    fn room(&self, needs: &Resources, now: Time) -> Room {
        let mut booked = self.state.queued.clone();
        booked += &self.sent;
        Room {
            free: needs.copies_after(&self.state.free, &self.sent).max(0.0) as f32,
            spare: needs.copies_after(&self.state.free, &booked) as f32,
            capacity: needs.copies_in(&self.state.capacity) as f32,
            age: now - self.sighting.at,
            ..Room::default()
        }
    }
}
