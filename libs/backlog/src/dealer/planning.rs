//! Keeping the plan fresh, and dealing by it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use dunlin_protocol::{Deadline, JobId, Resources, Sensitivity, Time};

use super::Dealer;
use super::active::Active;
use crate::fair::{CPU, Room};
use crate::fleet::Fleet;
use crate::planner::{Demand, Grant, Occupancy, Pass, Pool, Stride, Traffic, Turn, Verdict};

/// How many strides of a pass are made between two chances to deal.
const STRIDES: usize = 1024;
/// The pause between passes is this, or this for each job if that is more.
const PAUSE: Duration = Duration::from_millis(50);
const PAUSE_PER_JOB: Duration = Duration::from_micros(50);
/// For this long after a deadline has come in, CPUs are lent with care.
const VIGIL: Duration = Duration::from_secs(30);
/// At least this share of the work is dealt in fair order, whatever the plan wants.
const FLOOR: f64 = 0.03;
/// How many seconds' worth of that share may be taken in advance; and how many must be owed before
/// any is paid, so that a brief deadline does not wait for a long task.
const FLOOR_SECONDS: (f64, f64) = (3600.0, 10.0);
/// A job that cannot be lent CPUs stands aside for this long, and this many may do so for one deal.
const STANDING_ASIDE: (Duration, usize) = (Duration::from_millis(250), 8);

#[derive(Debug, Default)]
pub(super) struct Plan {
    /// The jobs that could still gain from it.
    roster: BTreeSet<JobId>,
    /// Those that have tasks waiting, and less than their width.
    pub wanting: BTreeSet<(Turn, JobId)>,
    pub occupancy: Occupancy,
    /// With the last job that it has taken in, while there are more to take.
    pass: Option<(Pass, Option<JobId>)>,
    next_pass: Time,
    /// With the highest priority that a deadline has had in it.
    vigil_until: Time,
    top_priority: i32,
    traffic: Traffic,
    /// The CPU-seconds that fair order is short of its floor.
    owed: f64,
}

/// A job to deal from, and which of its tasks.
pub(super) struct Choice {
    pub job: JobId,
    pub needs: Resources,
    pub is_planned: bool,
    /// How many CPUs it may be dealt.
    pub cpus: f64,
}

impl Plan {
    /// `work` is in CPU-seconds.
    pub fn enrol(&mut self, id: JobId, deadline: Deadline, priority: i32, work: f64, now: Time) {
        self.roster.insert(id);
        if deadline.sensitivity != Sensitivity::None {
            self.traffic.add(work, deadline.allowed, now);
        }
        self.top_priority =
            if now < self.vigil_until { self.top_priority.max(priority) } else { priority };
        self.vigil_until = now + VIGIL;
        // A newcomer should hear its verdict at once, unless that would take long.
        if self.roster.len() <= STRIDES / 8 {
            (self.pass, self.next_pass) = (None, now);
        }
    }

    pub fn discharge(&mut self, id: JobId) {
        self.roster.remove(&id);
    }

    pub fn next_deadline(&self) -> Option<Time> {
        (!self.roster.is_empty()).then_some(self.next_pass)
    }

    /// Takes note of a deal of this many CPU-seconds.
    pub fn charge(&mut self, work: f64, is_planned: bool, cpus: f64) {
        match is_planned {
            true => self.owed += work * FLOOR / (1.0 - FLOOR),
            false if self.owed > grace(cpus) => self.owed -= work,
            false => self.owed -= work.min(self.owed.max(0.0)),
        }
        self.owed = self.owed.clamp(-FLOOR * cpus * FLOOR_SECONDS.0, 2.0 * grace(cpus));
    }

    /// How many CPUs can be lent to tasks of this many seconds, though they cannot be taken back.
    fn lendable(&self, run: f64, fleet: &Fleet, now: Time) -> f64 {
        let cpus = fleet.capacity().cpus();
        let soon = now + Duration::try_from_secs_f64(run / 3.0).unwrap_or(Duration::MAX);
        match self.traffic.reserve(run, cpus, now) {
            0.0 => f64::MAX,
            reserve => cpus - reserve - self.occupancy.held_at(soon),
        }
    }
}

fn grace(cpus: f64) -> f64 {
    FLOOR * cpus * FLOOR_SECONDS.1
}

