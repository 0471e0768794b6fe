//! Runs the real gateway in virtual time. Whatever it waits for is a [`Call`], which the world answers.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use bytes::Bytes;
use dunlin_federation::{Cluster, Host};
use dunlin_protocol::api::{ApiError, Encoding, ErrorCode, FindObject, Found};
use dunlin_protocol::sites::{Exchange, Login};
use dunlin_protocol::{ObjectId, Time, subjects};
use tokio::sync::oneshot;
use tokio::task::coop::unconstrained;

use super::link::Way;

const PENDING_PAUSE: Duration = Duration::from_millis(10);

pub(super) type Answer = Result<Bytes, ApiError>;

/// Clusters are named by their indices, and the origin is 0.
#[derive(Clone, Debug)]
pub(super) enum Call {
    Sleep(Duration),
    Ask {
        cluster: usize,
        subject: &'static str,
        payload: Bytes,
    },
    /// Reads an object from a cluster's durable store, or writes it there.
    Move {
        cluster: usize,
        way: Way,
        object: ObjectId,
    },
}

pub(super) struct Gateway {
    process: Pin<Box<dyn Future<Output = ()>>>,
    mail: Rc<Mail>,
    is_woken: Arc<Flag>,
}

#[derive(Default)]
struct Mail {
    now: Cell<Time>,
    calls: RefCell<Vec<(Call, oneshot::Sender<Answer>)>>,
}

struct Flag(AtomicBool);

/// As a host, it is the one for the origin.
struct Connection {
    cluster: usize,
    mail: Rc<Mail>,
}

impl Gateway {
    pub fn start() -> Self {
        let mail = Rc::<Mail>::default();
        let host = Connection { cluster: 0, mail: Rc::clone(&mail) };
        // A runtime that the simulation is called from must have no say in when this yields.
        let process = Box::pin(unconstrained(async move { dunlin_federation::run(&host).await }));
        Self { process, mail, is_woken: Flag(true.into()).into() }
    }

    /// Lets it go on as far as it can, and returns the calls that it has made.
    pub fn run(&mut self, now: Time) -> Vec<(Call, oneshot::Sender<Answer>)> {
        self.mail.now.set(now);
        while self.is_woken.0.swap(false, Relaxed) {
            let waker = Waker::from(Arc::clone(&self.is_woken));
            assert!(
                self.process.as_mut().poll(&mut Context::from_waker(&waker)).is_pending(),
                "the gateway has ended"
            );
        }
        self.mail.calls.take()
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl Connection {
    async fn call(&self, call: Call) -> Answer {
        let (sender, answer) = oneshot::channel();
        self.mail.calls.borrow_mut().push((call, sender));
        answer.await.unwrap_or_else(|_| Err(ErrorCode::Unavailable.because("there was no answer")))
    }

    async fn request(&self, subject: &'static str, payload: Bytes) -> Answer {
        self.call(Call::Ask { cluster: self.cluster, subject, payload }).await
    }
}

impl Host for Connection {
    type Cluster = Self;

    fn origin(&self) -> &Self {
        self
    }

    async fn connect(&self, login: &Login) -> Result<Self, String> {
        Ok(Self {
            cluster: login.settings.parse().expect("it is an index"),
            mail: Rc::clone(&self.mail),
        })
    }

    fn hold(&self, _: &Bytes) -> Result<(), ApiError> {
        Ok(())
    }

    fn now(&self) -> Time {
        self.mail.now.get()
    }

    async fn sleep(&self, time: Duration) {
        let _ = self.call(Call::Sleep(time)).await;
    }
}

impl Cluster for Connection {
    type Copy = ();

    async fn ask<R: Exchange>(&self, request: &R) -> Result<R::Reply, ApiError> {
        Encoding::MessagePack.decode(&self.request(R::SUBJECT, request.encode()).await?)
    }

    async fn fetch(&self, object: ObjectId) -> Result<(), ApiError> {
        let find =
            Encoding::MessagePack.encode(&FindObject { object, failed: Vec::new(), node: None });
        loop {
            match Encoding::MessagePack
                .decode(&self.request(subjects::OBJECT_FIND, find.clone()).await?)?
            {
                Found::Lost => return Err(ErrorCode::Expired.because("there is no copy")),
                Found::Pending => self.sleep(PENDING_PAUSE).await,
                _ => {
                    return self
                        .call(Call::Move { cluster: self.cluster, way: Way::Homeward, object })
                        .await
                        .map(drop);
                }
            }
        }
    }

    async fn store(&self, object: ObjectId, (): &()) -> Result<(), ApiError> {
        self.call(Call::Move { cluster: self.cluster, way: Way::Outward, object }).await.map(drop)
    }
}
