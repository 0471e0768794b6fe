//! The trainer service. It keeps the latest samples, and trains a candidate model from them when a
//! client asks it to, or when the p99 of the delays is over its target.

mod candidates;

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use dunlin_inference::Runtime;
use dunlin_learning::{BackOff, Hyperparameters, TailMonitor, TailStatus};
use dunlin_protocol::api::Encoding;
use dunlin_protocol::log::Labelled;
use dunlin_protocol::message::TrainingRequest;
use dunlin_protocol::subjects;
use dunlin_protocol::units::Span;
use dunlin_telemetry::Telemetry;
use dunlin_transport::{Bus, Decoder, feed};
use futures_util::StreamExt;
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tracing::{info, warn};

use crate::candidates::Trainer;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// How often to compare the p99 delay with --target-p99, and to train if it is over
    #[arg(long, env = "DUNLIN_INTERVAL", default_value = "30s", value_parser = parse_interval)]
    interval: Span,
    /// Do not train while 99% of tasks finish within this time, plus 1.5 times the usual run time of
    /// their kind
    #[arg(long, env = "DUNLIN_TARGET_P99", default_value = "5ms")]
    target_p99: Span,
    /// How much bad decisions count against good ones in a trained model
    #[arg(long, env = "DUNLIN_LAMBDA", default_value_t = Hyperparameters::default().lambda, value_parser = parse_lambda)]
    lambda: f32,
}

pub async fn run(
    bus: Bus,
    options: Options,
    telemetry: Telemetry,
    onnxruntime: PathBuf,
) -> anyhow::Result<()> {
    let Options { interval: Span(period), target_p99, lambda } = options;
    let runtime = Runtime::load(&onnxruntime)?;
    let hyperparameters = Hyperparameters { lambda, ..Hyperparameters::default() };
    let mut trainer = Trainer::new(&bus, runtime, hyperparameters, &telemetry).await;
    let mut feed = pin!(feed::samples(&bus).await?.replay().await?);
    let mut requests = bus.nats().queue_subscribe(subjects::TRAIN, "trainers".into()).await?;
    let mut decoder = Decoder::default();
    let mut reviews = interval_at(Instant::now() + period, period);
    reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);

    let mut tail = TailMonitor::new(target_p99.0);
    let mut pause = BackOff::default();
    let mut is_resting = false;
    loop {
        tokio::select! {
            Some((Labelled { samples, delays }, is_new)) = feed.next() => {
                trainer.add_samples(samples);
                // Delays from before this trainer started say nothing about the cluster as it is
                // now.
                if is_new {
                    tail.observe(&delays);
                }
            }
            Some(message) = requests.next() => {
                if let Some(request) = decoder.decode(&message)
                    && let Some(reply_to) = message.reply
                {
                    let reply = trainer.publish_candidate(request).await;
                    bus.publish(reply_to, Encoding::MessagePack.encode_reply(&reply)).await;
                }
            }
            _ = reviews.tick() => match tail.review() {
                TailStatus::WithinTarget { p99 } if !is_resting => {
                    info!("resting: p99 is {p99:.1?}, within the target of {target_p99}");
                    is_resting = true;
                }
                TailStatus::OverTarget { .. } if pause.is_pausing() => {}
                TailStatus::OverTarget { p99 } if trainer.is_candidate_wanted().await => {
                    info!("training: p99 is {p99:.1?}, over the target of {target_p99}");
                    is_resting = false;
                    match trainer.publish_candidate(TrainingRequest::Train).await {
                        Ok(model) => pause.on_trained(model.origin.held_back.map(|it| it.against)),
                        Err(error) => warn!("no model was published: {error}"),
                    }
                }
                _ => {}
            },
        }
    }
}

fn parse_interval(text: &str) -> Result<Span, String> {
    text.parse::<Span>()?.within(Duration::from_millis(1)..=Duration::from_hours(24 * 365))
}

fn parse_lambda(text: &str) -> Result<f32, &'static str> {
    match text.parse() {
        Ok(lambda) if (0.0..=10.0).contains(&lambda) => Ok(lambda),
        _ => Err("give a number from 0 to 10"),
    }
}
