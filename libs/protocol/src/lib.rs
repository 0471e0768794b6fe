//! The vocabulary that every part of Dunlin shares. Nothing here does I/O.
//!
//! [`api`] is what clients speak. Everything else travels between services, in the encoding of
//! [`wire`].

pub mod api;
pub mod evidence;
pub mod flow;
pub mod format_1;
pub mod limits;
pub mod log;
pub mod message;
pub mod placeholder;
pub mod spans;
pub mod subjects;
pub mod units;
pub mod upgrade;
pub mod wire;

mod call;
mod deadline;
mod ids;
mod inputs;
mod job;
mod policy;
mod resources;
mod result;
mod room_forecast;
mod task;
mod time;

pub use call::{Call, Function, Pool, PoolId};
pub use deadline::{Deadline, Sensitivity};
pub use ids::{AttemptId, Epoch, JobId, ModelVersion, NodeId, Position, RunId, TaskId};
pub use inputs::{Input, Inputs, Value};
pub use job::{Body, Command, JobOptions, JobSpec, SentFile, Template, Vertex};
pub use policy::{Policy, Strategy};
pub use resources::{GPUS, Resources};
pub use result::{ActionKind, Artifact, Ending, Exit, Output, Step, Stream, TaskResult};
pub use room_forecast::RoomForecast;
pub use task::{Attempt, Launch, Run, Task, TaskBatch};
pub use time::{Time, Timing};
