//! All that the gateway does for one site.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::future::ready;
use std::rc::Rc;
use std::time::Duration;

use dunlin_protocol::ObjectId;
use dunlin_protocol::api::ErrorCode;
use dunlin_protocol::sites::{
    Link, Login, News, Packed, PartId, Renewal, Running, Shipment, SiteReport, SiteTag, TakeParts,
};
use futures_util::FutureExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use crate::carrier::Carrier;
use crate::ferry::{Ferry, Made, Stranded};
use crate::host::{Cluster, Host, drive, patiently, while_running};
use crate::meter::Way;

/// This often, the logs of this many running tasks are copied, in turn.
const FOLLOW_PERIOD: Duration = Duration::from_millis(500);
const FOLLOWED: usize = 16;
/// Only so many running tasks get a turn.
const RUNNING_MAX: usize = 16_384;

pub(crate) struct Relay<'a, H: Host> {
    pub host: &'a H,
    pub site: &'a H::Cluster,
    pub ferry: Ferry<'a, H>,
    tag: SiteTag,
    /// The origin's latest renewal, and what the site last said was running.
    renewal: RefCell<Renewal>,
    running: RefCell<Vec<Running>>,
    carriers: RefCell<BTreeMap<PartId, Rc<Carrier>>>,
    /// The objects that are being brought home, and those that the site has turned out to lack.
    pulling: RefCell<BTreeSet<ObjectId>>,
    missing: RefCell<Vec<ObjectId>>,
}

pub(crate) async fn serve(host: &impl Host, login: Login) -> Infallible {
    let site = loop {
        match host.connect(&login).await {
            Ok(site) => break site,
            Err(failure) => _ = report(host, login.site, Some(Err(failure)), Link::default()).await,
        }
    };
    let relay = Relay {
        host,
        site: &site,
        ferry: Ferry::new(host, &site),
        tag: login.site,
        renewal: RefCell::default(),
        running: RefCell::default(),
        carriers: RefCell::default(),
        pulling: RefCell::default(),
        missing: RefCell::default(),
    };
    while_running(relay.renew(), while_running(relay.follow_logs(), relay.take_parts())).await
}

/// The origin replies when the site is next to be asked.
async fn report(
    host: &impl Host,
    site: SiteTag,
    news: Option<Result<News, String>>,
    link: Link,
) -> Renewal {
    let mut report = SiteReport { site, news, link };
    let ask = async || {
        let reply = host.origin().ask(&report).await;
        // News that could not be given at once would be taken for fresher than it is.
        report.news = None;
        reply
    };
    patiently(host, ask).await.0
}

impl<H: Host> Relay<'_, H> {
    /// Whether the origin still wants any of a part's `count` tasks to run at the site.
    pub fn wants(&self, part: PartId, count: u32) -> bool {
        let renewal = self.renewal.borrow();
        !renewal.closes(part)
            && !renewal.recalls.iter().any(|it| it.part == part && it.places == (0..count))
    }

    async fn renew(&self) -> Infallible {
        let mut news = None;
        loop {
            let link = self.ferry.meter().link(self.host.now());
            let renewal = report(self.host, self.tag, news, link).await;
            self.renewal.replace(renewal.clone());
            let asked = self.host.now();
            let reply = self.site.ask(&renewal).await;
            match &reply {
                Ok(Packed(news)) => {
                    self.ferry.meter().on_round_trip(self.host.now() - asked);
                    self.running.replace(news.running.clone());
                }
                Err(_) => self.ferry.meter().on_silence(self.host.now()),
            }
            news = Some(reply.map(|Packed(news)| news).map_err(|error| error.message));
        }
    }

    async fn take_parts(&self) -> Infallible {
        let mut errands = FuturesUnordered::new();
        let mut after = PartId::default();
        loop {
            let (pulling, missing) =
                (self.pulling.borrow().iter().copied().collect(), self.missing.take());
            let request = TakeParts { site: self.tag, after, pulling, missing };
            let taking = patiently(self.host, async || self.host.origin().ask(&request).await);
            let Packed(consignment) = while_running(drive(&mut errands), taking).await;
            for shipment in consignment.parts {
                after = shipment.part.of.id;
                errands.push(self.carry(shipment).boxed_local());
            }
            for object in consignment.wanted {
                self.pulling.borrow_mut().insert(object);
                errands.push(self.pull(object).boxed_local());
            }
        }
    }

    async fn carry(&self, shipment: Shipment) {
        let carrier = Rc::new(Carrier::new(&shipment));
        self.carriers.borrow_mut().insert(carrier.id(), Rc::clone(&carrier));
        carrier.carry(shipment.part.work, self).await;
        self.carriers.borrow_mut().remove(&carrier.id());
    }

    /// If this fails, the origin asks again for as long as the object is wanted.
    async fn pull(&self, object: ObjectId) {
        match self
            .ferry
            .carry_then(Way::Homeward, vec![object], &Made::<H>::new(), ready(Ok(())))
            .await
        {
            Ok(()) => {}
            Err(Stranded { error, .. }) if error.code == ErrorCode::Expired => {
                self.missing.borrow_mut().push(object)
            }
            Err(_) => self.host.sleep(FOLLOW_PERIOD).await,
        }
        self.pulling.borrow_mut().remove(&object);
    }

    /// Only a task that was running the last time too is followed, so that short ones cost nothing.
    async fn follow_logs(&self) -> Infallible {
        let (mut before, mut last) = (BTreeSet::new(), None);
        loop {
            self.host.sleep(FOLLOW_PERIOD).await;
            let running = self.running.borrow().clone();
            let tasks = running.iter().flat_map(|it| {
                it.places.clone().take(FOLLOWED * FOLLOWED).map(|place| (it.part, place))
            });
            let now: BTreeSet<_> = tasks.take(RUNNING_MAX).collect();
            let lasting: Vec<_> = now.intersection(&before).copied().collect();
            let next = lasting.partition_point(|task| Some(*task) <= last);
            let turn = lasting[next..].iter().chain(&lasting[..next]).take(FOLLOWED);
            last = turn.clone().last().copied();
            let follow = async |&(part, place): &(PartId, u32)| {
                let carrier = self.carriers.borrow().get(&part).cloned();
                carrier?.follow_log(place, self).await;
                Some(())
            };
            join_all(turn.map(follow)).await;
            before = now;
        }
    }
}
