use dunlin_policy::Seed;

use super::plan::Plan;
use super::simulation::FaultSimulation;
use super::{Tally, Violation, run};

fn run_without_allocations(seed: u64) {
    let outcome = FaultSimulation::new(Seed(seed), Plan::draw(Seed(seed))).run();
    assert!(outcome.is_ok(), "{outcome:?}");
}

#[test]
fn the_promises_hold_through_faults() {
    let run_250_from = |first: u64| -> Result<Tally, Violation> {
        (first..first + 250).map(|seed| run(Seed(seed))).sum()
    };
    let halves = std::thread::scope(|scope| {
        let threads = [0, 250].map(|first| scope.spawn(move || run_250_from(first)));
        threads.map(|thread| thread.join().unwrap())
    });
    let total: Tally =
        halves.into_iter().sum::<Result<_, _>>().unwrap_or_else(|violation| panic!("{violation}"));

    // The seeds prove little unless they reach the rare paths.
    let Tally { reruns, lost, checkpoints, relocations, values, files, learned, .. } = total;
    for count in [reruns, lost, checkpoints, relocations, values, files, learned] {
        assert!(count > 30, "{total}");
    }
    let Tally { copies, remade, resubmissions, chained, loans, early, .. } = total;
    for count in [copies, remade, resubmissions, chained, loans, early] {
        assert!(count > 2, "{total}");
    }
    for count in [
        total.head_starts,
        total.given,
        total.streaks,
        total.gangs,
        total.broken_gangs,
        total.cut_short,
    ] {
        assert!(count > 30, "{total}");
    }
    assert!(total.regained > 0, "{total}");
}

/// These seeds have 2.5 s syncs, with a cancelled job or with moves of large calls on slow links.
#[test]
fn copies_of_messages_fill_neither_a_journal_nor_a_link() {
    for seed in [2451, 6077] {
        run_without_allocations(seed);
    }
}

/// In these seeds a call waits for its own calls on its final attempt, and so do tasks beside it.
#[test]
fn tasks_that_may_not_start_leave_room_for_the_calls_of_a_call() {
    for seed in [2326, 2392] {
        run_without_allocations(seed);
    }
}

/// In turn: a replaced controller is asked for a task's inputs, a successor adopts a long chain of
/// calls, and the replies to a node's heartbeats come too late on a slow link.
#[test]
fn takeovers_and_late_replies_neither_hide_inputs_nor_stall_work() {
    for seed in [9762, 8739, 9985] {
        run_without_allocations(seed);
    }
}

/// A replaced controller stores the last pieces of an object, which its successor then calls lost.
#[test]
fn an_upload_through_a_replaced_controller_loses_no_work() {
    run_without_allocations(8461);
}

/// An old attempt regains its task after a later one has ended. Its node and the controller then die.
#[test]
fn a_successor_gives_up_a_regained_attempt() {
    run_without_allocations(4968);
}

/// A member's last claim is delayed until after its leader has failed for want of it.
#[test]
fn a_late_claim_does_not_make_a_lost_node_the_tasks_fault() {
    assert!(run(Seed(2596)).is_ok());
}

#[test]
fn a_seed_fixes_everything() {
    assert_eq!(run(Seed(1)).unwrap(), run(Seed(1)).unwrap());
}

#[test]
fn the_judge_notices_when_leases_are_not_renewed() {
    let seed = Seed(0);
    let mut plan = Plan::draw(seed);
    plan.message_faults.drops_claims = true;
    let violation = FaultSimulation::new(seed, plan).run().unwrap_err();
    assert!(violation.what.contains("a task has no result"), "{violation}");
}

/// An old attempt reports a lost input long after a later one has finished.
#[test]
fn a_stale_report_of_a_lost_input_runs_nothing_again() {
    run_without_allocations(6351);
}

/// In turn: a job reaches its `max_fails` before any of its tasks starts, and a transient job names an
/// object just after its node was told to drop it.
#[test]
fn objects_are_deleted_only_when_no_job_can_have_counted_on_them() {
    for seed in [2425, 7133] {
        run_without_allocations(seed);
    }
}

/// A node comes back and wins a task from its rerun, but then fails to get the task's inputs.
#[test]
fn a_task_that_is_regained_and_given_back_runs_elsewhere() {
    run_without_allocations(4969);
}
