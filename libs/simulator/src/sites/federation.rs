//! Running workloads on several sites, where nothing fails.

use std::collections::BTreeSet;
use std::time::Duration;

use dunlin_backlog::{Request, Settings, SiteChoice};
use dunlin_policy::Seed;
use dunlin_protocol::api::{Encoding, Prospect, SiteSpec, Submitted};
use dunlin_protocol::sites::Reach;
use dunlin_protocol::{Deadline, JobOptions, Policy, Resources, Sensitivity};
use dunlin_workload::{Arrival, Served, Workload};

use super::tasks::{self, Purpose, Task};
use super::world::World;

/// No workload is waited for for longer than this after its last arrival.
const PATIENCE: Duration = Duration::from_hours(6);

/// One cluster. The origin's link and price count for nothing.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub nodes: usize,
    pub cpus_each: f64,
    /// How many times its duration a task takes there.
    pub slowness: f64,
    pub price: f64,
    pub round_trip: Duration,
    /// In bytes a second, in each direction.
    pub bandwidth: f64,
}

/// What every job of a workload is submitted with.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    pub stays_home: bool,
    pub deadline: Option<Duration>,
    pub budget: Option<f64>,
    pub estimate: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct Outcome {
    /// A task counts as running until its result is recorded at the origin, less its duration.
    pub served: Vec<Option<Served>>,
    /// From the first arrival to the last result.
    pub makespan: Duration,
    pub cost: f64,
    pub crossed_bytes: u64,
    /// What the last submission was told of its deadline.
    pub prospect: Option<Prospect>,
}

/// The origin keeps what it has learnt from one workload to the next.
pub struct Federation(World);

impl Federation {
    /// The first of the sites is the origin.
    pub fn new(sites: &[Site], site_choice: SiteChoice, seed: Seed) -> Self {
        Self(World::new(
            sites,
            &Settings { site_choice, ..Settings::default() },
            SiteSpec::default().lease.0,
            seed,
        ))
    }

    /// A workflow is one graph. Otherwise, like tasks of one job that arrive together are a sweep.
    pub fn run(&mut self, workload: &Workload, terms: Terms) -> Outcome {
        let world = &mut self.0;
        let (first, began) = (world.shared.tasks.len(), world.now());
        let (crossed_before, jobs_before) =
            (world.shared.judge.crossed_bytes, world.shared.judge.jobs.len());
        world.shared.tasks.extend(tasks_of(workload, first));
        let sent = BTreeSet::from_iter(
            world.shared.tasks[first..].iter().flat_map(|task| task.sent.clone()),
        );
        sent.into_iter()
            .for_each(|object| world.clusters[0].put_in_store(object, &mut world.shared));
        let is_graph = workload.workflow().is_some();
        let is_alike = |a: &Arrival, b: &Arrival| {
            is_graph || (a.job, a.at, &a.needs, &a.kind) == (b.job, b.at, &b.needs, &b.kind)
        };
        let mut next = first;
        for arrivals in workload.tasks().chunk_by(is_alike) {
            world.run_until(began + arrivals[0].at, |_| false);
            let spec = tasks::job_of(
                &world.shared.tasks,
                next..next + arrivals.len(),
                is_graph,
                terms.options(),
            );
            world.ask(0, Request::Submit { spec: spec.into(), wait: None });
            next += arrivals.len();
        }
        world.run_until(world.now() + PATIENCE, |world| world.shared.judge.finished == next);
        let makespan = world.now() - began;
        world.run_until(world.now() + Duration::from_secs(1), |_| false);
        let judge = &world.shared.judge;
        let served = workload.tasks().iter().zip(&judge.tasks[first..]).map(|(arrival, task)| {
            let taken = task.result?.0 - (began + arrival.at);
            Some(Served {
                wait: taken.saturating_sub(arrival.duration),
                ran: taken.min(arrival.duration),
            })
        });
        let prospect = match Encoding::MessagePack
            .decode(world.replies[&0].as_ref().expect("the job was taken"))
        {
            Ok(Submitted::Stored { deadline, .. }) => deadline.map(|view| view.prospect),
            other => panic!("a submission was answered with {other:?}"),
        };
        Outcome {
            served: served.collect(),
            makespan,
            cost: judge.jobs.values().skip(jobs_before).fold(0.0, |sum, job| sum + job.cost),
            crossed_bytes: judge.crossed_bytes - crossed_before,
            prospect,
        }
    }
}

impl std::fmt::Debug for Federation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a federation of {} sites", self.0.clusters.len())
    }
}

impl Terms {
    fn options(self) -> JobOptions {
        let deadline = |allowed| Deadline {
            allowed,
            value: None,
            sensitivity: Sensitivity::Soft,
            drop_late: false,
        };
        JobOptions {
            reach: (!self.stays_home).then(|| Reach { site: None, budget: self.budget }.into()),
            deadline: self.deadline.map(deadline),
            estimate: self.estimate,
            policy: Some(Policy::Rule),
            hidden: true,
            ..JobOptions::default()
        }
    }
}

/// `first` is the index that the first of them is to have. It makes the workload's files its own.
fn tasks_of(workload: &Workload, first: usize) -> impl Iterator<Item = Task> {
    workload.tasks().iter().enumerate().map(move |(index, arrival)| {
        let step = workload.workflow().map(|workflow| &workflow.steps()[index]);
        let files = step.iter().flat_map(|step| &step.inputs);
        Task {
            duration: arrival.duration,
            needs: Resources::new(arrival.needs.cpus(), 0),
            kind: arrival.kind.as_deref().unwrap_or("task").to_owned(),
            parents: step
                .iter()
                .flat_map(|step| &step.parents)
                .map(|parent| *parent as u32)
                .collect(),
            sent: files
                .map(|file| tasks::object(first << 24 | file.number, Purpose::Sent, file.bytes))
                .collect(),
            output_bytes: step.map_or(0, |step| step.output_bytes),
            ..Task::default()
        }
    })
}
