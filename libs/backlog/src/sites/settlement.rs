//! What becomes of the tasks of one part that its site has accounted for, or has lost.
//!
//! A site belongs to someone else. It is believed about its own part's tasks, and about nothing else.

use std::ops::Range;
use std::time::Duration;

use dunlin_protocol::api::{ApiError, Copies, ErrorCode};
use dunlin_protocol::sites::{
    PartEnd, PartId, PartPage, Refusal, SiteTag, brought_home, log_attempt,
};
use dunlin_protocol::{
    Artifact, Ending, Exit, JobId, NodeId, ObjectId, TaskId, TaskResult, Value, limits, wire,
};
use rangemap::RangeSet;

use super::Core;
use super::headroom::Headroom;
use super::lot::program_of;
use super::outputs::RemoteOutputs;
use super::parts::Parts;
use super::site::{Site, plain};
use super::speeds::{Made, SiteSpeeds};
use crate::stored::{Part, Record, SiteRecord, SiteTally};

const RUN_MAX: Duration = Duration::from_hours(24 * 366);
const RESULT_BYTES_MAX: usize = 256 << 10;

pub(super) struct Settlement<'a, 'c, C> {
    pub id: PartId,
    pub job: JobId,
    /// As they were before this settlement.
    pub terms: Part,
    pub site: Option<&'a mut Site>,
    pub speeds: &'a mut SiteSpeeds,
    pub headroom: &'a mut Headroom,
    pub outputs: &'a mut RemoteOutputs,
    pub core: &'a mut Core<'c, C>,
    pub back: RangeSet<u32>,
    pub tally: SiteTally,
}

/// The id that a site's node has at the origin.
pub(super) fn node_at(site: SiteTag, node: NodeId) -> NodeId {
    NodeId(wire::digest(&(site, node)))
}

/// Records the name of each of a site's nodes that has none here yet.
pub(super) fn learn_names<C>(site: &mut Site, names: &[(NodeId, String)], core: &mut Core<'_, C>) {
    for (node, name) in names.iter().take(limits::NODES_PER_SOURCE as usize) {
        let node = node_at(site.known.tag, *node);
        if !core.ledger.cluster().names.contains(node) && site.may_name_node() {
            core.journal
                .record(Record::Joined(node, format!("{}/{:.200}", site.name(), plain(name))));
        }
    }
}

impl<C> Settlement<'_, '_, C> {
    /// If this fails, nothing has changed.
    pub fn take(
        mut self,
        page: PartPage,
        refusal: Option<Refusal>,
        parts: &mut Parts,
    ) -> Result<(), ApiError> {
        self.check_objects(&page)?;
        let PartPage { results, names, withdrawn, started, end, .. } = page;
        if let Some(site) = &mut self.site {
            learn_names(site, &names, self.core);
        }
        let is_active = self.core.dispatcher.tasks().get(self.job).is_some();
        for result in results {
            self.take_result(result);
        }

        for place in started {
            self.each_out(place..place.saturating_add(1), Self::lose);
        }
        for places in withdrawn {
            self.each_out(places, Self::give_back);
        }
        let all = 0..u32::MAX;
        match (end, refusal) {
            (None, _) => {}
            (Some(PartEnd::Lost), _) => self.each_out(all, Self::lose),
            (Some(PartEnd::Void), Some(Refusal::Declined(cause))) => {
                self.each_out(all, |it, task| it.decline(task, &cause))
            }
            (Some(PartEnd::Void), Some(Refusal::InputLost(place, producer))) => {
                self.each_out(place..place.saturating_add(1), |it, task| it.starve(task, producer));
                self.each_out(all, Self::give_back);
            }
            (Some(PartEnd::Cancelled), _) => {
                self.each_out(all, |it, task| it.decline(task, "its operator cancelled the work"))
            }
            (Some(PartEnd::Void | PartEnd::Finished), _) => self.each_out(all, Self::give_back),
        }
        let Self { id, job, back, tally, core, .. } = self;
        if back.is_empty() {
            return Ok(());
        }
        let count: u32 = back.iter().map(|ordinals| ordinals.end - ordinals.start).sum();
        let has_returns = is_active && count > tally.finished;
        core.dispatcher.outlet().update(job, |job| {
            job.roaming.get_or_insert_default().unstored_returns += u32::from(has_returns)
        });
        parts.settle(id, &back, tally.spent);
        core.journal.record(SiteRecord::Back(job, id, back, tally).into());
        Ok(())
    }

