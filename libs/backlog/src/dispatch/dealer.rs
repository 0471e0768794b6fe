//! Dealing. The planner chooses a job, placement chooses a node, and the dealer makes the batch of
//! tasks and the attempt that it travels with.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Duration;

use dunlin_policy::{NodeClass, Predictor, Random, Speeds};
use dunlin_protocol::message::Permit;
use dunlin_protocol::{
    Attempt, AttemptId, Epoch, NodeId, Policy, Resources, Seat, TaskBatch, TaskId, Time, Usage,
};
use rand::RngExt;

use super::dataflow::{self, Dataflow, Readiness};
use super::footprint::{Footprint, Survey};
use super::forecast::Forecaster;
use super::gangs::Gangs;
use super::locality::{Expected, Locality};
use super::placement::{Basis, Placement, TINY_RUN, Target, UNKNOWN_RUN};
use super::planner::{Choice, Planner};
use super::retries::Retries;
use super::seating::{Party, Seating};
use super::shortlist::Shortlist;
use super::steering::{Prospects, Steering};
use super::throttles::Throttles;
use crate::fleet::Fleet;
use crate::hold::Hold;
use crate::journal::Quota;
use crate::ledger::Ledger;
use crate::objects::Holders;
use crate::settings::{JobOrder, Settings};
use crate::stored::Record;
use crate::tasks::{ActiveJob, Charge, FULL_CHARGE, Lease, TaskTable};

/// The charge of the shortest tasks. It lets 1,000 of them be dealt for each slot.
const CHARGE_MIN: Charge = 1;
/// A large fleet is dealt fewer of them for each slot, so that they are about this many in all. More
/// would keep the controller from its other work for too long, as it dealt them and heard their claims.
const SHORTEST_MAX: f64 = 64_000.0;
/// The baseline has no window, so its tasks are charged only enough to bound memory.
const BASELINE_CHARGE: Charge = 16;
/// From this load on, a task is only dealt ahead, and no node will have room for it soon. A load just
/// over 1 does not show that: it comes and goes while large tasks look for gaps.
const DEALT_AHEAD_LOAD: f64 = 1.1;
/// A task waits for the node that its affinity chose for twice its own length, within these bounds.
const AFFINITY_WAIT_MIN: Duration = Duration::from_millis(100);
const AFFINITY_WAIT_MAX: Duration = Duration::from_secs(2);
/// A tiny task in a full cluster is not moved for this long, since its node is probably just busy with
/// others like it.
const TINY_STAY: Duration = Duration::from_millis(20);
/// The penalty of every task that no deadline presses on. It puts urgent tasks first in nodes' queues.
const UNHURRIED_PENALTY: Duration = Duration::from_secs(20);
/// The least that an urgent task waits for room on its node before it is returned.
const RETURN_AFTER_MIN: Duration = Duration::from_millis(20);
/// The same for an urgent task that is so short that it is dealt many deep.
const RETURN_AFTER_DEEP: Duration = Duration::from_secs(1);
/// Only a call that is expected to be shorter than this is chained to its producer.
const CHAINED_RUN_MAX: Duration = Duration::from_millis(50);
/// How many of a graph's ready tasks are compared for a node that has just made room.
const READY_TASKS_COMPARED: usize = 128;
const BATCH_BYTES_MAX: usize = 128 << 10;
/// How long a job is paused when the link to the node that it needs is full.
const CONGESTION_PAUSE: Duration = Duration::from_millis(5);
/// How long a task is put off that no node can take just now.
const PUT_OFF: Duration = Duration::from_millis(250);
/// The same for the gang that has reserved nodes, which are idle meanwhile.
const GATHERING_PAUSE: Duration = Duration::from_millis(25);
/// The least that a task waits on a full node to which it is pinned, before it is returned.
const PINNED_WAIT_MIN: Duration = Duration::from_secs(2);
/// Bounds the number of leases when tasks are tiny in both size and time.
const LEASES_PER_NODE: usize = 8192;

/// Gives each deal a higher attempt than any before it.
#[derive(Debug)]
pub(super) struct Dealer {
    last_attempt: AttemptId,
}

