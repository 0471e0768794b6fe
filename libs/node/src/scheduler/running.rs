//! The tasks that have been handed to the executor.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;
use std::{iter, mem};

use dunlin_policy::{cost, stretch};
use dunlin_protocol::log::{LogRecord, Outcome, RunTimes};
use dunlin_protocol::message::{Claim, Progress};
use dunlin_protocol::spans::Part;
use dunlin_protocol::{
    ClassCounts, Ending, Exit, Launch, Resources, RoomForecast, Run, RunId, Task, TaskId, Template,
    Time, Usage,
};

use super::allocator::{Allocated, Allocator};
use super::company::{Company, Membership};
use super::launches::LAUNCH_TIME;
use crate::comms::{Comms, TrainingLog};
use crate::interface::Effect;
use crate::task::OwnedTask;

/// The running time over which the harm that a task is charged falls by a factor of e.
const HARM_DECAY: Duration = Duration::from_millis(200);
/// The share of late starts is a moving average over roughly this many tasks.
const LATE_MEMORY: f32 = 500.0;

/// Starts no task without a permit, and holds each launch's room until its last run has exited.
#[derive(Debug)]
pub(crate) struct RunningTasks {
    /// A bundle is here under its first run. Its other runs have the ids that follow.
    runs: BTreeMap<RunId, RunningTask>,
    last_run: RunId,
    company: Company,
    /// A task that starts at a greater age than this is late.
    late_after: Duration,
    late_share: f32,
}

#[derive(Debug)]
pub(crate) struct RunningTask {
    owned: OwnedTask,
    /// The runs that take turns in the same room, this one included.
    launch: RangeInclusive<RunId>,
    /// That room. The last of the launch's remaining runs has it.
    room: Option<Allocated<Arc<Template>>>,
    started: Time,
    /// The task came to this node by confirming an offer, and started in the reserved room.
    had_reservation: bool,
    is_stopping: bool,
    /// It is a call that has lent its CPUs while it waits for other calls.
    is_lending: bool,
    /// How often this task alone kept a larger one from starting, with later times counting less.
    harm: f32,
    /// A task has one while it runs, if its kind has a class.
    membership: Option<Membership>,
    /// As in [`Usage::alike`], once it has exited.
    alike: f32,
    used_so_far: Option<Box<Usage>>,
}

impl RunningTasks {
    pub fn new(late_after: Duration) -> Self {
        Self {
            runs: BTreeMap::new(),
            last_run: 0,
            company: Company::default(),
            late_after,
            late_share: 0.0,
        }
    }

    /// Takes room for `first`, in which it and then its `followers` are to run.
    pub fn launch(
        &mut self,
        first: OwnedTask,
        followers: Vec<OwnedTask>,
        had_reservation: bool,
        now: Time,
        allocator: &mut Allocator,
    ) -> Launch {
        let template = Arc::clone(&first.task.template);
        let spares_journal = first.task.attempt.spares_journal;
        let first_run = self.last_run + 1;
        self.last_run += u64::from(first.count()) + followers.len() as u64;
        let mut room = Some(allocator.allocate(Arc::clone(&template)));
        let gpus = allocator.assign_gpus(&template.needs, first_run);

        let mut launch = Launch::new(template, gpus, spares_journal);
        launch.seat.clone_from(&first.task.attempt.seat);
        for (id, owned) in (first_run..).zip(iter::once(first).chain(followers)) {
            assert!(owned.may_start_at(now), "{} has no permit", owned.task.id);
            self.observe_start(&owned, now);
            let Task { id: task, input, attempt, .. } = &owned.task;
            let run = Run {
                id,
                task: *task,
                attempt: attempt.id,
                number: attempt.run,
                input: input.clone(),
            };
            launch.push(run, owned.inputs().skip(1).cloned().collect());
            let running = RunningTask {
                membership: attempt.profile.map(|it| self.company.join(it.class_index(), now)),
                alike: 0.0,
                used_so_far: None,
                launch: first_run..=self.last_run,
                room: room.take_if(|_| id + u64::from(owned.count()) > self.last_run),
                started: now,
                had_reservation,
                is_stopping: false,
                is_lending: false,
                harm: 0.0,
                owned,
            };
            self.runs.insert(id, running);
        }
        launch
    }

