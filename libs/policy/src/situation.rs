//! What a node knows when it decides.

use std::time::Duration;

use dunlin_protocol::{ClassCounts, Profile};

use crate::Legal;

/// The share of a run that starting a worker counts for. It is small, as later calls gain by the worker.
const WORKER_START: f32 = 0.1;

// These two were tuned in the simulator, for the 99th percentile of the stretch.
/// How many times over a wait counts. Waits vary widely, and the tasks ahead are often the longer kinds.
const QUEUEING: f32 = 4.0;
/// How many times over the delay to other tasks counts.
const HARM: f32 = 4.0;

/// What a policy is told about one task.
///
/// Every amount of room is counted in copies of that task. No resource is named, so a new kind of
/// resource needs no new policy.
#[derive(Clone, Debug, PartialEq)]
pub struct Situation {
    /// How long the task has been with nodes.
    pub age: Duration,
    pub moves: u16,
    /// How long tasks of its kind have run.
    pub expected_run: Option<Duration>,
    pub profile: Option<Profile>,
    /// The share of the cluster that had been given work when the task was dealt.
    pub load: f32,
    /// How many nodes the controller compares when it deals such a task.
    pub compared: u8,
    /// How many similar tasks this decision is about, this one included.
    pub alike: usize,
    /// The size of the largest request that the node has seen lately. It is at least 1.
    pub largest: f32,
    pub local: Room,
    /// The neighbours that are large enough for the task, with the most room first.
    pub neighbours: Vec<Room>,
    pub legal: Legal,
}

/// The room that one node has, counted in copies of the task.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Room {
    /// How many could start there now, less what the deciding node has sent there since it last
    /// heard from it.
    pub free: f32,
    /// How many would fit once the node's queue is served. It is negative on an overbooked node.
    pub spare: f32,
    /// How many fit when the node is empty.
    pub capacity: f32,
    /// How old these figures are.
    pub age: Duration,
    /// The logarithm of how many times longer than usual tasks have lately run there.
    pub slowness: f32,
    /// The same for tasks of this kind.
    pub kind_slowness: f32,
    /// As in [`NodeState::pressure`](dunlin_protocol::message::NodeState::pressure).
    pub pressure: f32,
    /// The tasks that run there, and those that the deciding node has just sent there.
    pub classes: ClassCounts,
    /// In how many seconds the first of those should end.
    pub next_end: f32,
    /// How many seconds it would take to fetch the inputs that are not known to be there.
    pub fetch: f32,
    /// The task is a call, and there is no worker for it there.
    pub is_cold: bool,
}

impl Room {
    pub fn fits(&self) -> bool {
        self.free >= 1.0
    }

    /// Neighbours are sorted by this, highest first.
    pub fn sort_key(&self) -> f32 {
        if self.fits() { self.free } else { self.spare }
    }
}

impl Situation {
    /// How many tasks of this task's class are on that node.
    pub fn alike_in(&self, room: &Room) -> f32 {
        self.profile.map_or(0.0, |profile| room.classes[profile.class_index()].into())
    }

    /// How many times its usual time the task should run for on that node, with the delay that it would
    /// cause to the tasks beside it.
    pub fn run_factor(&self, room: &Room) -> f32 {
        let Some(profile) = self.profile else { return room.slowness.exp() };
        let speed =
            room.kind_slowness.exp() * (room.pressure / room.slowness.exp()).max(1.0).sqrt();
        if profile.crowding == 0.0 {
            return speed;
        }
        // In a full node, some of the tasks that are there now will have gone when this one starts.
        let staying = if room.fits() { 1.0 } else { 1.0 - 1.0 / room.capacity.max(1.0) };
        let alike = 1.0 + staying * self.alike_in(room);
        speed * alike.powf(profile.crowding) * (1.0 + HARM * profile.harm(alike))
    }

    /// How many times its usual time the task should take to finish on that node. The wait is judged by the
    /// queue, since judging it by [`Room::next_end`] gives a longer tail.
    pub fn finish_factor(&self, room: &Room) -> f32 {
        let ahead = if room.fits() { 0.0 } else { (1.0 - room.spare).max(0.1) };
        let wait = ahead / room.capacity.max(1.0) * room.slowness.exp();
        let Some(profile) = self.profile else { return wait + self.run_factor(room) };
        let fetch = room.fetch / profile.usual.as_secs_f32();
        QUEUEING * wait + fetch + WORKER_START * f32::from(room.is_cold) + self.run_factor(room)
    }

    /// How many neighbours have room for the largest recent request.
    pub fn gaps(&self) -> usize {
        self.neighbours.iter().filter(|room| room.free >= self.largest).count()
    }
}
