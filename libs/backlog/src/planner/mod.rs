//! Which deadlines to meet, and how many CPUs each of those jobs should have.
//!
//! A [`Pass`] takes jobs in order of their deadlines and adds up their work. Whenever the sum no longer
//! fits, it gives up on those that are worth least for their work (the rule of Moore and Hodgson, by
//! value); a soft job is tried again for later and less. Widths are then handed out, most urgent
//! first. All times here are seconds from the start of the pass.

mod claim;
mod occupancy;
mod traffic;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use dunlin_protocol::{JobId, Sensitivity, Time};

use self::claim::{Claim, Worth, micros};
pub(crate) use self::claim::{Demand, Pool, Turn};
pub(crate) use self::occupancy::Occupancy;
use self::occupancy::Vacancy;
pub(crate) use self::traffic::Traffic;

/// The share of a pool that is counted on. The rest goes in error, and in pieces too small to use.
const USABLE: f64 = 0.85;
/// A deadline is called reachable only if the job could wait this many times as long as it should
/// have to, and all that are planned for need no more than this share of what will be free.
const COMFORT: f64 = 3.0;
const PRESSURE: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Unknown,
    Reachable,
    /// Slow tasks, a late start or a few more jobs would make it late.
    Tight,
    /// Even alone it would take this long.
    TooLong(f64),
    /// Other jobs, running or worth more, leave it too little.
    Crowded,
}

#[derive(Debug)]
pub(crate) struct Grant {
    pub job: JobId,
    pub verdict: Verdict,
    /// While it has fewer CPUs than this, it is dealt before jobs with a later `turn`, or with none.
    /// Those beyond `need` are only lent.
    pub width: f64,
    pub need: f64,
    pub turn: Turn,
    /// When its last task must start, if it is planned for; and how long its slower tasks take.
    pub start_by: Option<Time>,
    pub run: f64,
    /// When it should end.
    pub finish: f64,
}

#[derive(Debug)]
pub(crate) struct Pass {
    pub began: Time,
    cpus: f64,
    vacancy: Vacancy,
    claims: Vec<Claim>,
    accounts: BTreeMap<Pool, Account>,
    /// The CPUs with which all that are kept would just be in time.
    pace: f64,
    /// The furthest that the pass has looked. A soft job that slips takes it back to an earlier time.
    horizon: f64,
    /// The claims that are still to be weighed, by deadline; how many have been put in `line`; and
    /// those that are still to be given a width.
    unweighed: BinaryHeap<Reverse<(i64, usize)>>,
    lined: usize,
    line: BinaryHeap<Reverse<(Turn, usize)>>,
}

#[derive(Debug, Default)]
struct Account {
    load: f64,
    /// Those that were kept, least worth first, each with its slips at the time.
    kept: BinaryHeap<Reverse<(Worth, usize, u8)>>,
    /// The share that has been handed out as widths.
    granted: f64,
}