    /// Asks the executor to stop the chosen tasks. They keep their room until they have exited.
    pub fn stop_where(
        &mut self,
        is_unwanted: impl Fn(&OwnedTask) -> bool,
        effects: &mut Vec<Effect>,
    ) {
        let affected = self.runs.iter().filter(|(_, running)| is_unwanted(&running.owned));
        let runs = affected.flat_map(|(run, it)| *run..run + u64::from(it.owned.count()));
        for run in runs.collect::<Vec<_>>() {
            self.split_before(run);
        }
        for (run, running) in &mut self.runs {
            if !running.is_stopping && is_unwanted(&running.owned) {
                running.is_stopping = true;
                effects.push(Effect::Stop(*run));
            }
        }
    }

    pub fn set_lending(&mut self, run: RunId, is_lending: bool, allocator: &mut Allocator) {
        self.isolate(run, 1);
        let Some(running) = self.runs.get_mut(&run) else { return };
        match (mem::replace(&mut running.is_lending, is_lending), is_lending) {
            (false, true) => allocator.lend(running.needs()),
            (true, false) => allocator.take_back(running.needs()),
            _ => {}
        }
    }

    /// Sets `count` runs from `run` on apart from the rest of their bundle. Returns false if they were
    /// not all in one.
    pub fn isolate(&mut self, run: RunId, count: u32) -> bool {
        self.split_before(run);
        self.split_before(run + u64::from(count));
        self.runs.get(&run).is_some_and(|running| running.owned.count() == count)
    }

    /// Removes [isolated](Self::isolate) runs that have exited. If they were the last of their launch,
    /// the room is freed.
    pub fn remove(&mut self, run: RunId, now: Time, allocator: &mut Allocator) -> RunningTask {
        let mut exited = self.runs.remove(&run).expect("the executor reports each run once");
        if exited.is_lending {
            allocator.take_back(exited.needs());
        }
        exited.alike = exited.membership.take().map_or(0.0, |it| self.company.leave(it, now));
        if let Some(room) = exited.room.take() {
            match self.runs.range_mut(exited.launch.clone()).next_back() {
                Some((_, remaining)) => remaining.room = Some(room),
                None => {
                    allocator.release_gpus(*exited.launch.start());
                    allocator.release(room);
                }
            }
        }
        allocator.collect_debt();
        exited
    }

    /// Charges harm to each smaller task without which a task with these `needs` could start. The
    /// charge is less for a task that has run for longer, since by then it would have been in some
    /// task's way wherever it had been placed.
    pub fn charge_harm(&mut self, needs: &Resources, free: &Resources, now: Time) {
        for running in self.runs.values_mut() {
            let mut free_without_it = free.clone();
            free_without_it += running.owned.needs();
            if needs.fits_in(&free_without_it) && !needs.fits_in(running.owned.needs()) {
                running.harm += (-(now - running.started).div_duration_f32(HARM_DECAY)).exp();
            }
        }
    }

    /// When the launches are expected to free their CPUs. One that has overrun its expected time is
    /// assumed to need as long again as it has overrun.
    pub fn room_forecast(&self, now: Time) -> RoomForecast {
        let launches = self.runs.values().filter(|running| running.room.is_some());
        let ends = launches.map(|RunningTask { owned, started, .. }| {
            let time_left = owned.expected_run_time().abs_diff(now - *started);
            (time_left, owned.needs().cpus())
        });
        RoomForecast::new(ends.filter(|(time_left, _)| *time_left > LAUNCH_TIME))
    }

    pub fn classes(&self) -> ClassCounts {
        self.company.counts()
    }

    /// In how many seconds a task is next expected to end, of those whose kinds have usual times.
    pub fn next_end(&self, now: Time) -> f32 {
        if self.classes() == ClassCounts::default() {
            return 0.0;
        }
        let left = self.runs.values().filter_map(|RunningTask { owned, started, .. }| {
            Some(owned.task.attempt.profile?.usual.abs_diff(now - *started))
        });
        left.min().unwrap_or_default().as_secs_f32()
    }

    pub fn set_usage(&mut self, run: RunId, usage: Usage) {
        self.isolate(run, 1);
        self.runs.entry(run).and_modify(|running| running.used_so_far = Some(usage.into()));
    }

    /// What the tasks that have been measured have used so far.
    pub fn usage(&self) -> impl Iterator<Item = (TaskId, Usage)> {
        self.runs
            .values()
            .filter_map(|running| Some((running.id(), **running.used_so_far.as_ref()?)))
    }

