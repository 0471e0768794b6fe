//! What users are told of the sites, and of their jobs' tasks there.

use std::collections::BTreeMap;

use dunlin_protocol::api::{self, SiteState, SiteUse, SiteView, Spending};
use dunlin_protocol::sites::log_attempt;
use dunlin_protocol::{AttemptId, JobId, NodeId, TaskId, Time};

use super::lot::program_of;
use super::offer::cpus_taken;
use super::outlook::Outlook;
use super::parts::Parts;
use super::roster::Roster;
use super::site::Site;
use super::speeds::SiteSpeeds;
use crate::ledger::RetryChain;
use crate::tasks::ActiveJob;

#[derive(Clone, Copy)]
pub(crate) struct SitesView<'a> {
    pub(super) sites: &'a Roster,
    pub(super) parts: &'a Parts,
    pub(super) speeds: &'a SiteSpeeds,
    pub(super) outlooks: &'a BTreeMap<JobId, Outlook>,
    pub(super) now: Time,
}

/// A task that is running at another site.
pub(crate) struct RemoteRun {
    pub node: NodeId,
    pub run: u32,
    /// The attempt under which its log is copied here.
    pub attempt: AttemptId,
}

impl SitesView<'_> {
    pub fn list(self) -> api::Sites {
        let views = self.sites.iter().map(|site| SiteView {
            tasks: self.parts.at(site.tag()).map(|(_, part)| u64::from(part.terms.count())).sum(),
            speed: self.speeds.speed_of(site.tag()),
            ..site.view(self.now)
        });
        let mut sites: Vec<_> = views.collect();
        sites.sort_by(|a, b| a.name.cmp(&b.name));
        api::Sites { sites }
    }

    pub fn outlook(self, job: JobId) -> Option<Outlook> {
        self.outlooks.get(&job).copied()
    }

    pub fn running_count(self, job: JobId) -> u32 {
        self.parts.of_job(job).map(|(_, part)| part.running_count()).sum()
    }

    pub fn run_of(self, task: TaskId) -> Option<RemoteRun> {
        let (id, part) = self.parts.with_task(task)?;
        let (node, attempt) = part.runner_of(task.ordinal)?;
        Some(RemoteRun { node, run: part.terms.runs_before + 1, attempt: log_attempt(id, attempt) })
    }

    /// Where a task is that has been forwarded.
    pub fn whereabouts(self, task: TaskId) -> Option<String> {
        let (_, part) = self.parts.with_task(task)?;
        let name = &part.terms.site_name;
        Some(match self.sites.get(part.terms.site).and_then(|site| site.trouble(self.now)) {
            Some(trouble) => format!(
                "it is at the site {name}, which is waited for until its lease is over: {trouble}"
            ),
            None => format!("it is in the queue of the site {name}, or on its way there"),
        })
    }

    /// Why a job is not getting on at the sites, if that is not ordinary queueing.
    pub fn trouble(self, id: JobId, job: &ActiveJob) -> Option<String> {
        let options = &job.spec.options;
        let with_parts =
            self.parts.of_job(id).filter_map(|(_, part)| self.sites.get(part.terms.site));
        let silence = |site: &Site| {
            Some(format!("the site {} cannot be reached: {}", site.name(), site.trouble(self.now)?))
        };
        let waiting = || {
            job.lanes()
                .iter()
                .find_map(|lane| Some(lane.waiting.first()?.start))
                .or(job.held_for_sites().next())
        };
        let Some(name) = options.only_site() else {
            let program = program_of(job.template_of(waiting().unwrap_or(0)));
            let declined =
                self.sites.iter().find_map(|site| Some((site.name(), site.why_declined(program)?)));
            let declined = declined.filter(|_| job.leased() + job.out_count() == 0);
            let declined =
                declined.map(|(name, cause)| format!("the site {name} has declined it: {cause}"));
            return with_parts.filter_map(silence).next().or(declined);
        };
        let Some(site) = self.sites.named(name) else {
            return Some(format!(
                "the site {name} has been removed; add it again, or cancel the job"
            ));
        };
        let unfit = waiting().map(|ordinal| job.template_of(ordinal)).filter(|template| {
            site.offer(self.now).is_some_and(|(offer, _)| {
                cpus_taken(offer, &template.needs, template.nodes()).is_none()
            })
        });
        if site.known.state != SiteState::Active {
            Some(format!("the site {name} is {}; see `dunlin site list`", site.known.state))
        } else if !site.known.spec.admits(job.spec.owner()) {
            Some(format!("its owner may no longer use the site {name}"))
        } else if let Some(template) = unfit {
            Some(format!("the site {name} offers no node with {}", template.needs))
        } else {
            silence(site).or_else(|| self.outlook(id)?.shortfall(options.budget()?))
        }
    }

    pub fn spending(self, chain: &RetryChain<'_>) -> Option<Spending> {
        let (_, latest) = chain.latest();
        let reach = latest.spec.options.reach.as_ref()?;
        let mut sites = BTreeMap::new();
        for away in chain.members.iter().filter_map(|(_, job)| job.away.as_ref()) {
            let new =
                |name: &String| SiteUse { name: name.clone(), finished: 0, tasks: 0, spent: 0.0 };
            for (name, tally) in &away.tallies {
                let site = sites.entry(name).or_insert_with(|| new(name));
                (site.finished, site.spent) =
                    (site.finished + tally.finished, site.spent + tally.spent);
            }
            for part in away.parts.values() {
                sites.entry(&part.site_name).or_insert_with(|| new(&part.site_name)).tasks +=
                    part.count();
            }
        }
        let spent = sites.values().fold(0.0, |sum, site| sum + site.spent);
        // A retry's own budget is what its forerunners have left.
        let budget = reach.budget.map(|left| left + spent - latest.spent());
        Some(Spending { budget, spent, sites: sites.into_values().collect() })
    }
}
