//! The market: what home and each site have room for, and so what each bids for a task.
//!
//! It is surveyed afresh for each review, and then changes as the broker books tasks. Times are in seconds
//! from the survey.

use std::time::Duration;

use dunlin_policy::Forecast;
use dunlin_protocol::api::Copies;
use dunlin_protocol::sites::{Offer, SiteTag};
use dunlin_protocol::{ObjectId, Time};
use rustc_hash::FxHashMap;

use super::lot::Lot;
use super::offer::{Capacity, cpus_taken};
use super::plan::{Auction, Bid};
use super::roster::Roster;
use super::speeds::HOME;
use super::timeline::{Timeline, Turn};

/// What storing a part at both ends, and then its results, adds to each way over a link.
const HANDLING: f64 = 0.004;
/// How many round trips it takes to put objects at a site, besides the time for their bytes.
const UPLOAD_TRIPS: f64 = 3.0;
/// A site is given what it should start within this time, or within a few round trips if that is longer.
const HORIZON_MIN: f64 = 0.25;
const HORIZON_TRIPS: f64 = 6.0;

#[derive(Debug, Default)]
pub(super) struct Market {
    pub surveyed: Time,
    /// Home is the first.
    pub venues: Vec<Venue>,
    /// Jobs that stay at home are waiting there.
    pub has_rivals_at_home: bool,
    /// When each object that this review has booked a transfer for should be at a venue.
    arrivals: FxHashMap<(ObjectId, SiteTag), f64>,
}

/// Home, or a site that may be given work.
#[derive(Debug)]
pub(super) struct Venue {
    pub site: SiteTag,
    pub offer: Offer,
    pub timeline: Timeline,
    /// The CPUs that the tasks which are there, or are queued for it, need in all.
    pub load: f64,
    price: f64,
    round_trip: f64,
    bandwidth: f64,
    /// When its link is free in each direction.
    outward: f64,
    homeward: f64,
}

/// Where an object is.
#[derive(Clone, Debug)]
pub(super) struct Whereabouts {
    pub object: ObjectId,
    pub home: Copies,
    /// The site at which it was made, if that still has it.
    pub maker: Option<SiteTag>,
}

impl Venue {
    pub fn is_home(&self) -> bool {
        self.site == HOME
    }

    /// Whether it gets more nodes when tasks wait there.
    pub fn can_grow(&self) -> bool {
        !self.offer.notice.is_zero()
    }

    /// How far ahead of their starts it is given tasks.
    pub fn horizon(&self) -> f64 {
        HORIZON_MIN.max(HORIZON_TRIPS * self.round_trip) + 2.0 * self.offer.notice.as_secs_f64()
    }

    /// How long a message takes to reach it, and to be acted on.
    pub fn latency(&self) -> f64 {
        if self.is_home() { 0.0 } else { self.round_trip / 2.0 + HANDLING }
    }

    /// How long its link is booked for, in the direction of the site.
    pub fn link_queue(&self) -> f64 {
        self.outward
    }

    fn time_for(&self, bytes: f64) -> f64 {
        bytes / self.bandwidth
    }
}

impl Market {
    pub fn survey(capacity: &Capacity<'_>, sites: &Roster) -> Self {
        let (now, (home, has_rivals_at_home)) = (capacity.now, capacity.offer_at_home());
        let venue = |site, offer: Offer, age: Duration| {
            let timeline = Timeline::new(&offer.room, age.as_secs_f64());
            let busy = offer.room.iter().filter(|(at, _)| *at > 0.0).map(|(_, cpus)| cpus);
            let (load, bandwidth) = (busy.sum(), f64::INFINITY);
            Venue {
                site,
                offer,
                timeline,
                load,
                price: 0.0,
                round_trip: 0.0,
                bandwidth,
                outward: 0.0,
                homeward: 0.0,
            }
        };
        let others = sites.iter().filter_map(|site| {
            let (offer, age) = site.offer(now)?;
            Some(Venue {
                price: site.known.spec.price,
                round_trip: site.round_trip(),
                bandwidth: site.bandwidth(),
                outward: (site.outward_until - now).as_secs_f64(),
                homeward: (site.homeward_until - now).as_secs_f64(),
                ..venue(site.tag(), offer.clone(), age)
            })
        });
        let mut venues = vec![venue(HOME, home, Duration::ZERO)];
        venues.extend(others);
        Self { surveyed: now, venues, has_rivals_at_home, arrivals: FxHashMap::default() }
    }

    pub fn venue_of(&self, site: SiteTag) -> Option<usize> {
        self.venues.iter().position(|venue| venue.site == site)
    }

    pub fn seconds(&self, time: Time) -> f64 {
        (time - self.surveyed).as_secs_f64() - (self.surveyed - time).as_secs_f64()
    }

