//! Sees what really runs, beside what the origin's journal says, and panics if a guarantee is broken.

use std::collections::BTreeMap;
use std::time::Duration;

use dunlin_backlog::journal::{Entry, Record, SiteRecord};
use dunlin_backlog::{Request, SiteRequest};
use dunlin_protocol::sites::SiteTag;
use dunlin_protocol::{Ending, JobId, JobSpec, NodeId, ObjectId, TaskId, Time, Timing};
use serde::Serialize;

use super::link::Way;
use super::tasks;

/// Counts of what happened, which show that the seeds reach the rare paths.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Tally {
    pub results: u64,
    pub forwarded: u64,
    /// Tasks that came back from a site without a result.
    pub returned: u64,
    pub lost_parts: u64,
    /// Starts of a task that had run at a site whose lease was over.
    pub reruns: u64,
    /// Tasks of graphs that ran again because their outputs were lost.
    pub remade: u64,
    /// Runs that were stopped at the cap that their budget set.
    pub capped: u64,
    pub crossings: u64,
    pub cancels: u64,
}

pub(super) struct Judge {
    pub tally: Tally,
    pub jobs: BTreeMap<JobId, JudgedJob>,
    pub tasks: Vec<JudgedTask>,
    /// How many tasks have a result, or are cancelled.
    pub finished: usize,
    pub crossed_bytes: u64,
    /// Whether anything has gone wrong that could make an object cross a link twice.
    pub has_faults: bool,
    lease: Duration,
    sites: Vec<Contact>,
    tags: BTreeMap<SiteTag, usize>,
    crossings: BTreeMap<(usize, Way, ObjectId), u32>,
}

pub(super) struct JudgedJob {
    pub first_task: usize,
    pub count: usize,
    pub budget: Option<f64>,
    /// What its runs have really cost, and what the origin has recorded.
    pub cost: f64,
    pub charged: f64,
    pub is_over: bool,
    at_most_once: bool,
}

#[derive(Default)]
pub(super) struct JudgedTask {
    /// When its result was recorded, and whether it succeeded.
    pub result: Option<(Time, bool)>,
    job: JobId,
    /// The site that the origin's journal has it at, or 0.
    out_at: usize,
    cancelled: Option<Time>,
    running: Vec<Start>,
    /// Its last start, unless that has ended in a way that calls for another.
    unanswered: Option<Start>,
    starts: u32,
    failures: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Start {
    pub cluster: usize,
    pub node: NodeId,
    pub at: Time,
    /// The price of a second of it.
    pub rate: f64,
}

/// How one site and the origin have been in touch.
#[derive(Clone, Default)]
struct Contact {
    heard: Time,
    /// When the origin last came out of a silence as long as a lease.
    lapsed: Time,
    is_forgotten: bool,
    /// A part has been taken back on its way there, and what had arrived of its inputs was for nothing.
    has_void_part: bool,
    /// When each renewal that reached the site was sent, and when it arrived.
    renewals: Vec<(Time, Time)>,
    lost_nodes: Vec<NodeId>,
}

impl Judge {
    pub fn new(clusters: usize, lease: Duration) -> Self {
        Self {
            tally: Tally::default(),
            jobs: BTreeMap::new(),
            tasks: Vec::new(),
            finished: 0,
            crossed_bytes: 0,
            has_faults: false,
            lease,
            sites: vec![Contact::default(); clusters],
            tags: BTreeMap::new(),
            crossings: BTreeMap::new(),
        }
    }

    pub fn has_open_parts(&self) -> bool {
        self.tasks.iter().any(|task| task.out_at != 0)
    }

