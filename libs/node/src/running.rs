//! Giving out room, and getting it back.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use dunlin_policy::cost;
use dunlin_protocol::log::{LogRecord, Outcome};
use dunlin_protocol::message::{Claim, Progress};
use dunlin_protocol::spans::Part;
use dunlin_protocol::{
    Ending, Exit, GPUS, Launch, Resources, RoomForecast, Run, RunId, Task, Time, Timing,
};

use crate::queue::{Entry, Owned, Rank, Stage};
use crate::{Effect, Node};

/// How far down the queue a node looks, for smaller tasks that fit and for tasks to move.
pub(crate) const LOOKAHEAD: usize = 64;

/// The time in which a running task's share of the blame falls by a factor of e.
const BLAME_FADES: Duration = Duration::from_millis(200);
/// How much work one launch may be expected to hold, and how many tasks besides its first.
const LAUNCH_TIME: Duration = Duration::from_millis(10);
const FOLLOWERS_MAX: usize = 255;
/// The share of tasks that start late follows roughly this many.
const LATE_MEMORY: f32 = 500.0;

#[derive(Debug)]
pub(crate) struct Running {
    pub owned: Owned,
    /// The runs that share its room.
    launch: RangeInclusive<RunId>,
    started: Time,
    /// It came here because a probe was accepted.
    by_probe: bool,
    stopping: bool,
    harm: f32,
}

