//! The labeller service. It turns the log of decisions into samples for the trainer.

use std::pin::pin;

use dunlin_learning::{Labeller, Labels};
use dunlin_protocol::log::Labelled;
use dunlin_protocol::wire;
use dunlin_telemetry::Telemetry;
use dunlin_transport::{Bus, feed};
use futures_util::StreamExt;

/// The most batches of the decision log that are labelled before the samples are stored.
const BATCHES_PER_ROUND: usize = 16;
/// The most delays that are stored with one batch of samples.
const DELAYS_PER_BATCH: usize = 16_384;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// How to judge a decision: `timed` scores it by how soon the task finished, and `plain` only
    /// calls it good or bad
    #[arg(long, env = "DUNLIN_LABELS", default_value = "timed")]
    labels: Labels,
}

/// Only one labeller should run at a time, because it must see all of a task's records.
pub async fn run(bus: Bus, options: Options, telemetry: Telemetry) -> anyhow::Result<()> {
    let stored = telemetry.counter("dunlin.samples", "Decisions labelled and stored");
    let dropped = telemetry.dropped_counter();
    let samples = feed::samples(&bus).await?;
    let log = feed::decisions(&bus).await?.resume("labeller").await?;
    let mut log = pin!(log.ready_chunks(BATCHES_PER_ROUND));
    let mut labeller = Labeller::new(options.labels);
    while let Some(batches) = log.next().await {
        let mut labelled = Labelled::default();
        for record in batches.into_iter().flatten() {
            labeller.push(record, &mut labelled);
        }
        if labelled.samples.is_empty() && labelled.delays.is_empty() {
            continue;
        }
        let mut delays = labelled.delays.into_iter();
        for batch in
            wire::batches(labelled.samples, wire::MESSAGE_BYTES, |sample| sample.choice.bytes())
        {
            let delays = delays.by_ref().take(DELAYS_PER_BATCH).collect();
            let item = Labelled { samples: batch, delays };
            let counter = if samples.append(&item).await { &stored } else { &dropped };
            counter.add(item.samples.len() as u64, &[]);
        }
    }
    anyhow::bail!("the decision log has closed")
}
