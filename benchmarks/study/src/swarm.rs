//! An offline search over whole plans for a workflow, by an artificial fish swarm (Li, Shao and Qian, 2002).
//!
//! A fish is a plan: a site for each task. It is judged by a schedule that knows every duration, size and
//! speed, and in which nothing costs time but tasks, transfers and half a round trip to or from a site.
//!
//! The search is tuned afresh for each case, by trying several ranges of sight. One of its fish begins as
//! HEFT's plan, so it can do no worse than that.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use dunlin_policy::{Random, Seed};
use dunlin_simulator::sites::Site;
use dunlin_workload::{Step, Workload};
use rand::RngExt;
use rand::seq::IndexedRandom;

const FISH: usize = 16;
const ROUNDS: usize = 120;
/// How many plans nearby a fish tries when it preys.
const TRIES: usize = 5;
/// The shares of the tasks in which a plan that is in sight may differ.
const SIGHTS: [f64; 3] = [0.01, 0.05, 0.25];
/// A fish does not join others if more than this share of all are there.
const CROWDED: f64 = 0.7;

struct Problem<'a> {
    sites: &'a [Site],
    steps: &'a [Step],
    /// Each task's seconds and CPUs.
    tasks: Vec<(f64, usize)>,
    /// Longest path to the end first, which puts parents before their children.
    order: Vec<usize>,
    files: usize,
}

#[derive(Clone)]
struct Fish {
    plan: Vec<u8>,
    makespan: f64,
}

/// A schedule that is being built. Times are in seconds.
#[derive(Clone)]
struct Schedule {
    /// When each CPU of each site is free. The times are in microseconds, so that they can be ordered.
    cpus: Vec<BinaryHeap<Reverse<u64>>>,
    /// When each site's link is free, outward and homeward.
    links: Vec<[f64; 2]>,
    /// When each file is at each site. The outputs of the tasks come first, and then the workflow's inputs.
    arrivals: Vec<f64>,
    /// When home knows that each task has ended, and where it ran.
    ends: Vec<(f64, usize)>,
}

pub fn best_makespan(workload: &Workload, sites: &[Site], seed: Seed) -> f64 {
    let durations = workload.tasks().iter().map(|task| task.duration.as_secs_f64());
    Problem::new(workload, durations, sites).solve(seed).makespan
}

/// The makespan of the plan that the swarm finds if it knows only the mean duration of each kind of task.
pub fn blind_makespan(workload: &Workload, sites: &[Site], seed: Seed) -> f64 {
    let durations = || workload.tasks().iter().map(|task| task.duration.as_secs_f64());
    let mut kinds = BTreeMap::<_, (f64, f64)>::new();
    for (task, seconds) in workload.tasks().iter().zip(durations()) {
        let (sum, count) = kinds.entry(&task.kind).or_default();
        (*sum, *count) = (*sum + seconds, *count + 1.0);
    }
    let means = workload.tasks().iter().map(|task| kinds[&task.kind].0 / kinds[&task.kind].1);
    let believed = Problem::new(workload, means, sites);
    let plan = believed.solve(seed).plan;
    Problem { order: believed.order, ..Problem::new(workload, durations(), sites) }
        .judge(plan)
        .makespan
}

impl<'a> Problem<'a> {
    fn new(
        workload: &'a Workload,
        durations: impl Iterator<Item = f64>,
        sites: &'a [Site],
    ) -> Self {
        let steps = workload.workflow().expect("it is a workflow").steps();
        let cpus = workload.tasks().iter().map(|task| task.needs.cpus().ceil() as usize);
        let tasks: Vec<_> = durations.zip(cpus).collect();
        let mut ranks = vec![0.0f64; steps.len()];
        for (task, step) in steps.iter().enumerate().rev() {
            ranks[task] += tasks[task].0 + 1e-6;
            step.parents.iter().for_each(|parent| ranks[*parent] = ranks[*parent].max(ranks[task]));
        }
        let mut order = Vec::from_iter(0..steps.len());
        order.sort_by(|a, b| ranks[*b].total_cmp(&ranks[*a]));
        let inputs = steps.iter().flat_map(|step| &step.inputs).map(|file| file.number + 1).max();
        Self { sites, steps, tasks, order, files: steps.len() + inputs.unwrap_or(0) }
    }

    fn solve(&self, seed: Seed) -> Fish {
        let heft = self.heft();
        let found = SIGHTS.map(|sight| self.search(&heft, sight, &mut seed.stream("swarm")));
        found
            .into_iter()
            .min_by(|a, b| a.makespan.total_cmp(&b.makespan))
            .expect("there are sights")
    }

    fn search(&self, heft: &Fish, sight: f64, random: &mut Random) -> Fish {
        let reach = (sight * self.steps.len() as f64).ceil() as usize;
        let mut shoal = vec![heft.clone()];
        shoal.extend((1..FISH).map(|fish| self.stray(heft, reach * fish / 4, random)));
        let mut best = heft.clone();
        for _ in 0..ROUNDS {
            for position in 0..FISH {
                let fish = &shoal[position];
                let near: Vec<_> = shoal
                    .iter()
                    .filter(|other| (1..=4 * reach).contains(&distance(fish, other)))
                    .collect();
                let has_room = !near.is_empty() && near.len() as f64 <= CROWDED * FISH as f64;
                let swarmed = has_room.then(|| self.judge(centre(&near, self.sites.len())));
                let followed = near
                    .iter()
                    .filter(|_| has_room)
                    .min_by(|a, b| a.makespan.total_cmp(&b.makespan));
                let goals = swarmed
                    .iter()
                    .chain(followed.copied())
                    .filter(|goal| goal.makespan < fish.makespan);
                let mut moves: Vec<_> =
                    goals.map(|goal| self.towards(fish, goal, random)).collect();
                let preyed = (0..TRIES)
                    .map(|_| self.stray(fish, reach, random))
                    .find(|it| it.makespan <= fish.makespan);
                moves.extend(preyed);
                if let Some(moved) =
                    moves.into_iter().min_by(|a, b| a.makespan.total_cmp(&b.makespan))
                {
                    if moved.makespan < best.makespan {
                        best = moved.clone();
                    }
                    shoal[position] = moved;
                }
            }
        }
        best
    }

