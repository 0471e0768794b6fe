//! The controller: the I/O around a [`Backlog`](dunlin_backlog::Backlog).

mod caller;
mod collecting;
mod leader;
mod models;
mod reading;
mod routes;
mod uploads;

use std::time::Duration;

use async_nats::RequestErrorKind;
use dunlin_backlog::{Ledger, Settings};
use dunlin_protocol::journal::Record;
use dunlin_protocol::subjects;
use dunlin_protocol::units::Size;
use dunlin_transport::journal::Writer;
use dunlin_transport::{Bus, Clock, Store, StoreError};
use tokio::time::sleep;
use tracing::{info, warn};

use crate::leader::Leader;

/// How often a standby asks after the active controller, and how long it waits for an answer.
const ASK_EVERY: Duration = Duration::from_millis(200);
const SILENCE: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// How many neighbours each node has
    #[arg(long, env = "DUNLIN_NEIGHBOURS", default_value_t = Settings::default().neighbours as u8,
          value_parser = clap::value_parser!(u8).range(2..=32))]
    neighbours: u8,
    /// How many random nodes are compared for each deal; 1 deals blindly
    #[arg(long, env = "DUNLIN_DEAL_SAMPLE", default_value_t = Settings::default().deal_sample as u8,
          value_parser = clap::value_parser!(u8).range(1..))]
    deal_sample: u8,
    /// Disk for jobs and results, which can only be raised; at three quarters, new jobs are refused
    #[arg(long, env = "DUNLIN_JOURNAL_SIZE", default_value = "8GiB")]
    journal_size: Size,
    /// Disk for output; the oldest is dropped to make room
    #[arg(long, env = "DUNLIN_OUTPUT_SIZE", default_value = "8GiB")]
    output_size: Size,
}

/// Stands by while another controller is active, and takes charge whenever none is.
pub async fn run(bus: Bus, options: Options) -> anyhow::Result<()> {
    let (neighbours, deal_sample) = (options.neighbours.into(), options.deal_sample.into());
    let settings = Settings { neighbours, deal_sample, ..Settings::default() };
    loop {
        stand_by(&bus).await;
        let clock = Clock::start();
        let (mut ledger, mut writer) = match open(&bus, &options, clock).await {
            Ok(opened) => opened,
            Err(error) if error.is_permanent => return Err(error.into()),
            Err(error) => {
                warn!("cannot take charge yet: {error}");
                sleep(SILENCE).await;
                continue;
            }
        };
        // Subscribed to first, so that no standby finds the post empty just after it is filled.
        let inbox = leader::inbox(&bus).await?;
        let takeover = vec![Record::Takeover(ledger.epoch() + 1)];
        let Ok(position) = writer.append(&takeover).await else { continue };
        ledger.replay(position, takeover, clock.now());

        info!("in charge, in epoch {}", ledger.epoch());
        let deposed = Leader::new(bus.clone(), clock, ledger, settings.clone(), writer)
            .await
            .lead(inbox)
            .await;
        warn!("{deposed}");
    }
}

/// Makes sure of the streams, and reads the journal.
async fn open(bus: &Bus, options: &Options, clock: Clock) -> Result<(Ledger, Writer), StoreError> {
    let journal = Store::JOURNAL.with_budget(options.journal_size.0);
    for store in [
        journal,
        Store::OUTPUT.with_budget(options.output_size.0),
        Store::UPLOADS,
        Store::VALUES,
        Store::MODELS,
    ] {
        store.ensure(bus).await?;
    }
    let mut ledger = Ledger::default();
    let writer = Writer::open(bus, journal, |position, records| {
        ledger.replay(position, records, clock.now())
    })
    .await?;
    Ok((ledger, writer))
}

/// Returns when no controller answers. Being wrong costs only a takeover: the journal's
/// compare-and-set is what keeps two from acting at once.
async fn stand_by(bus: &Bus) {
    for asked in 0.. {
        let question = async_nats::Request::new().timeout(Some(SILENCE));
        match bus
            .nats()
            .send_request(subjects::LEADER, question)
            .await
            .map_err(|error| error.kind())
        {
            Ok(_) if asked == 0 => info!("standing by: another controller is active"),
            Err(RequestErrorKind::NoResponders) => return,
            Err(RequestErrorKind::TimedOut) if bus.is_connected() => return,
            Ok(_) | Err(_) => {}
        }
        sleep(ASK_EVERY).await;
    }
}
