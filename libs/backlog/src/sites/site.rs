//! What an origin knows of one other site: its news, its link, and what has been sent over that.

use std::time::Duration;

use dunlin_protocol::api::{SiteState, SiteView};
use dunlin_protocol::sites::{Link, News, Offer, SiteTag, Stamp};
use dunlin_protocol::units::{Span, milliseconds};
use dunlin_protocol::{JobId, ObjectId, Time, Timing, limits};
use rustc_hash::FxHashMap;

use super::offer;
use crate::stored::KnownSite;

/// A site is given no work once its news is this old, beyond a few round trips.
const SILENCE: Duration = Duration::from_secs(3);
const GATEWAY_SILENCE: Duration = Duration::from_secs(15);
/// A link is taken to carry this many bytes a second, which is 100 Mbit, until it has been measured.
const ASSUMED_BANDWIDTH: f64 = 12e6;
/// How long a site is not asked again for a program that it has declined.
const DECLINE_TIME: Duration = Duration::from_mins(1);
/// The time after its lease in which a site stops its nodes from starting tasks.
const LEASE_MARGIN: Duration = Timing::LEASE.saturating_mul(2);
const TEXT_BYTES_MAX: usize = 1000;

#[derive(Debug)]
pub(super) struct Site {
    /// It runs ahead of the journal.
    pub known: KnownSite,
    news: Option<Heard>,
    /// No lease that the site has can count from a later time than this.
    granted: Time,
    reported: Time,
    /// Why the gateway last got no news.
    failure: Option<String>,
    link: Link,
    /// When the link should have carried all that is on its way to the site, and from it.
    pub outward_until: Time,
    pub homeward_until: Time,
    /// The objects that it has been sent, each with when it should have arrived, or was last used.
    pub sent: FxHashMap<ObjectId, Time>,
    /// By a digest of each program that it has declined: until when, and why.
    declined: FxHashMap<u64, (Time, String)>,
    /// How many more of its nodes' names may be stored. It regains one at each housekeeping.
    names_left: u32,
}

#[derive(Debug)]
struct Heard {
    at: Time,
    news: News,
}

impl Site {
    /// `granted` is the latest time at which an earlier controller may have heard from it.
    pub fn new(known: KnownSite, granted: Time, now: Time) -> Self {
        Self {
            known,
            news: None,
            granted,
            reported: now,
            failure: None,
            link: Link::default(),
            outward_until: now,
            homeward_until: now,
            sent: FxHashMap::default(),
            declined: FxHashMap::default(),
            names_left: limits::NODES_PER_SOURCE,
        }
    }

    pub fn tag(&self) -> SiteTag {
        self.known.tag
    }

    pub fn name(&self) -> &str {
        &self.known.spec.name
    }

    pub fn on_report(&mut self, news: Option<Result<News, String>>, link: Link, now: Time) {
        self.reported = now;
        self.link = link;
        let carrying = |bytes: u64| Duration::from_secs_f64(bytes as f64 / self.bandwidth());
        (self.outward_until, self.homeward_until) =
            (now + carrying(link.outward), now + carrying(link.homeward));
        match news {
            Some(Ok(mut news)) => {
                offer::make_sound(&mut news.offer);
                self.granted = self.granted.max(now);
                self.news = Some(Heard { at: now, news });
                self.failure = None;
            }
            Some(Err(failure)) => self.failure = Some(plain(&failure)),
            None => {}
        }
    }

    /// For a login that has been changed.
    pub fn forget_news(&mut self) {
        (self.news, self.failure) = (None, None);
    }

    pub fn stamp(&self) -> Option<Stamp> {
        self.news.as_ref().map(|heard| heard.news.stamp)
    }

    pub fn last_job(&self) -> JobId {
        self.news.as_ref().map(|heard| heard.news.last_job).unwrap_or_default()
    }

    /// Whether the site has surely stopped starting tasks that have this lease. Its clock may run slow.
    pub fn has_outlasted(&self, lease: Duration, now: Time) -> bool {
        now > self.granted + lease + lease / 100 + LEASE_MARGIN
    }

    pub fn is_in_touch(&self, now: Time) -> bool {
        self.news.as_ref().is_some_and(|heard| now - heard.at < SILENCE + 4 * self.link.round_trip)
    }

    /// Its offer and that offer's age, if it may be given work.
    pub fn offer(&self, now: Time) -> Option<(&Offer, Duration)> {
        let heard = self
            .news
            .as_ref()
            .filter(|_| self.known.state == SiteState::Active && self.is_in_touch(now))?;
        Some((&heard.news.offer, now - heard.at))
    }

    /// In seconds.
    pub fn round_trip(&self) -> f64 {
        self.link.round_trip.as_secs_f64()
    }

    pub fn bandwidth(&self) -> f64 {
        self.link.bandwidth.filter(|it| *it >= 1.0).unwrap_or(ASSUMED_BANDWIDTH)
    }

    pub fn decline(&mut self, program: u64, cause: &str, now: Time) {
        self.declined.insert(program, (now + DECLINE_TIME, plain(cause)));
    }

    pub fn may_name_node(&mut self) -> bool {
        self.names_left.checked_sub(1).map(|left| self.names_left = left).is_some()
    }

    pub fn why_declined(&self, program: u64) -> Option<&str> {
        self.declined.get(&program).map(|(_, cause)| cause.as_str())
    }

    /// A site keeps a part's inputs for a lease after the part, if not longer.
    pub fn housekeep(&mut self, now: Time) {
        self.names_left = limits::NODES_PER_SOURCE.min(self.names_left + 1);
        self.declined.retain(|_, (until, _)| now < *until);
        self.sent.retain(|_, used| now - *used < self.known.spec.lease.0);
    }

    /// Why it cannot be reached, if it cannot.
    pub fn trouble(&self, now: Time) -> Option<String> {
        if self.is_in_touch(now) {
            None
        } else if now - self.reported > GATEWAY_SILENCE {
            Some("no gateway is running; start one with `dunlin gateway`".into())
        } else {
            let silence = |heard: &Heard| Span(Duration::from_secs((now - heard.at).as_secs()));
            let silence = self
                .news
                .as_ref()
                .map(|heard| format!("it has not answered for {}", silence(heard)));
            self.failure.clone().or(silence)
        }
    }

    /// It lacks the site's speed and the count of our tasks.
    pub fn view(&self, now: Time) -> SiteView {
        let news = self.news.as_ref().map(|heard| &heard.news);
        let figure = |cpus: f64| if cpus.is_finite() { cpus } else { 0.0 };
        SiteView {
            name: self.name().to_owned(),
            state: self.known.state,
            trouble: self.trouble(now),
            price: self.known.spec.price,
            lease: self.known.spec.lease,
            heard_ms: self.news.as_ref().map(|heard| milliseconds(now - heard.at)),
            cpus: news.map_or(0.0, |news| figure(news.cpus)),
            cpus_busy: news.map_or(0.0, |news| figure(news.busy_cpus)),
            waiting: news.map_or(0, |news| news.waiting),
            tasks: 0,
            speed: None,
            round_trip_ms: news.map(|_| milliseconds(self.link.round_trip)),
            bandwidth: self.link.bandwidth,
            sent_bytes: self.link.sent,
            received_bytes: self.link.received,
        }
    }
}

/// The start of some text that a site has sent, on one line.
pub(super) fn plain(text: &str) -> String {
    text[..text.floor_char_boundary(TEXT_BYTES_MAX)].replace(char::is_control, " ")
}