pub(crate) enum Stride {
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
            claims: Vec::new(),
            accounts: BTreeMap::new(),
            pace: 0.0,
            horizon: 0.0,
            unweighed: BinaryHeap::new(),
            lined: 0,
            line: BinaryHeap::new(),
        }
    }

    pub fn jobs(&self) -> usize {
        self.claims.len()
    }

    /// All must be added before the first stride.
    pub fn add(&mut self, demand: Demand) {
        if demand.sensitivity != Sensitivity::None {
            self.unweighed.push(Reverse((micros(demand.due), self.claims.len())));
        }
        for (pool, _) in &demand.loads {
            self.accounts.entry(pool.clone()).or_default();
        }
        self.claims.push(Claim { demand, slips: 0, is_kept: false, queue: 0.0 });
    }

    /// Does a little of the work, so that a pass over many jobs can be spread between deals.
    pub fn stride(&mut self) -> Stride {
        if let Some(Reverse((_, place))) = self.unweighed.pop() {
            self.weigh(place);
        } else if let Some(claim) = self.claims.get(self.lined) {
            self.line.push(Reverse((claim.turn(), self.lined)));
            self.lined += 1;
            if claim.is_kept {
                self.pace += claim.demand.pace().min(claim.demand.usable_cpus);
            }
        } else {
            let next = self.line.pop();
            return next
                .map_or(Stride::Done, |Reverse((_, place))| Stride::Grant(self.grant(place)));
        }
        Stride::Busy
    }

    fn weigh(&mut self, place: usize) {
        let claim = &self.claims[place];
        if claim.demand.alone > claim.due() {
            return self.give_way(place);
        }
        // A job's last round fills few slots, so the work should fit in the time before it.
        let horizon = (claim.due() - claim.demand.tail[0]).max(claim.demand.alone);
        self.horizon = self.horizon.max(horizon);
        self.keep(place);
        let mut ousted = Vec::new();
        while self.claims[place].is_kept
            && let Some(pool) = self.overfull(place, horizon)
            && let Some(Reverse((_, other, slips))) = self.account(&pool).kept.pop()
        {
            if self.claims[other].is_kept && self.claims[other].slips == slips {
                self.set_kept(other, false);
                ousted.push(other);
            }
        }
        // Small jobs may have gone in vain, before the large one that had to.
        for other in ousted.into_iter().rev() {
            let is_later = self.claims[other].due() > self.claims[place].due();
            match self.overfull(other, if is_later { self.horizon } else { horizon }) {
                None => self.keep(other),
                Some(_) => self.give_way(other),
            }
        }
        let loads =
            self.claims[place].demand.loads.iter().map(|(pool, _)| self.accounts[pool].load);
        self.claims[place].queue = loads.fold(0.0, f64::max);
    }

    /// A pool that, with this claim kept, has more work than it can do in this time.
    fn overfull(&self, place: usize, time: f64) -> Option<Pool> {
        let Claim { demand, is_kept, .. } = &self.claims[place];
        let is_over = |(pool, load): &&(Pool, f64)| {
            let room = match pool {
                Pool::Cpus | Pool::Nodes => self.vacancy.within(time) / self.cpus,
                Pool::Counted(_) | Pool::Group(_) => time,
            };
            self.accounts[pool].load + if *is_kept { 0.0 } else { *load } > USABLE * room + 1e-6
        };
        demand.loads.iter().find(is_over).map(|(pool, _)| pool.clone())
    }

    fn keep(&mut self, place: usize) {
        self.set_kept(place, true);
        let claim = &self.claims[place];
        for (pool, _) in &claim.demand.loads {
            self.accounts.entry(pool.clone()).or_default().kept.push(Reverse((
                claim.worth(),
                place,
                claim.slips,
            )));
        }
    }

    fn set_kept(&mut self, place: usize, is_kept: bool) {
        self.claims[place].is_kept = is_kept;
        for (pool, load) in &self.claims[place].demand.loads {
            self.accounts.entry(pool.clone()).or_default().load +=
                if is_kept { *load } else { -load };
        }
    }

    fn give_way(&mut self, place: usize) {
        if self.claims[place].slip() {
            self.unweighed.push(Reverse((micros(self.claims[place].due()), place)));
        }
    }

    fn account(&mut self, pool: &Pool) -> &mut Account {
        self.accounts.get_mut(pool).expect("each claim opened its own")
    }

    fn grant(&mut self, place: usize) -> Grant {
        let claim = &self.claims[place];
        let Demand {
            job, work, ref loads, alone, tail: [usual, slow], usable_cpus, task_cpus, ..
        } = claim.demand;
        // Each CPU that it is given takes this share of a pool.
        let share =
            |load: f64| work.filter(|work| *work > 0.0).map_or(1.0 / self.cpus, |work| load / work);
        let rooms = loads
            .iter()
            .map(|(pool, load)| (1.0 - self.accounts[pool].granted).max(0.0) / share(*load));
        let (room, wish) = (rooms.fold(f64::MAX, f64::min), claim.wish());
        let width = wish.min(room);
        let slack = Duration::try_from_secs_f64(claim.due() - slow).unwrap_or_default();
        let grant = Grant {
            job,
            verdict: self.verdict(claim, room >= usable_cpus.min(wish)),
            width,
            need: claim.need(),
            turn: claim.turn(),
            start_by: claim.is_kept.then_some(self.began + slack),
            run: slow,
            finish: alone.max(claim.queue / USABLE).max(work.unwrap_or(0.0) / wish + usual),
        };
        let taken = if width > 0.0 { width.max(task_cpus).min(usable_cpus) } else { 0.0 };
        for (pool, load) in loads {
            self.accounts.entry(pool.clone()).or_default().granted += taken * share(*load);
        }
        grant
    }

    fn verdict(&self, claim: &Claim, has_room: bool) -> Verdict {
        let Demand { due, alone, tail: [usual, slow], task_cpus, usable_cpus, .. } = claim.demand;
        let wait_for = |cpus: f64| {
            if task_cpus > 0.0 { self.vacancy.wait_for(cpus.max(task_cpus)) } else { 0.0 }
        };
        let pace = claim.demand.pace();
        let ample = (2.0 * pace).min(usable_cpus) + (1.0 - USABLE) / 2.0 * self.cpus;
        let is_planned = match claim.demand.sensitivity {
            Sensitivity::None => has_room,
            Sensitivity::Hard | Sensitivity::Soft => claim.is_kept && claim.slips == 0,
        };
        let is_tight = COMFORT * claim.demand.held_up + alone + slow - usual > due
            || COMFORT * wait_for(ample).max(claim.queue - alone) + slow > due
            || task_cpus > 0.0 && self.pace * due > PRESSURE * self.vacancy.within(due);
        match () {
            () if claim.demand.work.is_none() => Verdict::Unknown,
            () if alone > due => Verdict::TooLong(alone),
            () if task_cpus > 0.0 && (!is_planned || wait_for(pace) + usual > due) => {
                Verdict::Crowded
            }
            () if is_tight => Verdict::Tight,
            () => Verdict::Reachable,
        }
    }
}
