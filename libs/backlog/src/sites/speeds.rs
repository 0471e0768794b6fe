//! Learning how long each kind of task takes at each site.
//!
//! A task's time at a site is its *usual* time, which is the one at home, times the site's slowness. That
//! slowness is learnt from like tasks that ran in two places: for the site as a whole, and for each kind
//! as far as the kind shows that it differs.

use std::collections::BTreeMap;
use std::time::Duration;

use dunlin_policy::Forecast;
use dunlin_protocol::sites::SiteTag;
use dunlin_protocol::{JobId, JobSpec, TaskId, users};
use rustc_hash::FxHashMap;

/// The tag that stands for home.
pub(super) const HOME: SiteTag = 0;

/// When there are more kinds than this, they are learnt afresh.
const KINDS_MAX: usize = 16_384;
/// A mean follows roughly this many of the latest runs.
const MEMORY: f64 = 256.0;
/// These are variances of the logarithm of a time. Like tasks are assumed to differ by the first until
/// they show otherwise, sites by the second, and a kind from its site by the third.
const RUNS_VARIANCE: f64 = 0.01;
const SITES_VARIANCE: f64 = 0.25;
const KINDS_VARIANCE: f64 = 0.02;
/// No comparison counts as surer than this, and no slowness as surer than the second.
const COMPARISON_VARIANCE_MIN: f64 = 0.002;
const WEIGHT_MAX: f64 = 4000.0;
/// A run is compared with other jobs only if there are this many, and its logarithm is this near to theirs.
const JOBS_MIN: f64 = 4.0;
const GAP_MAX: f64 = 2.0;
/// Starting a task takes about this long, in seconds, however short the task is.
const RUN_MIN: f64 = 20e-6;

#[derive(Debug, Default)]
pub(super) struct SiteSpeeds {
    sites: BTreeMap<SiteTag, Slowness>,
    kinds: FxHashMap<String, Kind>,
    /// The runs of each kind in each unfinished job. Two jobs may have one kind, and very different tasks.
    jobs: FxHashMap<JobId, FxHashMap<String, Runs>>,
}

#[derive(Debug, Default)]
struct Kind {
    runs: Runs,
    /// Each job's first run at each site, which shows how much the kind's jobs differ.
    firsts: Runs,
    slowness: BTreeMap<SiteTag, Slowness>,
    made: Made,
}

/// The bytes that a task of some kind usually makes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Made {
    /// What must always be brought home.
    pub returned: f64,
    /// The outputs that stay where they are until they are wanted.
    pub left: f64,
}

/// Where a job gives estimates, times are in multiples of those.
#[derive(Debug, Default)]
struct Runs(BTreeMap<SiteTag, Sample>);

#[derive(Clone, Copy, Debug, Default)]
struct Sample {
    count: f64,
    mean: f64,
    mean_log: f64,
    variance_log: f64,
}

/// The weighted mean of the logarithms of how many times longer than at home tasks have taken.
#[derive(Clone, Copy, Debug, Default)]
struct Slowness {
    weight: f64,
    mean: f64,
}

impl SiteSpeeds {
    pub fn observe(
        &mut self,
        task: TaskId,
        spec: &JobSpec,
        site: SiteTag,
        ran: Duration,
        made: Made,
    ) {
        if self.kinds.len() >= KINDS_MAX {
            self.kinds.clear();
        }
        let (name, estimate) = (kind_name(spec, task.ordinal), estimate_of(spec, task.ordinal));
        let seconds = ran.as_secs_f64().max(RUN_MIN);
        let in_units = seconds / estimate.unwrap_or(1.0);
        let kind = self.kinds.entry(name.clone()).or_default();
        let own = self.jobs.entry(task.job).or_default().entry(name).or_default();
        let (is_first, is_spread) =
            (!own.0.contains_key(&site), own.0.keys().any(|other| *other != site));
        let (like, log) =
            if is_spread { (&*own, in_units.ln()) } else { (&kind.firsts, seconds.ln()) };
        // Jobs of one kind, such as `sh`, may have nothing in common.
        let is_like = |sample: &Sample| {
            is_spread
                || (is_first && sample.count >= JOBS_MIN && (log - sample.mean_log).abs() < GAP_MAX)
        };
        for (&other, sample) in
            like.0.iter().filter(|(other, sample)| **other != site && is_like(sample))
        {
            let variance = like.variance() * (1.0 + 1.0 / sample.count);
            let (subject, gap, base) = match site {
                HOME => (other, sample.mean_log - log, HOME),
                _ => (site, log - sample.mean_log, other),
            };
            let slowness = gap + slowness(&self.sites, &kind.slowness, base);
            let weight = 1.0 / variance.max(COMPARISON_VARIANCE_MIN);
            self.sites.entry(subject).or_default().add(slowness, weight);
            kind.slowness.entry(subject).or_default().add(slowness, weight);
        }
        let share = 1.0 / (1.0 + kind.runs.count()).min(16.0);
        kind.made.returned += share * (made.returned - kind.made.returned);
        kind.made.left += share * (made.left - kind.made.left);
        kind.runs.0.entry(site).or_default().add(seconds);
        if is_first {
            kind.firsts.0.entry(site).or_default().add(seconds);
        }
        own.0.entry(site).or_default().add(in_units);
    }

