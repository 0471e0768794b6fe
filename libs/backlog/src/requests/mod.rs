//! Clients' requests, from their admission to the moment when they can be answered.

mod admission;
mod callers;
mod dependencies;
mod nesting;
mod pipes;
mod references;
mod request;
mod resuming;
mod retrying;
mod rights;
mod sites;
mod waiters;

pub(crate) use self::admission::{Admission, Admitted, JournalLoad};
pub(crate) use self::callers::{Callers, ReplyWith};
pub(crate) use self::dependencies::Dependencies;
pub(crate) use self::nesting::Children;
pub(crate) use self::pipes::Pipes;
pub use self::pipes::{PipeReply, PipeRequest};
pub use self::request::{ObjectRequest, Query, Request, ScalingRequest, SiteRequest};
pub(crate) use self::waiters::Waiters;