    /// What must outlast a task has to be in the durable store here before the task's result counts.
    fn check_objects(&self, page: &PartPage) -> Result<(), ApiError> {
        let Some(job) = self.core.dispatcher.tasks().get(self.job) else { return Ok(()) };
        let results = page
            .results
            .iter()
            .filter(|it| self.terms.out.contains(&self.terms.at_places(it.ordinals()).start));
        let mut objects =
            results.flat_map(|result| brought_home(&result.exit, job.spec.options.at_most_once));
        match objects.find(|object| self.core.directory.copies(*object) != Copies::Store) {
            Some(object) => {
                Err(ErrorCode::Conflict.because(format!("the object {object} is not stored here")))
            }
            None => Ok(()),
        }
    }

    fn each_out(&mut self, places: Range<u32>, mut settle: impl FnMut(&mut Self, TaskId)) {
        let ordinals = self.terms.at_places(places);
        let out = self
            .terms
            .out
            .overlapping(&ordinals)
            .flat_map(|it| it.start.max(ordinals.start)..it.end.min(ordinals.end));
        for ordinal in Vec::from_iter(out) {
            self.mark_back(ordinal..ordinal + 1);
            settle(self, TaskId { job: self.job, ordinal });
        }
    }

    fn mark_back(&mut self, ordinals: Range<u32>) {
        self.terms.out.remove(ordinals.clone());
        self.back.insert(ordinals);
    }

    fn take_result(&mut self, mut result: TaskResult) {
        let ordinals = self.terms.at_places(result.ordinals());
        let is_whole = ordinals.len() == result.exit.count() as usize
            && self.terms.out.gaps(&ordinals).next().is_none();
        if !is_whole {
            if result.exit.streak().is_some() {
                result.singly().for_each(|result| self.take_result(result));
            }
            return;
        }
        make_sound(&mut result);
        self.mark_back(ordinals.start..ordinals.start + result.exit.count());
        let task = TaskId { job: self.job, ordinal: ordinals.start };
        self.tally.spent += match result.exit.ending {
            // Nobody knows how long it ran.
            Ending::Lost if result.exit.ran.is_zero() => self.terms.stake(),
            _ => f64::from(result.exit.count()) * self.terms.cost(result.exit.ran),
        };
        let (node, log) =
            (node_at(self.terms.site, result.node), log_attempt(self.id, result.attempt));
        let run = result.run.clamp(self.terms.runs_before + 1, self.terms.runs_before + 100);
        let Some(job) = self.core.dispatcher.tasks().get(self.job) else {
            return self.take_late(TaskResult {
                task,
                attempt: log,
                run,
                node,
                path: Vec::new(),
                ..result
            });
        };
        let template = job.template_of(task.ordinal);
        let timeout = timeout_under(self.terms.cap, template.timeout, template.grace);
        match &result.exit.ending {
            Ending::Unstartable(cause) => return self.decline(task, cause),
            Ending::Returned | Ending::InputLost(_) | Ending::InputFailed(_) => {
                return self.give_back(task);
            }
            Ending::TimedOut if timeout != template.timeout => result.exit.ending = Ending::Stopped,
            Ending::Exited(0) => {
                let bytes = |objects: &mut dyn Iterator<Item = ObjectId>| {
                    objects.map(ObjectId::length).sum::<u64>()
                };
                let returned =
                    bytes(&mut brought_home(&result.exit, job.spec.options.at_most_once));
                let left = (bytes(&mut result.exit.objects()) - returned) as f64;
                let returned = returned + result.exit.stdout.length + result.exit.stderr.length;
                self.headroom.on_run(&job.spec, result.exit.ran);
                self.speeds.observe(
                    task,
                    &job.spec,
                    self.terms.site,
                    result.exit.ran,
                    Made { returned: returned as f64, left },
                );
            }
            _ => {}
        }
        let left: Vec<_> = result.exit.outputs.iter().flat_map(Value::objects).collect();
        if !left.is_empty() {
            left.iter().for_each(|object| self.outputs.insert(*object, self.terms.site, self.job));
            self.core.journal.record(SiteRecord::Left(self.job, self.terms.site, left).into());
        }

        let wait = (self.core.now - job.submitted).saturating_sub(result.exit.ran);
        for mut record in self.settle(TaskResult {
            task,
            attempt: self.id,
            run,
            node,
            wait,
            path: Vec::new(),
            ..result
        }) {
            if let Record::Finished(result) = &mut record {
                result.attempt = log;
            }
            self.core.journal.record(record);
        }
    }

    /// As at home, a task of a cancelled job keeps the record of its run. Its files are not kept.
    fn take_late(&mut self, mut result: TaskResult) {
        let stored = self.core.ledger.jobs().get_live(self.job);
        if result.exit.streak().is_none() && stored.is_some_and(|it| it.lacks_late_result(&result))
        {
            (result.exit.artifact, result.exit.outputs) = (Artifact::default(), None);
            self.core.journal.record_late(result);
        }
    }