/// What one round of dealing works on.
pub(super) struct Round<'a> {
    pub tasks: &'a mut TaskTable,
    pub planner: &'a mut Planner,
    pub throttles: &'a mut Throttles,
    pub seating: &'a mut Seating,
    pub gangs: &'a mut Gangs,
    pub predictor: &'a mut Predictor,
    pub speeds: &'a mut Speeds,
    pub steering: &'a mut Steering,
    pub random: &'a mut Random,
    pub settings: &'a Settings,
    pub fleet: &'a mut Fleet,
    pub dataflow: &'a mut Dataflow,
    pub ledger: &'a Ledger,
    pub holders: &'a Holders,
    pub expected: Expected,
    /// The policy of the jobs that name none.
    pub policy: Policy,
    pub now: Time,
}

#[derive(Debug, Default)]
pub(crate) struct Dealt {
    pub deals: Vec<Deal>,
    /// The results of the tasks that every eligible node has failed to start, or whose producers failed.
    pub unstartable: Vec<Record>,
}

#[derive(Debug)]
pub(crate) struct Deal {
    pub node: NodeId,
    pub batch: TaskBatch,
    pub permit: Permit,
}

impl Dealer {
    pub fn new(epoch: Epoch) -> Self {
        Self { last_attempt: AttemptId { epoch, serial: 0 } }
    }

    /// An id for an attempt that no node of this cluster makes.
    pub fn take_id(&mut self) -> AttemptId {
        self.last_attempt.serial += 1;
        self.last_attempt
    }

    /// Why the fleet can take no more tasks of any job, if it cannot.
    pub fn hold(tasks: &TaskTable, fleet: &Fleet) -> Option<Hold> {
        if fleet.open_count() == 0 {
            Some(Hold::NoNodes)
        } else if tasks.leases().len() >= LEASES_PER_NODE * fleet.open_count() {
            Some(Hold::LeaseLimit)
        } else {
            None
        }
    }

    pub fn deal(&mut self, mut round: Round<'_>) -> Dealt {
        let reporters = round.fleet.take_reporters();
        let mut dealt = Dealt::default();
        while Self::hold(round.tasks, round.fleet).is_none()
            && let Some(choice) =
                round.planner.choose(round.tasks, round.predictor, round.fleet, round.now)
            && self.deal_one(&mut round, choice, &reporters, &mut dealt).is_continue()
        {}
        while let Some(task) = round.dataflow.pop_chainable() {
            dealt.deals.extend(self.chain(&mut round, task));
        }
        dealt
    }

    /// Deals a short call to the node that has its only unfinished producer, so that it can start
    /// there without a round trip, along with any calls that follow from it in the same way. They
    /// take no room in the window, since they run in their producer's.
    fn chain(&mut self, round: &mut Round<'_>, first: TaskId) -> Option<Deal> {
        let job = round.tasks.get(first.job).filter(|job| job.hold().is_none())?;
        let producer = job.awaited_input(first.ordinal).filter(|_| job.spec.graph.is_empty())?;
        let node = round.tasks.leases().get(producer)?.holder;
        let needs = job.needs_of(first.ordinal);
        let link_room = round.fleet.get(node).filter(|it| it.is_eligible(needs))?.link_room()?;
        let id = AttemptId { serial: self.last_attempt.serial + 1, ..self.last_attempt };
        let attempt = Attempt { is_chained: true, ..round.attempt(id, first) };
        let is_limited = job.max_running().is_some()
            || job.spec.options.max_memory.is_some()
            || Throttles::interval(first.job, round.tasks).is_some()
            || round.tasks.queue().allowance(&job.spec.options.group, needs).is_some();
        if is_limited
            || attempt.guarded
            || attempt.expected? > CHAINED_RUN_MAX
            || round.tasks.job(producer.job).spec.options.at_most_once
        {
            return None;
        }
        let bytes_max = link_room.min(BATCH_BYTES_MAX);
        let count = round.dataflow.chain_length(first, producer, job, round.ledger, bytes_max);
        // A job's progress counts each batch in one cohort.
        let count = count.min(job.progress.cohort_of(first.ordinal).ordinals.end - first.ordinal);
        if count == 0 {
            return None;
        }

        self.last_attempt = id;
        let ordinals = first.ordinal..first.ordinal + count;
        let inputs = job.spec.inputs.slice(ordinals.clone(), usize::MAX);
        let mut batch =
            TaskBatch { first, template: Arc::clone(&job.spec.template), inputs, attempt };
        round.dataflow.resolve(&mut batch, round.ledger);
        round.dataflow.on_dealt(TaskId { ordinal: ordinals.end - 1, ..first });
        let lease = Lease::new(id, batch.attempt.run, node, 0, round.now);
        round.tasks.lease(first.job, ordinals, lease, batch.attempt.expected);
        let permit = round.fleet.book(node, &batch, Resources::default(), round.now);
        Some(Deal { node, batch, permit })
    }