    pub fn claims(&self, now: Time) -> impl Iterator<Item = Claim> {
        self.runs.values().map(move |running| match running {
            RunningTask { is_stopping: true, owned, .. } => {
                owned.claim(Progress::Stopping, Duration::ZERO)
            }
            RunningTask { is_lending: true, owned, .. } => {
                owned.claim(Progress::Lending, now - running.started)
            }
            RunningTask { owned, .. } => owned.claim(Progress::Started, now - running.started),
        })
    }

    pub fn tasks(&self) -> impl Iterator<Item = &OwnedTask> {
        self.runs.values().map(|running| &running.owned)
    }

    pub fn is_stopping(&self, run: RunId) -> bool {
        self.holding(run).is_stopping
    }

    pub fn task_of(&self, run: RunId) -> TaskId {
        self.holding(run).id()
    }

    pub fn stores_value(&self, run: RunId) -> bool {
        self.holding(run).owned.task.attempt.stores_value
    }

    /// The share of recent tasks that started late.
    pub fn late_share(&self) -> f32 {
        self.late_share
    }

    pub fn len(&self) -> usize {
        self.tasks().map(|owned| owned.count() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    fn holding(&self, run: RunId) -> &RunningTask {
        self.runs.range(..=run).next_back().expect("the run is not over").1
    }

    /// If `run` is inside a bundle, makes it the first of a bundle of its own.
    fn split_before(&mut self, run: RunId) {
        if let Some((first, front)) = self.runs.range_mut(..run).next_back()
            && let Ok(count) = u32::try_from(run - first)
            && let Some(owned) = front.owned.split_off(count)
        {
            let back = RunningTask {
                owned,
                launch: front.launch.clone(),
                room: front.room.take(),
                membership: None,
                used_so_far: None,
                ..*front
            };
            self.runs.insert(run, back);
        }
    }

    fn observe_start(&mut self, owned: &OwnedTask, now: Time) {
        let is_late = owned.age(now) > self.late_after && !owned.task.attempt.dealt_ahead;
        self.late_share += (f32::from(is_late) - self.late_share) / LATE_MEMORY;
    }
}

impl RunningTask {
    pub fn id(&self) -> TaskId {
        self.owned.task.id
    }

    pub fn needs(&self) -> &Resources {
        self.owned.needs()
    }

    /// Whether the task is still wanted, but did not get its turn in its launch.
    pub fn missed_turn(&self, exit: &Exit) -> bool {
        exit.ending == Ending::Returned && !self.is_stopping
    }

    pub fn into_task(self) -> OwnedTask {
        self.owned
    }

    /// Records the task's result for the controller, and how well it was placed for training.
    pub fn finish(self, mut exit: Exit, startup: Duration, now: Time, comms: &mut Comms) {
        let age = self.owned.age(self.started);
        if let Some(usage) = &mut exit.usage {
            usage.alike = self.alike;
        }
        self.log_outcome(age, &exit, startup, &mut comms.training_log);
        if let Some(span) = self.owned.span(Part::Run(exit.ran), now) {
            comms.outbox.post_span(span);
        }
        comms.results.add(self.owned, age.saturating_add(startup), exit);
    }

    fn log_outcome(&self, age: Duration, exit: &Exit, startup: Duration, log: &mut TrainingLog) {
        let (attempt, ending) = (&self.owned.task.attempt, &exit.ending);
        let run = attempt.profile.filter(|_| ending.is_success()).map(|profile| RunTimes {
            took: startup.saturating_add(exit.ran),
            usual: profile.usual,
            delayed_others: exit.ran.mul_f32(profile.harm(self.alike).clamp(0.0, 100.0)),
        });
        if let Some(first_model) = attempt.path.iter().find_map(|step| Some(step.scored?.model)) {
            // If its run says nothing, the task is judged by its wait alone.
            let usual = exit.ran.max(Usage::RUN_MIN);
            let run =
                run.unwrap_or(RunTimes { took: usual, usual, delayed_others: Duration::ZERO });
            log.tally(first_model, cost(stretch(age, &run, self.harm)));
        }
        if attempt.logged && !matches!(ending, Ending::Stopped | Ending::Returned) {
            let last_decision = attempt.decisions.checked_sub(1);
            log.add(LogRecord::Outcome(Outcome {
                task: self.owned.task.id,
                attempt: attempt.id,
                age,
                accepted: if self.had_reservation { last_decision } else { None },
                ran: !matches!(ending, Ending::Unstartable(_) | Ending::InputLost(_)),
                harm: self.harm,
                run,
            }));
        }
    }
}