    pub fn time(&self, seconds: f64) -> Time {
        self.surveyed + Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
    }

    /// Returns `None` if the task fits no node there.
    pub fn bid(&self, venue: usize, lot: &Lot, sites: &Roster, now: Time) -> Option<Bid> {
        let place = &self.venues[venue];
        let Lot { template, made, .. } = lot;
        let cpus = match (place.is_home(), lot.is_for_one_node) {
            (true, true) => template.needs.cpus().min(place.timeline.cpus()).max(1e-3),
            _ => cpus_taken(&place.offer, &template.needs, template.nodes())?,
        };
        let Forecast { mean, deviation } = lot.usual;
        let factor = lot.factors[venue];
        let slots = f64::from(place.timeline.slots(cpus));
        // However many CPUs it has, a site runs tasks no faster than its link carries their data.
        let on_link =
            slots * place.time_for(lot.own_bytes.max(made.returned)) * f64::from(lot.is_many);
        let arrivals =
            self.transfers(venue, lot, sites).into_iter().map(|transfer| transfer.arrival);
        let ready = arrivals.fold(self.seconds(now), f64::max) + place.latency();
        let wanted_elsewhere = made.returned + lot.share_leaving * made.left;
        Some(Bid {
            venue,
            turn: Turn { cpus, run: (mean * factor).max(on_link), ready },
            back: place.latency() + place.time_for(wanted_elsewhere) + deviation * factor,
            toll: 0.0,
            run: mean * factor,
            deviation: deviation * factor,
            rate: place.price * template.needs.cpus() * f64::from(template.nodes()) / 3600.0,
        })
        .filter(|_| slots > 0.0)
    }

    pub fn auction(&self, bids: &[Bid], count: u32) -> Auction<'_> {
        Auction::new(
            bids.iter().map(|bid| (*bid, &self.venues[bid.venue].timeline)).collect(),
            count,
        )
    }

    pub fn finish(&self, bid: &Bid) -> f64 {
        bid.finish(&self.venues[bid.venue].timeline)
    }

    /// Books so many tasks, and the transfers for the first. Returns when they should all be over.
    pub fn book(&mut self, bid: &Bid, count: u32, lot: &Lot, sites: &Roster) -> f64 {
        for Transfer { object, from, at_home, arrival } in self.transfers(bid.venue, lot, sites) {
            if let Some(from) = from {
                self.venues[from].homeward = at_home;
                self.arrivals.insert((object, HOME), at_home);
            }
            let venue = &mut self.venues[bid.venue];
            if self.arrivals.insert((object, venue.site), arrival).is_none() && !venue.is_home() {
                venue.outward = venue.outward.max(arrival - UPLOAD_TRIPS * venue.round_trip);
            }
        }
        let venue = &mut self.venues[bid.venue];
        venue.load += f64::from(count) * bid.turn.cpus;
        venue.timeline.book(count, bid.turn) + bid.back
    }

    /// The inputs that are not at a venue yet. One from another site comes by way of home.
    fn transfers(&self, venue: usize, lot: &Lot, sites: &Roster) -> Vec<Transfer> {
        let place = &self.venues[venue];
        let mut homeward = Vec::from_iter(self.venues.iter().map(|venue| venue.homeward));
        let mut outward = place.outward;
        let mut transfers = Vec::new();
        for &Whereabouts { object, home, maker } in &lot.inputs {
            let sent = sites.get(place.site).and_then(|site| site.sent.get(&object));
            let known = sent
                .map(|at| self.seconds(*at))
                .or(self.arrivals.get(&(object, place.site)).copied());
            let mut transfer =
                Transfer { object, from: None, at_home: 0.0, arrival: known.unwrap_or(0.0) };
            if known.is_none() && maker != Some(place.site) {
                let from =
                    maker.filter(|_| home == Copies::None).and_then(|site| self.venue_of(site));
                if let Some(at) = self.arrivals.get(&(object, HOME)) {
                    transfer.at_home = *at;
                } else if let Some(from) = from {
                    let source = &self.venues[from];
                    homeward[from] += source.time_for(object.length() as f64);
                    (transfer.from, transfer.at_home) = (Some(from), homeward[from]);
                }
                let at_home =
                    transfer.at_home + from.map_or(0.0, |it| 2.0 * self.venues[it].round_trip);
                outward = outward.max(at_home) + place.time_for(object.length() as f64);
                transfer.arrival = outward + UPLOAD_TRIPS * place.round_trip;
            }
            if known.is_some_and(|at| at <= 0.0) || maker == Some(place.site) {
                continue;
            }
            transfers.push(transfer);
        }
        transfers
    }
}

struct Transfer {
    object: ObjectId,
    /// The venue from which it must first be brought home, and when it will have been.
    from: Option<usize>,
    at_home: f64,
    arrival: f64,
}
