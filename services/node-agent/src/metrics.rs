//! What an agent measures.

use std::time::Instant;

use dunlin_node::Gauges;
use dunlin_policy::{Model, ModelError};
use dunlin_telemetry::{Histogram, SnapshotMetrics, Telemetry};

pub fn board(telemetry: &Telemetry) -> SnapshotMetrics<Gauges> {
    telemetry
        .board::<Gauges>()
        .counter(
            "dunlin.decisions",
            "Decisions about tasks",
            "action",
            &[
                ("wait", |gauges| gauges.counters.waits),
                ("forward", |gauges| gauges.counters.forwards),
                ("hop", |gauges| gauges.counters.hops),
            ],
        )
        .counter("dunlin.probes", "Probes sent", "", &[("", |gauges| gauges.counters.probes)])
        .counter(
            "dunlin.malformed",
            "Messages that were ignored as malformed",
            "",
            &[("", |gauges| gauges.counters.malformed)],
        )
        .counter(
            dunlin_telemetry::DROPPED.0,
            dunlin_telemetry::DROPPED.1,
            "",
            &[("", |gauges| gauges.counters.dropped)],
        )
        .gauge(
            "dunlin.node.tasks",
            "Tasks on this node",
            "state",
            &[("queued", |gauges| gauges.queued), ("running", |gauges| gauges.running)],
        )
        .gauge(
            "dunlin.objects.bytes",
            "Bytes of objects on this node",
            "kind",
            &[("held", |gauges| gauges.objects.held), ("limit", |gauges| gauges.objects.limit)],
        )
        .counter(
            "dunlin.objects.received",
            "Bytes of objects that came to this node",
            "route",
            &[
                ("direct", |gauges| gauges.objects.received),
                ("head", |gauges| gauges.objects.downloaded),
            ],
        )
        .counter(
            "dunlin.objects.sent",
            "Bytes of objects that this node sent",
            "route",
            &[("direct", |gauges| gauges.objects.sent), ("head", |gauges| gauges.objects.uploaded)],
        )
        .gauge(
            "dunlin.model.version",
            "The model that this node runs",
            "",
            &[("", |gauges| gauges.model.unwrap_or(0).into())],
        )
}

pub fn inference_times(telemetry: &Telemetry) -> Histogram<f64> {
    telemetry.durations("dunlin.inference", "Scoring one batch of decisions", 1e-6, 5)
}

/// A model that records how long each successful call takes.
#[derive(Debug)]
pub struct TimedModel {
    pub model: Box<dyn Model>,
    pub times: Histogram<f64>,
}

impl Model for TimedModel {
    fn score(&mut self, rows: &[f32], probabilities: &mut Vec<f32>) -> Result<(), ModelError> {
        let began = Instant::now();
        self.model.score(rows, probabilities)?;
        self.times.record(began.elapsed().as_secs_f64(), &[]);
        Ok(())
    }
}
