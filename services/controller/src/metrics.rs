//! What a controller measures. A standby's figures are all zero.

use dunlin_backlog::Gauges;
use dunlin_backlog::journal::{Entry, Record};
use dunlin_telemetry::{Histogram, SnapshotMetrics, Telemetry};

#[derive(Clone, Debug)]
pub struct Metrics {
    pub telemetry: Telemetry,
    board: SnapshotMetrics<Gauges>,
    waits: Histogram<f64>,
    runs: Histogram<f64>,
}

impl Metrics {
    pub fn new(telemetry: Telemetry) -> Self {
        let board = telemetry
            .board::<Gauges>()
            .counter(
                "dunlin.tasks",
                "Tasks that have reached a final state",
                "state",
                &[
                    ("succeeded", |gauges| gauges.totals.succeeded),
                    ("failed", |gauges| gauges.totals.failed),
                    ("cancelled", |gauges| gauges.totals.cancelled),
                    ("lost", |gauges| gauges.totals.lost),
                ],
            )
            .counter(
                "dunlin.retries",
                "Attempts after which a task waited again",
                "",
                &[("", |gauges| gauges.totals.retries)],
            )
            .gauge(
                "dunlin.backlog",
                "Unfinished tasks",
                "place",
                &[("controller", |gauges| gauges.waiting), ("nodes", |gauges| gauges.dealt)],
            )
            .gauge("dunlin.nodes", "Nodes that take tasks", "", &[("", |gauges| gauges.nodes)])
            .gauge(
                "dunlin.model.active",
                "The active model's version",
                "",
                &[("", |gauges| gauges.model.into())],
            )
            .gauge(
                "dunlin.journal.bytes",
                "The journal's size",
                "",
                &[("", |gauges| gauges.journal_bytes)],
            );
        Self {
            waits: telemetry.durations("dunlin.task.wait", "From submission to start", 1e-4, 8),
            runs: telemetry.durations("dunlin.task.run", "From start to end", 1e-4, 8),
            board,
            telemetry,
        }
    }

    /// Publishes the figures, and whether the controller is ready. A standby passes `None`, and is
    /// ready. One that is starting passes the default figures, and is not.
    pub fn post(&self, gauges: Option<Gauges>) {
        self.telemetry.readiness.set(gauges.is_none_or(|gauges| gauges.is_sound));
        self.board.post(gauges.unwrap_or_default());
    }

    pub fn observe(&self, entry: &Entry) {
        for record in &entry.records {
            if let Record::Finished(result) = record {
                for _ in result.ordinals() {
                    self.waits.record(result.wait.as_secs_f64(), &[]);
                    self.runs.record(result.exit.ran.as_secs_f64(), &[]);
                }
            }
        }
    }
}
