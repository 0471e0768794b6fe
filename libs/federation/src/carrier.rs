//! One part's way to its site, and the way of its results back.
//!
//! Every step is safe to repeat. A part that cannot be sent, or is no longer wanted, is made void at the
//! site, because an earlier copy of it may have arrived, or may yet. So the site alone says whether a task
//! can have run.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use dunlin_protocol::api::{ApiError, ErrorCode};
use dunlin_protocol::sites::{
    CollectPart, Delivery, Packed, PartEnd, PartId, PartOf, PartPage, Refusal, Shipment,
    SubmitPart, Work, brought_home,
};
use dunlin_protocol::{Ending, Exit, JobId, Value};
use futures_util::future::{Either, select};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::ferry::{Made, Stranded};
use crate::host::{Cluster, Host, may_pass, patiently, until};
use crate::inputs;
use crate::logs::{Logs, Route};
use crate::meter::Way;
use crate::relay::Relay;

const PAUSE: Duration = Duration::from_millis(250);
/// How many tasks' logs are copied at once.
const LOGS: usize = 8;

pub(crate) struct Carrier {
    of: PartOf,
    count: u32,
    at_most_once: bool,
    /// The part's job at the site, once it is stored there.
    job: Cell<Option<JobId>>,
    logs: Logs,
}

impl Carrier {
    pub fn new(shipment: &Shipment) -> Self {
        let Shipment { part, ordinals, at_most_once } = shipment;
        let count = ordinals.end - ordinals.start;
        Self {
            of: part.of,
            count,
            at_most_once: *at_most_once,
            job: Cell::new(None),
            logs: Logs::new(shipment),
        }
    }

    pub fn id(&self) -> PartId {
        self.of.id
    }

    /// Returns once the origin has had the part's last page.
    pub async fn carry(&self, work: Option<Work>, relay: &Relay<'_, impl Host>) {
        let Ok((job, refusal)) = self.hand_over(work, relay).await else {
            return self.report_loss(relay).await;
        };
        self.job.set(Some(job));
        let mut request = CollectPart { job, part: self.of.id, from: 0, withdrawn: 0 };
        loop {
            let is_forgotten = |error: &ApiError| {
                matches!(
                    error.code,
                    ErrorCode::NotFound | ErrorCode::Expired | ErrorCode::Forbidden
                )
            };
            let collect = async || relay.site.ask(&request).await;
            let Ok(Packed(page)) = until(relay.host, is_forgotten, collect).await else {
                return self.report_loss(relay).await;
            };
            let withdrawn = page.withdrawn.iter().map(ExactSizeIterator::len).sum();
            let (next, is_last) = (page.next, page.end.is_some());
            if is_last || withdrawn > request.withdrawn || !page.results.is_empty() {
                self.deliver(self.delivery(page, refusal.clone()), job, relay).await;
            }
            if is_last {
                return;
            }
            // A site answers at once about a part that it has cancelled, while the tasks are still ending.
            if next == request.from && !relay.wants(self.of.id, self.count) {
                relay.host.sleep(PAUSE).await;
            }
            request = CollectPart { from: next, withdrawn, ..request };
        }
    }

    /// Copies what a running task has written. If that fails, it is copied with the task's result.
    pub async fn follow_log(&self, place: u32, relay: &Relay<'_, impl Host>) {
        if let Some(job) = self.job.get() {
            let _ = self
                .logs
                .follow(place, &Route { site: relay.site, job, origin: relay.host.origin() })
                .await;
        }
    }

    fn delivery(&self, page: PartPage, refusal: Option<Refusal>) -> Delivery {
        Delivery { site: self.of.origin, part: self.of.id, page, refusal }
    }

    async fn report_loss(&self, relay: &Relay<'_, impl Host>) {
        let page = PartPage { end: Some(PartEnd::Lost), ..PartPage::default() };
        let delivery = self.delivery(page, None);
        patiently(relay.host, async || relay.host.origin().ask(&delivery).await).await;
    }

