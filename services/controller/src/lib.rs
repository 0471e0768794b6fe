//! The controller: the I/O around a [`Backlog`](dunlin_backlog::Backlog).

mod background;
mod caller;
mod collecting;
mod deleting;
mod durable;
mod late;
mod leader;
mod metrics;
mod models;
mod partial;
mod reading;
mod replies;
mod routes;
mod servers;
mod storage;
mod uploads;
mod writing;

use std::num::NonZeroU32;
use std::time::Duration;

use async_nats::RequestErrorKind;
use dunlin_backlog::{Gauges, Ledger, Settings};
use dunlin_protocol::units::{Size, Span};
use dunlin_protocol::{Position, Timing, subjects};
use dunlin_telemetry::Telemetry;
use dunlin_transport::journal::Writer;
use dunlin_transport::marks::{self, Mark};
use dunlin_transport::{Bus, Clock, Store, StoreError};
use futures_util::future::try_join_all;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::late::Stop;
use crate::leader::{Leader, Stores};
use crate::metrics::Metrics;
use crate::storage::{Backend, Bucket, StorageError, StorageOptions};

/// How often a standby asks whether the active controller is still there.
const ASK_EVERY: Duration = Duration::from_millis(200);
/// How long it waits for an answer before it takes over.
const SILENCE: Duration = Duration::from_secs(2);
/// The least budget that a stream may have, in bytes.
const BUDGET_MIN: u64 = 1 << 20;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// How many neighbours each node has
    #[arg(long, env = "DUNLIN_NEIGHBOURS", default_value_t = Settings::default().neighbours as u8,
          value_parser = clap::value_parser!(u8).range(2..=32))]
    neighbours: u8,
    /// How many random nodes are compared for each deal; with 1, the choice is purely random
    #[arg(long, env = "DUNLIN_DEAL_SAMPLE", default_value_t = Settings::default().deal_sample as u8,
          value_parser = clap::value_parser!(u8).range(1..))]
    deal_sample: u8,
    /// How long a job is kept after its end, with its results and output
    #[arg(long, env = "DUNLIN_KEEP_JOBS", value_name = "DURATION", default_value_t = Span(Settings::default().keep_jobs), value_parser = parse_keep)]
    keep_jobs: Span,
    /// How long a job of calls is kept after its end, with its results
    #[arg(long, env = "DUNLIN_KEEP_CALLS", value_name = "DURATION", default_value_t = Span(Settings::default().keep_calls), value_parser = parse_keep)]
    keep_calls: Span,
    /// Disk space for jobs and their results. When it runs short, the oldest finished jobs are
    /// deleted early. It can be raised later, but not lowered
    #[arg(long, env = "DUNLIN_JOURNAL_SIZE", default_value = "8GiB", value_parser = parse_budget)]
    journal_size: Size,
    /// Space in the durable store, for sent and fetched files and for long arguments and results.
    /// In JetStream it can be raised later, but not lowered
    #[arg(long, env = "DUNLIN_RESULTS_SIZE", default_value = "8GiB", value_parser = parse_budget)]
    results_size: Size,
    #[command(flatten)]
    storage: StorageOptions,
    /// Disk space for standard output and error. The oldest output is dropped to make room
    #[arg(long, env = "DUNLIN_OUTPUT_SIZE", default_value = "8GiB", value_parser = parse_budget)]
    output_size: Size,
    /// The --lost-after of jobs that set none: how long a running task's node may be silent
    /// [default: a tenth of the task's length, from 3 s to 10 minutes]
    #[arg(long, env = "DUNLIN_LOST_AFTER", value_name = "DURATION", value_parser = parse_lost_after)]
    lost_after: Option<Span>,
    /// Carry on without the journal's damaged messages up to this number, which `dunlin doctor`
    /// gives. Until then, nothing after the damage is deleted, so the journal keeps growing
    #[arg(long, env = "DUNLIN_ACCEPT_DAMAGE", value_name = "MESSAGE")]
    accept_damage: Option<Position>,
    /// With --otlp-endpoint, send a trace for one task in this many
    #[arg(long, env = "DUNLIN_SPAN_ONE_IN", value_name = "N", default_value = "1000")]
    span_one_in: NonZeroU32,
}