    pub fn forget_job(&mut self, id: JobId) {
        self.jobs.remove(&id);
    }

    pub fn knowledge_of(&self, task: TaskId, spec: &JobSpec) -> Knowledge<'_> {
        let name = kind_name(spec, task.ordinal);
        let kind = self.kinds.get(&name);
        let mut knowledge = Knowledge { sites: &self.sites, kind, usual: None };
        let own = self.jobs.get(&task.job).and_then(|kinds| kinds.get(&name));
        knowledge.usual = match (own, estimate_of(spec, task.ordinal), kind) {
            (Some(own), estimate, _) => Some(knowledge.usual_of(own, estimate.unwrap_or(1.0))),
            (_, Some(mean), _) => Some(Forecast { mean, deviation: mean * RUNS_VARIANCE.sqrt() }),
            (.., kind) => kind.map(|kind| knowledge.usual_of(&kind.runs, 1.0)),
        };
        knowledge
    }

    /// How many times faster than at home tasks run at a site, if that has been seen.
    pub fn speed_of(&self, site: SiteTag) -> Option<f64> {
        self.sites
            .contains_key(&site)
            .then(|| (-slowness(&self.sites, &BTreeMap::new(), site)).exp())
    }
}

/// What is known of one task.
pub(super) struct Knowledge<'a> {
    sites: &'a BTreeMap<SiteTag, Slowness>,
    kind: Option<&'a Kind>,
    /// How long it should take at home.
    pub usual: Option<Forecast>,
}

impl Knowledge<'_> {
    /// How many times longer than at home it should take at a site.
    pub fn factor_at(&self, site: SiteTag) -> f64 {
        slowness(self.sites, self.kind.map_or(&BTreeMap::new(), |kind| &kind.slowness), site).exp()
    }

    pub fn made(&self) -> Made {
        self.kind.map(|kind| kind.made).unwrap_or_default()
    }

    fn usual_of(&self, runs: &Runs, unit: f64) -> Forecast {
        let at_home = runs.0.iter().map(|(site, it)| it.count * it.mean / self.factor_at(*site));
        let mean = unit * at_home.sum::<f64>() / runs.count();
        Forecast { mean, deviation: mean * runs.variance().sqrt() }
    }
}

impl Runs {
    fn count(&self) -> f64 {
        self.0.values().map(|sample| sample.count).sum()
    }

    /// That of the logarithms, within each site.
    fn variance(&self) -> f64 {
        let squares: f64 = self.0.values().map(|it| it.count * it.variance_log).sum();
        (RUNS_VARIANCE + squares) / (1.0 + self.count() - self.0.len() as f64)
    }
}

impl Sample {
    fn add(&mut self, time: f64) {
        self.count = (self.count + 1.0).min(MEMORY);
        let gap = time.ln() - self.mean_log;
        self.mean += (time - self.mean) / self.count;
        self.mean_log += gap / self.count;
        self.variance_log += (gap * (time.ln() - self.mean_log) - self.variance_log) / self.count;
    }
}

impl Slowness {
    fn add(&mut self, slowness: f64, weight: f64) {
        self.weight = (self.weight + weight).min(WEIGHT_MAX);
        self.mean += (slowness - self.mean) * weight / self.weight;
    }

    /// What to believe, if `prior` was believed before to within this variance.
    fn beside(self, prior: f64, variance: f64) -> f64 {
        prior + (self.mean - prior) * self.weight / (self.weight + 1.0 / variance)
    }
}

fn slowness(
    sites: &BTreeMap<SiteTag, Slowness>,
    of_kind: &BTreeMap<SiteTag, Slowness>,
    site: SiteTag,
) -> f64 {
    let [whole, own] = [sites, of_kind].map(|table| table.get(&site).copied().unwrap_or_default());
    own.beside(whole.beside(0.0, SITES_VARIANCE), KINDS_VARIANCE)
}

fn kind_name(spec: &JobSpec, ordinal: u32) -> String {
    users::qualify(spec.owner(), spec.kind_of(ordinal))
}

fn estimate_of(spec: &JobSpec, ordinal: u32) -> Option<f64> {
    spec.estimate_of(ordinal).map(|estimate| estimate.as_secs_f64().max(RUN_MIN))
}
