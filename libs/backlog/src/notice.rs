//! What a controller tells its operator, through its log.

use std::fmt;

use dunlin_protocol::{JobId, Position};

/// Nodes are identified by their names.
#[derive(Debug, PartialEq)]
pub enum Notice {
    Joined(String),
    Lost(String),
    /// No node has claimed these tasks for too long, so their leases have expired.
    TakenBack {
        node: String,
        job: JobId,
        tasks: u32,
    },
    /// A task that was taken back stays with its node after all.
    Regained {
        node: String,
        job: JobId,
    },
    Damaged(Position),
    /// A site's lease has run out, or the site has been forgotten.
    PartLost {
        site: String,
        job: JobId,
        tasks: u32,
    },
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Joined(node) => write!(f, "the node {node:?} has joined"),
            Self::Lost(node) => write!(f, "the node {node:?} is lost: it has stopped answering"),
            Self::TakenBack { node, job, tasks } => write!(
                f,
                "gave up on {tasks} of job {job}'s tasks on the node {node:?}; each runs again, unless \
                 it was to run at most once or has been lost too often"
            ),
            Self::Regained { node, job } => write!(
                f,
                "the node {node:?} is back, and keeps a task of job {job}, since its attempt is further \
                 along than the one that replaced it"
            ),
            Self::PartLost { site, job, tasks } => write!(
                f,
                "gave up on {tasks} of job {job}'s tasks at the site {site:?}; each runs again, unless it \
                 was to run at most once"
            ),
            Self::Damaged(position) => write!(
                f,
                "the journal is damaged at message {position}; the controller carries on with what is \
                 intact, and trims nothing past it; see `dunlin doctor`"
            ),
        }
    }
}
