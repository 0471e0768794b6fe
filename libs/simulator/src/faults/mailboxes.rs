//! Where the replies to the requests of processes wait to be read.

use std::collections::BTreeMap;

use dunlin_backlog::Reply;
use dunlin_protocol::api::ApiError;

use super::environment::Environment;
use super::event::FaultEvent;
use super::ids::{ProcessId, RequestId};

/// Keeps only the first reply to each request, since a request may be sent and answered many times.
#[derive(Default)]
pub(super) struct Mailboxes {
    open: BTreeMap<RequestId, Option<Result<Reply, ApiError>>>,
    requests: u64,
}

impl Mailboxes {
    pub fn open(&mut self, process: ProcessId) -> RequestId {
        self.requests += 1;
        let request = RequestId { process, serial: self.requests };
        self.open.insert(request, None);
        request
    }

    pub fn deliver(
        &mut self,
        to: RequestId,
        reply: Result<Reply, ApiError>,
        env: &mut Environment,
    ) {
        if let Some(mailbox @ None) = self.open.get_mut(&to) {
            *mailbox = Some(reply);
            env.at(env.now(), FaultEvent::Wake(to.process));
        }
    }

    /// Closes the mailbox if it has a reply.
    pub fn take(&mut self, request: RequestId) -> Option<Result<Reply, ApiError>> {
        let reply = self.open.get_mut(&request)?.take()?;
        self.open.remove(&request);
        Some(reply)
    }
}
