//! Giving out room, and getting it back.

use std::time::Duration;

use dunlin_policy::cost;
use dunlin_protocol::log::{LogRecord, Outcome};
use dunlin_protocol::{Ending, Exit, Launch, Resources, RunId, Time};

use crate::queue::{Entry, Owned, Rank, Stage};
use crate::{Effect, Node};

/// How far down the queue a node looks, for smaller tasks that fit and for tasks to move.
pub(crate) const LOOKAHEAD: usize = 64;

/// The time in which a running task's share of the blame falls by a factor of e.
const BLAME_FADES: Duration = Duration::from_millis(200);
/// The share of tasks that start late follows roughly this many.
const LATE_MEMORY: f32 = 500.0;

#[derive(Debug)]
pub(crate) struct Running {
    pub owned: Owned,
    started: Time,
    /// It came here because a probe was accepted.
    by_probe: bool,
    stopping: bool,
    harm: f32,
}

/// What the entries ahead of some point in the queue leave for it.
#[derive(Debug)]
pub(crate) struct Prospect {
    /// What it could take now.
    pub free: Resources,
    /// What the tasks ahead need in all.
    pub ahead: Resources,
}

impl Node {
    /// Starts each decided task, and makes an offer for each probe, that the room reaches.
    pub(crate) fn serve(&mut self, now: Time, effects: &mut Vec<Effect>) {
        let mut room = self.free.clone();
        let mut served = Vec::new();
        let mut passed = 0;
        for (rank, entry) in self.queue.iter() {
            if room.millicpus == 0 || passed == LOOKAHEAD {
                break;
            }
            match self.take_room(entry, &mut room, now) {
                true if !matches!(entry, Entry::Task(_, Stage::Undecided)) => served.push(rank),
                _ => passed += 1,
            }
        }
        self.offered = room;
        for rank in served {
            match self.dequeue(rank) {
                Entry::Task(owned, _) => self.start(owned, false, now, effects),
                Entry::Probe(parked) => self.offer(parked, now),
            }
        }
    }

    /// The room that [`serve`](Self::serve) would have left on reaching `rank`.
    pub(crate) fn prospect(&self, rank: Rank, now: Time) -> Prospect {
        let mut prospect = Prospect { free: self.free.clone(), ahead: Resources::default() };
        for (_, entry) in self.queue.iter().take_while(|(other, _)| *other < rank).take(LOOKAHEAD) {
            self.take_room(entry, &mut prospect.free, now);
            if let Entry::Task(owned, _) = entry {
                prospect.ahead += owned.needs();
            }
        }
        prospect
    }

    /// Takes from `room` what `entry` has a right to, and says whether that is all it needs.
    ///
    /// One that has waited long keeps what there is, so that a stream of smaller tasks cannot
    /// starve it. It keeps no more than it needs, so tasks that need other things still pass.
    fn take_room(&self, entry: &Entry, room: &mut Resources, now: Time) -> bool {
        let plain = entry.policy().is_plain();
        let eligible = match entry {
            Entry::Task(_, Stage::Probing(_)) if plain => false,
            Entry::Task(owned, _) => now < owned.start_by,
            Entry::Probe(_) => true,
        };
        let fits = eligible && entry.needs().fits_in(room);
        if fits || (eligible && !plain && entry.age(now) >= self.settings.hold_after) {
            *room -= entry.needs();
        }
        fits
    }

    pub(crate) fn start(
        &mut self,
        owned: Owned,
        by_probe: bool,
        now: Time,
        effects: &mut Vec<Effect>,
    ) {
        assert!(owned.needs().fits_in(&self.free), "{} would overfill the node", owned.task.id);
        assert!(now < owned.start_by, "{} has no permit", owned.task.id);
        self.free -= owned.needs();
        self.runs += 1;
        let is_late = owned.age(now) > self.settings.tick / 2;
        self.late_share += (f32::from(is_late) - self.late_share) / LATE_MEMORY;
        let task = &owned.task;
        effects.push(Effect::Start(Launch {
            id: self.runs,
            task: task.id,
            attempt: task.ticket.attempt,
            run: task.ticket.run,
            template: task.template.clone(),
            input: task.input.clone(),
        }));
        self.running.insert(
            self.runs,
            Running { owned, started: now, by_probe, stopping: false, harm: 0.0 },
        );
        self.changed(now);
    }

    /// Charges each smaller task without which one with these needs could have started. The charge
    /// fades as a task runs on: by then it would be in somebody's way wherever it had been put.
    pub(crate) fn blame(&mut self, needs: &Resources, now: Time) {
        for running in self.running.values_mut() {
            let mut without = self.free.clone();
            without += running.owned.needs();
            if needs.fits_in(&without) && !needs.fits_in(running.owned.needs()) {
                running.harm += (-(now - running.started).div_duration_f32(BLAME_FADES)).exp();
            }
        }
    }

    /// The room stays taken until the executor says that the processes are gone.
    pub(crate) fn stop_where(
        &mut self,
        unwanted: impl Fn(&Owned) -> bool,
        effects: &mut Vec<Effect>,
    ) {
        for (run, running) in &mut self.running {
            if !running.stopping && unwanted(&running.owned) {
                running.stopping = true;
                effects.push(Effect::Stop(*run));
            }
        }
    }

    pub(crate) fn finish(&mut self, run: RunId, exit: Exit, startup: Duration, now: Time) {
        let Running { owned, started, by_probe, harm, .. } =
            self.running.remove(&run).expect("the executor reports each run once");
        self.free += owned.needs();
        let (ticket, age) = (&owned.task.ticket, owned.age(started));
        if let Some((model, _)) = ticket.path.iter().find_map(|step| step.scored) {
            self.reporter.tally(model, cost(age, harm));
        }
        if ticket.traced && exit.ending != Ending::Stopped {
            self.reporter.log(LogRecord::Outcome(Outcome {
                task: owned.task.id,
                attempt: ticket.attempt,
                age,
                accepted: ticket.turns.checked_sub(1).filter(|_| by_probe),
                ran: !matches!(exit.ending, Ending::Unstartable(_)),
                harm,
            }));
        }
        self.reporter.add_result(self.identity.id, owned, age.saturating_add(startup), exit);
        self.changed(now);
    }

    /// The node's load is not what others last heard.
    pub(crate) fn changed(&mut self, now: Time) {
        self.neighbours.keep_fresh(now);
        self.reporter.claims_changed();
    }
}
