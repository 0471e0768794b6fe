//! The types that are written to the journal.
//!
//! They are encoded as [`wire::STORED`](dunlin_protocol::wire::STORED), which stores a struct's
//! fields by position and an enum's variants by name. Before changing one that has been released,
//! freeze the outgoing format as `format_1` does, and raise the version.

mod archive;
mod catalogue;
mod cluster;
mod earlier;
mod format_1;
mod job;
mod job_objects;
mod record;
mod result_table;
mod schedule;
mod sites;
mod sources;

use dunlin_protocol::upgrade::Upgrade;
use dunlin_protocol::wire::{self, DecodeError, Format, Versioned};

pub(crate) use self::archive::{Archive, ByClass, Segment};
pub use self::archive::{JobList, Place, RetentionClass};
pub use self::catalogue::ModelRecord;
pub(crate) use self::catalogue::{Catalogue, CatalogueChange};
pub use self::cluster::NodeNames;
pub(crate) use self::cluster::{ClusterState, Share, Shares};
pub use self::job::{Cause, Job};
pub(crate) use self::job::{TaskHistory, spec_bytes};
pub use self::record::{Checkpoint, Entry, Record};
pub(crate) use self::schedule::Schedule;
pub use self::schedule::ScheduleRecord;
pub use self::sites::SiteRecord;
pub(crate) use self::sites::{KnownSite, Part, SiteTally};
pub(crate) use self::sources::{Allocation, ScalingRecord, Source, SourceStatus, Sources};

impl Versioned for Entry {
    fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        match bytes.first() {
            Some(1) => Format::STORED_1.decode::<format_1::Entry>(bytes).map(Upgrade::upgrade),
            _ => wire::STORED.decode(bytes),
        }
    }
}
