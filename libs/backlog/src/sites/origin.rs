//! An origin's side of a federation, which routes each event to the parts that it concerns.

use std::collections::BTreeMap;
use std::time::Duration;

use dunlin_policy::Random;
use dunlin_protocol::api::{ApiError, Copies, ErrorCode, SetSite, SiteAction, SiteSpec, SiteState};
use dunlin_protocol::sites::{
    Delivery, Login, PartEnd, PartId, PartPage, Refusal, Running, SiteReport, SiteTag,
};
use dunlin_protocol::{JobId, JobSpec, ObjectId, TaskResult, Time, Value, limits};
use rand::RngExt;

use super::baselines::Baseline;
use super::broker::Broker;
use super::desk::{Books, Desk};
use super::headroom::Headroom;
use super::market::Market;
use super::outlook::Outlook;
use super::outputs::RemoteOutputs;
use super::parts::Parts;
use super::review::Review;
use super::settlement::{Settlement, learn_names, node_at};
use super::site::Site;
use super::speeds::{HOME, Made, SiteSpeeds};
use super::view::SitesView;
use super::{Core, SiteReply};
use crate::ledger::Ledger;
use crate::notice::Notice;
use crate::requests::SiteRequest;
use crate::settings::SiteChoice;
use crate::stored::{Job, KnownSite, SiteRecord, SiteTally};

