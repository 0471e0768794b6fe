//! One pass of planning over all jobs with deadlines.
//!
//! A pass takes the jobs in the order of their deadlines, and adds up their work. Whenever the sum
//! no longer fits, it gives up on the jobs that are worth least for their work. That is the rule of
//! Moore and Hodgson, weighted by value. A job with a soft deadline is then tried again, for a
//! later time and less value. Last, the pass hands out CPUs, to the most urgent job first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use dunlin_protocol::{JobId, Sensitivity, Time};

use super::candidate::{Bottleneck, Candidate, Demand, Tail, Urgency, Worth, micros};
use super::occupancy::{Occupancy, Vacancy};

/// The share of a bottleneck that the plan counts on. The rest is lost to errors of prediction, and
/// to gaps too small to use.
const USABLE: f64 = 0.85;
/// A deadline is called reachable only if the job could wait this many times as long as it is
/// expected to.
const COMFORT: f64 = 3.0;
/// Nor is a deadline called reachable if the planned jobs need more than this share of the CPU time
/// that will be free.
const PRESSURE: f64 = 0.5;

/// Whether a job is expected to meet its deadline.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Unknown,
    Reachable,
    /// Slow tasks, a late start or a few more jobs would make it late.
    Tight,
    /// Even with the cluster to itself it would take this many seconds.
    TooLong(f64),
    /// Jobs that are running, or are worth more, leave it too few CPUs.
    Crowded,
}

/// What the plan gives one job.
#[derive(Debug)]
pub(crate) struct Grant {
    pub job: JobId,
    pub verdict: Verdict,
    /// While the job has fewer CPUs than this, it is dealt before less urgent jobs and those with
    /// no deadline.
    pub width: f64,
    /// The CPUs that it cannot do without. It gets more only where those can be spared for a while.
    pub need: f64,
    pub urgency: Urgency,
    /// When its last task must start. `None` if the plan has given up on it.
    pub start_by: Option<Time>,
    /// How long its slower tasks take.
    pub run: f64,
    /// When it should end.
    pub finish: f64,
}

#[derive(Debug)]
pub(crate) struct Pass {
    pub began: Time,
    cpus: f64,
    vacancy: Vacancy,
    candidates: Vec<Candidate>,
    accounts: BTreeMap<Bottleneck, Account>,
    /// The CPUs with which all the kept jobs would just be in time.
    pace: f64,
    /// The latest time that the pass has weighed a job for. An extended job may be weighed for an
    /// earlier one.
    horizon: f64,
    /// The candidates that are still to be weighed, by their deadlines in microseconds.
    unweighed: BinaryHeap<Reverse<(i64, usize)>>,
    /// How many of the candidates have been added to `ungranted`.
    ranked: usize,
    /// The candidates that are still to get a grant, most urgent first.
    ungranted: BinaryHeap<Reverse<(Urgency, usize)>>,
}

/// The use of one bottleneck.
#[derive(Debug, Default)]
struct Account {
    /// For how long the kept jobs would fill it.
    load: f64,
    /// The jobs that were kept, least worth first.
    kept: BinaryHeap<Reverse<Kept>>,
    /// The share of the bottleneck that has been handed out in grants.
    granted: f64,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Kept {
    worth: Worth,
    index: usize,
    /// If the candidate has had more extensions since, this entry is stale.
    extensions: u8,
}

pub(crate) enum Step {
    Busy,
    Grant(Grant),
    Done,
}

impl Pass {
    pub fn new(occupancy: &Occupancy, cpus: f64, now: Time) -> Self {
        Self {
            began: now,
            cpus,
            vacancy: occupancy.vacancy(cpus, now),
            candidates: Vec::new(),
            accounts: BTreeMap::new(),
            pace: 0.0,
            horizon: 0.0,
            unweighed: BinaryHeap::new(),
            ranked: 0,
            ungranted: BinaryHeap::new(),
        }
    }

    pub fn jobs(&self) -> usize {
        self.candidates.len()
    }

    /// Every job must be added before the first step.
    pub fn add(&mut self, demand: Demand) {
        if demand.sensitivity != Sensitivity::None {
            self.unweighed.push(Reverse((micros(demand.due), self.candidates.len())));
        }
        for (bottleneck, _) in &demand.loads {
            self.accounts.entry(bottleneck.clone()).or_default();
        }
        self.candidates.push(Candidate { demand, extensions: 0, is_kept: false, queued_work: 0.0 });
    }

    /// Does a little of the work, so that a pass over many jobs does not hold up dealing.
    pub fn step(&mut self) -> Step {
        if let Some(Reverse((_, index))) = self.unweighed.pop() {
            self.weigh(index);
        } else if let Some(candidate) = self.candidates.get(self.ranked) {
            self.ungranted.push(Reverse((candidate.urgency(), self.ranked)));
            self.ranked += 1;
            if candidate.is_kept {
                self.pace += candidate.demand.pace().min(candidate.demand.usable_cpus);
            }
        } else {
            let next = self.ungranted.pop();
            return next.map_or(Step::Done, |Reverse((_, index))| Step::Grant(self.grant(index)));
        }
        Step::Busy
    }