    /// Returns how many times the task has failed before.
    pub fn on_start(&mut self, index: usize, start: Start) -> u32 {
        let (task, site) = (&mut self.tasks[index], &self.sites[start.cluster]);
        let place = start.cluster;
        assert!(
            task.out_at == place || site.is_forgotten || task.cancelled.is_some(),
            "task {index} started at {place}, and belongs at {}",
            task.out_at
        );
        if let Some(cancelled) = task.cancelled {
            let told = site.renewals.iter().find(|(sent, _)| *sent > cancelled + Timing::LEASE);
            let known =
                if place == 0 { Some(cancelled) } else { told.map(|(_, arrived)| *arrived) };
            assert!(
                known.is_none_or(|at| start.at < at + 2 * Timing::LEASE),
                "task {index} started at {place} after its cancel"
            );
        }
        assert!(
            task.starts == 0 || !self.jobs[&task.job].at_most_once,
            "task {index} was to run at most once"
        );
        if let Some(earlier) = task.unanswered.replace(start) {
            let there = &self.sites[earlier.cluster];
            let has_lapsed = earlier.cluster != 0
                && (there.lapsed > earlier.at || start.at - there.heard > self.lease);
            let is_excused = has_lapsed
                || there.is_forgotten
                || site.is_forgotten
                || there.lost_nodes.contains(&earlier.node);
            assert!(is_excused, "task {index} started at {place}, within the lease of {earlier:?}");
            self.tally.reruns += u64::from(has_lapsed);
        }
        task.starts += 1;
        task.running.push(start);
        task.failures
    }

    pub fn on_end(&mut self, index: usize, place: (usize, NodeId), ending: &Ending, now: Time) {
        let task = &mut self.tasks[index];
        let position = task.running.iter().position(|start| (start.cluster, start.node) == place);
        let start = task.running.swap_remove(position.expect("it was running"));
        let job = self.jobs.get_mut(&task.job).expect("it was submitted");
        job.cost += start.rate * (now - start.at).as_secs_f64();
        assert!(
            job.budget.is_none_or(|budget| job.cost <= budget),
            "job {} has cost {} of {:?}",
            task.job,
            job.cost,
            job.budget
        );
        if ending.is_failure() {
            task.unanswered.take_if(|last| last.at == start.at);
            task.failures += u32::from(*ending != Ending::TimedOut);
            self.tally.capped += u64::from(*ending == Ending::TimedOut);
        }
    }

    pub fn on_node_lost(&mut self, cluster: usize, node: NodeId, now: Time) {
        self.sites[cluster].lost_nodes.push(node);
        for index in 0..self.tasks.len() {
            if self.tasks[index]
                .running
                .iter()
                .any(|start| (start.cluster, start.node) == (cluster, node))
            {
                self.on_end(index, (cluster, node), &Ending::Lost, now);
            }
        }
    }

    pub fn on_part_lost(&mut self, site: &str, now: Time) {
        let site = &self.sites[site.parse::<usize>().expect("a site's name is its index")];
        assert!(
            site.is_forgotten || now - site.heard > self.lease,
            "a part was given up within its lease"
        );
        self.tally.lost_parts += 1;
    }

    pub fn on_forgetting(&mut self, site: usize) {
        self.sites[site].is_forgotten = true;
    }

    pub fn on_request(&mut self, cluster: usize, request: &Request, sent: Time, now: Time) {
        match request {
            Request::Renew(..) => self.sites[cluster].renewals.push((sent, now)),
            Request::Submit { spec, .. } => {
                self.sites[cluster].has_void_part |=
                    spec.options.part.as_ref().is_some_and(|it| it.is_void)
            }
            Request::Sites(SiteRequest::Report(report)) if matches!(report.news, Some(Ok(_))) => {
                let site = &mut self.sites[self.tags[&report.site]];
                if now - site.heard > self.lease {
                    site.lapsed = now;
                }
                site.heard = now;
            }
            _ => {}
        }
    }

    pub fn on_crossing(&mut self, cluster: usize, way: Way, object: ObjectId) {
        if cluster != 0 {
            let count = self.crossings.entry((cluster, way, object)).or_default();
            *count += 1;
            assert!(
                *count == 1
                    || self.has_faults
                    || (way == Way::Outward && self.sites[cluster].has_void_part),
                "{object} has crossed the link to {cluster} twice, {way:?}"
            );
            self.tally.crossings += 1;
            self.crossed_bytes += object.length();
        }
    }

