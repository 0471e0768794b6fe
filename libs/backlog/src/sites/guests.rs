//! A site's side of a federation: the origins that have parts here, and their leases.
//!
//! None of this is stored. After a takeover, every part waits until its origin has renewed it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dunlin_protocol::api::{ApiError, ErrorCode};
use dunlin_protocol::message::Order;
use dunlin_protocol::sites::{News, PartId, PartOf, Recall, Renewal, Running, SiteTag, Stamp};
use dunlin_protocol::{JobId, JobSpec, TaskId, Time};
use rangemap::RangeSet;

use super::Core;
use crate::stored::{Cause, Job, Record};

/// The most origins that one user may be, and the most recalls of one renewal that are acted on.
const GUESTS_MAX: usize = 64;
const RECALLS_MAX: usize = 4096;
/// The most runs of tasks that one reply lists.
const RUNNING_MAX: usize = 4096;

#[derive(Debug, Default)]
pub(crate) struct Guests(BTreeMap<(String, SiteTag), Guest>);

/// One origin, as one user here.
#[derive(Debug)]
struct Guest {
    /// The time from which its leases count.
    renewed: Option<Time>,
    heard: Time,
    /// The longest lease that any of its parts has had.
    lease: Duration,
    /// It closes every part that any of the origin's renewals has closed.
    latest: Renewal,
    /// Its unfinished jobs here.
    parts: BTreeMap<PartId, (JobId, PartOf)>,
}

impl Guests {
    /// For any job that the dispatcher has just been given.
    pub fn add_job<C>(&mut self, id: JobId, core: &mut Core<'_, C>) {
        let Some(spec) = core.ledger.jobs().get(id).map(|job| &job.spec) else { return };
        let Some(&of) = spec.options.part.as_deref() else { return };
        let guest = self.guest(spec.owner(), of.origin, core.now);
        guest.lease = guest.lease.max(of.lease);
        if guest.keeps(id, of, core) {
            guest.parts.insert(of.id, (id, of));
        }
    }

    pub fn renew<C>(
        &mut self,
        owner: &str,
        renewal: Renewal,
        core: &mut Core<'_, C>,
    ) -> Result<News, ApiError> {
        let (origin, now, epoch) = (renewal.origin, core.now, core.ledger.epoch());
        if core.ledger.cluster().sites.by_name.values().any(|site| site.tag == origin) {
            return Err(
                ErrorCode::Invalid.because("the login is for this cluster, not for another")
            );
        }
        let others = self.0.keys().filter(|(user, tag)| user == owner && *tag != origin);
        if others.count() >= GUESTS_MAX {
            return Err(ErrorCode::Full.because("too many clusters use this login"));
        }
        let guest = self.guest(owner, origin, now);
        guest.heard = now;
        let stamp = renewal.stamp.filter(|stamp| stamp.epoch == epoch && stamp.at <= now);
        guest.renewed = guest.renewed.max(stamp.map(|stamp| stamp.at));
        merged(&renewal.recalls).for_each(|recall| guest.recall(&recall, core));
        let is_own = |spec: &JobSpec| {
            spec.owner() == owner
                && spec.options.part.as_ref().is_some_and(|it| it.origin == origin)
        };
        let offer = core.capacity().offer_to_guest(&renewal.group, is_own);
        guest.merge(renewal);
        guest.review(core);
        let running = guest.running(core);
        let nodes = BTreeSet::from_iter(running.iter().map(|running| running.node));
        let cpus = core.fleet.capacity().cpus();
        Ok(News {
            stamp: Stamp { epoch, at: now },
            last_job: core.ledger.last_job(),
            offer,
            cpus,
            busy_cpus: cpus
                - core.fleet.open_nodes().map(|(_, node)| node.free().cpus()).sum::<f64>(),
            waiting: core.dispatcher.tasks().ready(),
            running,
            names: nodes
                .into_iter()
                .map(|node| (node, core.ledger.cluster().names.of(node)))
                .collect(),
        })
    }

    /// Holds the parts whose leases have run out, and cancels those of an origin that seems gone for good.
    pub fn housekeep<C>(&mut self, core: &mut Core<'_, C>) {
        let patience = core.dispatcher.settings().keep_calls;
        self.0.retain(|_, guest| {
            let is_gone = core.now - guest.heard > patience + 2 * guest.lease;
            if is_gone {
                guest.merge(Renewal {
                    issued: PartId { epoch: u32::MAX, serial: u64::MAX },
                    ..Renewal::default()
                });
            }
            guest.review(core);
            !is_gone
        });
    }

    /// Whether the origin of a part that is over may still want its inputs and outputs to be here.
    pub fn may_want(&self, job: &Job, now: Time) -> bool {
        let Some(of) = &job.spec.options.part else { return false };
        // The origin's next job often takes the same inputs.
        self.is_in_use(job) != Some(false) || job.ended.is_none_or(|ended| now - ended < of.lease)
    }

