//! Several sites, put through the faults that a seed draws.
//!
//! For a minute, jobs arrive while links are cut, narrowed and made to lose, repeat and hold up messages,
//! and while controllers, nodes and the gateway are killed. A site may be gone for good. Then all work must
//! finish, and leave nothing behind.

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;
use std::{fmt, iter};

use dunlin_backlog::{Query, Request, Settings, SiteRequest};
use dunlin_policy::{Random, Seed};
use dunlin_protocol::api::{Encoding, SetSite, SiteAction, Status, Submitted};
use dunlin_protocol::sites::Reach;
use dunlin_protocol::{Deadline, JobId, JobOptions, JobSpec, Policy, Resources, Sensitivity, Time};
use rand::RngExt;

use super::federation::Site;
use super::gateway::Gateway;
pub use super::judge::Tally;
use super::tasks::{self, Purpose, Task};
use super::world::World;
use crate::faults::{Violation, panic_message};

const STORM: Duration = Duration::from_mins(1);
const STEP: Duration = Duration::from_secs(1);
/// How long the work may take once the faults are over, and then how long the clearing up may.
const PATIENCE: Duration = Duration::from_mins(40);
const KEEP: Duration = Duration::from_secs(30);
const LONG_CUT: Duration = Duration::from_mins(5);
/// The duration of a task that only a cancel can end.
const ENDLESS: Duration = Duration::from_hours(10);

#[derive(Debug)]
enum Action {
    /// These two are repeated until they are answered. Each names a job by its position.
    Submit(usize),
    Cancel(usize, Option<u64>),
    Set(usize, SiteAction),
    Cut(usize, Duration),
    Narrow(usize),
    KillController(usize),
    TakeOver(usize),
    KillNode(usize),
    KillGateway,
    StartGateway,
    Calm,
}

struct FaultRun {
    world: World,
    random: Random,
    lease: Duration,
    jobs: Vec<PlannedJob>,
    /// In no order.
    actions: Vec<(Time, Action)>,
    /// The site that is gone for good, if one is.
    gone: Option<usize>,
}

struct PlannedJob {
    spec: JobSpec,
    tasks: Range<usize>,
    /// Nothing is planned that may keep any of its tasks from succeeding.
    must_succeed: bool,
}

pub fn run(seed: Seed) -> Result<Tally, Violation> {
    let mut run = FaultRun::draw(seed);
    match panic::catch_unwind(AssertUnwindSafe(|| run.run())) {
        Ok(()) => Ok(run.world.shared.judge.tally),
        Err(panic) => Err(Violation {
            seed,
            after: run.world.now() - Time::ZERO,
            what: panic_message(&*panic).to_owned(),
        }),
    }
}

impl FaultRun {
    fn draw(seed: Seed) -> Self {
        let mut random = seed.stream("sites");
        let site = |index| Site {
            nodes: random.random_range(1..=2),
            cpus_each: random.random_range(2..=4).into(),
            slowness: random.random_range(0.5..2.0),
            price: if index > 0 && random.random() {
                random.random_range(100.0..3600.0)
            } else {
                0.0
            },
            round_trip: Duration::from_millis(random.random_range(2..300)),
            bandwidth: 10f64.powf(random.random_range(5.5..8.0)),
        };
        let sites: Vec<_> = (0..2 + seed.0 as usize % 3).map(site).collect();
        let lease = if random.random_ratio(1, 12) {
            2 * LONG_CUT
        } else {
            Duration::from_secs(random.random_range(8..30))
        };
        let world = World::new(
            &sites,
            &Settings { keep_calls: KEEP, keep_jobs: 10 * PATIENCE, ..Settings::default() },
            lease,
            seed,
        );
        let mut run =
            Self { world, random, lease, jobs: Vec::new(), actions: Vec::new(), gone: None };
        if run.random.random_ratio(9, 10) {
            run.draw_faults();
        }
        for _ in 0..run.random.random_range(2..7) {
            run.draw_job();
        }
        run
    }

    fn moment(&mut self) -> Time {
        self.world.now() + STORM.mul_f64(self.random.random::<f64>().powi(2))
    }

