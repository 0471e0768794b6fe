//! The trainer: keeps the latest samples, and makes a candidate from them while the tail is worse
//! than the target or when asked to.

mod candidates;

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use dunlin_client::Client;
use dunlin_inference::Runtime;
use dunlin_learning::{Pace, Pacer, Recipe};
use dunlin_protocol::api::Encoding;
use dunlin_protocol::log::Labelled;
use dunlin_protocol::message::TrainingRequest;
use dunlin_protocol::subjects;
use dunlin_protocol::units::Span;
use dunlin_telemetry::Telemetry;
use dunlin_transport::blobs::Blobs;
use dunlin_transport::{Bus, Sieve, Store, feed};
use futures_util::StreamExt;
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tracing::{info, warn};

use crate::candidates::Workshop;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// How often to check the tail, and train if it is over the target
    #[arg(long, env = "DUNLIN_INTERVAL", default_value = "30s", value_parser = parse_interval)]
    interval: Span,
    /// Rest while 99% of tasks start within this time of being dealt
    #[arg(long, env = "DUNLIN_TARGET_P99", default_value = "5ms")]
    target_p99: Span,
    /// How much the network of bad decisions counts against that of good ones
    #[arg(long, env = "DUNLIN_LAMBDA", default_value_t = Recipe::default().lambda, value_parser = parse_lambda)]
    lambda: f32,
}

pub async fn run(
    bus: Bus,
    options: Options,
    telemetry: Telemetry,
    onnxruntime: PathBuf,
) -> anyhow::Result<()> {
    let (period, mut sieve) = (options.interval.0, Sieve::default());
    let mut workshop = Workshop {
        runtime: Runtime::load(&onnxruntime)?,
        files: Blobs::new(&bus, Store::MODELS).await,
        uploads: Blobs::new(&bus, Store::UPLOADS).await,
        controller: Client::over(bus.clone()),
        recipe: Recipe { lambda: options.lambda, ..Recipe::default() },
        samples: Default::default(),
        published: telemetry.counter("dunlin.models.published", "Models trained or imported"),
    };
    let mut feed = pin!(feed::samples(&bus).await?.replay().await?);
    let mut requests = bus.nats().queue_subscribe(subjects::TRAIN, "trainers".into()).await?;
    let mut reviews = interval_at(Instant::now() + period, period);
    reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);

    let (mut pacer, mut is_resting) = (Pacer::new(options.target_p99.0), false);
    loop {
        tokio::select! {
            Some((Labelled { samples, waits }, is_new)) = feed.next() => {
                workshop.keep(samples);
                pacer.observe(if is_new { &waits } else { &[] });
            }
            Some(request) = requests.next() => {
                if let Some(asked) = sieve.decode(&request) && let Some(reply_to) = request.reply {
                    let reply = workshop.carry_out(asked).await;
                    bus.publish(reply_to, Encoding::MessagePack.encode_reply(&reply)).await;
                }
            }
            _ = reviews.tick() => match pacer.review() {
                Pace::Quiet => {}
                Pace::Rest { .. } if is_resting => {}
                Pace::Rest { p99 } => {
                    info!("resting: p99 is {p99:.1?}, within the target of {}", options.target_p99);
                    is_resting = true;
                }
                Pace::Train { .. } if !workshop.is_wanted().await => {}
                Pace::Train { p99 } => {
                    info!("training: p99 is {p99:.1?}, over the target of {}", options.target_p99);
                    is_resting = false;
                    if let Err(error) = workshop.carry_out(TrainingRequest::Train).await {
                        warn!("no model was published: {error}");
                    }
                }
            },
        }
    }
}

fn parse_interval(text: &str) -> Result<Span, String> {
    text.parse::<Span>()?.within(Duration::from_millis(1)..=Duration::from_hours(24 * 365))
}

fn parse_lambda(text: &str) -> Result<f32, &'static str> {
    text.parse()
        .ok()
        .filter(|lambda| (0.0..=10.0).contains(lambda))
        .ok_or("give a number from 0 to 10")
}
