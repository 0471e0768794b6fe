//! The gateway's requests that wait for the origin to have something to say, and the replies to them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::api::Copies;
use dunlin_protocol::sites::{
    Consignment, PartId, PartOf, Recall, Renewal, Shipment, SiteTag, SubmitPart, TakeParts, Work,
};
use dunlin_protocol::{Body, Time, wire};

use super::Core;
use super::SiteReply;
use super::outputs::RemoteOutputs;
use super::parts::{OpenPart, Parts};
use super::review::RECALL_TIME;
use super::roster::Roster;
use super::settlement::timeout_under;
use super::site::Site;

/// How often a site is asked for news while jobs may go there, and otherwise.
const BUSY_PERIOD: Duration = Duration::from_millis(250);
const IDLE_PERIOD: Duration = Duration::from_secs(1);
const TAKE_WAIT: Duration = Duration::from_secs(2);
const PULLS_MAX: usize = 1024;

#[derive(Debug)]
pub(super) struct Desk<C> {
    takers: Vec<(C, TakeParts, Time)>,
    /// Each waits for the next renewal for a site, and has since this time.
    renewers: Vec<(C, SiteTag, Time)>,
    /// When each site was last sent a renewal that gave it leases.
    leased: BTreeMap<SiteTag, Time>,
    /// Something has happened that the sites should hear of at once.
    pub is_urgent: bool,
    next_deadline: Time,
}

/// What the replies are made from.
pub(super) struct Books<'a, 'c, C> {
    pub sites: &'a Roster,
    pub parts: &'a Parts,
    pub outputs: &'a RemoteOutputs,
    pub knows_all_keepers: bool,
    pub core: &'a mut Core<'c, C>,
}

impl<C> Default for Desk<C> {
    fn default() -> Self {
        Self {
            takers: Vec::new(),
            renewers: Vec::new(),
            leased: BTreeMap::new(),
            is_urgent: false,
            next_deadline: Time::MAX,
        }
    }
}

impl<C> Desk<C> {
    pub fn await_parts(&mut self, caller: C, request: TakeParts, now: Time) {
        self.takers.push((caller, request, now + TAKE_WAIT));
    }

    pub fn await_renewal(&mut self, caller: C, site: SiteTag, since: Time) {
        self.renewers.push((caller, site, since));
    }

    pub fn next_deadline(&self) -> Time {
        self.next_deadline
    }

    /// Returns the replies that are due.
    pub fn serve(&mut self, books: &mut Books<'_, '_, C>) -> Vec<(C, SiteReply)> {
        let now = books.core.now;
        let mut replies = Vec::new();
        for (caller, mut request, until) in std::mem::take(&mut self.takers) {
            let consignment = books.consignment(&request);
            if now < until && consignment == Consignment::default() {
                request.after = request.after.max(books.core.ledger.cluster().sites.last_part);
                self.takers.push((caller, request, until));
                continue;
            }
            // A part must not wait at its site for the first lease.
            self.is_urgent |= !consignment.parts.is_empty()
                && self.leased.get(&request.site).is_none_or(|at| now - *at > IDLE_PERIOD);
            replies.push((caller, SiteReply::Consignment(consignment)));
        }
        let period = if books.parts.is_empty() { IDLE_PERIOD } else { BUSY_PERIOD };
        let is_urgent = std::mem::take(&mut self.is_urgent);
        for (caller, site, _) in
            self.renewers.extract_if(.., |(.., since)| is_urgent || *since + period <= now)
        {
            let renewal = books.renewal(site);
            self.leased.extend(renewal.stamp.map(|_| (site, now)));
            replies.push((caller, SiteReply::Renewal(renewal)));
        }
        self.next_deadline =
            self.renewers.iter().map(|(.., since)| *since + period).min().unwrap_or(Time::MAX);
        replies
    }
}

