//! What a controller measures. A standby's figures are all zero.

use dunlin_backlog::Vitals;
use dunlin_backlog::journal::{Entry, Record};
use dunlin_telemetry::{Board, Histogram, Telemetry};

#[derive(Clone, Debug)]
pub struct Metrics {
    pub telemetry: Telemetry,
    board: Board<Vitals>,
    waits: Histogram<f64>,
    runs: Histogram<f64>,
}

impl Metrics {
    pub fn new(telemetry: Telemetry) -> Self {
        let board = telemetry
            .board::<Vitals>()
            .counter(
                "dunlin.tasks",
                "Tasks that have reached a final state",
                "state",
                &[
                    ("succeeded", |vitals| vitals.totals.succeeded),
                    ("failed", |vitals| vitals.totals.failed),
                    ("cancelled", |vitals| vitals.totals.cancelled),
                    ("lost", |vitals| vitals.totals.lost),
                ],
            )
            .counter(
                "dunlin.retries",
                "Attempts after which a task waited again",
                "",
                &[("", |vitals| vitals.totals.retries)],
            )
            .gauge(
                "dunlin.backlog",
                "Unfinished tasks",
                "place",
                &[("controller", |vitals| vitals.waiting), ("nodes", |vitals| vitals.dealt)],
            )
            .gauge("dunlin.nodes", "Nodes that take tasks", "", &[("", |vitals| vitals.nodes)])
            .gauge(
                "dunlin.model.active",
                "The active model's version",
                "",
                &[("", |vitals| vitals.model.into())],
            )
            .gauge(
                "dunlin.journal.bytes",
                "The journal's size",
                "",
                &[("", |vitals| vitals.journal_bytes)],
            );
        Self {
            waits: telemetry.durations("dunlin.task.wait", "From submission to start", 1e-4, 8),
            runs: telemetry.durations("dunlin.task.run", "From start to end", 1e-4, 8),
            board,
            telemetry,
        }
    }

    /// `None` while standing by, which is being ready. Default figures say that it is neither.
    pub fn post(&self, vitals: Option<Vitals>) {
        self.telemetry.readiness.set(vitals.is_none_or(|vitals| vitals.is_sound));
        self.board.post(vitals.unwrap_or_default());
    }

    pub fn observe(&self, entry: &Entry) {
        for record in &entry.records {
            if let Record::Finished(result) = record {
                self.waits.record(result.wait.as_secs_f64(), &[]);
                self.runs.record(result.exit.ran.as_secs_f64(), &[]);
            }
        }
    }
}
