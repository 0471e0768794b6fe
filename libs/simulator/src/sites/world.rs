//! Routes events between the clusters, their links and the gateway.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use dunlin_backlog::{self as backlog, ObjectRequest, Query, Request, Settings, SiteRequest};
use dunlin_policy::{Random, Seed};
use dunlin_protocol::api::{ApiError, Encoding, ErrorCode, OutputPage, SiteSpec};
use dunlin_protocol::units::Span;
use dunlin_protocol::{ObjectId, Time, subjects};
use tokio::sync::oneshot;

use super::cluster::{Cluster, DELAY, Local, Shared};
use super::federation::Site;
use super::gateway::{Answer, Call, Gateway};
use super::judge::Judge;
use super::link::{Link, Way};
use crate::agenda::Agenda;

/// How long the gateway waits for an answer, beyond the longest that a controller holds a request.
const PATIENCE: Duration = Duration::from_secs(7);
/// The time in which the clusters form, and the origin hears from each site.
const FORMING: Duration = Duration::from_secs(5);

/// Whom a reply is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Caller {
    /// The gateway's call with this number, to this cluster.
    Gateway(u64, usize),
    /// A task that wants this object.
    Input(ObjectId),
    /// A user of the origin. The number is theirs to choose.
    User(usize),
}

#[expect(clippy::large_enum_variant, reason = "most events are of the large kind")]
pub(super) enum Event {
    In(usize, Local),
    /// The gateway's call with this number reaches a cluster, having been sent at this time.
    Arrived(u64, Call, Time),
    Answered(u64, Answer),
    GivenUp(u64),
}

pub(super) struct World {
    pub shared: Shared,
    pub clusters: Vec<Cluster>,
    /// One for each cluster. The origin's is within one machine.
    pub links: Vec<Link>,
    pub gateway: Option<Gateway>,
    /// The latest reply to each user.
    pub replies: BTreeMap<usize, Answer>,
    calls: BTreeMap<u64, oneshot::Sender<Answer>>,
    next_call: u64,
    random: Random,
}

impl World {
    /// The first of the sites is the origin. It returns once the others have been added, each under its index.
    pub fn new(sites: &[Site], settings: &Settings, lease: Duration, seed: Seed) -> Self {
        let judge = Judge::new(sites.len(), lease);
        let mut shared =
            Shared { agenda: Agenda::new(), tasks: Vec::new(), judge, replies: Vec::new() };
        let cluster = |(index, site): (usize, &Site)| {
            Cluster::new(index, *site, settings.clone(), seed, &mut shared)
        };
        let link = |(index, site): (usize, &Site)| match index {
            0 => Link::new(2 * DELAY, f64::INFINITY),
            _ => Link::new(site.round_trip, site.bandwidth),
        };
        let mut world = Self {
            clusters: sites.iter().enumerate().map(cluster).collect(),
            links: sites.iter().enumerate().map(link).collect(),
            shared,
            gateway: Some(Gateway::start()),
            replies: BTreeMap::new(),
            calls: BTreeMap::new(),
            next_call: 0,
            random: seed.stream("links"),
        };
        for (index, site) in sites.iter().enumerate().skip(1) {
            let (name, settings) = (index.to_string(), index.to_string());
            let spec = SiteSpec {
                name,
                settings,
                price: site.price,
                lease: Span(lease),
                ..SiteSpec::default()
            };
            world.ask(usize::MAX, Request::Sites(SiteRequest::Add(spec.into())));
        }
        world.run_until(Time::ZERO + FORMING, |_| false);
        world
    }

    pub fn now(&self) -> Time {
        self.shared.agenda.now()
    }

    /// Makes a request of the origin. It is lost if that has no controller.
    pub fn ask(&mut self, user: usize, request: Request) {
        self.clusters[0].tell_controller(
            backlog::Event::Request(Caller::User(user), request),
            &mut self.shared,
        );
    }

    /// Stops at this time, or sooner if `is_done`.
    pub fn run_until(&mut self, limit: Time, is_done: impl Fn(&Self) -> bool) {
        loop {
            self.pass_mail();
            if is_done(self) {
                return;
            }
            match self.shared.agenda.advance_before(limit) {
                None => return,
                Some(Event::In(cluster, event)) => {
                    self.clusters[cluster].handle(event, &mut self.shared)
                }
                Some(Event::Arrived(number, call, sent)) => self.serve(number, call, sent),
                Some(Event::Answered(number, answer)) => {
                    _ = self.calls.remove(&number).map(|sender| sender.send(answer))
                }
                Some(Event::GivenUp(number)) => _ = self.calls.remove(&number),
            }
        }
    }

