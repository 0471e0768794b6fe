//! What this cluster can give to more work: to an origin that asks, or to its own jobs that could go
//! elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dunlin_protocol::sites::Offer;
use dunlin_protocol::{JobSpec, Resources, Time, limits};

use crate::deadlines::Occupancy;
use crate::dispatch::Dispatcher;
use crate::fleet::Fleet;
use crate::scaling::Scaler;
use crate::tasks::ActiveJob;

const SHAPES_MAX: usize = 256;
const STEPS_MAX: usize = 256;
/// The tasks of which nothing is known are taken to run for this long.
pub(super) const UNKNOWN_RUN: Duration = Duration::from_secs(1);

pub(super) struct Capacity<'a> {
    pub dispatcher: &'a Dispatcher,
    pub fleet: &'a Fleet,
    pub scaler: &'a Scaler,
    pub now: Time,
}

/// Those with whom the CPUs must be shared as they come free.
#[derive(Default)]
struct Rivals {
    count: usize,
    /// The CPU-seconds that they are waiting to use.
    work: f64,
}

impl Capacity<'_> {
    /// For the jobs that may run elsewhere. Each other job that waits has a share like theirs, and the flag
    /// says whether there is any.
    pub fn offer_at_home(&self) -> (Offer, bool) {
        let tasks = self.dispatcher.tasks();
        let mut rivals = Rivals::default();
        for (_, job) in tasks.jobs().filter(|(_, job)| job.roaming.is_none()) {
            let work = self.waiting_work(job);
            rivals =
                Rivals { count: rivals.count + usize::from(work > 0.0), work: rivals.work + work };
        }
        let has_rivals = rivals.count > 0;
        (self.offer(tasks.leases().occupancy(), rivals, None), has_rivals)
    }

    /// For the origin whose jobs pass `is_own`, and are in this group. Each other owner has a share like its.
    pub fn offer_to_guest(&self, group: &str, is_own: impl Fn(&JobSpec) -> bool) -> Offer {
        let tasks = self.dispatcher.tasks();
        let (mut occupancy, mut owners, mut work) = (Occupancy::default(), BTreeSet::new(), 0.0);
        let mut cap = tasks.queue().cap(group);
        for (id, job) in tasks.jobs().filter(|(_, job)| !is_own(&job.spec)) {
            for (task, lease) in tasks.leases().of_job(id) {
                let template = job.template_of(task.ordinal);
                let millicpus = template.needs.millicpus * u64::from(template.nodes());
                lease
                    .expected_end()
                    .into_iter()
                    .for_each(|end| occupancy.hold_until(millicpus, end));
            }
            if job.spec.options.group == group {
                cap = cap.map(|cap| (cap - job.usage().cpus()).max(cap / 2.0));
            }
            let waiting = self.waiting_work(job);
            owners.extend((waiting > 0.0).then_some(job.spec.owner()));
            work += waiting;
        }
        self.offer(&occupancy, Rivals { count: owners.len(), work }, cap)
    }

    fn offer(&self, occupancy: &Occupancy, rivals: Rivals, cap: Option<f64>) -> Offer {
        let mut shapes = BTreeMap::<Resources, u32>::new();
        for (_, member) in self.fleet.open_nodes() {
            *shapes.entry(member.capacity().clone().without_label("node")).or_default() += 1;
        }
        let cpus = self.fleet.capacity().cpus();
        let releases = occupancy.releases(self.now);
        // More may have been dealt than can run, so the first CPUs to be released may be spoken for.
        let mut free = cpus - releases.iter().map(|(_, held)| held).sum::<f64>();
        let mut room = vec![(0.0, free.max(0.0))];
        for step in releases.chunks(releases.len().div_ceil(STEPS_MAX / 4).max(1)) {
            let held: f64 = step.iter().map(|(_, held)| held).sum();
            free += held;
            room.push((step[step.len() / 2].0.as_secs_f64(), held.min(free).max(0.0)));
        }
        if rivals.count > 0 && cpus > 0.0 {
            let share = 1.0 / (1 + rivals.count) as f64;
            let theirs = rivals.work / (cpus * (1.0 - share));
            let split =
                |(at, cpus): (f64, f64)| [(at, cpus * share), (at + theirs, cpus * (1.0 - share))];
            room = room.into_iter().flat_map(split).collect();
        }
        let mut notice = Duration::ZERO;
        for growth in self.scaler.growth() {
            room.push((growth.notice.as_secs_f64(), growth.cpus));
            *shapes.entry(growth.shape).or_default() += growth.nodes;
            notice = notice.max(growth.notice);
        }
        room.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut left = cap.unwrap_or(f64::INFINITY);
        for (_, cpus) in &mut room {
            *cpus = cpus.min(left);
            left -= *cpus;
        }
        room.retain(|(_, cpus)| *cpus > 0.0);
        Offer { shapes: shapes.into_iter().take(SHAPES_MAX).collect(), room, cap, notice }
    }

    fn waiting_work(&self, job: &ActiveJob) -> f64 {
        let tasks = self.dispatcher.tasks();
        let lanes = job.lanes().iter().filter(|_| job.hold().is_none());
        let work = lanes.filter_map(|lane| {
            let first =
                lane.waiting.first().filter(|_| tasks.window().eligible(&lane.needs).slots > 0)?;
            let run = self.dispatcher.forecaster().mean_run(job, first.start, self.now);
            Some(first.len() as f64 * lane.needs.cpus() * run.unwrap_or(UNKNOWN_RUN).as_secs_f64())
        });
        work.sum()
    }
}

/// Drops whatever in a site's offer could not have come from [`Capacity`].
pub(super) fn make_sound(offer: &mut Offer) {
    offer.shapes.truncate(SHAPES_MAX);
    offer.room.truncate(STEPS_MAX);
    offer.room.retain(|(at, cpus)| (0.0..1e9).contains(at) && (1e-3..1e9).contains(cpus));
    offer.notice = offer.notice.min(limits::LEASE);
}

/// How many of the offered CPUs one task keeps from others, or `None` if it could not run at all. A task
/// that is short of something else, such as a GPU, leaves CPUs idle, and so counts as taking those too.
pub(super) fn cpus_taken(offer: &Offer, needs: &Resources, nodes: u32) -> Option<f64> {
    let (mut slots, mut fitting, mut cpus) = (0.0, 0.0, 0.0);
    for (shape, count) in &offer.shapes {
        let (copies, count) = (needs.copies_in(shape).floor(), f64::from(*count));
        slots += count * copies;
        fitting += count * copies.min(1.0);
        cpus += count * shape.cpus();
    }
    let (nodes, offered) = (f64::from(nodes), offer.room.iter().map(|(_, cpus)| cpus).sum::<f64>());
    let is_within_cap = offer.cap.is_none_or(|cap| nodes * needs.cpus() <= cap);
    (fitting >= nodes && is_within_cap && offered > 0.0)
        .then(|| (nodes * cpus / slots).min(offered))
}