impl Running {
    pub fn claim(&self, now: Time) -> Claim {
        let ran = if self.stopping { Duration::ZERO } else { now - self.started };
        self.owned.claim(Progress::Started, ran)
    }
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
        // All leave the queue before any starts, so that none is taken as another's follower.
        for entry in served.into_iter().map(|rank| self.dequeue(rank)).collect::<Vec<_>>() {
            match entry {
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
        let eligible = match entry {
            Entry::Task(_, Stage::Probing(_))
                if !entry.policy().strategy().starts_while_probing =>
            {
                false
            }
            Entry::Task(owned, _) => now < owned.start_by,
            Entry::Probe(_) => true,
        };
        let fits = eligible && entry.needs().fits_in(room);
        if fits || (eligible && self.holds_room(entry, now)) {
            *room -= entry.needs();
        }
        fits
    }

    fn holds_room(&self, entry: &Entry, now: Time) -> bool {
        entry.policy().strategy().holds_room
            && (entry.patience().is_some() || entry.age(now) >= self.settings.hold_after)
    }

    pub(crate) fn room_forecast(&self, now: Time) -> RoomForecast {
        let launches = self.running.iter().filter(|(run, running)| *run == running.launch.end());
        let ends = launches.map(|(_, Running { owned, started, .. })| {
            (owned.expected().abs_diff(now - *started), owned.needs().cpus())
        });
        let mut room_forecast = RoomForecast::new(ends.filter(|(left, _)| *left > LAUNCH_TIME));
        for (_, entry) in self.queue.iter().take(LOOKAHEAD) {
            if let Entry::Task(owned, _) = entry
                && self.holds_room(entry, now)
            {
                room_forecast.claim(owned.needs().cpus(), owned.expected());
            }
        }
        room_forecast
    }

    /// Gives back the tasks that have waited for as long as their deadlines allow.
    pub(crate) fn release_impatient(&mut self, now: Time) {
        let first = self.queue.iter().take(LOOKAHEAD);
        let impatient =
            first.filter(|(_, entry)| entry.patience().is_some_and(|age| entry.age(now) > age));
        for rank in impatient.map(|(rank, _)| rank).collect::<Vec<_>>() {
            let owned = self.dequeue_task(rank);
            self.give_back(owned, now);
            self.changed();
        }
    }

    pub(crate) fn start(
        &mut self,
        owned: Owned,
        by_probe: bool,
        now: Time,
        effects: &mut Vec<Effect>,
    ) {
        if owned.task.attempt.guarded {
            return self.ask(owned);
        }
        let followers = self.take_followers(&owned, now);
        self.launch(owned, followers, by_probe, now, effects);
    }

    pub(crate) fn launch(
        &mut self,
        owned: Owned,
        followers: Vec<Owned>,
        by_probe: bool,
        now: Time,
        effects: &mut Vec<Effect>,
    ) {
        assert!(owned.needs().fits_in(&self.free), "{} would overfill the node", owned.task.id);
        self.free -= owned.needs();
        let template = owned.task.template.clone();
        let spares_journal = owned.task.attempt.spares_journal;
        let launch = self.runs + 1..=self.runs + 1 + followers.len() as u64;
        let gpus = self.assign_gpus(owned.needs(), *launch.start());
        let runs = [owned].into_iter().chain(followers).map(|owned| {
            assert!(now < owned.start_by, "{} has no permit", owned.task.id);
            let is_late =
                owned.age(now) > self.settings.tick / 2 && !owned.task.attempt.dealt_ahead;
            self.late_share += (f32::from(is_late) - self.late_share) / LATE_MEMORY;
            self.runs += 1;
            let Task { id: task, input, attempt, .. } = &owned.task;
            let run = Run {
                id: self.runs,
                task: *task,
                attempt: attempt.id,
                number: attempt.run,
                input: input.clone(),
            };
            self.running.insert(
                run.id,
                Running {
                    owned,
                    launch: launch.clone(),
                    started: now,
                    by_probe,
                    stopping: false,
                    harm: 0.0,
                },
            );
            run
        });
        effects.push(Effect::Start(Launch {
            template,
            runs: runs.collect(),
            gpus,
            spares_journal,
        }));
        self.changed();
    }

    fn assign_gpus(&mut self, needs: &Resources, launch: RunId) -> Option<String> {
        let idle =
            self.gpu_users.iter_mut().zip(&self.identity.gpus).filter(|(user, _)| user.is_none());
        let taken = idle.take(needs.amount_of(GPUS) as usize).map(|(user, name)| {
            *user = Some(launch);
            name.as_str()
        });
        Some(taken.collect::<Vec<_>>().join(",")).filter(|_| !self.identity.gpus.is_empty())
    }

    /// The very short tasks that are to run after `first` in its room: the next in the queue, while
    /// they are of its job, and no more than that room's share of them.
    fn take_followers(&mut self, first: &Owned, now: Time) -> Vec<Owned> {
        let Some(expected) = first.task.attempt.expected else { return Vec::new() };
        let by_time = (LAUNCH_TIME.as_nanos() / expected.as_nanos().max(1)) as usize;
        let by_share = self.queue.len() / first.needs().copies_in(&self.identity.capacity) as usize;
        let follows = |(_, entry): &(Rank, &Entry)| {
            let Entry::Task(Owned { task, start_by, .. }, Stage::Waiting) = entry else {
                return false;
            };
            task.id.job == first.task.id.job
                && (Arc::ptr_eq(&task.template, &first.task.template)
                    || task.template == first.task.template)
                && !task.attempt.guarded
                && now + Timing::TURN < *start_by
        };
        let count = by_time.saturating_sub(1).min(by_share).min(FOLLOWERS_MAX);
        let ranks: Vec<_> =
            self.queue.iter().take(count).take_while(follows).map(|(rank, _)| rank).collect();
        ranks.into_iter().map(|rank| self.dequeue_task(rank)).collect()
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
        let Running { owned, launch, started, by_probe, harm, stopping } =
            self.running.remove(&run).expect("the executor reports each run once");
        if self.running.range(launch.clone()).next().is_none() {
            self.gpu_users
                .iter_mut()
                .for_each(|user| _ = user.take_if(|run| run == launch.start()));
            self.free += owned.needs();
        }
        // It did not get its turn, so it waits again, here or wherever there is room.
        if exit.ending == Ending::Returned && !stopping && self.could_run(owned.needs()) {
            self.queue.push(Entry::Task(owned, Stage::Undecided), now);
            return self.changed();
        }
        let (attempt, age) = (&owned.task.attempt, owned.age(started));
        if let Some((model, _)) = attempt.path.iter().find_map(|step| step.scored) {
            self.reporter.tally(model, cost(age, harm));
        }
        if attempt.logged && !matches!(exit.ending, Ending::Stopped | Ending::Returned) {
            self.reporter.log(LogRecord::Outcome(Outcome {
                task: owned.task.id,
                attempt: attempt.id,
                age,
                accepted: attempt.decisions.checked_sub(1).filter(|_| by_probe),
                ran: !matches!(exit.ending, Ending::Unstartable(_)),
                harm,
            }));
        }
        self.spans.extend(owned.span(Part::Run(exit.ran), now));
        self.reporter.add_result(self.identity.id, owned, age.saturating_add(startup), exit);
        self.changed();
    }

    /// The node's load is not what others last heard.
    pub(crate) fn changed(&mut self) {
        self.neighbours.note_change();
        self.reporter.claims_changed();
    }
}
