//! An origin's side of a federation, which routes each event to the parts that it concerns.

use std::collections::BTreeMap;

use dunlin_policy::Random;
use dunlin_protocol::api::{ApiError, Copies, ErrorCode, SiteState};
use dunlin_protocol::sites::{
    Delivery, Login, PartEnd, PartId, PartPage, Refusal, Running, SiteReport,
};
use dunlin_protocol::{JobId, JobSpec, ObjectId, TaskResult, Time, Value};

use super::baselines::Baseline;
use super::broker::Broker;
use super::cadence::{Cadence, Due};
use super::desk::{Books, Desk};
use super::headroom::Headroom;
use super::market::Market;
use super::outlook::Outlook;
use super::outputs::RemoteOutputs;
use super::parts::Parts;
use super::review::Review;
use super::roster::Roster;
use super::settlement::{Settlement, learn_names, node_at};
use super::speeds::{HOME, Made, SiteSpeeds};
use super::view::SitesView;
use super::{Core, SiteReply};
use crate::ledger::Ledger;
use crate::notice::Notice;
use crate::requests::SiteRequest;
use crate::settings::SiteChoice;
use crate::stored::{Job, SiteRecord, SiteTally};

#[derive(Debug)]
pub(crate) struct Origin<C> {
    sites: Roster,
    parts: Parts,
    outputs: RemoteOutputs,
    /// Whether the jobs in the archive have been searched for outputs too.
    knows_all_keepers: bool,
    speeds: SiteSpeeds,
    market: Market,
    headroom: Headroom,
    outlooks: BTreeMap<JobId, Outlook>,
    baseline: Option<Baseline>,
    desk: Desk<C>,
    cadence: Cadence,
}

/// How a request about sites is to be answered.
pub(crate) enum Answered<C> {
    Now(C, Result<SiteReply, ApiError>),
    /// With an acknowledgement, once its records are stored.
    OnceStored(C),
    Later,
}

impl<C> Origin<C> {
    pub fn new(ledger: &Ledger, choice: SiteChoice, random: Random, now: Time) -> Self {
        let mut origin = Self {
            sites: Roster::new(ledger, random, now),
            parts: Parts::default(),
            outputs: RemoteOutputs::default(),
            knows_all_keepers: false,
            speeds: SiteSpeeds::default(),
            market: Market::default(),
            headroom: Headroom::default(),
            outlooks: BTreeMap::new(),
            baseline: Baseline::new(choice),
            desk: Desk::default(),
            cadence: Cadence::default(),
        };
        // A job that was cancelled may still have parts to account for.
        for (id, _) in ledger
            .jobs()
            .live_jobs()
            .filter(|(_, job)| job.is_over() && job.parts().next().is_some())
        {
            origin.add_job(id, ledger, now);
        }
        origin
    }

