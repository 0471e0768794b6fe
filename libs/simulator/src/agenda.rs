//! Virtual time: what will happen, in order.

use std::cmp::{Ordering, Reverse};
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use dunlin_protocol::Time;

/// Events at the same time happen in the order in which they were added.
#[derive(Debug)]
pub(crate) struct Agenda<E> {
    now: Time,
    added: u64,
    /// Most events are due at once, or after the one delay that all messages have. Each of those
    /// kinds is added in order, and needs no sorting.
    at_once: VecDeque<Entry<E>>,
    in_transit: VecDeque<Entry<E>>,
    others: BinaryHeap<Reverse<Entry<Box<E>>>>,
}

#[derive(Debug)]
struct Entry<E> {
    turn: (Time, u64),
    event: E,
}

impl<E> Agenda<E> {
    pub fn new() -> Self {
        Self {
            now: Time::ZERO,
            added: 0,
            at_once: VecDeque::new(),
            in_transit: VecDeque::new(),
            others: BinaryHeap::new(),
        }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// A time in the past means now.
    pub fn at(&mut self, time: Time, event: E) {
        self.added += 1;
        if time <= self.now {
            self.at_once.push_back(Entry { turn: (self.now, self.added), event });
        } else {
            self.others.push(Reverse(Entry { turn: (time, self.added), event: Box::new(event) }));
        }
    }

    pub fn after(&mut self, delay: Duration, event: E) {
        let time = self.now + delay;
        if self.in_transit.back().is_some_and(|last| last.turn.0 > time) {
            return self.at(time, event);
        }
        self.added += 1;
        self.in_transit.push_back(Entry { turn: (time, self.added), event });
    }

    /// Moves time on to the next event.
    pub fn advance(&mut self) -> Option<E> {
        self.advance_before(Time::MAX)
    }

    /// Moves time on to the next event if that is before `limit`, and otherwise to the limit.
    pub fn advance_before(&mut self, limit: Time) -> Option<E> {
        let turn = |entry: Option<&Entry<E>>| entry.map_or((Time::MAX, 0), |entry| entry.turn);
        let fronts = [turn(self.at_once.front()), turn(self.in_transit.front())];
        let first = self
            .others
            .peek()
            .map_or((Time::MAX, 0), |entry| entry.0.turn)
            .min(fronts[0])
            .min(fronts[1]);
        self.now = first.0.min(limit).max(self.now);
        match fronts.map(|front| front == first) {
            _ if first.0 >= limit => None,
            [true, _] => self.at_once.pop_front().map(|entry| entry.event),
            [_, true] => self.in_transit.pop_front().map(|entry| entry.event),
            _ => self.others.pop().map(|entry| *entry.0.event),
        }
    }
}

/// When a state machine's alarm is set for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Alarm(pub Time);

impl Alarm {
    pub const OFF: Self = Self(Time::MAX);

    /// The time for which a new alarm is needed, if the one that is set is too late.
    pub fn set(&mut self, deadline: Time, now: Time) -> Option<Time> {
        let time = deadline.max(now);
        (time < self.0).then(|| {
            self.0 = time;
            time
        })
    }

    /// Whether an alarm that goes off now is still the one that counts. If so, it is now off.
    pub fn rings(&mut self, now: Time) -> bool {
        let rings = self.0 <= now;
        if rings {
            *self = Self::OFF;
        }
        rings
    }
}

impl<E> Ord for Entry<E> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.turn.cmp(&other.turn)
    }
}

impl<E> PartialOrd for Entry<E> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<E> PartialEq for Entry<E> {
    fn eq(&self, other: &Self) -> bool {
        self.turn == other.turn
    }
}

impl<E> Eq for Entry<E> {}
