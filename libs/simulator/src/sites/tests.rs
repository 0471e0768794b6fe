use std::time::Duration;

use dunlin_backlog::SiteChoice;
use dunlin_policy::Seed;
use dunlin_protocol::api::Prospect;
use dunlin_workload::{Arrival, Workload};

use super::faults::{self, Tally};
use super::{Federation, Outcome, Site, Terms};

const RUN: Duration = Duration::from_secs(10);

/// Home has 4 CPUs. One site has 8 that cost 1 for a task, and the other has 8 that cost 3.
fn run(tasks: usize, terms: Terms) -> Outcome {
    let site = |cpus_each, price| Site {
        nodes: 2,
        cpus_each,
        slowness: 1.0,
        price,
        round_trip: Duration::from_millis(40),
        bandwidth: 12e6,
    };
    let sites = [site(2.0, 0.0), site(4.0, 360.0), site(4.0, 1080.0)];
    let workload = Workload::new(vec![Arrival::new(Duration::ZERO, RUN, 0); tasks]).unwrap();
    Federation::new(&sites, SiteChoice::Bids, Seed(1))
        .run(&workload, Terms { estimate: Some(RUN), ..terms })
}

#[test]
fn a_sweep_keeps_every_site_busy() {
    let outcome = run(200, Terms::default());
    assert!(outcome.makespan < 10 * RUN + RUN / 5, "{:?}", outcome.makespan);
}

#[test]
fn a_deadline_buys_only_what_it_needs_from_the_cheaper_site() {
    let outcome = run(
        100,
        Terms { deadline: Some(10 * RUN + RUN / 2), budget: Some(1000.0), ..Terms::default() },
    );
    assert_eq!(outcome.prospect, Some(Prospect::Reachable));
    assert!(
        outcome.makespan < 10 * RUN + RUN / 2 && outcome.cost.round() == 60.0,
        "{:?} {}",
        outcome.makespan,
        outcome.cost
    );
}

#[test]
fn a_budget_that_cannot_meet_the_deadline_is_said_and_kept() {
    let outcome =
        run(100, Terms { deadline: Some(10 * RUN), budget: Some(30.0), ..Terms::default() });
    assert_eq!(outcome.prospect, Some(Prospect::OutOfReach));
    assert!(
        (26.0..=30.0).contains(&outcome.cost) && outcome.served.iter().all(Option::is_some),
        "{}",
        outcome.cost
    );
}

#[test]
fn the_promises_hold_through_faults() {
    let total: Result<Tally, _> = (0..120).map(|seed| faults::run(Seed(seed))).sum();
    let total = total.unwrap_or_else(|violation| panic!("{violation}"));
    // The seeds prove little unless they reach the rare paths.
    let Tally { returned, lost_parts, reruns, capped, crossings, cancels, .. } = total;
    assert!(
        [returned, lost_parts, reruns, capped, crossings, cancels].iter().all(|count| *count > 10),
        "{total}"
    );
}