    /// Fails if the site can no longer tell whether it has had the part.
    async fn hand_over(
        &self,
        work: Option<Work>,
        relay: &Relay<'_, impl Host>,
    ) -> Result<(JobId, Option<Refusal>), ApiError> {
        let unwanted = async {
            relay.host.sleep(PAUSE).await;
            while relay.wants(self.of.id, self.count) {
                relay.host.sleep(PAUSE).await;
            }
        };
        let mut refusal = None;
        if let Some(work) = work {
            match select(pin!(self.send(work, relay)), pin!(unwanted)).await {
                Either::Left((Ok(job), _)) => return Ok((job, None)),
                Either::Left((Err(cause), _)) => refusal = Some(cause),
                Either::Right(_) => {}
            }
        }
        let void = SubmitPart { of: self.of, work: None };
        let is_forgotten = |error: &ApiError| error.code == ErrorCode::Expired;
        let stored = until(relay.host, is_forgotten, async || relay.site.ask(&void).await).await?;
        Ok((stored.job().0, refusal))
    }

    async fn send(&self, mut work: Work, relay: &Relay<'_, impl Host>) -> Result<JobId, Refusal> {
        let made = inputs::complete(&mut work, relay.host).await?;
        let objects: Vec<_> = work.values().flat_map(Value::objects).collect();
        let part = SubmitPart { of: self.of, work: Some(work) };
        // Most parts name only objects that the site has already, which saves asking it first.
        let mut outcome = relay.site.ask(&part).await.map_err(Stranded::from);
        loop {
            match outcome {
                Ok(submitted) => return Ok(submitted.job().0),
                Err(Stranded { object: None, error })
                    if error.code == ErrorCode::NotFound && !objects.is_empty() => {}
                Err(Stranded { error, .. }) if may_pass(&error) => relay.host.sleep(PAUSE).await,
                Err(Stranded { object: Some(object), error })
                    if error.code == ErrorCode::Expired =>
                {
                    return Err(inputs::lacking(
                        object,
                        part.work.as_ref().expect("it was just given"),
                    ));
                }
                Err(Stranded { error, .. }) => return Err(Refusal::Declined(error.message)),
            }
            outcome = relay
                .ferry
                .carry_then(Way::Outward, objects.clone(), &made, relay.site.ask(&part))
                .await;
        }
    }

    async fn deliver<H: Host>(&self, mut delivery: Delivery, job: JobId, relay: &Relay<'_, H>) {
        let origin = relay.host.origin();
        let route = Route { site: relay.site, job, origin };
        let copy_logs = async || {
            let results = stream::iter(&delivery.page.results).map(Ok);
            results.try_for_each_concurrent(LOGS, |result| self.logs.finish(result, &route)).await
        };
        let _ = until(relay.host, |error| !may_pass(error), copy_logs).await;
        loop {
            let objects = delivery
                .page
                .results
                .iter()
                .flat_map(|it| brought_home(&it.exit, self.at_most_once));
            match relay
                .ferry
                .carry_then(
                    Way::Homeward,
                    objects.collect(),
                    &Made::<H>::new(),
                    origin.ask(&delivery),
                )
                .await
            {
                Ok(_) => return,
                Err(Stranded { object: Some(object), error }) if !may_pass(&error) => {
                    let exits = delivery.page.results.iter_mut().map(|result| &mut result.exit);
                    for exit in exits.filter(|exit| exit.objects().any(|other| other == object)) {
                        let ending = match error.code {
                            ErrorCode::Expired => Ending::Lost,
                            _ => Ending::Incomplete(format!(
                                "what it made could not be brought home: {error}"
                            )),
                        };
                        *exit = Exit { ran: exit.ran, ..Exit::without_running(ending) };
                    }
                }
                Err(_) => relay.host.sleep(PAUSE).await,
            }
        }
    }
}