    /// Deals one batch of the chosen job, or else takes the job or its task out of the queue. Breaks
    /// if no node's link has room.
    fn deal_one(
        &mut self,
        round: &mut Round<'_>,
        choice: Choice,
        reporters: &[NodeId],
        dealt: &mut Dealt,
    ) -> ControlFlow<()> {
        let now = round.now;
        let starts = round.throttles.allowance(choice.job, round.tasks, now);
        if starts == 0 {
            return ControlFlow::Continue(());
        }
        let job = round.tasks.job(choice.job);
        let spec = Arc::clone(&job.spec);
        let ordinals = match round.best_for_reporter(&choice, reporters) {
            Some(ordinal) => ordinal..ordinal + 1,
            None => round.next_alike(job, &choice),
        };
        let first = TaskId { job: choice.job, ordinal: ordinals.start };
        // A task that has come back from a node is in its lane, whatever has become of its producers.
        if dataflow::readiness(&spec, first, round.ledger) != Readiness::Ready {
            let doomed = round.dataflow.hold_unless_ready(first, round.tasks, round.ledger);
            dealt.unstartable.extend(doomed);
            return ControlFlow::Continue(());
        }
        let id = AttemptId { serial: self.last_attempt.serial + 1, ..self.last_attempt };
        let mut attempt = round.attempt(id, first);
        if job.template_of(first.ordinal).is_gang() {
            self.deal_gang(round, first, attempt, &choice, dealt);
            return ControlFlow::Continue(());
        }

        // Under a limit every leased task is charged in full, since all of them might run at once.
        let group_allowance = round.tasks.queue().allowance(&spec.options.group, &choice.needs);
        let allowance = group_allowance.unwrap_or(u32::MAX).min(job.allowance()).min(starts);
        // Calls that are dealt ahead start in the order in which they came. For deeply nested ones
        // that would leave a worker waiting in every branch at once.
        let is_nested = spec.options.parent.is_some_and(|parent| parent.depth > 1);
        let charge =
            if allowance < u32::MAX || is_nested { FULL_CHARGE } else { round.charge(&attempt) };
        if attempt.dealt_ahead && attempt.expected.is_some_and(|run| run < TINY_RUN) {
            attempt.stay_for = attempt.stay_for.max(TINY_STAY);
        }
        let cpus_each = choice.needs.cpus() * f64::from(charge) / f64::from(FULL_CHARGE);
        let allowance = allowance.min((choice.cpus / cpus_each).ceil() as u32);

        let shortlist = Shortlist {
            needs: &choice.needs,
            length: round.forecaster().length(job, first.ordinal),
            expected: attempt.expected,
            depth: f64::from(FULL_CHARGE) / f64::from(charge),
            fleet: round.fleet,
            seating: round.seating,
            now,
        };
        let shortlisted = match shortlist.of(round.tasks.window().eligible(&choice.needs)) {
            Ok(nodes) => nodes,
            Err(hold) => {
                let pause = match attempt.expected {
                    Some(run) if !hold.lacks_nodes() => (run / 20).clamp(CONGESTION_PAUSE, PUT_OFF),
                    _ => PUT_OFF,
                };
                round.tasks.put_off(first, hold, now + pause);
                return ControlFlow::Continue(());
            }
        };
        let footprint = round.footprint(first);
        let (holders, expected, fleet) = (round.holders, &round.expected, &*round.fleet);
        let (needs, run) = (&choice.needs, attempt.expected.unwrap_or(UNKNOWN_RUN));
        let speeds = &*round.speeds;
        let prospects = (speeds.is_uneven() && run >= Usage::RUN_MIN).then(|| Prospects {
            speeds,
            fleet,
            kind: attempt.profile.map(|profile| profile.kind),
            usual: attempt.profile.map_or(run, |profile| profile.usual),
            needs,
            backlog: round.backlog(&choice),
        });
        let placement = Placement {
            prospects,
            steering: round.steering,
            locality: footprint.as_ref().map(|footprint| Locality {
                footprint,
                needs,
                run,
                holders,
                expected,
                fleet,
                prospects,
            }),
            tasks: round.tasks,
            fleet,
            shortlist: shortlisted.as_ref(),
            reporters,
            sample: round.settings.deal_sample,
            random: round.random,
        };
        let Some(Target { node, count, basis }) = placement.target(first, &attempt, charge, now)
        else {
            dealt.unstartable.extend(round.fail_to_start(first));
            return ControlFlow::Continue(());
        };
        let allowance =
            if shortlisted.is_some() { allowance.min(shortlist.room(node)) } else { allowance };
        if shortlisted.is_some() && shortlist.pins_to(node) {
            attempt.pinned = true;
            // No neighbour can relieve it of a long wait, so the controller must.
            if charge == FULL_CHARGE && fleet.member(node).spare(needs) < 1.0 {
                attempt.return_after.get_or_insert(PINNED_WAIT_MIN.max(run / 4));
            }
        }
        let mut saved = Duration::ZERO;
        match basis {
            Basis::Ordinary => {}
            Basis::Quicker(sooner) => saved = sooner,
            Basis::Deliberate => attempt.keeps_place = true,
            Basis::Trial => {
                attempt.keeps_place = true;
                round.steering.on_trial();
                round.speeds.on_trial(node, now);
            }
            Basis::SoonestRoom(wait) => {
                round.tasks.update(first.job, |job| {
                    job.plan.queued_until = job.plan.queued_until.max(now + wait);
                });
                attempt.dealt_ahead = true;
                attempt.return_after =
                    attempt.return_after.max(Some(wait.saturating_add(wait / 4)));
            }
            Basis::NearData(worth_waiting) => attempt.stay_for = worth_waiting,
            Basis::Untried => {
                attempt.pinned = true;
                attempt.return_after = None;
            }
        }
        let Some(link_room) = round.fleet.member(node).link_room() else {
            if round.fleet.is_congested() {
                return ControlFlow::Break(());
            }
            round.tasks.pause(first.job, Hold::Congestion, now + CONGESTION_PAUSE);
            return ControlFlow::Continue(());
        };

        let count = count.min(ordinals.len() as u32).min(allowance).max(1);
        let bytes_max = link_room.min(BATCH_BYTES_MAX);
        let count = round.dataflow.count_that_fits(&spec, first, count, bytes_max, round.ledger);
        let inputs = spec.inputs.slice(first.ordinal..first.ordinal + count, bytes_max);
        let needs = choice.needs.scaled(inputs.count().into());
        // A temporary node must judge the task by the same length as the controller has.
        if spec.estimate_of(first.ordinal).is_none()
            && round.fleet.member(node).lifetime(now).is_none()
        {
            let class = NodeClass::of(round.fleet.member(node).capacity());
            attempt.expected = round.predictor.predict(spec.kind_of(first.ordinal), Some(class));
        }
        let work = needs.cpus() * attempt.expected.unwrap_or(UNKNOWN_RUN).as_secs_f64();
        round.planner.on_dealt(work, choice.is_planned, round.fleet);
        round.steering.on_dealt(inputs.count(), saved);

        let taken = footprint.iter().flat_map(|footprint| &footprint.inputs);
        round.expected.extend(taken.map(|input| (input.object, node)));

        self.last_attempt = id;
        let mut lease = Lease::new(id, attempt.run, node, charge, now);
        lease.counts_towards_share = attempt.policy.strategy().shares_fairly
            || group_allowance.is_some()
            || choice.is_planned;
        let ordinals = first.ordinal..first.ordinal + inputs.count();
        round.throttles.on_dealt(first.job, inputs.count(), round.tasks, now);
        round.tasks.lease(first.job, ordinals.clone(), lease, attempt.expected);
        let batch =
            round.dataflow.batch(&spec, first, inputs, attempt, &choice.needs, round.ledger);
        if !round.dataflow.is_idle() {
            ordinals.for_each(|ordinal| round.dataflow.on_dealt(TaskId { ordinal, ..first }));
        }
        let permit = round.fleet.book(node, &batch, needs, now);
        dealt.deals.push(Deal { node, batch, permit });
        ControlFlow::Continue(())
    }

