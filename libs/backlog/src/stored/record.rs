//! The journal's entries, and the records in them: all that a controller must know after a restart.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::api::SetGroup;
use dunlin_protocol::{
    AttemptId, Epoch, JobId, JobSpec, NodeId, Policy, Pool, Position, TaskId, TaskResult, Time,
};
use serde::{Deserialize, Serialize};

use super::archive::{Archive, JobList, RetentionClass};
use super::catalogue::ModelRecord;
use super::cluster::ClusterState;
use super::job::Cause;
use super::schedule::ScheduleRecord;
use super::sites::SiteRecord;
use super::sources::ScalingRecord;

/// Records that were stored in one write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Time,
    /// The id of the latest job before this entry. Ids are counted on from here, so losing an entry
    /// changes the id of no later job.
    pub last_job: JobId,
    /// For how long from `at` the writer may give permits. A successor waits until that is over.
    pub term: Duration,
    pub records: Vec<Record>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// A controller took charge. Its predecessor's next write will fail.
    Takeover(Epoch),
    /// A node joined under this name.
    Joined(NodeId, String),
    /// The nodes of this name are to take no tasks (`true`), or to take them again.
    Drained(String, bool),
    /// Creates the next job, unless one with the same key exists.
    Submitted(Arc<JobSpec>),
    /// Sets this many of the next ids aside for jobs with a head start.
    Reserved(u64),
    /// The reserved ids up to this one will never be used.
    Unreserved(JobId),
    /// Creates a job that has had a head start, and was submitted in this epoch, unless the job exists.
    HeadStart(JobId, Epoch, Arc<JobSpec>),
    /// A guarded task may start on this node.
    Started(TaskId, AttemptId, NodeId),
    /// A task's final result, or those of a streak of tasks.
    Finished(TaskResult),
    /// The result of an attempt after which the task waits to be dealt again.
    Retried(TaskResult),
    Cancelled(JobId, Cause),
    /// The first job no longer waits for the second.
    #[serde(rename = "Met")]
    DependencyMet(JobId, JobId),
    /// One task was cancelled, and the rest of its job carries on.
    Withdrawn(TaskId),
    /// A task of a graph that had succeeded must run again, because its outputs are lost.
    Reopened(TaskId),
    /// The submitter of these transient calls no longer needs the cluster's copies of their values.
    Released(Vec<TaskId>),
    PolicySet(Policy),
    GroupSet(SetGroup),
    /// The pool gets its revision number when the record is applied.
    PoolSet(Pool),
    PoolRemoved(String),
    Model(ModelRecord),
    Schedule(ScheduleRecord),
    Scaling(Box<ScalingRecord>),
    Site(Box<SiteRecord>),
    /// The entry at this position, and perhaps some after it, cannot be read.
    Damaged(Position),

    /// A checkpoint is alone in its entry.
    Checkpoint(Arc<Checkpoint>),
    /// A new segment of the archive: jobs that are over and will never change again. It is alone in
    /// its entry.
    #[serde(rename = "Shelved")]
    Archived(RetentionClass, JobList),
    /// The oldest segment of this class has expired.
    #[serde(rename = "Forgotten")]
    SegmentExpired(RetentionClass),
    /// Copies of the records that are still needed from a range of the journal, each with the
    /// position where it was first written. The journal can then be trimmed past that range.
    #[serde(rename = "Carried")]
    Relocated(Range<Position>, Vec<(Position, Record)>),
}

/// The state that all earlier entries add up to, so that a successor need not read them.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub(crate) cluster: ClusterState,
    pub(crate) archive: Archive,
    /// The jobs that are not archived.
    pub(crate) live: JobList,
}

impl Entry {
    pub fn is_checkpoint(&self) -> bool {
        matches!(self.records[..], [Record::Checkpoint(_)])
    }

    /// Its own records and those that were relocated into it, each with the position where it was
    /// first written. `position` is that of this entry.
    pub fn unpack(self, position: Position) -> Vec<(Position, Record)> {
        let mut records = Vec::with_capacity(self.records.len());
        for record in self.records {
            match record {
                Record::Relocated(_, relocated) => records.extend(relocated),
                record => records.push((position, record)),
            }
        }
        records
    }
}

impl From<SiteRecord> for Record {
    fn from(record: SiteRecord) -> Self {
        Self::Site(record.into())
    }
}

impl Record {
    /// The job that the record defines, if it defines one.
    pub fn job_spec(&self) -> Option<&Arc<JobSpec>> {
        match self {
            Self::Submitted(spec) | Self::HeadStart(.., spec) => Some(spec),
            Self::Schedule(record) => record.job(),
            _ => None,
        }
    }

    /// Roughly its encoded size.
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Finished(result) | Self::Retried(result) => result.bytes(),
            Self::Released(tasks) => 16 * tasks.len(),
            Self::PoolSet(pool) => 128 + pool.worker.bytes(),
            Self::Archived(_, jobs) => {
                jobs.iter().map(|(_, job)| job.memory_bytes() as usize).sum()
            }
            Self::Relocated(_, records) => records.iter().map(|(_, record)| record.bytes()).sum(),
            _ => self.job_spec().map_or(128, |spec| spec.bytes()),
        }
    }
}
