//! Describing a job with a deadline in the terms that a pass of planning works with.

use std::collections::BTreeMap;
use std::ops::Range;

use dunlin_protocol::{Deadline, JobId, Resources, Time};

use super::forecast::Forecaster;
use crate::deadlines::{Bottleneck, Demand};
use crate::fleet::Fleet;
use crate::tasks::{ActiveJob, TaskTable};

pub(super) fn demand(
    id: JobId,
    deadline: Deadline,
    forecaster: Forecaster<'_>,
    fleet: &Fleet,
    now: Time,
) -> Demand {
    let job = forecaster.tasks.job(id);
    let rest = forecaster.remainder(job, now);
    let is_known = rest.is_some();
    let rest = rest.unwrap_or_default();
    let mut loads = BTreeMap::from([(Bottleneck::Cpus, 0.0)]);
    for undealt in &rest.undealt {
        for (bottleneck, share) in
            shares(undealt.needs, &job.spec.options.group, forecaster.tasks, fleet)
        {
            *loads.entry(bottleneck).or_default() += undealt.seconds * share;
        }
    }
    let work = rest.undealt.iter().map(|undealt| undealt.needs.cpus() * undealt.seconds).sum();
    let allowed = deadline.allowed.as_secs_f64();
    Demand {
        job: id,
        priority: job.priority(),
        due: allowed - (now - job.submitted).as_secs_f64(),
        allowed,
        sensitivity: deadline.sensitivity,
        value: deadline.value.unwrap_or(rest.work_done + rest.work_left),
        is_promised: job.plan.is_promised,
        work: is_known.then_some(work),
        loads: loads.into_iter().collect(),
        alone: rest.alone,
        queue_wait: forecaster.queue_wait(id, now),
        tail: rest.tail,
        task_cpus: rest.undealt.iter().map(|undealt| undealt.needs.cpus()).fold(0.0, f64::max),
        usable_cpus: job.usage().cpus() + ready_cpus(job, forecaster.tasks),
    }
}

/// The CPUs that the job's tasks need which could be dealt now. If the waiting tasks are scattered
/// over many ranges, only the first are counted.
fn ready_cpus(job: &ActiveJob, tasks: &TaskTable) -> f64 {
    let lanes = job.lanes().iter().map(|lane| {
        let waiting: usize = lane.waiting.iter().take(256).map(Range::len).sum();
        let slots = tasks.window().eligible(&lane.needs).slots;
        lane.needs.cpus() * (waiting as u64).min(job.allowance().into()).min(slots) as f64
    });
    lanes.sum()
}

/// The share of each bottleneck that one task takes while it runs.
fn shares(
    needs: &Resources,
    group: &str,
    tasks: &TaskTable,
    fleet: &Fleet,
) -> Vec<(Bottleneck, f64)> {
    let capacity = fleet.capacity();
    // A task that takes much memory leaves CPUs idle, so it counts as taking those too.
    let copies = Resources::new(needs.cpus(), needs.memory).copies_in(capacity);
    let mut shares = vec![(Bottleneck::Cpus, 1.0 / copies.max(1.0))];

    let eligible = tasks.window().eligible(needs);
    let nodes = fleet.open_count() as f64;
    if eligible.slots == eligible.nodes.len() as u64 && 2.0 * needs.cpus() * nodes > capacity.cpus()
    {
        shares.push((Bottleneck::Nodes, 1.0 / nodes));
    }
    for (name, amount) in needs.counted() {
        let share = amount as f64 / capacity.amount_of(name).max(amount) as f64;
        shares.push((Bottleneck::Counted(name.into()), share));
    }
    if let Some(cap) = tasks.queue().cap(group) {
        shares.push((Bottleneck::Group(group.into()), needs.cpus() / cap.max(needs.cpus())));
    }
    shares
}