    fn pass_mail(&mut self) {
        let now = self.now();
        for (caller, answer) in std::mem::take(&mut self.shared.replies) {
            match caller {
                Caller::Gateway(number, cluster) => self.answer(number, cluster, answer),
                Caller::User(user) => _ = self.replies.insert(user, answer),
                Caller::Input(_) => {}
            }
        }
        for (call, sender) in
            self.gateway.as_mut().map(|gateway| gateway.run(now)).unwrap_or_default()
        {
            self.next_call += 1;
            let (number, agenda) = (self.next_call, &mut self.shared.agenda);
            self.calls.insert(number, sender);
            match &call {
                Call::Sleep(time) => {
                    agenda.at(now + *time, Event::Answered(number, Ok(Bytes::new())))
                }
                &Call::Move { cluster, way, object } => {
                    agenda.at(
                        self.links[cluster].carry(way, object.length(), now),
                        Event::Arrived(number, call, now),
                    );
                }
                Call::Ask { cluster, payload, .. } => {
                    for at in self.links[*cluster].arrivals(payload.len(), now, &mut self.random) {
                        agenda.at(at, Event::Arrived(number, call.clone(), now));
                    }
                    agenda.at(now + PATIENCE, Event::GivenUp(number));
                }
            }
        }
    }

    fn answer(&mut self, number: u64, cluster: usize, answer: Answer) {
        let bytes = answer.as_ref().map_or(0, Bytes::len);
        for at in self.links[cluster].arrivals(bytes, self.now(), &mut self.random) {
            self.shared.agenda.at(at, Event::Answered(number, answer.clone()));
        }
    }

    fn serve(&mut self, number: u64, call: Call, sent: Time) {
        let (now, Self { clusters, shared, .. }) = (self.now(), &mut *self);
        match call {
            Call::Sleep(_) => unreachable!("a sleep goes nowhere"),
            Call::Move { cluster, way, object } => {
                let answer = match way {
                    _ if !clusters[cluster].has_controller() => {
                        Err(ErrorCode::Unavailable.because("no controller answers"))
                    }
                    Way::Homeward if !clusters[cluster].has_stored(object) => {
                        Err(ErrorCode::Expired.because("it is gone"))
                    }
                    _ => Ok(Bytes::new()),
                };
                if answer.is_ok() {
                    shared.judge.on_crossing(cluster, way, object);
                    if way == Way::Outward {
                        clusters[cluster].put_in_store(object, shared);
                    }
                }
                shared.agenda.at(now, Event::Answered(number, answer));
            }
            // The tasks print nothing.
            Call::Ask { cluster, subject: subjects::OUTPUT, .. } => self.answer(
                number,
                cluster,
                Ok(Encoding::MessagePack.encode(&OutputPage::default())),
            ),
            Call::Ask { cluster, subject, payload } if clusters[cluster].has_controller() => {
                match decode(subject, &payload) {
                    Ok(request) => {
                        shared.judge.on_request(cluster, &request, sent, now);
                        clusters[cluster].tell_controller(
                            backlog::Event::Request(Caller::Gateway(number, cluster), request),
                            shared,
                        );
                    }
                    Err(error) => panic!("the gateway has made a bad request: {error}"),
                }
            }
            Call::Ask { .. } => {}
        }
    }
}

fn decode(subject: &str, payload: &[u8]) -> Result<Request, ApiError> {
    let encoding = Encoding::MessagePack;
    Ok(match subject {
        subjects::OBJECT_FIND => Request::Objects(ObjectRequest::Find(encoding.decode(payload)?)),
        subjects::OBJECT_KEEP => Request::Objects(ObjectRequest::Keep(encoding.decode(payload)?)),
        subjects::PRODUCTS => Request::Query(Query::Products(encoding.decode(payload)?)),
        _ => Request::of_gateway(subject, encoding, payload)?
            .expect("the gateway makes no other request"),
    })
}