    pub fn view(&self, now: Time) -> SitesView<'_> {
        SitesView {
            sites: &self.sites,
            parts: &self.parts,
            speeds: &self.speeds,
            outlooks: &self.outlooks,
            now,
        }
    }

    /// Whether any job may run elsewhere, or still has tasks there.
    pub fn has_work(&self) -> bool {
        !self.parts.is_empty()
    }

    pub fn next_deadline(&self) -> Time {
        self.desk.next_deadline().min(self.cadence.next_deadline())
    }

    /// For any job that the dispatcher has just been given.
    pub fn add_job(&mut self, id: JobId, ledger: &Ledger, now: Time) {
        if let Some(stored) = ledger.jobs().get(id).filter(|job| job.spec.options.reach.is_some()) {
            self.parts.add_job(id, stored, now);
            self.outputs.add_job(id, stored);
            self.cadence.on_job(id);
            self.headroom.on_job(&stored.spec, now);
        }
    }

    /// For a job that is over, or of which a task has been cancelled.
    pub fn on_stopped(&mut self, id: JobId, ledger: &Ledger) {
        self.desk.is_urgent |= self.parts.of_job(id).next().is_some();
        self.close_if_over(id, ledger);
    }

    /// For a record that has just been stored.
    pub fn on_stored(&mut self, record: &SiteRecord, core: &mut Core<'_, C>) {
        match record {
            SiteRecord::Forwarded(job, ..) => self.outputs.keep_for(*job),
            SiteRecord::Back(job, _, ordinals, tally) => {
                let has_returns = ordinals.iter().map(ExactSizeIterator::len).sum::<usize>()
                    > tally.finished as usize;
                core.dispatcher.outlet().update(*job, |job| {
                    let returns = &mut job.roaming.get_or_insert_default().unstored_returns;
                    *returns = returns.saturating_sub(has_returns.into());
                });
                self.close_if_over(*job, core.ledger);
            }
            _ => {}
        }
    }

    /// For the result of a task that has run at home, and might have run elsewhere.
    pub fn on_result(&mut self, TaskResult { task, exit, .. }: &TaskResult, spec: &JobSpec) {
        if exit.ending.is_success() && self.parts.account(task.job).is_some() {
            let returned = exit.artifact.object().map_or(0, ObjectId::length)
                + exit.stdout.length
                + exit.stderr.length;
            let left: u64 =
                exit.outputs.iter().flat_map(Value::objects).map(ObjectId::length).sum();
            self.headroom.on_run(spec, exit.ran);
            self.speeds.observe(
                *task,
                spec,
                HOME,
                exit.ran,
                Made { returned: returned as f64, left: left as f64 },
            );
        }
    }

    /// For an object that this cluster lacks. Returns whether a site has it, and it will be brought home.
    pub fn want(&mut self, object: ObjectId, now: Time) -> bool {
        self.outputs.want(object, now)
    }

    pub fn is_elsewhere(&self, object: ObjectId) -> bool {
        self.outputs.holder(object).is_some()
    }

    pub fn handle(
        &mut self,
        caller: C,
        request: SiteRequest,
        core: &mut Core<'_, C>,
    ) -> Answered<C> {
        let outcome = match request {
            SiteRequest::Add(spec) => {
                self.cadence.hurry();
                self.sites
                    .add(*spec, &self.parts, core.now)
                    .map(|it| core.journal.record(it.into()))
            }
            SiteRequest::Set(request) => {
                self.cadence.hurry();
                self.sites.set(request).map(|it| core.journal.record(it.into()))
            }
            SiteRequest::Deliver(delivery) => self.on_delivery(*delivery, core),
            SiteRequest::Logins => {
                let known = core.ledger.cluster().sites.by_name.values();
                let logins = known.map(|it| Login {
                    site: it.tag,
                    name: it.spec.name.clone(),
                    settings: it.spec.settings.clone(),
                });
                return Answered::Now(caller, Ok(SiteReply::Logins(logins.collect())));
            }
            SiteRequest::Report(report) => {
                // The first renewal after news is what gives leases, so a gateway that has none yet gets it at once.
                let since = if report.news.is_none() { Time::ZERO } else { core.now };
                self.desk.await_renewal(caller, report.site, since);
                self.on_report(*report, core);
                return Answered::Later;
            }
            SiteRequest::Take(request) => {
                request
                    .missing
                    .iter()
                    .for_each(|object| self.outputs.on_missing(*object, request.site));
                self.desk.await_parts(caller, request, core.now);
                return Answered::Later;
            }
        };
        match outcome {
            Ok(()) => Answered::OnceStored(caller),
            Err(error) => Answered::Now(caller, Err(error)),
        }
    }

    /// Reviews every job if it is time to, and otherwise places only the new ones.
    pub fn place(&mut self, core: &mut Core<'_, C>) {
        if self.parts.is_empty() || core.journal.hold(core.now).is_some() {
            return self.cadence.rest();
        }
        let size = self.parts.len() as u32 + core.dispatcher.tasks().ready().min(256) as u32;
        let due = self.cadence.take_due(size, core.now);
        if matches!(due, Due::Review) {
            self.market = Market::survey(&core.capacity(), &self.sites);
        }
        let Self { market, sites, parts, speeds, outputs, headroom, outlooks, baseline, .. } = self;
        let mut review = Review {
            broker: Broker { market, sites, parts, speeds, outputs, headroom: *headroom, core },
            outlooks,
            baseline,
        };
        match due {
            Due::Review => self.desk.is_urgent |= review.run(),
            Due::Jobs(jobs) => jobs.into_iter().for_each(|id| _ = review.place(id)),
        }
    }

    pub fn has_new_jobs(&self) -> bool {
        self.cadence.has_new_jobs()
    }

    /// Returns the replies to the gateway that are due.
    pub fn serve(&mut self, core: &mut Core<'_, C>) -> Vec<(C, SiteReply)> {
        let Self { sites, parts, outputs, knows_all_keepers, .. } = self;
        self.desk.serve(&mut Books {
            sites,
            parts,
            outputs,
            knows_all_keepers: *knows_all_keepers,
            core,
        })
    }

    pub fn housekeep(&mut self, core: &mut Core<'_, C>) {
        let Core { ledger, now, .. } = *core;
        if !self.knows_all_keepers && ledger.jobs().is_loaded() {
            self.knows_all_keepers = true;
            ledger.jobs().with_objects().for_each(|(id, job)| self.outputs.add_job(id, job));
        }
        self.sites.housekeep(now);
        self.give_up_lapsed_parts(core);
        // An output at a silent site is waited for as long as a task would be.
        let is_gone = |tag| {
            self.sites.get(tag).is_none_or(|site| site.has_outlasted(site.known.spec.lease.0, now))
        };
        let is_at_home = |object| core.directory.copies(object) != Copies::None;
        self.outputs.housekeep(
            ledger,
            core.dispatcher.settings().keep_calls,
            is_gone,
            is_at_home,
            now,
        );
        self.finish_removals(core);
    }

    /// Forgets each site that is being removed, once it has no task and no output that is still needed.
    fn finish_removals(&mut self, core: &mut Core<'_, C>) {
        let removing = self.sites.iter().filter(|site| site.known.state == SiteState::Removing);
        for (tag, name) in Vec::from_iter(removing.map(|site| (site.tag(), site.name().to_owned())))
        {
            let jobs = self.outputs.keepers().filter_map(|id| core.ledger.jobs().get(id));
            let is_only_there = |it: &ObjectId| {
                self.outputs.holder(*it) == Some(tag) && core.directory.copies(*it) == Copies::None
            };
            let lacking: Vec<_> =
                jobs.flat_map(Job::unused_outputs).filter(is_only_there).collect();
            lacking.iter().for_each(|object| _ = self.outputs.want(*object, core.now));
            if lacking.is_empty() && self.parts.at(tag).next().is_none() {
                core.journal.record(self.sites.forget(name).into());
                self.cadence.hurry();
            }
        }
    }

    fn give_up_lapsed_parts(&mut self, core: &mut Core<'_, C>) {
        let tasks = core.dispatcher.tasks();
        let lapsed = self.parts.iter().filter(|(_, part)| {
            // Tasks that may run nowhere else lose nothing by waiting for their site.
            let is_bound =
                tasks.get(part.job).is_some_and(|job| job.spec.options.only_site().is_some());
            self.sites
                .get(part.terms.site)
                .is_none_or(|site| !is_bound && site.has_outlasted(part.terms.lease, core.now))
        });
        for id in Vec::from_iter(lapsed.map(|(id, _)| id)) {
            let part = self.parts.get(id).expect("it is open");
            core.outbox.log(Notice::PartLost {
                site: part.terms.site_name.clone(),
                job: part.job,
                tasks: part.terms.count(),
            });
            let page = PartPage { end: Some(PartEnd::Lost), ..PartPage::default() };
            self.settle(id, page, None, core).expect("it names no object");
        }
    }

    fn on_report(
        &mut self,
        SiteReport { site: tag, mut news, link }: SiteReport,
        core: &mut Core<'_, C>,
    ) {
        let Some(site) = self.sites.get_mut(tag) else { return };
        if let Some(Ok(news)) = &mut news {
            learn_names(site, &std::mem::take(&mut news.names), core);
            let running =
                news.running.drain(..).map(|it| Running { node: node_at(tag, it.node), ..it });
            self.parts.set_running(tag, running);
        }
        site.on_report(news, link, core.now);
    }

    fn on_delivery(
        &mut self,
        Delivery { site, part, page, refusal }: Delivery,
        core: &mut Core<'_, C>,
    ) -> Result<(), ApiError> {
        if part > core.ledger.cluster().sites.last_part {
            return Err(ErrorCode::Unavailable.because("the controller may have been replaced"));
        }
        match self.parts.get_mut(part).filter(|open| open.terms.site == site) {
            None => Ok(()),
            Some(open) => {
                // Each result frees a slot, in which the next task then starts.
                if !page.results.is_empty() && open.running_count() < open.terms.count() {
                    open.since = open.since.max(core.now);
                }
                self.settle(part, page, refusal, core)
            }
        }
    }

    fn settle(
        &mut self,
        id: PartId,
        page: PartPage,
        refusal: Option<Refusal>,
        core: &mut Core<'_, C>,
    ) -> Result<(), ApiError> {
        let part = self.parts.get(id).expect("it is open");
        let settlement = Settlement {
            id,
            job: part.job,
            site: self.sites.get_mut(part.terms.site),
            terms: part.terms.clone(),
            speeds: &mut self.speeds,
            headroom: &mut self.headroom,
            outputs: &mut self.outputs,
            core,
            back: Default::default(),
            tally: SiteTally::default(),
        };
        settlement.take(page, refusal, &mut self.parts)
    }

    fn close_if_over(&mut self, id: JobId, ledger: &Ledger) {
        if ledger.jobs().get(id).is_none_or(|job| job.is_over()) && self.parts.close_account(id) {
            self.speeds.forget_job(id);
            self.outlooks.remove(&id);
        }
    }
}
