//! Telling the cluster which long values this client still wants, and which it has done with.

use std::mem;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use dunlin_protocol::api::Release;
use dunlin_protocol::{ObjectId, TaskId, Timing, limits};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::call::{Call, Returned, Stage, State};
use crate::client::Client;

/// Releases gather for this long, because each request costs the controller a synced write.
const GATHERING_TIME: Duration = Duration::from_millis(20);
const FLUSH_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Keeper {
    /// The values that were put, and those that were left in the cluster.
    watched: Mutex<Vec<Weak<Call>>>,
    released: Mutex<Vec<TaskId>>,
    has_released: Notify,
    sending: tokio::sync::Mutex<()>,
}

impl Keeper {
    pub fn watch(&self, call: &Arc<Call>) {
        self.watched.lock().expect("no holder panics").push(Arc::downgrade(call));
    }

    /// To be called after any change to a call that may leave its value unwanted.
    pub fn review(&self, state: &mut State) {
        let is_only_there = matches!(state.stage, Stage::Remote(_));
        if state.consumers == 0 && (state.references == 0 || !is_only_there) {
            self.release(state);
        }
    }

    pub fn release(&self, state: &mut State) {
        if mem::take(&mut state.is_unreleased) {
            self.released.lock().expect("no holder panics").extend(state.task);
            self.has_released.notify_one();
        }
    }

    /// The calls that the caller still refers to, and whose values are only in the cluster.
    pub fn remote(&self) -> Vec<Arc<Call>> {
        let is_remote = |call: &Arc<Call>| {
            matches!(*call.state(), State { stage: Stage::Remote(_), references: 1.., .. })
        };
        self.live().into_iter().filter(is_remote).collect()
    }

    /// This never returns. If a request fails, the cluster only keeps a value for longer, or has to be
    /// given it again.
    pub async fn run(&self, client: &Client) {
        let releasing = async {
            loop {
                self.has_released.notified().await;
                sleep(GATHERING_TIME).await;
                self.send_releases(client).await;
            }
        };
        let renewing = async {
            loop {
                sleep(Timing::KEEP_RENEWAL).await;
                let wanted: Vec<_> =
                    self.live().iter().filter_map(|call| wanted_object(call)).collect();
                let _ = client.objects().transfers().keep(&wanted, false).await;
            }
        };
        tokio::join!(releasing, renewing);
    }

    /// Releases every value, for a client that is about to exit.
    pub async fn release_all(&self, client: &Client) {
        for call in self.remote() {
            self.release(&mut call.state());
        }
        self.flush(client).await;
    }

    /// For a client that is closing, and must not wait long for a cluster that is gone.
    pub async fn flush(&self, client: &Client) {
        let _ = timeout(FLUSH_TIME, self.send_releases(client)).await;
    }

    async fn send_releases(&self, client: &Client) {
        // Whoever comes second must not return while the first one's request is still under way.
        let _turn = self.sending.lock().await;
        let released = mem::take(&mut *self.released.lock().expect("no holder panics"));
        for tasks in released.chunks(limits::OBJECTS_PER_REQUEST) {
            let _ = client
                .request(&Release { tasks: tasks.iter().map(|it| (*it).into()).collect() })
                .await;
        }
    }

    fn live(&self) -> Vec<Arc<Call>> {
        let mut watched = self.watched.lock().expect("no holder panics");
        watched.retain(|call| call.strong_count() > 0);
        watched.iter().filter_map(Weak::upgrade).collect()
    }
}

fn wanted_object(call: &Call) -> Option<ObjectId> {
    match &*call.state() {
        State { references: 0, .. } => None,
        State { stage: Stage::Remote(object), .. } => Some(*object),
        State { stage: Stage::Here(Returned::Object(object)), task: None, .. } => Some(object.id()),
        _ => None,
    }
}