    fn draw_faults(&mut self) {
        let clusters = self.world.clusters.len();
        self.world.shared.judge.has_faults = true;
        for link in &mut self.world.links {
            link.mischief =
                if self.random.random() { self.random.random_range(0.0..0.03) } else { 0.0 };
        }
        self.actions.push((self.world.now() + STORM, Action::Calm));
        for _ in 0..self.random.random_range(1..9) {
            let (at, cluster, site) = (
                self.moment(),
                self.random.random_range(0..clusters),
                self.random.random_range(1..clusters),
            );
            let outage = self.lease.min(STORM).mul_f64(1.5 * self.random.random::<f64>().powi(3));
            let actions = match self.random.random_range(0..20) {
                0..3 => vec![Action::Cut(site, Duration::from_secs(5))],
                3..5 if self.lease > LONG_CUT => vec![Action::Cut(site, LONG_CUT)],
                3..6 => vec![Action::Cut(
                    site,
                    self.lease.min(STORM).mul_f64(self.random.random_range(0.5..2.5)),
                )],
                6 => vec![Action::Narrow(site)],
                7..12 => vec![Action::KillController(cluster), Action::TakeOver(cluster)],
                12..15 => vec![Action::KillGateway, Action::StartGateway],
                15..17 => vec![Action::KillNode(cluster)],
                17 => vec![
                    Action::Set(site, SiteAction::Pause),
                    Action::Set(site, SiteAction::Resume),
                ],
                _ if self.gone.is_some() => Vec::new(),
                _ => {
                    self.gone = Some(site);
                    let ends = [
                        Action::Cut(site, 100 * PATIENCE),
                        Action::Set(site, SiteAction::Remove),
                        Action::Set(site, SiteAction::Forget),
                    ];
                    ends.into_iter()
                        .nth(self.random.random_range(0..5usize).saturating_sub(2))
                        .into_iter()
                        .collect()
                }
            };
            self.actions.extend([at, at + outage + STEP / 10].into_iter().zip(actions));
        }
    }

