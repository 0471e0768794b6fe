//! The journal's entries as storage format 1 has them. These declarations never change; only their
//! [conversions](Upgrade) follow the live types.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use dunlin_protocol::format_1::{
    BlobRef, Comparison, JobSpec, Origin, Policy, Pool, SetGroup, TaskResult,
};
use dunlin_protocol::upgrade::{Shared, Upgrade};
use dunlin_protocol::{AttemptId, JobId, NodeId, TaskId, Time, frozen_enums, frozen_structs};
use serde::Deserialize;

use super::{catalogue, history, job};
use crate::{fair, journal};

type Jobs = Vec<(JobId, Shared<Job>)>;

frozen_structs! {
    pub(crate) struct Entry => journal::Entry {
        at: Time,
        last_job: JobId,
        records: Vec<Record>,
    } => { authority: std::time::Duration::from_secs(1) }

    struct Checkpoint => super::Checkpoint { cluster: Cluster, history: History, loose: Jobs }

    struct Cluster => super::Cluster {
        epoch: u32,
        last_job: JobId,
        last_listed: JobId,
        policy: Policy,
        groups: BTreeMap<String, Share>,
        names: Shared<BTreeMap<NodeId, (Time, String)>>,
        drained: BTreeSet<String>,
        catalogue: Catalogue,
        pools: BTreeMap<String, Shared<Pool>>,
        pools_revision: u64,
    } => { damage: BTreeSet::new() }

    struct Share => fair::Share { weight: f32, max_cpus: Option<f64> }

    struct Catalogue => catalogue::Catalogue {
        versions: BTreeMap<u32, Version>,
        reigns: Vec<u32>,
        canary: Option<u32>,
        pinned: bool,
    }

    struct Version => catalogue::Version {
        file: Option<BlobRef>,
        origin: Origin,
        created: Option<Time>,
        trial: Option<Comparison>,
        setback: Option<Setback>,
    }

    struct History => history::History {
        shelves: Shelves,
        carried_to: u64,
        carried: BTreeMap<u64, u64>,
    }

    struct Shelf => history::Shelf {
        position: u64,
        first_position: u64,
        first_submitted: Time,
        last_ended: Time,
        weight: u64,
        result_bytes: u64,
    } => { product_bytes: 0 }

    struct Job => job::Job {
        spec: Shared<JobSpec>,
        epoch: u32,
        submitted: Time,
        ended: Option<Time>,
        succeeded: u32,
        failed: u32,
        lost: u32,
        cancelled: Option<Cause>,
        withdrawn: BTreeMap<u32, Option<u32>>,
        awaits: BTreeSet<JobId>,
        stored: Vec<BlobRef>,
        digest: Option<u64>,
        entries: Vec<u64>,
        results: Vec<Slot>,
        pasts: BTreeMap<u32, Past>,
        spec_bytes: u64,
        result_bytes: u64,
    } => { product_bytes: 0 }

    struct Past => job::Past {
        runs: u32,
        failures: u32,
        failed_at: Time,
        losses: u32,
        ended: AttemptId,
        cleared: Option<(AttemptId, NodeId)>,
    }
}

frozen_enums! {
    enum Sort => history::Sort { Calls, Listed }
}

#[derive(Debug, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "each is converted as soon as it is read")]
enum Record {
    Takeover(u32),
    Joined(NodeId, String),
    Drained(String, bool),
    Submitted(Shared<JobSpec>),
    Started(TaskId, AttemptId, NodeId),
    Finished(TaskResult),
    Retried(TaskResult),
    Cancelled(JobId, Cause),
    Met(JobId, JobId),
    Withdrawn(TaskId),
    PolicySet(Policy),
    GroupSet(SetGroup),
    PoolSet(Pool),
    PoolRemoved(String),
    Model(ModelRecord),
    Checkpoint(Shared<Checkpoint>),
    Shelved(Sort, Jobs),
    Forgotten(Sort),
    Carried(Range<u64>, Vec<(u64, Record)>),
}

#[derive(Debug, Deserialize)]
enum Cause {
    Asked,
    After(JobId),
    TooManyFailures,
    TooLate,
}

