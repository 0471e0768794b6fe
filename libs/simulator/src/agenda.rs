//! Virtual time, and the queue of events that moves it on.

use std::cmp::{Ordering, Reverse};
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use dunlin_protocol::Time;

/// Events come out in order of time, and those with the same time in the order that they were
/// added.
///
/// Most events are due either at once or after the fixed delay of a message. Events of either kind
/// are added in the order that they are due, so each kind has a plain queue, which is faster than
/// the heap.
#[derive(Debug)]
pub(crate) struct Agenda<E> {
    now: Time,
    added: u64,
    at_once: VecDeque<Entry<E>>,
    in_transit: VecDeque<Entry<E>>,
    others: BinaryHeap<Reverse<Entry<Box<E>>>>,
}

#[derive(Debug)]
struct Entry<E> {
    due: Due,
    event: E,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Due {
    time: Time,
    /// Counts the events as they are added, to order those with the same time.
    sequence: u64,
}

impl Due {
    const NEVER: Self = Self { time: Time::MAX, sequence: 0 };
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

    /// Adds an event. A time in the past means now.
    pub fn at(&mut self, time: Time, event: E) {
        let due = self.next_due(time.max(self.now));
        if time <= self.now {
            self.at_once.push_back(Entry { due, event });
        } else {
            self.others.push(Reverse(Entry { due, event: Box::new(event) }));
        }
    }

    /// Adds an event like [`at`](Self::at), but faster when most calls have the same `delay`.
    pub fn after(&mut self, delay: Duration, event: E) {
        let time = self.now + delay;
        if self.in_transit.back().is_some_and(|last| last.due.time > time) {
            return self.at(time, event);
        }
        let due = self.next_due(time);
        self.in_transit.push_back(Entry { due, event });
    }

    /// Moves time on to the next event.
    pub fn advance(&mut self) -> Option<E> {
        self.advance_before(Time::MAX)
    }

    /// Moves time on to the next event if that is before `limit`, and otherwise to the limit.
    pub fn advance_before(&mut self, limit: Time) -> Option<E> {
        let at_once = self.at_once.front().map_or(Due::NEVER, |entry| entry.due);
        let in_transit = self.in_transit.front().map_or(Due::NEVER, |entry| entry.due);
        let other = self.others.peek().map_or(Due::NEVER, |Reverse(entry)| entry.due);
        let first = other.min(at_once).min(in_transit);
        self.now = first.time.min(limit).max(self.now);
        if first.time >= limit {
            None
        } else if first == at_once {
            self.at_once.pop_front().map(|entry| entry.event)
        } else if first == in_transit {
            self.in_transit.pop_front().map(|entry| entry.event)
        } else {
            self.others.pop().map(|Reverse(entry)| *entry.event)
        }
    }

    fn next_due(&mut self, time: Time) -> Due {
        self.added += 1;
        Due { time, sequence: self.added }
    }
}

impl<E> Ord for Entry<E> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.due.cmp(&other.due)
    }
}

impl<E> PartialOrd for Entry<E> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<E> PartialEq for Entry<E> {
    fn eq(&self, other: &Self) -> bool {
        self.due == other.due
    }
}

impl<E> Eq for Entry<E> {}