    fn draw_job(&mut self) {
        let (position, at) = (self.jobs.len(), self.moment());
        let Self { world, random, .. } = self;
        let (first, is_graph, is_cancelled) =
            (world.shared.tasks.len(), random.random_ratio(2, 5), random.random_ratio(1, 5));
        let usual = Duration::from_secs_f64(10f64.powf(random.random_range(-2.5..0.8)));
        let count = random.random_range(1..=if usual < STEP / 10 && !is_graph { 300 } else { 24 });
        let retries = random.random_range(0..3);
        let file =
            |random: &mut Random| if random.random() { random.random_range(1..600_000) } else { 0 };
        let sent = Vec::from_iter(
            random.random::<bool>().then(|| tasks::object(first, Purpose::Sent, 1 + file(random))),
        );
        let (needs, leaves_files) =
            (Resources::new(random.random_range(1..=2).into(), 0), count < 50 && random.random());
        for ordinal in 0..count {
            let is_endless = is_cancelled && random.random_ratio(1, 8);
            world.shared.tasks.push(Task {
                duration: if is_endless {
                    ENDLESS
                } else {
                    usual.mul_f64(random.random_range(0.2..2.0f64).powi(2))
                },
                needs: needs.clone(),
                kind: format!("kind-{position}"),
                parents: (0..ordinal)
                    .filter(|_| is_graph && random.random_ratio(1, 1 + ordinal * 2 / 3))
                    .collect(),
                sent: sent.clone(),
                output_bytes: if is_graph { file(random) } else { 0 },
                fetched_bytes: if leaves_files { file(random) } else { 0 },
                failures: if random.random_ratio(1, 8) {
                    random.random_range(0..=retries)
                } else {
                    0
                },
            });
        }
        let site = Some(random.random_range(0..3 * world.clusters.len()))
            .filter(|it| (1..world.clusters.len()).contains(it) && Some(*it) != self.gone);
        let work = f64::from(count) * usual.as_secs_f64();
        let budget = random.random_ratio(2, 5).then(|| work * random.random_range(0.0..1.5));
        let allowed = Duration::from_secs_f64(work * random.random_range(0.05..1.0));
        let at_most_once = retries == 0 && random.random();
        let options = JobOptions {
            reach: Some(Reach { site: site.map(|it| it.to_string()), budget }.into()),
            deadline: random.random_ratio(1, 3).then_some(Deadline {
                allowed,
                value: None,
                sensitivity: Sensitivity::Soft,
                drop_late: false,
            }),
            estimate: random.random::<bool>().then(|| usual.mul_f64(random.random_range(0.3..3.0))),
            max_running: random.random_ratio(1, 8).then(|| random.random_range(2..9)),
            policy: Some(Policy::Rule),
            retries,
            at_most_once,
            ..JobOptions::default()
        };
        // One cluster lacks the program, unless the job could then run nowhere.
        let lacking = random.random_range(0..4 * world.clusters.len());
        let is_spare = lacking != 0
            || (self.gone.is_none() && budget.is_none() && !world.shared.judge.has_faults);
        if let Some(cluster) =
            world.clusters.get_mut(lacking).filter(|_| is_spare && Some(lacking) != site)
        {
            cluster.lacks.insert(format!("kind-{position}"));
        }
        let tasks = first..world.shared.tasks.len();
        let spec = JobSpec {
            key: Some(position.to_string()),
            ..tasks::job_of(&world.shared.tasks, tasks.clone(), is_graph, options)
        };
        let must_succeed = !(is_cancelled || at_most_once || (site.is_some() && budget.is_some()));
        self.jobs.push(PlannedJob { spec, tasks, must_succeed });
        self.actions.push((at, Action::Submit(position)));
        if is_cancelled {
            let [one, all] =
                [(); 2].map(|()| at + STORM.mul_f64(self.random.random::<f64>().powi(2)));
            self.actions.push((
                one,
                Action::Cancel(position, Some(self.random.random_range(0..count).into())),
            ));
            self.actions.push((all, Action::Cancel(position, None)));
        }
    }

    fn run(&mut self) {
        while let Some(next) =
            (0..self.actions.len()).min_by_key(|position| self.actions[*position].0)
        {
            let (at, action) = self.actions.remove(next);
            self.world.run_until(at, |_| false);
            self.act(action);
        }
        // A crash of the origin may have lost the end of a pause, or put it before the start.
        let gone = self.gone;
        for site in (1..self.world.clusters.len()).filter(|site| Some(*site) != gone) {
            self.act(Action::Set(site, SiteAction::Resume));
        }
        let statuses: Vec<_> =
            (0..self.jobs.len()).map(|position| self.await_end(position)).collect();
        for (job, status) in self.jobs.iter().zip(statuses) {
            let has_succeeded = |task: &super::judge::JudgedTask| {
                task.result.is_some_and(|(_, has_succeeded)| has_succeeded)
            };
            let succeeded = self.world.shared.judge.tasks[job.tasks.clone()]
                .iter()
                .filter(|task| has_succeeded(task))
                .count();
            assert_eq!(succeeded, status.counts.succeeded as usize, "{status:?}");
            assert!(succeeded == job.tasks.len() || !job.must_succeed, "{status:?}");
        }
        let limit = self.world.now() + PATIENCE;
        let is_clean = |world: &World| {
            let mut sites =
                world.clusters.iter().enumerate().skip(1).filter(|(index, _)| Some(*index) != gone);
            !world.shared.judge.has_open_parts() && sites.all(|(_, site)| site.is_clean())
        };
        while !is_clean(&self.world) {
            assert!(self.world.now() < limit, "a site has tasks or objects left");
            self.world.run_until(self.world.now() + STEP, |_| false);
        }
    }

