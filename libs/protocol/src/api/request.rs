//! Ties each request to its subject and to the type of its reply.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::*;
use crate::subjects;

/// A request that a client can make. It names its subject and the type of its reply.
pub trait Request: Serialize + DeserializeOwned + JsonSchema {
    const SUBJECT: &str;
    type Reply: Serialize + DeserializeOwned + JsonSchema;
}

/// Something to do for each type of request, such as writing its schema.
pub trait Visitor {
    fn visit<R: Request>(&mut self);
}

/// The reply to a request that succeeded and has nothing to report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Done {}

macro_rules! requests {
    ($($subject:ident: $request:ty => $reply:ty,)*) => {
        $(impl Request for $request {
            const SUBJECT: &str = subjects::$subject;
            type Reply = $reply;
        })*

        /// Calls `visitor` once for each type of request.
        pub fn visit_requests(visitor: &mut impl Visitor) {
            $(visitor.visit::<$request>();)*
        }

        pub const SUBJECTS: &[&str] = &[$(subjects::$subject),*];
    };
}

requests! {
    SUBMIT: Submit => Submitted,
    UPLOAD: Upload => Done,
    STATUS: GetStatus => Status,
    WAIT: Wait => Status,
    RESULTS: GetResults => Results,
    COLLECT: Collect => Collected,
    OUTPUT: GetOutput => OutputPage,
    PRODUCTS: GetProducts => Products,
    OBJECT_FIND: FindObject => Found,
    OBJECT_KEEP: KeepObjects => Kept,
    OBJECT_PEERS: GetPeers => Peers,
    OBJECT_RELEASE: Release => Done,
    PIECE_READ: ReadPiece => Piece,
    PIECE_WRITE: WritePiece => Done,
    CANCEL: Cancel => Status,
    WITHDRAW: Withdraw => Withdrawn,
    RETRY: Retry => Submitted,
    EXPLAIN: Explain => TaskView,
    JOBS: GetJobs => Jobs,
    CALLS: GetCalls => Calls,
    CALLS_CANCEL: CancelCalls => Calls,
    SCHEDULE_SET: SetSchedule => Schedules,
    SCHEDULE_LIST: GetSchedules => Schedules,
    SCHEDULE_REMOVE: RemoveSchedule => Done,
    PIPE_PUSH: Push => Pushed,
    PIPE_PULL: Pull => Pulled,
    NODES: GetNodes => Nodes,
    ACTIVITY: GetActivity => Activity,
    SETUP: GetSetup => Setup,
    NODE_SET: SetNode => Done,
    ALLOC_ADD: SourceSpec => Done,
    ALLOC_SET: SetSource => Done,
    ALLOC_LIST: GetSources => Sources,
    ALLOC_SYNC: GetErrands => Errands,
    SITE_ADD: SiteSpec => Done,
    SITE_SET: SetSite => Done,
    SITE_LIST: GetSites => Sites,
    USER_RELOAD: ReloadUsers => Done,
    GROUP_SET: SetGroup => Done,
    GROUP_LIST: GetGroups => Groups,
    POLICY_SET: SetPolicy => Done,
    POOL_SET: SetPool => Done,
    POOL_LIST: GetPools => Pools,
    POOL_REMOVE: RemovePool => Done,
    MODEL_LIST: GetModels => Models,
    MODEL_ROLLOUT: RollOut => Models,
    MODEL_ROLLBACK: RollBack => Models,
    MODEL_PIN: Pin => Models,
    MODEL_TRAIN: Train => ModelView,
    MODEL_IMPORT: Import => ModelView,
    MODEL_EXPORT: Export => Exported,
}
