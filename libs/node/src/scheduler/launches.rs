//! Which very short tasks share a launch, to save each a round trip to the executor.
//!
//! Calls that are dealt together are made into bundles as they arrive. Any other task picks up its
//! followers as it starts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::{
    Attempt, Body, Input, Resources, Task, TaskBatch, TaskId, Time, Timing, Value,
};

use super::entry::{Entry, Rank, Stage};
use super::queue::Queue;
use crate::task::OwnedTask;

/// The most work that one launch is expected to hold.
pub(super) const LAUNCH_TIME: Duration = Duration::from_millis(10);
/// In a full cluster, less work than this is not worth sharing among a node's slots.
const SHARED_TIME_MIN: Duration = Duration::from_millis(1);
/// The most tasks in one launch, besides its first.
const FOLLOWERS_MAX: usize = 1023;

/// Cuts a batch into tasks, each with the inputs of the rest of its bundle. `queued` tasks are ahead.
pub(super) fn bundles(
    batch: TaskBatch,
    queued: usize,
    capacity: &Resources,
) -> impl Iterator<Item = (Task, VecDeque<Input>)> + use<> {
    let TaskBatch { first, template, inputs, attempt } = batch;
    let count = inputs.count();
    let is_plain = matches!(template.body, Body::Call(_))
        && !(attempt.guarded || attempt.is_chained)
        && attempt.profile.is_none()
        && attempt.sampling.is_none()
        && inputs.listed().iter().all(|value| matches!(value, Value::Inline(_)));
    let mut share = share_of_slot(queued + count as usize, &template.needs, capacity);
    if attempt.dealt_ahead {
        share = share.max(tasks_in(SHARED_TIME_MIN, &attempt));
    }
    let size = if is_plain { share.clamp(1, 1 + followers_max(&attempt)) } else { 1 };
    (0..count).step_by(size).map(move |offset| {
        let task = Task {
            id: TaskId { ordinal: first.ordinal.wrapping_add(offset), ..first },
            template: Arc::clone(&template),
            input: inputs.get(offset),
            attempt: attempt.clone(),
        };
        (task, (offset + 1..count).take(size - 1).map(|next| inputs.get(next)).collect())
    })
}

/// Chooses the tasks that are to run after `first`. They come from the front of the queue, and are
/// of the same job.
pub(super) fn choose_followers(
    first: &OwnedTask,
    queue: &Queue,
    capacity: &Resources,
    now: Time,
) -> Vec<Rank> {
    let share = share_of_slot(queue.len(), first.needs(), capacity);
    let count = followers_max(&first.task.attempt).min(share);
    let followers = queue.iter().take(count).take_while(|(_, entry)| {
        matches!(entry, Entry::Task(owned, Stage::Waiting) if may_follow(first, owned, now))
    });
    followers.map(|(rank, _)| rank).collect()
}

/// How many more tasks like this one are expected to fit in its launch.
pub(super) fn followers_max(attempt: &Attempt) -> usize {
    tasks_in(LAUNCH_TIME, attempt).saturating_sub(1).min(FOLLOWERS_MAX)
}

pub(super) fn may_follow(first: &OwnedTask, owned: &OwnedTask, now: Time) -> bool {
    let task = &owned.task;
    task.id.job == first.task.id.job
        && !(first.is_bundle() || owned.is_bundle())
        && (Arc::ptr_eq(&task.template, &first.task.template)
            || task.template == first.task.template)
        && !task.attempt.guarded
        && task.attempt.seat.is_none()
        && owned.may_start_at(now + Timing::TURN)
}

fn tasks_in(time: Duration, attempt: &Attempt) -> usize {
    attempt.expected.map_or(0, |run| (time.as_nanos() / run.as_nanos().max(1)) as usize)
}

/// One launch takes no more than its share of the tasks, so that the node's other slots get work too.
fn share_of_slot(tasks: usize, needs: &Resources, capacity: &Resources) -> usize {
    tasks / (needs.copies_in(capacity) as usize).max(1)
}