    fn await_end(&mut self, position: usize) -> Status {
        let (job, limit) =
            (self.id_of(position).expect("it was submitted"), self.world.now() + PATIENCE);
        loop {
            let status = self.ask::<Status>(usize::MAX, Request::Query(Query::Status(job)));
            if let Some(status) = status.filter(|status| status.state.is_final()) {
                return status;
            }
            assert!(
                self.world.now() < limit,
                "a job has not ended: {}",
                self.world.clusters[0].describe(job, self.world.now())
            );
            self.world.run_until(self.world.now() + STEP, |_| false);
        }
    }

    /// Returns `None` unless the request succeeds soon.
    fn ask<T: serde::de::DeserializeOwned>(&mut self, user: usize, request: Request) -> Option<T> {
        self.world.replies.remove(&user);
        self.world.ask(user, request);
        self.world
            .run_until(self.world.now() + STEP / 10, |world| world.replies.contains_key(&user));
        Encoding::MessagePack.decode(self.world.replies.get(&user)?.as_ref().ok()?).ok()
    }

    fn id_of(&self, position: usize) -> Option<JobId> {
        let submitted: Submitted =
            Encoding::MessagePack.decode(self.world.replies.get(&position)?.as_ref().ok()?).ok()?;
        Some(submitted.job().0)
    }

    fn act(&mut self, action: Action) {
        let now = self.world.now();
        let World { clusters, links, shared, gateway, .. } = &mut self.world;
        let mut is_done = true;
        match action {
            Action::Submit(position) => {
                let spec = self.jobs[position].spec.clone();
                spec.objects().for_each(|object| clusters[0].put_in_store(object, shared));
                is_done = self
                    .ask::<Submitted>(position, Request::Submit { spec: spec.into(), wait: None })
                    .is_some();
            }
            Action::Cancel(position, task) => {
                let job = self.id_of(position);
                is_done = job
                    .and_then(|job| self.ask::<Status>(usize::MAX, Request::Cancel(job, task)))
                    .is_some();
            }
            Action::Set(site, action) => {
                if action == SiteAction::Forget {
                    shared.judge.on_forgetting(site);
                }
                is_done = clusters[0].has_controller();
                self.ask::<()>(
                    usize::MAX,
                    Request::Sites(SiteRequest::Set(SetSite { name: site.to_string(), action })),
                );
            }
            Action::Cut(site, time) => {
                links[site].cut_until = links[site].cut_until.max(now + time)
            }
            Action::Narrow(site) => links[site].bandwidth = 125e3,
            Action::KillController(cluster) => {
                clusters[cluster].crash_controller(self.random.random(), shared)
            }
            Action::TakeOver(cluster) if !clusters[cluster].has_controller() => {
                clusters[cluster]
                    .take_over(Duration::from_secs(self.random.random_range(0..100)), shared);
            }
            Action::TakeOver(_) => {}
            Action::KillNode(cluster) => {
                clusters[cluster].crash_node(self.random.random_range(0..2), shared)
            }
            Action::KillGateway => *gateway = None,
            Action::StartGateway => _ = gateway.get_or_insert_with(Gateway::start),
            Action::Calm => links.iter_mut().for_each(|link| link.mischief = 0.0),
        }
        if !is_done {
            assert!(now < Time::ZERO + PATIENCE, "{action:?} is never answered");
            self.actions.push((now + STEP, action));
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            results,
            forwarded,
            returned,
            lost_parts,
            reruns,
            remade,
            capped,
            crossings,
            cancels,
        } = self;
        write!(
            f,
            "{results} results, {forwarded} tasks forwarded ({returned} came back without a result), {lost_parts} parts \
             lost, {reruns} reruns after a lease, {remade} tasks run again for lost outputs, {capped} runs stopped by \
             a budget, {crossings} objects over links, {cancels} jobs cancelled"
        )
    }
}

impl iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |sum, next| Self {
            results: sum.results + next.results,
            forwarded: sum.forwarded + next.forwarded,
            returned: sum.returned + next.returned,
            lost_parts: sum.lost_parts + next.lost_parts,
            reruns: sum.reruns + next.reruns,
            remade: sum.remade + next.remade,
            capped: sum.capped + next.capped,
            crossings: sum.crossings + next.crossings,
            cancels: sum.cancels + next.cancels,
        })
    }
}
