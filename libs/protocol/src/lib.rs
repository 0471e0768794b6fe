//! The types that every part of Dunlin shares. Nothing here does I/O.
//!
//! Clients use the requests in [`api`]. Services send each other what is in [`message`], in the
//! encoding of [`wire`]. The types at the top of the crate describe jobs, tasks and results.

pub mod api;
pub mod evidence;
pub mod flow;
pub mod format_1;
pub mod limits;
pub mod log;
pub mod message;
pub mod os_text;
pub mod placeholder;
pub mod sites;
pub mod spans;
pub mod subjects;
pub mod units;
pub mod upgrade;
pub mod users;
pub mod wire;

mod blob;
mod call;
mod command;
mod counters;
mod deadline;
mod display;
mod gang;
mod ids;
mod inputs;
mod job;
mod job_options;
mod object;
mod policy;
mod resources;
mod result;
mod room_forecast;
mod speed;
mod streak;
mod task;
mod template;
mod tenure;
mod time;
mod timetable;
mod usage;
mod value;

pub use call::{Call, Function, Pool, PoolId};
pub use command::{Command, FetchedFiles, InputFiles, Redirects, SentFile};
pub use deadline::{Deadline, Sensitivity};
pub use gang::Seat;
pub use ids::{AttemptId, Epoch, JobId, ModelVersion, NodeId, Position, RunId, TaskId};
pub use inputs::{Input, Inputs};
pub use job::{Dependency, JobSpec, Sizes, Vertex};
pub use job_options::{JobOptions, Layout, Parent, RetryCause};
pub use object::{Endpoint, HostId, ObjectHasher, ObjectId, Right, TicketKey};
pub use policy::{Policy, Strategy};
pub use resources::{GPUS, Resources};
pub use result::{
    ActionKind, Artifact, CallReport, Ending, Exit, Output, Score, Step, Stream, TaskResult,
};
pub use room_forecast::RoomForecast;
pub use speed::{CLASSES, ClassCounts, KindId, Pace, Profile};
pub use streak::Streak;
pub use task::{Attempt, HeadStart, Launch, Run, Task, TaskBatch};
pub use template::{Body, Template};
pub use tenure::{CpuTime, Length, Lifetime, Tenure};
pub use time::{Time, Timing};
pub use timetable::Timetable;
pub use usage::{Usage, UsageTotals};
pub use value::Value;
