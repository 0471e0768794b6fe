use std::time::Duration;

use dunlin_policy::Seed;
use dunlin_protocol::{Policy, Resources};
use dunlin_workload::{Shape, Summary, Workload};

use crate::{Cluster, Fleet, Measurements, Sampling, Scheduler, published};

const RULE: Scheduler = Scheduler::Dunlin(Policy::Rule);
const HEURISTIC: Scheduler = Scheduler::Dunlin(Policy::Heuristic);
const SPARROW: Scheduler = Scheduler::Sparrow(Sampling::LateBinding);

fn unequal_nodes(seed: u64) -> Cluster {
    Cluster::new(
        [4.0, 8.0, 16.0, 32.0].repeat(3).into_iter().map(|cpus| Resources::new(cpus, 0)).collect(),
        Seed(seed),
    )
}

fn run(cluster: &Cluster, shape: Shape, load: f64, scheduler: Scheduler) -> Summary {
    let mut workload = shape.generate(2000, Seed(1));
    workload.set_load(load, cluster.cpus()).unwrap();
    scheduler.run(cluster, &workload).summary(&workload, Duration::ZERO)
}

#[test]
fn every_scheduler_finishes_every_shape_and_a_seed_fixes_how() {
    for (_, shape) in Shape::ALL {
        for scheduler in [RULE, SPARROW, Scheduler::Central] {
            assert_eq!(run(&unequal_nodes(1), shape, 0.8, scheduler).finished, 2000);
        }
    }
    let with_seed = |seed| run(&unequal_nodes(seed), Shape::Mixed, 0.8, HEURISTIC);
    assert_eq!(with_seed(1), with_seed(1));
    assert_ne!(with_seed(1), with_seed(2));
}

#[test]
fn the_rule_has_a_far_shorter_tail_than_the_baseline() {
    let p99 = |scheduler| run(&unequal_nodes(1), Shape::Mixed, 0.6, scheduler).wait_ms.p99;
    assert!(5.0 * p99(RULE) < p99(HEURISTIC));
}

#[test]
fn an_overloaded_cluster_sends_few_messages() {
    assert!(run(&unequal_nodes(1), Shape::Mixed, 3.0, RULE).messages_per_task < 12.0);
}

#[test]
fn a_wait_is_the_sum_of_its_stated_parts_however_long_the_trace() {
    let workload =
        Workload::parse("w.csv", b"arrival,duration\n0,1000000\n500000,1\n9000000,1\n").unwrap();
    let [store_time, delay, spawn_time] = [1, 2, 4].map(Duration::from_millis);
    let cluster = Cluster {
        store_time,
        delay,
        spawn_time,
        ..Cluster::new(vec![Resources::new(1.0, 0)], Seed(1))
    };
    let waits: Vec<_> =
        RULE.run(&cluster, &workload).served.iter().flatten().map(|it| it.wait).collect();
    assert_eq!([waits[0], waits[2]], [Duration::from_millis(7); 2]);
    assert_eq!(waits[1].as_secs(), 500_000);
}

#[test]
fn two_choices_give_the_supermarket_models_figure() {
    let time = published::supermarket(2, 0.7, 20_000, Seed(1));
    assert!((time / 1.615 - 1.0).abs() < 0.03, "{time}");
}

#[test]
fn each_step_towards_sparrow_shortens_jobs() {
    let steps = [Sampling::PerTask, Sampling::Batch, Sampling::LateBinding].map(Scheduler::Sparrow);
    let times = steps.map(|scheduler| published::sparrow(scheduler, 1000, 1000, Seed(1)));
    assert!(times[0] > 1.2 * times[1] && times[1] > 1.2 * times[2], "{times:?}");
}

#[test]
fn a_workflows_tasks_follow_their_files_and_wait_for_them_to_cross_the_links() {
    let file = include_bytes!("../../../tests/workflows/diamond.json");
    let workload = Workload::parse("w.json", file).unwrap();
    let run = |cpus, bandwidth| {
        let cluster = Cluster::new(vec![Resources::new(cpus, 0); 8], Seed(1));
        let Measurements { served, moved, .. } =
            RULE.run(&Cluster { bandwidth, ..cluster }, &workload);
        (served[0].unwrap().wait.as_secs(), moved.from_store, moved.between_nodes)
    };
    assert_eq!(run(2.0, 2_000_000), (2, 5_000_000, 0));
    // With one slot on each node, the second task takes the first one's whole archive elsewhere.
    assert!(matches!(run(1.0, Cluster::BANDWIDTH), (0, 5_000_000, 4_000_000..)));
}

#[test]
fn heft_keeps_a_workflow_off_the_slow_node_and_books_its_links() {
    let file = include_bytes!("../../../tests/workflows/diamond.json");
    let workload = Workload::parse("w.json", file).unwrap();
    let cluster = Cluster::new(vec![Resources::new(2.0, 0); 4], Seed(1));
    let cluster = Cluster { fleet: Fleet::Slow, bandwidth: 2_000_000, ..cluster };
    let Measurements { served, moved, .. } = Scheduler::Heft.run(&cluster, &workload);
    assert_eq!((served[0].unwrap().wait.as_secs(), moved.from_store), (2, 5_000_000));
    assert!(served.iter().zip(workload.tasks()).all(|(it, task)| it.unwrap().ran == task.duration));
}

#[test]
fn tasks_that_share_a_disk_slow_each_other_only_while_both_run() {
    let workload = Workload::parse("w.csv", b"arrival,duration\n0,3\n1,1\n").unwrap();
    let cluster = Cluster::new(vec![Resources::new(2.0, 0)], Seed(1));
    let served = RULE.run(&Cluster { fleet: Fleet::Crowding, ..cluster }, &workload).served;
    let seconds = served.iter().flatten().map(|it| it.ran.as_secs_f64().round());
    assert_eq!(seconds.collect::<Vec<_>>(), [4.0, 2.0]);
}

#[test]
fn a_small_task_overtakes_a_large_one_centrally_only_if_it_does_not_delay_it() {
    let file = b"arrival,duration,cpus\n0,10,1\n1,1,2\n2,20,1\n3,5,1\n";
    let workload = Workload::parse("w.csv", file).unwrap();
    let cluster = Cluster::new(vec![Resources::new(2.0, 0)], Seed(1));
    let served = Scheduler::Central.run(&cluster, &workload).served;
    let waits: Vec<_> = served.iter().flatten().map(|it| it.wait.as_secs()).collect();
    assert_eq!(waits, [0, 9, 9, 0]);
}

#[test]
fn following_speeds_lowers_the_stretch_on_every_uneven_fleet() {
    for (name, fleet) in &Fleet::ALL[1..] {
        let cluster = Cluster::new(vec![Resources::new(8.0, 0); 12], Seed(1));
        let mut cluster = Cluster { fleet: *fleet, ..cluster };
        let mut workload = Shape::Kinds.generate(6000, Seed(1));
        workload.set_load(0.3, cluster.cpus()).unwrap();
        let mut excess = |follows_speed| {
            cluster.controller.follows_speed = follows_speed;
            RULE.run(&cluster, &workload).summary(&workload, Duration::from_secs(10)).stretch.mean
                - 1.0
        };
        let (before, after) = (excess(false), excess(true));
        assert!(after < 0.6 * before, "{name}: {before} and {after}");
    }
}
