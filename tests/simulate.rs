//! `dunlin generate` and `dunlin simulate`, which need no cluster.

use crate::support::*;

fn with_workload() -> Home {
    let home = Home::new();
    home.write("mixed.csv", home.text("generate mixed --tasks 3000 --seed 7"));
    home
}

#[test]
fn one_seed_gives_the_same_output_twice() {
    let home = with_workload();
    let run = |seed| home.json(&format!("simulate mixed.csv --nodes 40 --load 0.95 --seed {seed}"));
    let first = run(1);
    assert!(
        first["finished"] == 3000 && first["counters"]["by_model"].as_u64() >= Some(3000),
        "{first}"
    );
    assert_eq!(first, run(1));
    assert_ne!(first, run(2));
}

#[test]
fn policies_are_compared_across_loads_and_drawn() {
    let home = with_workload();
    let rows = home.rows("simulate mixed.csv --nodes 12 --cpus 8,16,32 --load 0.4,0.6 --policy learned,heuristic --cdf cdf.svg --sweep sweep.svg");
    for pair in rows.chunks(2) {
        let [learned, heuristic] =
            [0, 1].map(|place| pair[place]["wait_ms"]["p99"].as_f64().unwrap());
        assert!(pair[0]["policy"] == "learned" && learned < heuristic, "{pair:?}");
    }
    assert_eq!(rows.len(), 4);
    assert!(home.read("cdf.svg").contains("heuristic, load 0.6"));
    assert!(home.read("sweep.svg").contains("p99 wait"));
}

#[test]
fn a_workflow_reports_its_makespan_and_the_bytes_that_moved() {
    let home = Home::new();
    home.write("diamond.json", include_str!("workflows/diamond.json"));
    let totals = &home.json("simulate diamond.json --policy rule --bandwidth 1MiB")["workflow"];
    assert!(
        totals["bytes_moved"] == 5_000_000 && totals["makespan_s"].as_f64() > Some(5.0),
        "{totals}"
    );
    assert_eq!(home.rows("simulate diamond.json --policy rule,heuristic --ignore-data").len(), 2);
}