    /// Whether a part's origin has yet to take its results, or to be done with its files. It is `None` for any
    /// other job, and if that origin is not known here.
    pub fn is_in_use(&self, job: &Job) -> Option<bool> {
        let of = job.spec.options.part.as_ref()?;
        let Guest { latest, .. } = self.0.get(&(job.spec.owner().to_owned(), of.origin))?;
        let is_kept = latest.keep.as_ref().is_none_or(|keep| keep.binary_search(&of.job).is_ok());
        Some(is_kept || !latest.closes(of.id))
    }

    fn guest(&mut self, owner: &str, origin: SiteTag, now: Time) -> &mut Guest {
        let new = || Guest {
            renewed: None,
            heard: now,
            lease: Duration::ZERO,
            latest: Renewal::default(),
            parts: BTreeMap::new(),
        };
        self.0.entry((owner.to_owned(), origin)).or_insert_with(new)
    }
}

impl Guest {
    fn merge(&mut self, mut renewal: Renewal) {
        if renewal.issued < self.latest.issued {
            std::mem::swap(&mut renewal, &mut self.latest);
        }
        renewal.open.retain(|part| !self.latest.closes(*part));
        renewal.recalls.clear();
        self.latest = renewal;
    }

    fn review<C>(&mut self, core: &mut Core<'_, C>) {
        let mut parts = std::mem::take(&mut self.parts);
        parts.retain(|_, &mut (id, of)| self.keeps(id, of, core));
        self.parts = parts;
    }

    /// Lets a part be dealt, holds it or cancels it. Returns whether it is to go on.
    fn keeps<C>(&self, id: JobId, of: PartOf, core: &mut Core<'_, C>) -> bool {
        if core.ledger.jobs().get(id).is_none_or(Job::is_over) {
            return false;
        }
        let is_closed = of.is_void || self.latest.closes(of.id);
        let has_lease = self.renewed.is_some_and(|renewed| core.now < renewed + of.lease);
        core.dispatcher.set_lapsed(id, is_closed || !has_lease);
        if is_closed {
            core.journal.record(Record::Cancelled(id, Cause::Unwanted));
        }
        !is_closed
    }

    fn recall<C>(&self, Recall { part, places, kills }: &Recall, core: &mut Core<'_, C>) {
        let Some(&(job, of)) = self.parts.get(part) else { return };
        let Some(stored) = core.ledger.jobs().get(job) else { return };
        let ordinals = places.start..places.end.min(stored.spec.inputs.count()).max(places.start);
        if *kills {
            for ordinal in ordinals.filter(|ordinal| stored.is_open(*ordinal)) {
                let task = TaskId { job, ordinal };
                let active = core.dispatcher.tasks().get(job);
                match active.and_then(|job| job.attempts.history(ordinal).cleared) {
                    // Only its result can show that it has cost less than its stake.
                    Some((_, node)) if of.is_metered => core.outbox.send(node, Order::Stop(task)),
                    _ => core.journal.record(Record::Withdrawn(task)),
                }
            }
        } else {
            core.journal.record_all(core.dispatcher.withdraw(job, ordinals.clone()));
            core.outbox.broadcast(Order::GiveBack { job, ordinals });
        }
    }

    fn running<C>(&self, core: &Core<'_, C>) -> Vec<Running> {
        let mut running: Vec<Running> = Vec::new();
        for (&part, (job, _)) in &self.parts {
            let leases = core.dispatcher.tasks().leases().of_job(*job);
            for (task, lease) in leases.filter(|(_, lease)| lease.has_started) {
                let (node, attempt, place) = (lease.holder, lease.attempt, task.ordinal);
                match running.last_mut() {
                    Some(last)
                        if (last.part, last.node, last.attempt, last.places.end)
                            == (part, node, attempt, place) =>
                    {
                        last.places.end += 1;
                    }
                    _ => running.push(Running { part, places: place..place + 1, node, attempt }),
                }
            }
        }
        running.truncate(RUNNING_MAX);
        running
    }
}

/// However often a task is named, it is then recalled once in each way.
fn merged(recalls: &[Recall]) -> impl Iterator<Item = Recall> {
    let mut merged = BTreeMap::<_, RangeSet<u32>>::new();
    for recall in recalls.iter().filter(|it| !it.places.is_empty()).take(RECALLS_MAX) {
        merged.entry((recall.part, recall.kills)).or_default().insert(recall.places.clone());
    }
    merged.into_iter().flat_map(|((part, kills), all)| {
        all.into_iter().map(move |places| Recall { part, places, kills })
    })
}
