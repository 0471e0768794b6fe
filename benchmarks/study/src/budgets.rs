//! The table about deadlines and budgets: what a sweep costs, beside the cheapest plan that is in time.

use std::time::Duration;

use dunlin_policy::Seed;
use dunlin_protocol::api::Prospect;
use dunlin_simulator::SiteChoice;
use dunlin_simulator::sites::{Federation, Site, Terms};
use dunlin_workload::{Arrival, Workload};
use rand::RngExt;
use rayon::prelude::*;

use crate::markdown::{header, row};

const CASES: u64 = 100;
/// The budget, as a multiple of what the cheapest plan costs.
const AMPLE: f64 = 2.0;
const SCANT: f64 = 0.7;

struct Condition {
    name: &'static str,
    /// The origin has run such a sweep before, and so knows the sites' speeds.
    is_learnt: bool,
    /// Durations are within this share of their mean.
    spread: f64,
    budget: f64,
}

struct Trial {
    /// As a multiple of the cheapest plan's.
    cost: f64,
    is_in_time: bool,
    is_within_budget: bool,
    was_warned: bool,
}

pub fn print() {
    header([
        "Sweeps",
        "Cost ÷ cheapest: mean",
        "Median",
        "p90",
        "Most",
        "Within 10%",
        "In time",
        "Told that it is out of reach",
        "Over budget",
    ]);
    let conditions = [
        Condition {
            name: "Equal tasks, speeds learnt",
            is_learnt: true,
            spread: 0.0,
            budget: AMPLE,
        },
        Condition {
            name: "Tasks within ±25%, speeds learnt",
            is_learnt: true,
            spread: 0.25,
            budget: AMPLE,
        },
        Condition {
            name: "Equal tasks, only an estimate",
            is_learnt: false,
            spread: 0.0,
            budget: AMPLE,
        },
        Condition {
            name: "Equal tasks, budget 30% short",
            is_learnt: true,
            spread: 0.0,
            budget: SCANT,
        },
    ];
    for condition in conditions {
        let mut trials: Vec<_> =
            (0..CASES).into_par_iter().map(|seed| trial(Seed(seed), &condition)).collect();
        trials.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        let mean = trials.iter().map(|trial| trial.cost).sum::<f64>() / CASES as f64;
        let ranked = [50, 90, 100].map(|percent| trials[trials.len() * percent / 100 - 1].cost);
        let costs = [mean].into_iter().chain(ranked).map(|cost| format!("{cost:.2}"));
        let tests: [fn(&Trial) -> bool; 4] = [
            |it| it.cost <= 1.1,
            |it| it.is_in_time,
            |it| it.was_warned,
            |it| !it.is_within_budget,
        ];
        let counts =
            tests.map(|test| trials.iter().filter(|trial| test(trial)).count().to_string());
        row([condition.name.to_owned()].into_iter().chain(costs).chain(counts));
    }
}

fn trial(seed: Seed, condition: &Condition) -> Trial {
    let mut random = seed.stream("case");
    let site = |index| Site {
        nodes: 1,
        cpus_each: random.random_range(2..=8).into(),
        slowness: if index == 0 { 1.0 } else { random.random_range(0.5..2.0) },
        price: if index == 0 { 0.0 } else { random.random_range(0.5..3.0) },
        round_trip: Duration::from_millis(random.random_range(10..100)),
        bandwidth: 12.5e6,
    };
    let sites: Vec<_> = (0..4).map(site).collect();
    let (count, run) = (random.random_range(60..=200), random.random_range(10.0..60.0));
    // The deadline leaves home a fifth to four fifths of the work, if the sites can do the rest.
    let mut deadline = run * count as f64 / sites[0].cpus_each * random.random_range(0.2..0.8);
    while cheapest(&sites, count, run, deadline).is_none() {
        deadline *= 1.2;
    }
    let duration = |_| {
        Duration::from_secs_f64(run * (1.0 + condition.spread * random.random_range(-1.0..=1.0)))
    };
    let durations: Vec<_> = (0..count).map(duration).collect();
    let mean = durations.iter().sum::<Duration>().as_secs_f64() / count as f64;
    let least = match condition.spread {
        0.0 => cheapest(&sites, count, run, deadline).expect("the deadline was chosen so"),
        _ => cheapest_if_divisible(&sites, count as f64 * mean, deadline),
    };
    let workload =
        Workload::new(durations.iter().map(|it| Arrival::new(Duration::ZERO, *it, 0)).collect())
            .expect("it has tasks");
    let mut federation = Federation::new(&sites, SiteChoice::Bids, seed);
    if condition.is_learnt {
        federation.run(&workload, Terms::default());
    }
    let (deadline, budget) = (Duration::from_secs_f64(deadline), condition.budget * least);
    let estimate = (!condition.is_learnt).then(|| Duration::from_secs_f64(run));
    let outcome = federation.run(
        &workload,
        Terms { deadline: Some(deadline), budget: Some(budget), estimate, stays_home: false },
    );
    Trial {
        cost: outcome.cost / least,
        is_in_time: outcome.makespan <= deadline,
        is_within_budget: outcome.cost <= budget,
        was_warned: outcome.prospect == Some(Prospect::OutOfReach),
    }
}

/// The exact answer for equal tasks. It tries every way to divide them among the sites.
fn cheapest(sites: &[Site], count: usize, run: f64, deadline: f64) -> Option<f64> {
    let Some((site, others)) = sites.split_first() else { return (count == 0).then_some(0.0) };
    let (each, time) = (run * site.slowness, deadline - site.round_trip.as_secs_f64());
    let most = count.min((time / each) as usize * site.cpus_each as usize);
    let here = |taken: usize| taken as f64 * each * site.price / 3600.0;
    let costs = (0..=most)
        .filter_map(|taken| Some(here(taken) + cheapest(others, count - taken, run, deadline)?));
    costs.min_by(f64::total_cmp)
}

/// For unequal tasks, a bound that no plan can beat: the cost if their work could be divided at will.
fn cheapest_if_divisible(sites: &[Site], mut work: f64, deadline: f64) -> f64 {
    let mut sites = sites.to_vec();
    sites.sort_by(|a, b| (a.price * a.slowness).total_cmp(&(b.price * b.slowness)));
    let costs = sites.iter().map(|site| {
        let done = work.min(site.cpus_each * deadline / site.slowness);
        work -= done;
        done * site.slowness * site.price / 3600.0
    });
    costs.sum()
}