    fn settle(&mut self, result: TaskResult) -> Vec<Record> {
        let records = self.core.dispatcher.outlet().settle(result, self.core.now);
        for record in &records {
            if let Record::Finished(result) = record {
                self.tally.finished += result.exit.count();
            }
        }
        records
    }

    /// Gives a task an ending that its site did not report.
    fn end(&mut self, task: TaskId, ending: Ending, has_run: bool) {
        let (run, exit) =
            (self.terms.runs_before + u32::from(has_run), Exit::without_running(ending));
        let node = node_at(self.terms.site, NodeId(0));
        if has_run && !self.core.ledger.cluster().names.contains(node) {
            self.core.journal.record(Record::Joined(node, self.terms.site_name.clone()));
        }
        let result = TaskResult {
            task,
            attempt: self.id,
            run,
            node,
            wait: Duration::ZERO,
            exit,
            path: Vec::new(),
        };
        for mut record in self.settle(result) {
            // As at home, a task that is declined on its last try has never run.
            if let Record::Finished(TaskResult { exit, .. }) = &mut record
                && let Ending::Crashed(cause) = &exit.ending
            {
                exit.ending = Ending::Unstartable(cause.clone());
            }
            self.core.journal.record(record);
        }
    }

    fn give_back(&mut self, task: TaskId) {
        self.core.dispatcher.outlet().take_back(task);
    }

    /// For a task that may have run, and will have no result from there.
    fn lose(&mut self, task: TaskId) {
        self.tally.spent += self.terms.stake();
        match self.core.dispatcher.tasks().get(self.job) {
            Some(job) if job.spec.options.at_most_once => self.end(task, Ending::Lost, true),
            _ => self.give_back(task),
        }
    }

    /// That costs the task nothing, unless it has nowhere else to go.
    fn decline(&mut self, task: TaskId, cause: &str) {
        let Some(job) = self.core.dispatcher.tasks().get(self.job) else { return };
        if job.spec.options.only_site().is_some() {
            let cause =
                format!("the site {} could not start it: {}", self.terms.site_name, plain(cause));
            return self.end(task, Ending::Crashed(cause), true);
        }
        if let Some(site) = &mut self.site {
            site.decline(program_of(job.template_of(task.ordinal)), cause, self.core.now);
        }
        self.give_back(task);
    }

    /// For a task that lacks an input. If another task of its graph made that, it is made again.
    fn starve(&mut self, task: TaskId, producer: Option<TaskId>) {
        let Core { ledger, directory, fleet, now, .. } = *self.core;
        if let Some(producer) = producer.filter(|producer| producer.job == task.job)
            && let Some(product) =
                ledger.jobs().get(task.job).map(|job| job.product(producer.ordinal))
            && directory.lacks(product, fleet, now)
            && product.is_some_and(|object| self.outputs.holder(object).is_none())
        {
            self.core.journal.record(Record::Reopened(producer));
        }
        self.end(task, Ending::InputLost(producer), false);
    }
}

/// The timeout that a site is given for a task. With its grace, that is within the cap.
pub(super) fn timeout_under(
    cap: Option<Duration>,
    timeout: Option<Duration>,
    grace: Option<Duration>,
) -> Option<Duration> {
    let capped = cap.map(|cap| cap.saturating_sub(grace.unwrap_or_default()));
    // The margin is for the rounding of a cap that was worked out from the timeout itself.
    capped
        .filter(|capped| timeout.is_none_or(|own| *capped + Duration::from_millis(1) < own))
        .or(timeout)
}

/// Makes a failure of any result that no node could have given.
fn make_sound(result: &mut TaskResult) {
    let Exit { stdout, stderr, artifact, outputs, ending, .. } = &result.exit;
    let are_logs_sound = [stdout, stderr]
        .iter()
        .all(|log| log.object.is_none() && log.length.max(log.cut) < 1 << 60);
    let is_sound = are_logs_sound
        && result.bytes() <= RESULT_BYTES_MAX
        && outputs.as_ref().is_none_or(|it| matches!(it, Value::Inline(_) | Value::Object(_)))
        && !matches!(artifact, Artifact::Format1 { .. })
        && artifact.output().is_none_or(|output| output.whole().is_some())
        && (result.exit.streak().is_none() || ending.is_success());
    if !is_sound {
        result.exit = Exit::without_running(Ending::Crashed(
            "its site sent a result that makes no sense".into(),
        ));
    }
    result.exit.ran = result.exit.ran.min(RUN_MAX);
}