#[derive(Debug, Deserialize)]
enum ModelRecord {
    Added { file: BlobRef, origin: Origin, objection: Option<String> },
    Judged(u32, Comparison),
    Activated(u32),
    Refused(u32, String),
    RolledBack(u32),
    Pinned(bool),
}

#[derive(Debug, Deserialize)]
enum Setback {
    Untried(String),
    Outdone(String),
    Unusable(String),
}

#[derive(Debug, Deserialize)]
struct Shelves([VecDeque<Shelf>; 2]);

#[derive(Debug, Deserialize)]
struct Slot(u32);

impl Upgrade for Record {
    type Live = journal::Record;

    fn upgrade(self) -> Self::Live {
        use journal::Record as Live;
        match self {
            Self::Takeover(epoch) => Live::Takeover(epoch),
            Self::Joined(node, name) => Live::Joined(node, name),
            Self::Drained(name, is_drained) => Live::Drained(name, is_drained),
            Self::Submitted(spec) => Live::Submitted(spec.upgrade()),
            Self::Started(task, attempt, node) => Live::Started(task, attempt, node),
            Self::Finished(result) => Live::Finished(result.upgrade()),
            Self::Retried(result) => Live::Retried(result.upgrade()),
            Self::Cancelled(job, cause) => Live::Cancelled(job, cause.upgrade()),
            Self::Met(job, other) => Live::Met(job, other),
            Self::Withdrawn(task) => Live::Withdrawn(task),
            Self::PolicySet(policy) => Live::PolicySet(policy.upgrade()),
            Self::GroupSet(group) => Live::GroupSet(group.upgrade()),
            Self::PoolSet(pool) => Live::PoolSet(pool.upgrade()),
            Self::PoolRemoved(name) => Live::PoolRemoved(name),
            Self::Model(record) => Live::Model(record.upgrade()),
            Self::Checkpoint(checkpoint) => Live::Checkpoint(checkpoint.upgrade()),
            Self::Shelved(sort, jobs) => Live::Shelved(sort.upgrade(), jobs.upgrade()),
            Self::Forgotten(sort) => Live::Forgotten(sort.upgrade()),
            Self::Carried(from, carried) => Live::Carried(from, carried.upgrade()),
        }
    }
}

impl Upgrade for Cause {
    type Live = journal::Cause;

    fn upgrade(self) -> Self::Live {
        match self {
            Self::Asked => Self::Live::Asked,
            Self::After(job) => Self::Live::After(job),
            Self::TooManyFailures => Self::Live::TooManyFailures,
            Self::TooLate => Self::Live::TooLate,
        }
    }
}

impl Upgrade for ModelRecord {
    type Live = journal::ModelRecord;

    fn upgrade(self) -> Self::Live {
        match self {
            Self::Added { file, origin, objection } => {
                Self::Live::Added { file: file.upgrade(), origin: origin.upgrade(), objection }
            }
            Self::Judged(version, trial) => Self::Live::Judged(version, trial.upgrade()),
            Self::Activated(version) => Self::Live::Activated(version),
            Self::Refused(version, cause) => Self::Live::Refused(version, cause),
            Self::RolledBack(version) => Self::Live::RolledBack(version),
            Self::Pinned(pinned) => Self::Live::Pinned(pinned),
        }
    }
}

impl Upgrade for Setback {
    type Live = catalogue::Setback;

    fn upgrade(self) -> Self::Live {
        match self {
            Self::Untried(cause) => Self::Live::Untried(cause),
            Self::Outdone(cause) => Self::Live::Outdone(cause),
            Self::Unusable(cause) => Self::Live::Unusable(cause),
        }
    }
}

impl Upgrade for Shelves {
    type Live = history::BySort<VecDeque<history::Shelf>>;

    fn upgrade(self) -> Self::Live {
        history::BySort(self.0.map(Upgrade::upgrade))
    }
}

impl Upgrade for Slot {
    type Live = job::Slot;

    fn upgrade(self) -> Self::Live {
        job::Slot(self.0)
    }
}
