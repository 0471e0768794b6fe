//! The journal's entries as storage format 1 has them. The order and types of the fields here, and
//! the names of the variants, never change. Only the [conversions](Upgrade) follow the live types.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use dunlin_protocol::format_1::{
    BlobRef, Comparison, JobSpec, Origin, Policy, Pool, SetGroup, TaskResult,
};
use dunlin_protocol::upgrade::{Shared, Upgrade};
use dunlin_protocol::{AttemptId, JobId, NodeId, TaskId, Time, frozen_enums, frozen_structs};
use serde::Deserialize;

use super::{archive, catalogue, cluster, job, record, result_table};

type Jobs = Vec<(JobId, Shared<Job>)>;

frozen_structs! {
    pub(crate) struct Entry => record::Entry {
        at: Time,
        last_job: JobId,
        records: Vec<Record>,
    } => { term: std::time::Duration::from_secs(1) }

    struct Checkpoint => record::Checkpoint { cluster: ClusterState, archive: Archive, live: Jobs }

    struct NodeName => cluster::NodeName { joined: Time, name: String }

    struct ClusterState => cluster::ClusterState {
        epoch: u32,
        last_job: JobId,
        last_listed: JobId,
        policy: Policy,
        groups: BTreeMap<String, Share>,
        names: NodeNames,
        drained: BTreeSet<String>,
        catalogue: Catalogue,
        pools: BTreeMap<String, Shared<Pool>>,
        pools_revision: u64,
    } ..cluster::ClusterState::default();

    struct Share => cluster::Share { weight: f32, max_cpus: Option<f64> } => { rate: None }

    struct Catalogue => catalogue::Catalogue {
        versions: BTreeMap<u32, Version>,
        activated: Vec<u32>,
        canary: Option<u32>,
        pinned: bool,
    }

    struct Version => catalogue::Version {
        file: Option<BlobRef>,
        origin: Origin,
        created: Option<Time>,
        trial: Option<Comparison>,
        rejection: Option<Rejection>,
    }

    struct Archive => archive::Archive {
        segments: Segments,
        relocated_to: u64,
        relocated: BTreeMap<u64, u64>,
    } => { expired_parts: BTreeMap::new() }

    struct Segment => archive::Segment {
        position: u64,
        first_position: u64,
        first_submitted: Time,
        last_ended: Time,
        memory_bytes: u64,
        result_bytes: u64,
    } => { artifact_bytes: 0, last_parts: BTreeMap::new() }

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
        uploads: Vec<BlobRef>,
        digest: Option<u64>,
        entries: Vec<u64>,
        results: ResultTable,
        histories: BTreeMap<u32, TaskHistory>,
        spec_bytes: u64,
        result_bytes: u64,
    } => { earlier: Default::default(), artifact_bytes: 0, objects: None, usage: None, away: None }

    struct TaskHistory => job::TaskHistory {
        runs: u32,
        failures: u32,
        failed_at: Time,
        losses: u32,
        ended: AttemptId,
        cleared: Option<(AttemptId, NodeId)>,
    } => { out_of_memory: 0, cut_short: std::time::Duration::ZERO, futile_runs: 0 }
}

frozen_enums! {
    enum RetentionClass => archive::RetentionClass { Calls, Listed }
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
    Shelved(RetentionClass, Jobs),
    Forgotten(RetentionClass),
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
enum Rejection {
    Untried(String),
    Outdone(String),
    Unusable(String),
}

#[derive(Debug, Deserialize)]
struct Segments([VecDeque<Segment>; 2]);

#[derive(Debug, Deserialize)]
#[serde(transparent)]
struct ResultTable(Vec<u32>);

#[derive(Debug, Deserialize)]
#[serde(transparent)]
struct NodeNames(Shared<BTreeMap<NodeId, NodeName>>);

impl Upgrade for Record {
    type Live = record::Record;

    fn upgrade(self) -> Self::Live {
        use record::Record as Live;
        match self {
            Self::Takeover(epoch) => Live::Takeover(epoch),
            Self::Joined(node, name) => Live::Joined(node, name),
            Self::Drained(name, is_drained) => Live::Drained(name, is_drained),
            Self::Submitted(spec) => Live::Submitted(spec.upgrade()),
            Self::Started(task, attempt, node) => Live::Started(task, attempt, node),
            Self::Finished(result) => Live::Finished(result.upgrade()),
            Self::Retried(result) => Live::Retried(result.upgrade()),
            Self::Cancelled(job, cause) => Live::Cancelled(job, cause.upgrade()),
            Self::Met(job, other) => Live::DependencyMet(job, other),
            Self::Withdrawn(task) => Live::Withdrawn(task),
            Self::PolicySet(policy) => Live::PolicySet(policy.upgrade()),
            Self::GroupSet(group) => Live::GroupSet(group.upgrade()),
            Self::PoolSet(pool) => Live::PoolSet(pool.upgrade()),
            Self::PoolRemoved(name) => Live::PoolRemoved(name),
            Self::Model(record) => Live::Model(record.upgrade()),
            Self::Checkpoint(checkpoint) => Live::Checkpoint(checkpoint.upgrade()),
            Self::Shelved(class, jobs) => Live::Archived(class.upgrade(), jobs.upgrade()),
            Self::Forgotten(class) => Live::SegmentExpired(class.upgrade()),
            Self::Carried(from, carried) => Live::Relocated(from, carried.upgrade()),
        }
    }
}

impl Upgrade for Cause {
    type Live = job::Cause;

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
    type Live = catalogue::ModelRecord;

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

impl Upgrade for Rejection {
    type Live = catalogue::Rejection;

    fn upgrade(self) -> Self::Live {
        match self {
            Self::Untried(cause) => Self::Live::Untried(cause),
            Self::Outdone(cause) => Self::Live::Outdone(cause),
            Self::Unusable(cause) => Self::Live::Unusable(cause),
        }
    }
}

impl Upgrade for Segments {
    type Live = archive::ByClass<VecDeque<archive::Segment>>;

    fn upgrade(self) -> Self::Live {
        archive::ByClass(self.0.map(Upgrade::upgrade))
    }
}

impl Upgrade for NodeNames {
    type Live = cluster::NodeNames;

    fn upgrade(self) -> Self::Live {
        cluster::NodeNames(self.0.upgrade())
    }
}

impl Upgrade for ResultTable {
    type Live = result_table::ResultTable;

    fn upgrade(self) -> Self::Live {
        Vec::from_iter(self.0.into_iter().map(result_table::Slot)).into()
    }
}