impl<C> Books<'_, '_, C> {
    fn consignment(&mut self, request: &TakeParts) -> Consignment {
        let stored = self.core.ledger.cluster().sites.last_part;
        let new = self.parts.after(request.after).take_while(|(id, _)| *id <= stored);
        let mut consignment = Consignment::default();
        let mut bytes = 0;
        for (id, part) in new.filter(|(_, part)| part.terms.site == request.site) {
            let shipment = self.shipment(id, part);
            bytes += shipment.part.work.as_ref().map_or(128, Work::bytes);
            if bytes > wire::MESSAGE_BYTES && !consignment.parts.is_empty() {
                break;
            }
            consignment.parts.push(shipment);
        }
        let wanted = self.outputs.wanted_from(request.site).filter(|object| {
            !request.pulling.contains(object) && self.core.directory.copies(*object) == Copies::None
        });
        consignment.wanted.extend(wanted.take(PULLS_MAX.saturating_sub(request.pulling.len())));
        consignment
    }

    fn shipment(&mut self, id: PartId, OpenPart { job, terms, .. }: &OpenPart) -> Shipment {
        let of = PartOf {
            origin: terms.site,
            id,
            job: *job,
            made_after: terms.made_after,
            lease: terms.lease,
            runs_before: terms.runs_before,
            is_metered: terms.cap.is_some(),
            is_void: false,
        };
        let ledger = self.core.ledger;
        let options = ledger.jobs().get(*job).map(|stored| &stored.spec.options);
        let batch = self.core.dispatcher.outlet().batch(*job, terms.ordinals.clone(), ledger);
        let work = batch.zip(ledger.jobs().get(*job)).map(|(batch, stored)| {
            let (spec, first) = (&stored.spec, terms.ordinals.start);
            let mut template = Arc::unwrap_or_clone(batch.template);
            template.priority += spec.options.own_priority;
            template.timeout = timeout_under(terms.cap, template.timeout, template.grace);
            template.grace = template.grace.or(terms.cap.map(|_| Duration::ZERO));
            if let Body::Command(command) = &mut template.body {
                command.home_job = Some(*job);
            }
            Work {
                template,
                inputs: (0..batch.inputs.count()).map(|place| batch.inputs.get(place)).collect(),
                kind: spec.kind_of(first).to_owned(),
                group: self.group_at(terms.site),
                estimate: spec.estimate_of(first),
                // A stake pays for one run, so a site must not begin a second on its own.
                at_most_once: spec.options.at_most_once || terms.cap.is_some(),
                lost_after: spec.options.lost_after,
                affinity: spec.options.affinity.clone(),
                layout: spec.options.layout,
                rate: spec.options.rate,
            }
        });
        let at_most_once = options.is_some_and(|options| options.at_most_once);
        Shipment { part: SubmitPart { of, work }, ordinals: terms.ordinals.clone(), at_most_once }
    }

    fn renewal(&self, site: SiteTag) -> Renewal {
        let Core { ledger, now, .. } = *self.core;
        let issued = ledger.cluster().sites.last_part;
        let mut renewal =
            Renewal { origin: site, issued, group: self.group_at(site), ..Renewal::default() };
        // A controller that may have been replaced gives no leases, since its successor would not wait for them.
        if self.core.journal.authority().is_held(now) {
            renewal.stamp = self.sites.get(site).and_then(Site::stamp);
        }
        for (id, part) in self.parts.at(site) {
            let Some(stored) = ledger.jobs().get(part.job).filter(|job| !job.is_over()) else {
                continue;
            };
            renewal.open.push(id);
            let asked = part.recall.iter().filter(|(_, at)| now - *at < RECALL_TIME);
            renewal.recalls.extend(asked.map(|(places, _)| Recall {
                part: id,
                places: places.clone(),
                kills: false,
            }));
            let cancelled =
                stored.withdrawn.range(part.terms.ordinals.clone()).map(|(ordinal, _)| *ordinal);
            renewal.recalls.extend(cancelled.filter(|it| part.terms.out.contains(it)).map(
                |ordinal| {
                    let place = ordinal - part.terms.ordinals.start;
                    Recall { part: id, places: place..place + 1, kills: true }
                },
            ));
        }
        // A graph's results may be on their way to the journal, and name outputs that it has none of yet.
        let has_objects = |id: &_| {
            ledger
                .jobs()
                .get(*id)
                .is_some_and(|it| it.objects.is_some() || !it.spec.graph.is_empty())
        };
        renewal.keep =
            self.knows_all_keepers.then(|| self.outputs.keepers().filter(has_objects).collect());
        renewal
    }

    fn group_at(&self, site: SiteTag) -> String {
        self.sites.get(site).and_then(|site| site.known.spec.group.clone()).unwrap_or_default()
    }
}