    /// Deals a gang's leader and its members, or else puts the task off.
    fn deal_gang(
        &mut self,
        round: &mut Round<'_>,
        task: TaskId,
        attempt: Attempt,
        choice: &Choice,
        dealt: &mut Dealt,
    ) {
        let Round { now, .. } = *round;
        let job = round.tasks.job(task.job);
        let spec = Arc::clone(&job.spec);
        let all_needs = choice.needs.scaled(job.template_of(task.ordinal).nodes().into());
        let mut shunned = round.gangs.shunned_by(task);
        if let Some(may_start) = job.attempts.may_start_on(task.ordinal) {
            shunned.extend(
                round.fleet.open_nodes().map(|(node, _)| node).filter(|it| !may_start(*it)),
            );
        }
        let party = Party {
            shunned,
            task,
            length: round.forecaster().length(job, task.ordinal),
            tasks: round.tasks,
            fleet: round.fleet,
            last_deal: self.last_attempt,
            now,
        };
        let capped = round.tasks.queue().hold(&spec.options.group, &all_needs);
        let mut nodes = match capped.map_or_else(|| round.seating.seat(&party), Err) {
            Ok(nodes) => nodes,
            Err(hold) => {
                let pause = if round.seating.is_first(task) { GATHERING_PAUSE } else { PUT_OFF };
                return round.tasks.put_off(task, hold, now + pause);
            }
        };
        let untried =
            job.attempts.may_start_on(task.ordinal).map(|may| nodes.iter().position(|it| may(*it)));
        match untried {
            Some(None) => return dealt.unstartable.extend(round.fail_to_start(task)),
            Some(Some(leader)) => nodes.swap(0, leader),
            None => {}
        }

        self.last_attempt = attempt.id;
        let work = all_needs.cpus() * attempt.expected.unwrap_or(UNKNOWN_RUN).as_secs_f64();
        round.planner.on_dealt(work, choice.is_planned, round.fleet);
        round.throttles.on_dealt(task.job, 1, round.tasks, now);
        let (ordinals, lease) = (
            task.ordinal..task.ordinal + 1,
            Lease::new(attempt.id, attempt.run, nodes[0], FULL_CHARGE, now),
        );
        round.tasks.lease(task.job, ordinals.clone(), lease, attempt.expected);
        round.gangs.on_dealt(task, attempt.id, &nodes[1..], now);

        let names = nodes.iter().map(|node| round.fleet.member(*node).profile().name.clone());
        let seat = Seat { rank: 0, nodes: names.collect(), pipes: round.random.random() };
        let attempt = Attempt { pinned: true, return_after: None, profile: None, ..attempt };
        let leader = round.dataflow.batch(
            &spec,
            task,
            spec.inputs.slice(ordinals, usize::MAX),
            attempt,
            &choice.needs,
            round.ledger,
        );
        let for_members = Arc::new(leader.template.for_members());
        for (rank, node) in (0..).zip(nodes) {
            let mut batch = leader.clone();
            batch.attempt.guarded = rank == 0;
            // Only the leader needs the names.
            let nodes = if rank == 0 { seat.nodes.clone() } else { Vec::new() };
            batch.attempt.seat = Some(Arc::new(Seat { rank, nodes, ..seat }));
            if rank > 0 {
                (batch.first, batch.template) = (task.member(rank), Arc::clone(&for_members));
            }
            let permit = round.fleet.book(node, &batch, choice.needs.clone(), now);
            dealt.deals.push(Deal { node, batch, permit });
        }
    }
}

