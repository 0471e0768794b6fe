//! The messages that services send to each other.
//!
//! Any message may be lost, repeated or late. `docs/protocol.md` explains why that never loses
//! a task or runs it twice.

mod claim;
mod note;
mod objects;
mod order;
mod report;
mod to_node;
mod training;

pub use claim::{Claim, Permit, Progress};
pub use note::{Note, Probe, ProbeId, Refusal};
pub use objects::{ObjectAdvice, ObjectReport};
pub use order::{DesiredState, Greeting, HeartbeatReply, ModelRef, Order};
pub use report::{Heartbeat, NodeState, Report, Tally};
pub use to_node::ToNode;
pub use training::{Publish, TrainingRequest};

pub use crate::blob::BlobRef;
pub use crate::counters::Counters;
