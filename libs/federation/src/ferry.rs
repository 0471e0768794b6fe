//! Moves objects between the durable stores of the origin and of one site. Each crosses once, however many
//! parts want it, and they cross in the order in which they were wanted.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use dunlin_protocol::api::{ApiError, Copies, KeepObjects};
use dunlin_protocol::{ObjectId, Timing, limits};
use futures_util::future::try_join_all;
use tokio::sync::{OnceCell, Semaphore};

use crate::host::{Cluster, Host, while_running};
use crate::meter::{Meter, Way};

/// Objects cross side by side until they come to this many bytes. A small one counts for the second.
const CROSSING_BYTES: u32 = 4 << 20;
const SMALL_BYTES: u32 = 128 << 10;

pub(crate) type Copy<H> = <<H as Host>::Cluster as Cluster>::Copy;

/// The objects that the gateway has made itself.
pub(crate) type Made<H> = BTreeMap<ObjectId, Copy<H>>;

pub(crate) struct Ferry<'a, H: Host> {
    host: &'a H,
    site: &'a H::Cluster,
    meter: RefCell<Meter>,
    gates: [Semaphore; 2],
    crossings: RefCell<BTreeMap<(ObjectId, Way), Weak<Arrival>>>,
}

/// The cell of an object that is on its way. It is filled when the object has arrived.
type Arrival = OnceCell<()>;

/// A crossing that could not be made.
pub(crate) struct Stranded {
    /// It is `None` if the failure was not that of one object.
    pub object: Option<ObjectId>,
    pub error: ApiError,
}

/// Keeps the meter right however a crossing ends.
struct Crossing<'f, 'a, H: Host> {
    ferry: &'f Ferry<'a, H>,
    way: Way,
    queued: u64,
    /// It is set once the link is in use, and is then how many bytes have crossed.
    carried: Option<u64>,
}

impl<'a, H: Host> Ferry<'a, H> {
    pub fn new(host: &'a H, site: &'a H::Cluster) -> Self {
        let gates = [(); 2].map(|()| Semaphore::new(CROSSING_BYTES as usize));
        Self { host, site, meter: RefCell::default(), gates, crossings: RefCell::default() }
    }

    pub fn meter(&self) -> RefMut<'_, Meter> {
        self.meter.borrow_mut()
    }

    /// Has the far end store those of these objects that it lacks, and keeps them all there until `then` is done.
    pub async fn carry_then<T>(
        &self,
        way: Way,
        mut objects: Vec<ObjectId>,
        made: &Made<H>,
        then: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, Stranded> {
        objects.sort_unstable();
        objects.dedup();
        let keeping = async {
            loop {
                self.host.sleep(Timing::KEEP_RENEWAL).await;
                // If there is no answer, the work finds that out too.
                let _ = self.keep(way, &objects).await;
            }
        };
        let work = async {
            // An object may arrive for another part while the far end's answer is on its way.
            let arrivals = Vec::from_iter(objects.iter().map(|object| self.arrival(way, *object)));
            let copies = self.keep(way, &objects).await?;
            let missing =
                objects.iter().zip(arrivals).zip(copies).filter(|(_, copies)| match way {
                    Way::Outward => *copies == Copies::None,
                    Way::Homeward => *copies != Copies::Store,
                });
            try_join_all(missing.map(|((object, arrival), _)| {
                self.carry_once(way, *object, arrival, made.get(object))
            }))
            .await?;
            Ok(then.await?)
        };
        let outcome = while_running(keeping, work).await;
        self.crossings.borrow_mut().retain(|_, arrival| arrival.strong_count() > 0);
        outcome
    }

    async fn keep(&self, way: Way, objects: &[ObjectId]) -> Result<Vec<Copies>, ApiError> {
        let to = if way == Way::Outward { self.site } else { self.host.origin() };
        let mut copies = Vec::new();
        for objects in objects.chunks(limits::OBJECTS_PER_REQUEST) {
            copies.extend(
                to.ask(&KeepObjects { objects: objects.into(), for_one_job: true }).await?.copies,
            );
        }
        Ok(copies)
    }

    fn arrival(&self, way: Way, object: ObjectId) -> Rc<Arrival> {
        let mut crossings = self.crossings.borrow_mut();
        let shared = crossings.entry((object, way)).or_default();
        let arrival = shared.upgrade().filter(|it| !it.initialized()).unwrap_or_default();
        *shared = Rc::downgrade(&arrival);
        arrival
    }

    async fn carry_once(
        &self,
        way: Way,
        object: ObjectId,
        arrival: Rc<Arrival>,
        made: Option<&Copy<H>>,
    ) -> Result<(), Stranded> {
        let outcome = arrival.get_or_try_init(|| self.carry(way, object, made)).await.copied();
        outcome.map_err(|error| Stranded { object: Some(object), error })
    }

    async fn carry(
        &self,
        way: Way,
        object: ObjectId,
        made: Option<&Copy<H>>,
    ) -> Result<(), ApiError> {
        let origin = self.host.origin();
        let mut crossing = Crossing::queue(self, way, object.length());
        match (way, made) {
            (Way::Outward, Some(copy)) => crossing.make(self.site.store(object, copy)).await,
            (Way::Outward, None) => {
                let copy = origin.fetch(object).await?;
                crossing.make(self.site.store(object, &copy)).await
            }
            (Way::Homeward, _) => {
                let copy = crossing.make(self.site.fetch(object)).await?;
                drop(crossing);
                origin.store(object, &copy).await
            }
        }
    }
}

impl<'f, 'a, H: Host> Crossing<'f, 'a, H> {
    fn queue(ferry: &'f Ferry<'a, H>, way: Way, bytes: u64) -> Self {
        *ferry.meter().queued(way) += bytes;
        Self { ferry, way, queued: bytes, carried: None }
    }

    async fn make<T>(
        &mut self,
        transfer: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        let weight = self.queued.clamp(SMALL_BYTES.into(), (CROSSING_BYTES / 2).into()) as u32;
        let _turn = self.ferry.gates[self.way as usize].acquire_many(weight).await;
        self.ferry.meter().begin(self.way, self.ferry.host.now());
        self.carried = Some(0);
        transfer.await.inspect(|_| self.carried = Some(self.queued))
    }
}

impl<H: Host> Drop for Crossing<'_, '_, H> {
    fn drop(&mut self) {
        let mut meter = self.ferry.meter();
        *meter.queued(self.way) -= self.queued;
        if let Some(bytes) = self.carried {
            meter.end(self.way, bytes, self.ferry.host.now());
        }
    }
}

impl From<ApiError> for Stranded {
    fn from(error: ApiError) -> Self {
        Self { object: None, error }
    }
}
