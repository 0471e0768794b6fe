//! The requests that clients make, in JSON or MessagePack, and their replies.
//!
//! The doc comments of these types are published, as the descriptions in `schemas/api`.

mod allocations;
mod checks;
mod data;
mod deadlines;
mod encoding;
mod error;
mod functions;
mod groups;
mod job_ref;
mod jobs;
mod lists;
mod models;
mod nodes;
mod objects;
mod options;
mod output;
mod pipes;
mod pools;
mod request;
mod retry;
mod schedules;
mod sites;
mod submit;
mod tasks;
mod upload;
mod watching;

pub use allocations::{
    AllocationView, Errand, ErrandAction, ErrandId, ErrandOutcome, Errands, GetErrands, GetSources,
    ReloadUsers, SetSource, Sighting, SourceAction, SourceKind, SourceSpec, SourceState,
    SourceView, Sources,
};
pub use checks::check_resource_name;
pub use data::{Binary, Data, Json};
pub use deadlines::{DeadlineView, Prospect};
pub use encoding::Encoding;
pub use error::{ApiError, ErrorCode};
pub use functions::{Calls, CancelCalls, FunctionView, GetCalls};
pub use groups::{GetGroups, GroupView, Groups, SetGroup};
pub use job_ref::JobRef;
pub use jobs::{
    Cancel, Counts, Form, GetJobs, GetStatus, JobUsage, Jobs, Status, Submitted, Wait, Withdraw,
    Withdrawn,
};
pub use lists::{too_many_in_graph, too_many_listed};
pub use models::{
    Export, Exported, GetModels, Import, KindView, Learnt, ModelState, ModelView, Models,
    NodeSpeed, Pin, RollBack, RollOut, Train,
};
pub use nodes::{GetNodes, Health, NodeAction, NodeView, Nodes, SetNode, SetPolicy};
pub use objects::{
    Copies, FindObject, Found, GetPeers, GetProducts, KeepObjects, Kept, ObjectUsage, Peer, Peers,
    Piece, Product, Products, ReadPiece, Release, TaskProduct, TaskRef, WritePiece,
};
pub use options::{
    OptionSpec, OptionValue, Shape, ValueKind, parse_label, parse_name, parse_resource,
};
pub use output::{Cursor, GetOutput, OutputPage};
pub use pipes::{Packet, Pull, Pulled, Push, Pushed};
pub use pools::{GetPools, PoolView, Pools, RemovePool, SetPool};
pub use request::{Done, Request, SUBJECTS, Visitor, visit_requests};
pub use retry::Retry;
pub use schedules::{
    GetSchedules, Overlap, RemoveSchedule, ScheduleSpec, ScheduleView, Schedules, SetSchedule,
};
pub use sites::{
    GetSites, SetSite, SiteAction, SiteSpec, SiteState, SiteUse, SiteView, Sites, Spending,
};
pub use submit::{
    Attachment, GraphTask, NamedFile, NamedFiles, SHELL, Submit, WantedPath, headings, locate_image,
};
pub use tasks::{
    Collect, Collected, EarlierFailure, ExitView, Explain, Failed, GetResults, Printed, Results,
    StepView, TaskState, TaskView,
};
pub use upload::Upload;
pub use watching::{Activity, Flow, GetActivity, GetSetup, Second, Server, Setup};