/// The time between reviews grows by this for each job and part, so that they take a small share of it.
const REVIEW_TIME_EACH: Duration = Duration::from_micros(10);
const REVIEW_PERIOD_MIN: Duration = Duration::from_millis(2);
const REVIEW_PERIOD_MAX: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(crate) struct Origin<C> {
    sites: BTreeMap<SiteTag, Site>,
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
    /// The jobs that have been added since the last review.
    new_jobs: Vec<JobId>,
    next_review: Time,
    is_review_owed: bool,
    random: Random,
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
        let granted = now + ledger.inherited_term();
        let sites = ledger.cluster().sites.by_name.values();
        let mut origin = Self {
            sites: sites.map(|known| (known.tag, Site::new(known.clone(), granted, now))).collect(),
            parts: Parts::default(),
            outputs: RemoteOutputs::default(),
            knows_all_keepers: false,
            speeds: SiteSpeeds::default(),
            market: Market::default(),
            headroom: Headroom::default(),
            outlooks: BTreeMap::new(),
            baseline: Baseline::new(choice),
            desk: Desk::default(),
            new_jobs: Vec::new(),
            next_review: now,
            is_review_owed: false,
            random,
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
        self.desk.next_deadline().min(if self.is_review_owed {
            self.next_review
        } else {
            Time::MAX
        })
    }

    /// For any job that the dispatcher has just been given.
    pub fn add_job(&mut self, id: JobId, ledger: &Ledger, now: Time) {
        if let Some(stored) = ledger.jobs().get(id).filter(|job| job.spec.options.reach.is_some()) {
            self.parts.add_job(id, stored, now);
            self.outputs.add_job(id, stored);
            self.new_jobs.push(id);
            let JobSpec { inputs, template, .. } = &*stored.spec;
            self.headroom.on_job(f64::from(inputs.count()) * template.needs.cpus(), now);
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
            SiteRequest::Add(spec) => self.add(*spec, core),
            SiteRequest::Set(request) => self.set(request, core),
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
            self.is_review_owed = false;
            return self.new_jobs.clear();
        }
        let now = core.now;
        self.is_review_owed = now < self.next_review;
        if !self.is_review_owed {
            self.market = Market::survey(core.capacity().offer_at_home(), &self.sites, now);
            let size = self.parts.len() as u64 + core.dispatcher.tasks().ready().min(256);
            self.next_review =
                now + (REVIEW_TIME_EACH * size as u32).clamp(REVIEW_PERIOD_MIN, REVIEW_PERIOD_MAX);
        }
        let Self { market, sites, parts, speeds, outputs, headroom, outlooks, baseline, .. } = self;
        let mut review = Review {
            broker: Broker { market, sites, parts, speeds, outputs, headroom: *headroom, core },
            outlooks,
            baseline,
        };
        if self.is_review_owed {
            self.new_jobs.drain(..).for_each(|id| _ = review.place(id));
        } else {
            self.new_jobs.clear();
            self.desk.is_urgent |= review.run();
        }
    }

    pub fn has_new_jobs(&self) -> bool {
        !self.new_jobs.is_empty()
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
        self.sites.values_mut().for_each(|site| site.housekeep(now));
        self.give_up_lapsed_parts(core);
        // An output at a silent site is waited for as long as a task would be.
        let is_gone = |tag| {
            self.sites.get(&tag).is_none_or(|site| site.has_outlasted(site.known.spec.lease.0, now))
        };
        let is_at_home = |object| core.directory.copies(object) != Copies::None;
        self.outputs.housekeep(
            ledger,
            core.dispatcher.settings().keep_calls,
            is_gone,
            is_at_home,
            now,
        );
        let removing =
            self.sites.iter().filter(|(_, site)| site.known.state == SiteState::Removing);
        for tag in Vec::from_iter(removing.map(|(tag, _)| *tag)) {
            let awaited = self
                .outputs
                .keepers()
                .filter_map(|id| ledger.jobs().get(id))
                .flat_map(Job::unused_outputs);
            let is_only_there = |it: &ObjectId| {
                self.outputs.holder(*it) == Some(tag) && core.directory.copies(*it) == Copies::None
            };
            let lacking: Vec<_> = awaited.filter(is_only_there).collect();
            lacking.iter().for_each(|object| _ = self.outputs.want(*object, now));
            if lacking.is_empty() && self.parts.at(tag).next().is_none() {
                self.forget(tag, core);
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
                .get(&part.terms.site)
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
        let Some(site) = self.sites.get_mut(&tag) else { return };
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
            site: self.sites.get_mut(&part.terms.site),
            terms: part.terms.clone(),
            speeds: &mut self.speeds,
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

    fn add(&mut self, spec: SiteSpec, core: &mut Core<'_, C>) -> Result<(), ApiError> {
        let is_full = self.sites.len() >= limits::SITES;
        let is_busy = self
            .named(&spec.name)
            .map(|site| site.known.tag)
            .is_ok_and(|tag| self.parts.at(tag).next().is_some());
        let known = match self.named(&spec.name) {
            // Another user, or another cluster, would take its parts for new ones.
            Ok(site) if is_busy && !site.known.spec.has_account_of(&spec) => {
                return Err(ErrorCode::Conflict.because("while a site has tasks, only the password of its login can change; pause it and wait, or remove it with --force"));
            }
            Ok(site) => {
                if site.known.spec.settings != spec.settings {
                    site.forget_news();
                }
                site.known.spec = spec;
                site.known.clone()
            }
            Err(_) if is_full => {
                return Err(ErrorCode::Full.because(format!(
                    "there are already {} sites, which is the limit",
                    limits::SITES
                )));
            }
            Err(_) => {
                let known = KnownSite {
                    spec,
                    tag: self.random.random_range(HOME + 1..u64::MAX),
                    state: SiteState::Active,
                };
                self.sites.insert(known.tag, Site::new(known.clone(), core.now, core.now));
                known
            }
        };
        core.journal.record(SiteRecord::Set(known).into());
        Ok(())
    }

    fn set(
        &mut self,
        SetSite { name, action }: SetSite,
        core: &mut Core<'_, C>,
    ) -> Result<(), ApiError> {
        let known = &mut self.named(&name)?.known;
        known.state = match action {
            SiteAction::Pause => SiteState::Paused,
            SiteAction::Resume => SiteState::Active,
            SiteAction::Remove => SiteState::Removing,
            SiteAction::Forget => {
                let tag = known.tag;
                self.forget(tag, core);
                return Ok(());
            }
        };
        core.journal.record(SiteRecord::Set(known.clone()).into());
        self.next_review = core.now;
        Ok(())
    }

    fn forget(&mut self, tag: SiteTag, core: &mut Core<'_, C>) {
        let forgotten =
            self.sites.remove(&tag).map(|site| SiteRecord::Forgotten(site.known.spec.name).into());
        core.journal.record_all(forgotten);
        self.next_review = core.now;
    }

    fn named(&mut self, name: &str) -> Result<&mut Site, ApiError> {
        self.sites
            .values_mut()
            .find(|site| site.name() == name)
            .ok_or_else(|| ApiError::no_site(name))
    }
}
