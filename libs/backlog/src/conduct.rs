//! Quarantine, for a node that fails everything while the others do not.
//!
//! Such a node is always the first with room, so left alone it would swallow a whole job.

use std::time::Duration;

use dunlin_protocol::message::Order;
use dunlin_protocol::{AttemptId, Ending, JobId, NodeId, Resources, TaskResult, Time};

use crate::Backlog;

/// A node is suspected once it has failed this many tasks in a row, from this many deals: one deal may
/// be a bad stretch of a sweep.
const STREAK_TASKS: u32 = 16;
const STREAK_DEALS: u32 = 4;
/// How long a first quarantine lasts. Each that follows with no success between lasts twice as long.
const FIRST_TERM: Duration = Duration::from_secs(30);
const DOUBLINGS_MAX: u32 = 5;

#[derive(Debug, Default)]
pub(crate) struct Conduct {
    streak: Option<Streak>,
    last_failure: Option<Time>,
    last_success: Option<(Time, JobId)>,
    quarantines: u32,
    pub quarantined_until: Time,
}

#[derive(Clone, Copy, Debug)]
struct Streak {
    began: Time,
    tasks: u32,
    deals: u32,
    last_deal: AttemptId,
}

impl Conduct {
    fn observe(&mut self, TaskResult { task, attempt, exit, .. }: &TaskResult, now: Time) {
        if exit.ending.is_success() {
            *self =
                Self { streak: None, last_success: Some((now, task.job)), quarantines: 0, ..*self };
        } else if exit.ending.is_failure() || matches!(exit.ending, Ending::Unstartable(_)) {
            self.last_failure = Some(now);
            let fresh = Streak { began: now, tasks: 0, deals: 0, last_deal: AttemptId::default() };
            let streak = self.streak.get_or_insert(fresh);
            streak.tasks = streak.tasks.saturating_add(1);
            streak.deals = streak.deals.saturating_add((*attempt > streak.last_deal).into());
            streak.last_deal = streak.last_deal.max(*attempt);
        }
    }
}

impl<C> Backlog<C> {
    pub(crate) fn watch_conduct(&mut self, node: NodeId, results: &[TaskResult], now: Time) {
        let (Some(member), Some(last)) = (self.fleet.get_mut(node), results.last()) else { return };
        let conduct = &mut member.conduct;
        if now < conduct.quarantined_until {
            return;
        }
        results.iter().for_each(|result| conduct.observe(result, now));
        let is_long =
            |streak: &Streak| streak.tasks >= STREAK_TASKS && streak.deals >= STREAK_DEALS;
        let Some(Streak { began, .. }) = conduct.streak.filter(is_long) else { return };
        if self.others_do_better(node, last.task.job, began) {
            let conduct = &mut self.fleet.member_mut(node).conduct;
            conduct.quarantined_until =
                now + FIRST_TERM * (1 << conduct.quarantines.min(DOUBLINGS_MAX));
            (conduct.streak, conduct.quarantines) = (None, conduct.quarantines + 1);
            self.fleet.set_open(node, false);
            self.order(node, Order::RollCall);
        }
    }

    /// Whether most other nodes have failed nothing since then, and one of those has been running
    /// tasks of the same job.
    fn others_do_better(&self, node: NodeId, job: JobId, since: Time) -> bool {
        let any = Resources::default();
        let others = self.fleet.able(&any).filter(|(other, _)| *other != node);
        let (sound, failing): (Vec<_>, Vec<_>) =
            others.partition(|(_, member)| member.conduct.last_failure < Some(since));
        let has_succeeded = sound.iter().filter_map(|(_, member)| member.conduct.last_success);
        let is_sound = |other| sound.binary_search_by_key(&other, |(node, _)| *node).is_ok();
        sound.len() > failing.len()
            && (has_succeeded.into_iter().any(|(at, other)| at >= since && other == job)
                || self
                    .dealer
                    .leases_of(job)
                    .any(|(_, lease)| lease.started && is_sound(lease.holder)))
    }
}