    pub fn on_stored(&mut self, cluster: usize, entry: &Entry, now: Time) {
        let mut last_job = entry.last_job;
        for record in entry.records.iter().filter(|_| cluster == 0) {
            match record {
                Record::Submitted(spec) => {
                    last_job.0 += u64::from(self.add_job(JobId(last_job.0 + 1), spec));
                }
                Record::Finished(result) => {
                    self.on_result(result.task, result.exit.ending.is_success(), now)
                }
                Record::Reopened(task) => {
                    let is_over = self.jobs[&task.job].is_over;
                    let task = self.task(*task);
                    if !is_over
                        && task.result.take_if(|(_, has_succeeded)| *has_succeeded).is_some()
                    {
                        task.unanswered = None;
                        self.finished -= 1;
                        self.tally.remade += 1;
                    }
                }
                Record::Withdrawn(task) => self.cancel(*task, now),
                Record::Cancelled(job, _) => {
                    (0..self.jobs[job].count as u32)
                        .for_each(|ordinal| self.cancel(TaskId { job: *job, ordinal }, now));
                    self.jobs.get_mut(job).expect("it was submitted").is_over = true;
                    self.tally.cancels += 1;
                }
                Record::Site(record) => self.follow(record),
                _ => {}
            }
        }
    }

    fn follow(&mut self, record: &SiteRecord) {
        match record {
            SiteRecord::Set(site) => {
                _ = self.tags.insert(site.tag, site.spec.name.parse().expect("it is an index"))
            }
            SiteRecord::Forwarded(job, _, part) => {
                let site = self.tags[&part.site];
                for ordinal in part.ordinals.clone() {
                    let was_at = std::mem::replace(
                        &mut self.task(TaskId { job: *job, ordinal }).out_at,
                        site,
                    );
                    assert_eq!(was_at, 0, "task {ordinal} of job {job} is in two parts");
                    self.tally.forwarded += 1;
                }
            }
            SiteRecord::Back(id, _, ordinals, tally) => {
                for ordinal in ordinals.iter().flat_map(Clone::clone) {
                    let task = self.task(TaskId { job: *id, ordinal });
                    task.out_at = 0;
                    self.tally.returned += u64::from(task.result.is_none());
                }
                let job = self.jobs.get_mut(id).expect("it was submitted");
                job.charged += tally.spent;
                assert!(
                    job.budget.is_none_or(|budget| job.charged <= budget),
                    "job {id} was charged {} of {:?}",
                    job.charged,
                    job.budget
                );
            }
            SiteRecord::Forgotten(_) | SiteRecord::Left(..) => {}
        }
    }

    /// Returns false for a repeat of a job that is stored already.
    fn add_job(&mut self, id: JobId, spec: &JobSpec) -> bool {
        let (first_task, count) = (tasks::task_of(&spec.template, 0), spec.inputs.count() as usize);
        self.tasks.resize_with(self.tasks.len().max(first_task + count), JudgedTask::default);
        if self.tasks[first_task].job != JobId::default() {
            return false;
        }
        self.tasks[first_task..first_task + count].iter_mut().for_each(|task| task.job = id);
        let (budget, at_most_once) = (spec.options.budget(), spec.options.at_most_once);
        self.jobs.insert(
            id,
            JudgedJob {
                first_task,
                count,
                budget,
                cost: 0.0,
                charged: 0.0,
                is_over: false,
                at_most_once,
            },
        );
        true
    }

    fn on_result(&mut self, id: TaskId, has_succeeded: bool, now: Time) {
        let task = self.task(id);
        if task.cancelled.is_some() {
            return;
        }
        assert!(task.result.replace((now, has_succeeded)).is_none(), "task {id} has two results");
        assert!(task.starts > 0 || !has_succeeded, "task {id} succeeded without running");
        self.finished += 1;
        self.tally.results += 1;
    }

    fn cancel(&mut self, id: TaskId, now: Time) {
        let task = self.task(id);
        if task.result.is_none() && task.cancelled.is_none() {
            task.cancelled = Some(now);
            self.finished += 1;
        }
    }

    fn task(&mut self, id: TaskId) -> &mut JudgedTask {
        &mut self.tasks[self.jobs[&id.job].first_task + id.ordinal as usize]
    }
}