impl Round<'_> {
    fn forecaster(&self) -> Forecaster<'_> {
        Forecaster { tasks: self.tasks, predictor: self.predictor }
    }

    fn fail_to_start(&mut self, task: TaskId) -> Option<Record> {
        if self.tasks.update(task.job, |job| job.offer_to_sites(task.ordinal)) == Some(true) {
            return None;
        }
        Retries { tasks: self.tasks, predictor: self.predictor, random: self.random }
            .fail_to_start(task, self.now)
    }

    /// The chosen job's next tasks that can share a batch. A batch has one template and one attempt,
    /// so a task of a graph travels alone, and so does a task that has been tried before.
    fn next_alike(&self, job: &ActiveJob, choice: &Choice) -> Range<u32> {
        let lane = job.lanes().iter().find(|lane| lane.needs == choice.needs);
        let waiting = &lane.expect("the job has tasks with these needs").waiting;
        let next = self.forecaster().next_to_deal(job, waiting, self.now);
        let end = match job.spec.is_uniform() {
            true => job.attempts.first_in(next.clone()).unwrap_or(next.end),
            false => next.start,
        };
        next.start..end.max(next.start + 1)
    }

    /// Of the first few tasks that wait in a lane of a graph, the one that loses least by running on a
    /// node that has just made room. In a full cluster that is the only node to be had at once.
    fn best_for_reporter(&self, choice: &Choice, reporters: &[NodeId]) -> Option<u32> {
        let job = self.tasks.job(choice.job);
        if !self.settings.follows_data || job.spec.graph.is_empty() || job.plan.grant.is_some() {
            return None;
        }
        let needs = &choice.needs;
        let has_room = |node: &&NodeId| {
            self.fleet.get(**node).is_some_and(|it| it.is_eligible(needs) && it.spare(needs) >= 1.0)
        };
        let node = *reporters.iter().find(has_room)?;
        let lane = job.lanes().iter().find(|lane| lane.needs == *needs)?;
        let mut best = None;
        for ordinal in lane.waiting.iter().flat_map(Range::clone).take(READY_TASKS_COMPARED) {
            let footprint = self.footprint(TaskId { job: choice.job, ordinal });
            let (holders, expected, fleet) = (self.holders, &self.expected, &*self.fleet);
            let regret = footprint.as_ref().map_or(Duration::ZERO, |footprint| {
                let run = self.forecaster().expected_run(job, ordinal).unwrap_or(UNKNOWN_RUN);
                Locality { footprint, needs, run, holders, expected, fleet, prospects: None }
                    .regret(node)
            });
            if regret.is_zero() {
                return Some(ordinal);
            }
            best = Some(best.unwrap_or((regret, ordinal)).min((regret, ordinal)));
        }
        best.map(|(_, ordinal)| ordinal)
    }

    /// How many tasks could be dealt after the chosen one, for each slot that could run it.
    fn backlog(&self, choice: &Choice) -> f32 {
        let slots = self.tasks.window().eligible(&choice.needs).slots.max(1);
        self.tasks.ready().saturating_sub(1) as f32 / slots as f32
    }

    fn footprint(&self, task: TaskId) -> Option<Footprint> {
        let Self { tasks, dataflow, ledger, holders, settings, .. } = self;
        settings
            .follows_data
            .then(|| Survey { tasks, dataflow, ledger, holders }.footprint(task))?
    }

    fn attempt(&self, id: AttemptId, task: TaskId) -> Attempt {
        let job = self.tasks.job(task.job);
        let policy = job.policy(self.policy);
        let load = self.tasks.window().load(job.needs_of(task.ordinal), self.fleet);
        let expected = self.forecaster().expected_run(job, task.ordinal);
        let (mut stay_for, mut return_after) = (Duration::ZERO, None);
        if job.spec.options.affinity.is_some() {
            stay_for =
                (2 * expected.unwrap_or_default()).clamp(AFFINITY_WAIT_MIN, AFFINITY_WAIT_MAX);
        } else if let Some(slack) = job.slack(self.now) {
            return_after = Some(self.return_after(slack, expected));
        }
        Attempt {
            id,
            run: 1 + job.runs(task.ordinal),
            policy,
            backlog_wait: self.now - job.task_ready_at(task.ordinal),
            penalty: self.penalty(job, policy),
            expected,
            profile: expected
                .filter(|run| *run >= Usage::RUN_MIN && policy.strategy().predicts_run_times)
                .and_then(|_| self.speeds.profile(job.spec.kind_of(task.ordinal))),
            stay_for,
            return_after,
            load: load as f32,
            deal_sample: self.settings.deal_sample.try_into().unwrap_or(u8::MAX),
            dealt_ahead: policy.strategy().skips_search_when_full && load >= DEALT_AHEAD_LOAD,
            guarded: job.spec.options.at_most_once || job.attempts.is_suspect(task.ordinal),
            spares_journal: job.quota != Quota::Ample,
            stores_value: job.spec.stores_values(),
            sampling: self.settings.sampling(job.submitted),
            // Asking the model about such a call would take longer than the call.
            keeps_place: job.head_start.is_some()
                && expected.is_some_and(|run| run < Usage::RUN_MIN),
            head_start: job.head_start.clone(),
            ..Attempt::default()
        }
    }

    /// How much later than their arrival the job's tasks count as having joined a node's queue.
    fn penalty(&self, job: &ActiveJob, policy: Policy) -> Duration {
        match self.settings.order {
            JobOrder::Planned if job.is_short_of_plan() => {
                job.slack(self.now).unwrap_or(Duration::MAX).min(UNHURRIED_PENALTY / 2)
            }
            JobOrder::Planned | JobOrder::FairShare if policy.strategy().shares_fairly => {
                let group = &job.spec.options.group;
                let usage =
                    if group.is_empty() { job.usage() } else { self.tasks.queue().usage_of(group) };
                let share = (usage.cpus() / self.fleet.capacity().cpus()).min(1.0);
                UNHURRIED_PENALTY + self.settings.penalty.mul_f64(share) + job.penalty
            }
            _ => UNHURRIED_PENALTY,
        }
    }

    /// How long an urgent task waits for room on its node, before it is returned to be dealt again.
    fn return_after(&self, slack: Duration, expected: Option<Duration>) -> Duration {
        let least = match expected {
            Some(run) if run >= self.settings.lookahead => (run / 3).max(RETURN_AFTER_MIN),
            _ => RETURN_AFTER_DEEP,
        };
        least.max(slack / 10)
    }

    /// The part of its size that each task of this attempt takes up in the window. That is the share
    /// of its lease for which it is expected to be running.
    fn charge(&self, attempt: &Attempt) -> Charge {
        let lookahead = self.settings.lookahead;
        let charge = match attempt.expected {
            _ if !attempt.policy.strategy().predicts_run_times => BASELINE_CHARGE,
            None => FULL_CHARGE,
            // A round trip is short beside such a task, and one dealt ahead may wait on the wrong node.
            Some(run) if run > 5 * lookahead => FULL_CHARGE,
            Some(run) => {
                // The shortest go twice as far ahead, so that more results share each synced write.
                let ahead = if run < lookahead / 2 { 2 * lookahead } else { lookahead };
                let busy = run.div_duration_f64((run + ahead).max(Duration::from_nanos(1)));
                let busy = busy.max(self.fleet.capacity().cpus() / SHORTEST_MAX).min(1.0);
                ((busy * f64::from(FULL_CHARGE)).round() as Charge).max(CHARGE_MIN)
            }
        };
        // Tasks can wait for the nodes that they prefer only if more are dealt than can run.
        if attempt.stay_for.is_zero() { charge } else { charge * 2 / 3 }
    }
}
