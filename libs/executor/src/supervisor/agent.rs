//! The supervisor's link to its agent.

use std::cell::Cell;

use tokio::sync::{mpsc, watch};

use crate::frames::{self, FrameWriter};
use crate::messages::FromSupervisor;

/// How many messages may wait to be sent. Beyond that, senders wait and tasks' pipes go unread.
const OUTBOX_MESSAGES: usize = 64;

/// Sends messages to the agent, and remembers what the agent last said about its own state.
#[derive(Debug)]
pub(crate) struct AgentLink {
    outbox: mpsc::Sender<FromSupervisor>,
    is_cut_off: Cell<bool>,
    is_spool_full: watch::Sender<bool>,
}

impl AgentLink {
    pub fn new(writer: FrameWriter) -> Self {
        let (outbox, unsent) = mpsc::channel(OUTBOX_MESSAGES);
        tokio::spawn(frames::send_all(unsent, writer));
        Self { outbox, is_cut_off: Cell::new(false), is_spool_full: watch::Sender::new(false) }
    }

    /// Waits for room to send one message, or returns `None` if the agent is gone. A caller that
    /// builds its message only afterwards loses nothing if it is cancelled while it waits.
    pub async fn reserve(&self) -> Option<mpsc::Permit<'_, FromSupervisor>> {
        self.outbox.reserve().await.ok()
    }

    /// Whether the node has lost contact with the controller.
    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off.get()
    }

    pub fn set_cut_off(&self, is_cut_off: bool) {
        self.is_cut_off.set(is_cut_off);
    }

    /// Whether the agent has run out of room for output that is waiting to be stored.
    pub fn is_spool_full(&self) -> bool {
        *self.is_spool_full.borrow()
    }

    pub fn set_spool_full(&self, is_full: bool) {
        self.is_spool_full.send_replace(is_full);
    }

    pub async fn wait_for_spool_room(&self) {
        let _ = self.is_spool_full.subscribe().wait_for(|is_full| !is_full).await;
    }
}
