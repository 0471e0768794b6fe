//! The async Rust client.
//!
//! ```no_run
//! use dunlin_client::{Client, api::Submit};
//!
//! # async fn example() -> Result<(), dunlin_client::Error> {
//! let client = Client::find().await?;
//! let status = client.run(Submit { command: vec!["hostname".into()], ..Submit::default() }).await?;
//! println!("job {} {}", status.job, status.state);
//! # Ok(())
//! # }
//! ```
//!
//! [`Client::request`] makes any request of the [`api`]. [`Client::collect`] follows a job's results
//! as they come. A [`Batcher`] turns many single calls into few jobs, and lets one call take the value
//! of another. A [`Worker`] serves calls.
//!
//! Every request is safe to repeat, so the client outlasts a restart of NATS or of the controller by
//! sending the request again. It gives up after a minute without progress, and sends nothing after
//! that. If a job may have been stored by then, the error says how to find it.

mod attach;
mod batcher;
mod client;
mod collector;
mod echo;
mod environment;
mod error;
mod fetch;
mod home;
pub mod objects;
mod origin;
mod output;
mod paging;
mod request;
pub mod settings;
mod tunnel;
mod upload;
pub mod user_files;
mod worker;

pub use dunlin_protocol::api;
pub use dunlin_transport::Credentials;

pub use crate::attach::{SendList, attach, attach_to_retry};
pub use crate::batcher::{
    Arguments, Batcher, CallEvent, CallId, Delivery, Part, Reference, Returned, Target,
};
pub use crate::client::{Client, new_key};
pub use crate::collector::{Collector, Failure, Outcome};
pub use crate::echo::Echoed;
pub use crate::environment::inherited_env;
pub use crate::error::Error;
pub use crate::home::Home;
pub use crate::output::Output;
pub use crate::paging::{Paged, Pager, Pages};
pub use crate::tunnel::Patience;
pub use crate::upload::{Hashing, Uploads};
pub use crate::worker::{Invocation, Worker};