/// Stands by while another controller is active, and takes charge whenever none is.
pub async fn run(bus: Bus, options: Options, telemetry: Telemetry) -> anyhow::Result<()> {
    let bucket = Bucket::configured(&options.storage)?;
    let span_one_in = telemetry.sends_spans().then_some(options.span_one_in);
    let metrics = Metrics::new(telemetry);
    let mut settings = Settings {
        lost_after: options.lost_after.map(|span| span.0),
        accepted_damage: options.accept_damage.unwrap_or(0),
        neighbours: options.neighbours.into(),
        deal_sample: options.deal_sample.into(),
        keep_jobs: options.keep_jobs.0,
        keep_calls: options.keep_calls.0,
        span_one_in,
        ..Settings::default()
    };
    // How far this process has seen the journal come. It outlasts each spell in charge, and may be
    // ahead of the mark that is stored.
    let latest_mark = watch::Sender::new(Mark::default());
    loop {
        metrics.post(Some(Gauges::default()));
        settings.results_budget = ensure_streams(&bus, &options, bucket.is_some()).await?;
        stand_by(&bus, &metrics).await;
        let known = *latest_mark.borrow();
        let opening = async {
            let pieces = Backend::open(&bus, bucket.as_ref(), &options.storage).await?;
            let (ledger, journal) = read_journal(&bus, known).await?;
            Ok::<_, StorageError>((ledger, Stores { journal, pieces }))
        };
        let (mut ledger, mut stores) = match opening.await {
            Ok(opened) => opened,
            Err(error) if error.is_permanent => return Err(error.into()),
            Err(error) => {
                warn!("cannot take charge yet: {error}");
                sleep(ASK_EVERY).await;
                continue;
            }
        };
        // Subscribe before taking over, so that a standby that asks just afterwards gets an answer.
        let inbox = leader::inbox(&bus).await?;
        let clock = Clock::start_at_date();
        let takeover = ledger.takeover(clock.now());
        let Ok(position) = stores.journal.append(&takeover, false, |_| ()).await else { continue };
        ledger.replay(position, takeover);

        info!("in charge, in epoch {}", ledger.epoch());
        let mark = Mark { position, last_job: ledger.last_job() };
        let marks = latest_mark.clone();
        let leader = Leader::new(
            bus.clone(),
            clock,
            ledger,
            settings.clone(),
            stores,
            metrics.clone(),
            marks,
        )
        .await;
        latest_mark.send_replace(mark);
        match leader.lead(inbox).await {
            Stop::Deposed => warn!("another controller has taken over"),
            Stop::Unreadable(error) => return Err(error.into()),
        }
    }
}

/// `known` is how far this process has itself seen the journal come.
async fn read_journal(bus: &Bus, known: Mark) -> Result<(Ledger, Writer), StoreError> {
    let stored = marks::read(bus).await?;
    let mut ledger = Ledger::default();
    let reached = stored.position.max(known.position);
    let (writer, loss) = Writer::open(bus, reached, |at, entry| ledger.replay(at, entry)).await?;
    ledger.note_loss(loss.gaps, loss.at_end, stored.last_job.max(known.last_job));
    Ok((ledger, writer))
}

/// Creates or updates the streams. Returns the budget of the durable store.
async fn ensure_streams(bus: &Bus, options: &Options, is_on_s3: bool) -> Result<u64, StoreError> {
    let journal = Store::JOURNAL.with_budget(options.journal_size.0);
    let output = Store::OUTPUT.with_budget(options.output_size.0);
    let others = [journal, output, Store::MARKS, Store::UPLOADS, Store::VALUES, Store::MODELS];
    let others = try_join_all(others.map(|store| store.ensure(bus)));
    let wanted = options.results_size.0;
    let results = Store::RESULTS.with_budget(if is_on_s3 { BUDGET_MIN } else { wanted });
    let (reserved, _) = tokio::try_join!(results.ensure(bus), others)?;
    Ok(if is_on_s3 { wanted } else { reserved })
}

/// Returns when no controller answers. A wrong guess costs only a takeover, since it is the
/// journal's compare-and-set that keeps two controllers from acting at once.
async fn stand_by(bus: &Bus, metrics: &Metrics) {
    for asked in 0.. {
        let question = async_nats::Request::new().timeout(Some(SILENCE));
        match bus
            .nats()
            .send_request(subjects::LEADER, question)
            .await
            .map_err(|error| error.kind())
        {
            Ok(_) if asked == 0 => {
                info!("standing by: another controller is active");
                metrics.post(None);
            }
            Err(RequestErrorKind::NoResponders) => return,
            Err(RequestErrorKind::TimedOut) if bus.is_connected() => return,
            Ok(_) | Err(_) => {}
        }
        sleep(ASK_EVERY).await;
    }
}

fn parse_keep(text: &str) -> Result<Span, String> {
    text.parse::<Span>()?.within(Duration::from_secs(1)..=Duration::from_hours(100 * 8766))
}

fn parse_lost_after(text: &str) -> Result<Span, String> {
    text.parse::<Span>()?.within(Timing::LEASE..=Duration::from_hours(100 * 8766))
}

fn parse_budget(text: &str) -> Result<Size, String> {
    let size: Size = text.parse()?;
    if size.0 < BUDGET_MIN { Err("give at least 1M".into()) } else { Ok(size) }
}
