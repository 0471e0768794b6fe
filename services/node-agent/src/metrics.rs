//! What an agent measures.

use std::time::Instant;

use dunlin_node::Vitals;
use dunlin_policy::{Model, ModelError};
use dunlin_telemetry::{Board, Histogram, Telemetry};

pub fn board(telemetry: &Telemetry) -> Board<Vitals> {
    telemetry
        .board::<Vitals>()
        .counter(
            "dunlin.decisions",
            "Decisions about tasks",
            "action",
            &[
                ("wait", |vitals| vitals.counters.waits),
                ("forward", |vitals| vitals.counters.forwards),
                ("hop", |vitals| vitals.counters.hops),
            ],
        )
        .counter("dunlin.probes", "Probes sent", "", &[("", |vitals| vitals.counters.probes)])
        .counter(
            "dunlin.malformed",
            "Messages that were set aside",
            "",
            &[("", |vitals| vitals.counters.malformed)],
        )
        .counter(
            dunlin_telemetry::DROPPED.0,
            dunlin_telemetry::DROPPED.1,
            "",
            &[("", |vitals| vitals.counters.dropped)],
        )
        .gauge(
            "dunlin.node.tasks",
            "Tasks on this node",
            "state",
            &[("queued", |vitals| vitals.queued), ("running", |vitals| vitals.running)],
        )
        .gauge(
            "dunlin.model.version",
            "The model that this node runs",
            "",
            &[("", |vitals| vitals.model.unwrap_or(0).into())],
        )
}

pub fn inference_times(telemetry: &Telemetry) -> Histogram<f64> {
    telemetry.durations("dunlin.inference", "Scoring one batch of decisions", 1e-6, 5)
}

#[derive(Debug)]
pub struct Timed(pub Box<dyn Model>, pub Histogram<f64>);

impl Model for Timed {
    fn score(&mut self, rows: &[f32], probabilities: &mut Vec<f32>) -> Result<(), ModelError> {
        let began = Instant::now();
        self.0
            .score(rows, probabilities)
            .inspect(|()| self.1.record(began.elapsed().as_secs_f64(), &[]))
    }
}