impl Dealer {
    /// Gets on with the plan, if it is time to. Returns the jobs that asked to be dropped when late, and are.
    pub fn plan(&mut self, fleet: &Fleet, now: Time) -> Vec<JobId> {
        let mut late = Vec::new();
        if self.plan.next_deadline().is_none_or(|at| now < at) {
            return late;
        }
        let (mut pass, mut cursor) = self.plan.pass.take().unwrap_or_else(|| {
            (
                Pass::new(&self.plan.occupancy, fleet.capacity().cpus().max(1e-3), now),
                Some(JobId(0)),
            )
        });
        for _ in 0..STRIDES {
            if let Some(last) = cursor {
                cursor = self.plan.roster.range((Excluded(last), Unbounded)).next().copied();
                cursor
                    .into_iter()
                    .for_each(|id| self.take_in(id, &mut pass, fleet, now, &mut late));
                continue;
            }
            match pass.stride() {
                Stride::Busy => {}
                Stride::Grant(grant) => self.adopt(grant, pass.began),
                Stride::Done => {
                    self.plan.next_pass = now + PAUSE.max(PAUSE_PER_JOB * pass.jobs() as u32);
                    return late;
                }
            }
        }
        self.plan.pass = Some((pass, cursor));
        late
    }

    pub fn verdict(&self, id: JobId, now: Time) -> Verdict {
        let Some(job) = self.jobs.get(&id) else { return Verdict::Unknown };
        if let Some((_, grant)) = &job.grant {
            return grant.verdict;
        }
        let alone = self.remainder(job, now).map(|rest| rest.alone);
        let is_late = |alone: &f64| job.due().is_some_and(|due| *alone > (due - now).as_secs_f64());
        alone.filter(is_late).map_or(Verdict::Unknown, Verdict::TooLong)
    }

    /// Whether the job's tasks are too long for the CPUs that are being kept for deadlines.
    pub fn is_refused(&self, id: JobId, fleet: &Fleet, now: Time) -> bool {
        self.jobs.get(&id).is_some_and(|job| self.credit(job, fleet, now) <= 0.0)
    }

    pub(super) fn choose(&mut self, fleet: &Fleet, now: Time) -> Option<Choice> {
        for _ in 0..STANDING_ASIDE.1 {
            let choice = self.propose(fleet, now)?;
            if choice.cpus > 0.0 || self.jobs[&choice.job].slack(now) < Duration::MAX {
                return Some(choice).filter(|choice| choice.cpus > 0.0);
            }
            self.postpone(choice.job, now + STANDING_ASIDE.0);
        }
        None
    }

    /// The plan's first job, unless one of higher priority waits or fair order is owed a turn.
    fn propose(&mut self, fleet: &Fleet, now: Time) -> Option<Choice> {
        let Self { order, window, plan, jobs, .. } = self;
        let mut room = |needs: &Resources, priority| window.judge(needs, priority, fleet);
        let (first, needs) = order.first(fleet.version(), &mut room)?;
        let fair = Choice { job: first, needs: needs.clone(), is_planned: false, cpus: f64::MAX };
        if plan.wanting.is_empty() && plan.vigil_until <= now {
            return Some(fair);
        } else if plan.owed > grace(fleet.capacity().cpus()) {
            return Some(Choice { cpus: needs.cpus(), ..fair });
        }
        let highest = jobs[&first].spec.template.priority;
        let peers = plan.wanting.iter().take_while(|((priority, ..), _)| priority.0 >= highest);
        for (id, job) in peers.map(|(_, id)| (*id, &jobs[id])) {
            let (_, grant) = job.grant.as_ref().expect("it wants more");
            let mut lanes =
                job.lanes.iter().filter(|lane| !lane.waiting.is_empty()).map(|lane| &lane.needs);
            let is_open = |needs: &&Resources| {
                room(needs, job.spec.template.priority) == Room::Open
                    && order.allowance(&job.spec.options.group, needs) != Some(0)
            };
            let Some(needs) = lanes.find(is_open) else { continue };
            let need = grant.need - job.usage.all as f64 / CPU;
            let cpus = job.shortfall().min(need.max(plan.lendable(grant.run, fleet, now)));
            if cpus > 0.0 {
                return Some(Choice { job: id, needs: needs.clone(), is_planned: true, cpus });
            }
        }
        Some(Choice { cpus: self.credit(&self.jobs[&first], fleet, now), ..fair })
    }

