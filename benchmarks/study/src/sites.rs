//! The tables about four unequal sites: bids beside the plain ways to choose among them.

use std::time::Duration;

use dunlin_policy::Seed;
use dunlin_protocol::message::Counters;
use dunlin_simulator::SiteChoice;
use dunlin_simulator::sites::{Federation, Site, Terms};
use dunlin_workload::{Arrival, BytesMoved, Summary, Workload};
use rand::seq::SliceRandom;
use rayon::prelude::*;

use crate::bench::spread;
use crate::markdown::{header, row};
use crate::swarm;
use crate::traces::Trace;

/// The share of all the sites' speed that a trace uses, on average.
const LOAD: f64 = 0.7;
/// Only so much of a trace is run, since each job costs the simulation as much as it would four controllers.
const TRACE_TASKS: usize = 40_000;
/// Before a workflow, an origin that is not new has run this many tasks of another kind.
const OTHER_TASKS: usize = 3000;
/// Each site's share of the CPUs, home first.
const SIZES: [usize; 4] = [3, 4, 2, 1];
/// Home has the first of these, and each seed deals the others to the sites in another way.
const SLOWNESSES: [f64; 4] = [1.5, 1.0, 2.0, 3.0];
const ROUND_TRIPS_MS: [u64; 4] = [0, 20, 40, 80];
const MEGABITS: [f64; 4] = [0.0, 1000.0, 100.0, 100.0];

/// The ways to choose a site. Staying at home is `None`.
const CHOICES: [Option<SiteChoice>; 4] =
    [None, Some(SiteChoice::RoundRobin), Some(SiteChoice::LightestLoad), Some(SiteChoice::Bids)];

fn sites(nodes_per_share: usize, cpus_each: f64, seed: u64) -> Vec<Site> {
    // The broker was tuned on the sites of the seeds themselves.
    let seed = seed + 1000;
    let [speeds, links] = ["speeds", "links"].map(|purpose| {
        let mut order = [0, 1, 2, 3];
        order[1..].shuffle(&mut Seed(seed).stream(purpose));
        order
    });
    let site = |index: usize| Site {
        nodes: nodes_per_share * SIZES[index],
        cpus_each,
        slowness: SLOWNESSES[speeds[index]],
        price: 0.0,
        round_trip: Duration::from_millis(ROUND_TRIPS_MS[links[index]]),
        bandwidth: MEGABITS[links[index]] * 1e6 / 8.0,
    };
    (0..SIZES.len()).map(site).collect()
}

fn start(sites: &[Site], choice: Option<SiteChoice>, seed: u64) -> (Federation, Terms) {
    let terms = Terms { stays_home: choice.is_none(), ..Terms::default() };
    (Federation::new(sites, choice.unwrap_or(SiteChoice::Bids), Seed(seed)), terms)
}

pub fn delays(traces: &[Trace], seeds: &[u64]) {
    header(["Trace", "Home only", "Round robin", "Lightest load", "Bids", "Bids ÷ lightest load"]);
    for Trace { name, workload } in traces {
        let p90 = |choice: Option<SiteChoice>, seed| {
            let sites = sites(5, 32.0, seed);
            let first = workload.tasks().iter().take(TRACE_TASKS).cloned().collect();
            let mut workload = Workload::new(first).expect("it has tasks");
            let speed = sites.iter().map(|it| it.nodes as f64 * it.cpus_each / it.slowness).sum();
            workload.set_load(LOAD, speed).expect("a trace has a span");
            let (mut federation, terms) = start(&sites, choice, seed);
            let served = federation.run(&workload, terms).served;
            let summary = Summary::new(
                &workload,
                &served,
                Counters::default(),
                BytesMoved::default(),
                Duration::ZERO,
            );
            assert_eq!(summary.finished, summary.tasks);
            summary.job_delay_ms.p90 / 1000.0
        };
        let of_seed =
            |seed: &u64| CHOICES.par_iter().map(|choice| p90(*choice, *seed)).collect::<Vec<_>>();
        let runs: Vec<_> = seeds.par_iter().map(of_seed).collect();
        let figures = (0..CHOICES.len()).map(|column| spread(&runs, 2, |run| run[column]));
        row([name.clone()]
            .into_iter()
            .chain(figures)
            .chain([spread(&runs, 2, |run| run[3] / run[2])]));
    }
}

pub fn makespans(workflows: &[Trace], seeds: &[u64]) {
    header([
        "Workflow",
        "Home only",
        "Round robin",
        "Lightest load",
        "Bids",
        "Bids, new origin",
        "Bids, second run",
        "Swarm",
        "Blind swarm",
        "Bids ÷ round robin",
        "Bids ÷ swarm",
        "Second run ÷ swarm",
        "Bids ÷ blind swarm",
    ]);
    let other_work =
        Workload::new(vec![Arrival::new(Duration::ZERO, Duration::from_secs(1), 0); OTHER_TASKS])
            .expect("it has tasks");
    for Trace { name, workload } in workflows {
        let of_seed = |&seed: &u64| {
            let sites = sites(1, 8.0, seed);
            let in_turn = |choice, workloads: &[&Workload]| {
                let (mut federation, terms) = start(&sites, choice, seed);
                let runs =
                    workloads.iter().map(|it| federation.run(it, terms).makespan.as_secs_f64());
                runs.collect::<Vec<_>>()
            };
            let [home, round_robin, lightest, new] =
                CHOICES.map(|choice| in_turn(choice, &[workload])[0]);

            let learnt = in_turn(Some(SiteChoice::Bids), &[&other_work, workload, workload]);
            let swarm = swarm::best_makespan(workload, &sites, Seed(seed));
            let blind = swarm::blind_makespan(workload, &sites, Seed(seed));

            [home, round_robin, lightest, learnt[1], new, learnt[2], swarm, blind]
        };
        let runs: Vec<_> = seeds.par_iter().map(of_seed).collect();
        let figures = (0..8).map(|column| spread(&runs, 0, |run| run[column]));
        let ratios = [(3, 1), (3, 6), (5, 6), (3, 7)]
            .map(|(ours, theirs)| spread(&runs, 2, |run| run[ours] / run[theirs]));
        row([name.clone()].into_iter().chain(figures).chain(ratios));
    }
}