    /// A plan in which up to `reach` tasks are elsewhere. Half of the time, a task joins one of its parents.
    fn stray(&self, fish: &Fish, reach: usize, random: &mut Random) -> Fish {
        let mut plan = fish.plan.clone();
        for _ in 0..random.random_range(1..=reach.max(1)) {
            let task = random.random_range(0..plan.len());
            let parent = self.steps[task].parents.choose(random).filter(|_| random.random());
            plan[task] = parent.map_or_else(
                || random.random_range(0..self.sites.len() as u8),
                |parent| plan[*parent],
            );
        }
        self.judge(plan)
    }

    fn towards(&self, fish: &Fish, goal: &Fish, random: &mut Random) -> Fish {
        let step = random.random_range(0.5..1.0);
        self.judge(
            fish.plan
                .iter()
                .zip(&goal.plan)
                .map(|(own, theirs)| *if random.random_bool(step) { theirs } else { own })
                .collect(),
        )
    }

    fn judge(&self, plan: Vec<u8>) -> Fish {
        let mut schedule = self.empty_schedule();
        let ends =
            self.order.iter().map(|task| self.book(*task, plan[*task].into(), &mut schedule));
        Fish { makespan: ends.fold(0.0, f64::max), plan }
    }

    /// Each task in turn goes where it would end first.
    fn heft(&self) -> Fish {
        let (mut schedule, mut plan) = (self.empty_schedule(), vec![0; self.steps.len()]);
        for &task in &self.order {
            let ends = (0..self.sites.len())
                .map(|site| (site, self.book(task, site, &mut schedule.clone())));
            let (site, _) = ends.min_by(|a, b| a.1.total_cmp(&b.1)).expect("there are sites");
            self.book(task, site, &mut schedule);
            plan[task] = site as u8;
        }
        self.judge(plan)
    }

    fn empty_schedule(&self) -> Schedule {
        let cpus = |site: &Site| vec![Reverse(0); site.nodes * site.cpus_each as usize].into();
        Schedule {
            cpus: self.sites.iter().map(cpus).collect(),
            links: vec![[0.0; 2]; self.sites.len()],
            arrivals: vec![f64::NAN; self.files * self.sites.len()],
            ends: vec![(0.0, 0); self.steps.len()],
        }
    }

    /// Returns when home knows that the task has ended.
    fn book(&self, task: usize, site: usize, schedule: &mut Schedule) -> f64 {
        let (step, (seconds, cpus)) = (&self.steps[task], self.tasks[task]);
        let latency = self.sites[site].round_trip.as_secs_f64() / 2.0;
        let mut ready = latency;
        for file in &step.inputs {
            ready = ready.max(self.bring(
                self.steps.len() + file.number,
                file.bytes,
                (0.0, 0),
                site,
                schedule,
            ));
        }
        for &parent in &step.parents {
            ready = ready.max(self.bring(
                parent,
                self.steps[parent].output_bytes,
                schedule.ends[parent],
                site,
                schedule,
            ));
        }
        let free =
            (0..cpus).filter_map(|_| schedule.cpus[site].pop()).map(|Reverse(at)| at as f64 / 1e6);
        let end = free.fold(ready, f64::max) + seconds * self.sites[site].slowness;
        schedule.cpus[site].extend((0..cpus).map(|_| Reverse((end * 1e6) as u64)));
        schedule.ends[task] = (end + latency, site);
        end + latency
    }

    /// Returns when a file that was made at `source` is at a site. It goes by way of home.
    fn bring(
        &self,
        file: usize,
        bytes: u64,
        source: (f64, usize),
        site: usize,
        schedule: &mut Schedule,
    ) -> f64 {
        let ((made, maker), place) = (source, file * self.sites.len() + site);
        let latency = self.sites[site].round_trip.as_secs_f64() / 2.0;
        if site == maker || bytes == 0 {
            return made + latency;
        }
        if schedule.arrivals[place].is_nan() {
            let (link, way, sent) = match site {
                0 => (maker, 1, made),
                _ => (site, 0, self.bring(file, bytes, source, 0, schedule)),
            };
            let free = &mut schedule.links[link][way];
            *free = free.max(sent) + bytes as f64 / self.sites[link].bandwidth;
            schedule.arrivals[place] = *free + latency;
        }
        schedule.arrivals[place]
    }
}

fn distance(one: &Fish, other: &Fish) -> usize {
    one.plan.iter().zip(&other.plan).filter(|(a, b)| a != b).count()
}

/// The plan in which each task is where most of these fish have it.
fn centre(shoal: &[&Fish], sites: usize) -> Vec<u8> {
    let votes =
        |task: usize, site: &u8| shoal.iter().filter(|fish| fish.plan[task] == *site).count();
    (0..shoal[0].plan.len())
        .map(|task| (0..sites as u8).max_by_key(|site| votes(task, site)).unwrap_or(0))
        .collect()
}