    /// How many CPUs the job may be dealt in fair order.
    fn credit(&self, job: &Active, fleet: &Fleet, now: Time) -> f64 {
        let options = &job.spec.options;
        let run = options.estimate.or_else(|| self.predictor.predict(&options.kind, None));
        let is_watched =
            now < self.plan.vigil_until && job.spec.template.priority <= self.plan.top_priority;
        run.filter(|_| is_watched)
            .map_or(f64::MAX, |run| self.plan.lendable(run.as_secs_f64(), fleet, now))
    }

    fn take_in(
        &mut self,
        id: JobId,
        pass: &mut Pass,
        fleet: &Fleet,
        now: Time,
        late: &mut Vec<JobId>,
    ) {
        let job = &self.jobs[&id];
        let deadline = job.spec.options.deadline.expect("it is on the roster");
        if deadline.is_past_help(now - job.submitted()) {
            late.extend(deadline.drop_late.then_some(id));
            self.plan.discharge(id);
        } else {
            job.lanes.iter().for_each(|lane| self.window.refresh(&lane.needs, fleet));
            if self.waiting_needs(id).all(|needs| self.window.class(needs).slots > 0) {
                return pass.add(self.demand(id, job, deadline, fleet, pass.began));
            }
        }
        self.change(id, |job| job.grant = None);
    }

    fn demand(
        &self,
        id: JobId,
        job: &Active,
        deadline: Deadline,
        fleet: &Fleet,
        now: Time,
    ) -> Demand {
        let rest = self.remainder(job, now);
        let is_known = rest.is_some();
        let rest = rest.unwrap_or_default();
        let mut loads = BTreeMap::from([(Pool::Cpus, 0.0)]);
        for (needs, seconds) in &rest.waiting {
            for (pool, share) in self.shares(needs, &job.spec.options.group, fleet) {
                *loads.entry(pool).or_default() += seconds * share;
            }
        }
        let allowed = deadline.allowed.as_secs_f64();
        Demand {
            job: id,
            priority: job.spec.template.priority,
            due: allowed - (now - job.submitted()).as_secs_f64(),
            allowed,
            sensitivity: deadline.sensitivity,
            value: deadline.value.unwrap_or(rest.done + rest.left),
            is_promised: job.is_promised,
            work: is_known
                .then(|| rest.waiting.iter().map(|(needs, seconds)| needs.cpus() * seconds).sum()),
            loads: loads.into_iter().collect(),
            alone: rest.alone,
            held_up: self.held_up(id, now),
            tail: rest.tail,
            task_cpus: rest.waiting.iter().map(|(needs, _)| needs.cpus()).fold(0.0, f64::max),
            usable_cpus: job.usage.all as f64 / CPU
                + job.ready_cpus(|needs| self.window.class(needs).slots),
        }
    }

    /// How much of each pool one task takes while it runs.
    fn shares(&self, needs: &Resources, group: &str, fleet: &Fleet) -> Vec<(Pool, f64)> {
        let (capacity, class, nodes) =
            (fleet.capacity(), self.window.class(needs), fleet.open() as f64);
        // Memory that is taken leaves CPUs idle.
        let copies = Resources::new(needs.cpus(), needs.memory).copies_in(capacity);
        let mut shares = vec![(Pool::Cpus, 1.0 / copies.max(1.0))];
        if class.slots == class.nodes.len() as u64 && 2.0 * needs.cpus() * nodes > capacity.cpus() {
            shares.push((Pool::Nodes, 1.0 / nodes));
        }
        shares.extend(needs.counted().map(|(name, amount)| {
            (
                Pool::Counted(name.into()),
                amount as f64 / capacity.amount_of(name).max(amount) as f64,
            )
        }));
        let cap = self.order.cap(group).map(|cap| cap.max(needs.cpus()));
        shares.extend(cap.map(|cap| (Pool::Group(group.into()), needs.cpus() / cap)));
        shares
    }

    fn adopt(&mut self, grant: Grant, began: Time) {
        self.change(grant.job, |job| {
            job.is_promised |= grant.verdict == Verdict::Reachable;
            job.grant = Some((began, grant));
        });
    }
}