    /// Keeps a candidate, and then gives up on others until the work fits again.
    fn weigh(&mut self, index: usize) {
        let candidate = &self.candidates[index];
        if candidate.demand.alone > candidate.due() {
            return self.give_way(index);
        }
        // A job's last round of tasks fills few slots, so its work should fit in the time before
        // that round.
        let horizon = (candidate.due() - candidate.demand.tail.usual).max(candidate.demand.alone);
        self.horizon = self.horizon.max(horizon);
        self.keep(index);
        let mut ousted = Vec::new();
        while self.candidates[index].is_kept
            && let Some(bottleneck) = self.overfull(index, horizon)
            && let Some(Reverse(Kept { index: other, extensions, .. })) =
                self.account(&bottleneck).kept.pop()
        {
            if self.candidates[other].is_kept && self.candidates[other].extensions == extensions {
                self.set_kept(other, false);
                ousted.push(other);
            }
        }
        // Small jobs may have been given up on in vain, before the large one that had to go. Those
        // that fit again are taken back.
        for other in ousted.into_iter().rev() {
            let is_later = self.candidates[other].due() > self.candidates[index].due();
            match self.overfull(other, if is_later { self.horizon } else { horizon }) {
                None => self.keep(other),
                Some(_) => self.give_way(other),
            }
        }
        let loads = self.candidates[index]
            .demand
            .loads
            .iter()
            .map(|(bottleneck, _)| self.accounts[bottleneck].load);
        self.candidates[index].queued_work = loads.fold(0.0, f64::max);
    }

    /// Finds a bottleneck that, with this candidate kept, has more work than it can do in this
    /// time.
    fn overfull(&self, index: usize, time: f64) -> Option<Bottleneck> {
        let Candidate { demand, is_kept, .. } = &self.candidates[index];
        let is_over = |(bottleneck, load): &&(Bottleneck, f64)| {
            let room = match bottleneck {
                Bottleneck::Cpus | Bottleneck::Nodes => self.vacancy.within(time) / self.cpus,
                Bottleneck::Counted(_) | Bottleneck::Group(_) => time,
            };
            self.accounts[bottleneck].load + if *is_kept { 0.0 } else { *load }
                > USABLE * room + 1e-6
        };
        demand.loads.iter().find(is_over).map(|(bottleneck, _)| bottleneck.clone())
    }

    fn keep(&mut self, index: usize) {
        self.set_kept(index, true);
        let candidate = &self.candidates[index];
        for (bottleneck, _) in &candidate.demand.loads {
            let kept = Kept { worth: candidate.worth(), index, extensions: candidate.extensions };
            self.accounts.entry(bottleneck.clone()).or_default().kept.push(Reverse(kept));
        }
    }

    fn set_kept(&mut self, index: usize, is_kept: bool) {
        self.candidates[index].is_kept = is_kept;
        for (bottleneck, load) in &self.candidates[index].demand.loads {
            self.accounts.entry(bottleneck.clone()).or_default().load +=
                if is_kept { *load } else { -load };
        }
    }

    fn give_way(&mut self, index: usize) {
        if self.candidates[index].extend() {
            self.unweighed.push(Reverse((micros(self.candidates[index].due()), index)));
        }
    }

    fn account(&mut self, bottleneck: &Bottleneck) -> &mut Account {
        self.accounts.get_mut(bottleneck).expect("adding a candidate opens its accounts")
    }

    fn grant(&mut self, index: usize) -> Grant {
        let candidate = &self.candidates[index];
        let Demand {
            job,
            work,
            ref loads,
            alone,
            tail: Tail { usual, slow },
            usable_cpus,
            task_cpus,
            ..
        } = candidate.demand;
        // How much of a bottleneck the job uses for each CPU that it is granted.
        let share =
            |load: f64| work.filter(|work| *work > 0.0).map_or(1.0 / self.cpus, |work| load / work);
        let rooms = loads.iter().map(|(bottleneck, load)| {
            (1.0 - self.accounts[bottleneck].granted).max(0.0) / share(*load)
        });
        let room = rooms.fold(f64::MAX, f64::min);
        let wish = candidate.wish();
        let width = wish.min(room);
        let slack = Duration::try_from_secs_f64(candidate.due() - slow).unwrap_or_default();
        let grant = Grant {
            job,
            verdict: self.verdict(candidate, room >= usable_cpus.min(wish)),
            width,
            need: candidate.need(),
            urgency: candidate.urgency(),
            start_by: candidate.is_kept.then_some(self.began + slack),
            run: slow,
            finish: alone
                .max(candidate.queued_work / USABLE)
                .max(work.unwrap_or(0.0) / wish + usual),
        };
        let taken = if width > 0.0 { width.max(task_cpus).min(usable_cpus) } else { 0.0 };
        for (bottleneck, load) in loads {
            self.accounts.entry(bottleneck.clone()).or_default().granted += taken * share(*load);
        }
        grant
    }

    fn verdict(&self, candidate: &Candidate, has_room: bool) -> Verdict {
        let Demand { due, alone, tail: Tail { usual, slow }, task_cpus, usable_cpus, .. } =
            candidate.demand;
        let wait_for = |cpus: f64| {
            if task_cpus > 0.0 { self.vacancy.wait_for(cpus.max(task_cpus)) } else { 0.0 }
        };
        let pace = candidate.demand.pace();
        let ample = (2.0 * pace).min(usable_cpus) + (1.0 - USABLE) / 2.0 * self.cpus;
        let is_planned = match candidate.demand.sensitivity {
            Sensitivity::None => has_room,
            Sensitivity::Hard | Sensitivity::Soft => candidate.is_kept && candidate.extensions == 0,
        };
        let is_tight = COMFORT * candidate.demand.queue_wait + alone + slow - usual > due
            || COMFORT * wait_for(ample).max(candidate.queued_work - alone) + slow > due
            || task_cpus > 0.0 && self.pace * due > PRESSURE * self.vacancy.within(due);
        if candidate.demand.work.is_none() {
            Verdict::Unknown
        } else if alone > due {
            Verdict::TooLong(alone)
        } else if task_cpus > 0.0 && (!is_planned || wait_for(pace) + usual > due) {
            Verdict::Crowded
        } else if is_tight {
            Verdict::Tight
        } else {
            Verdict::Reachable
        }
    }
}
