//! Turning many single calls into few jobs. Each call is still a task, with a result of its own.
//!
//! A call that comes alone is sent at once. Calls that come while earlier ones are being stored
//! gather into one batch, so no call waits for a batch to fill. While the cluster is full the
//! batches wait here, and a caller that heeds [`Batcher::room`] keeps their memory bounded.
//!
//! A call passes through these modules in turn:
//!
//! - `handle` is the [`Batcher`], which hands the call to a task in the background.
//! - `dispatcher` is that task. It has `batches` add the call to a batch, and starts storing it.
//! - `unsent` stores a batch as one job, which its `target` describes.
//! - `stored` follows that job, and has `outbox` report each call's outcome as a [`CallEvent`].
//!
//! The jobs are transient, so a long value may exist only on the node that made it. Each `call`
//! therefore keeps its recipe until its value is safe, and `lineage` makes it again if that is lost.

mod arguments;
mod batches;
mod budget;
mod call;
mod cancellation;
mod dispatcher;
mod epoch;
mod handle;
mod keeper;
mod lineage;
mod outbox;
mod reference;
mod stored;
mod target;
mod unsent;

pub use call::{Arguments, CallId, Delivery, Part, Returned};
pub use handle::Batcher;
pub use outbox::CallEvent;
pub use reference::Reference;
pub use target::Target;
