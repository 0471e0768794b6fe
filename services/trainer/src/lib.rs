//! The trainer: keeps the latest samples, fits a model to them while the tail is worse than the
//! target or when asked to, and publishes it.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use dunlin_client::Client;
use dunlin_inference::Runtime;
use dunlin_learning::{Pace, Pacer, Recipe, onnx};
use dunlin_policy::Seed;
use dunlin_protocol::api::{ApiError, Encoding, ErrorCode, ModelView};
use dunlin_protocol::journal::Origin;
use dunlin_protocol::log::{Labelled, Sample};
use dunlin_protocol::message::Publish;
use dunlin_protocol::subjects;
use dunlin_protocol::units::Span;
use dunlin_transport::blobs::Blobs;
use dunlin_transport::{Bus, Store, feed};
use futures_util::StreamExt;
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tracing::{info, warn};

/// How many of the latest samples a model is fitted to.
const SAMPLES_MAX: usize = 100_000;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// How often to check the tail, and train if it is over the target
    #[arg(long, env = "DUNLIN_INTERVAL", default_value = "30s")]
    interval: Span,
    /// Rest while 99% of tasks start within this time of being dealt
    #[arg(long, env = "DUNLIN_TARGET_P99", default_value = "5ms")]
    target_p99: Span,
    /// How much the network of bad decisions counts against that of good ones
    #[arg(long, env = "DUNLIN_LAMBDA", default_value_t = Recipe::default().lambda)]
    lambda: f32,
}

struct Trainer {
    runtime: Runtime,
    files: Blobs,
    controller: Client,
    recipe: Recipe,
    samples: VecDeque<Arc<Sample>>,
}

pub async fn run(bus: Bus, options: Options, onnxruntime: PathBuf) -> anyhow::Result<()> {
    let period = options.interval.0;
    anyhow::ensure!(
        (Duration::from_millis(1)..Duration::from_hours(24 * 366)).contains(&period),
        "--interval must be from 1ms to a year"
    );
    anyhow::ensure!((0.0..=10.0).contains(&options.lambda), "--lambda must be from 0 to 10");
    let mut trainer = Trainer {
        runtime: Runtime::load(&onnxruntime)?,
        files: Blobs::new(&bus, Store::MODELS).await,
        controller: Client::over(bus.clone()),
        recipe: Recipe { lambda: options.lambda, ..Recipe::default() },
        samples: VecDeque::new(),
    };
    let mut feed = pin!(feed::samples(&bus).await?.replay().await?);
    let mut requests = bus.nats().queue_subscribe(subjects::TRAIN, "trainers".into()).await?;
    let mut reviews = interval_at(Instant::now() + period, period);
    reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);

    let (mut pacer, mut is_resting) = (Pacer::new(options.target_p99.0), false);
    loop {
        tokio::select! {
            Some((Labelled { samples, waits }, is_new)) = feed.next() => {
                trainer.samples.extend(samples.into_iter().map(Arc::new));
                trainer.samples.drain(..trainer.samples.len().saturating_sub(SAMPLES_MAX));
                pacer.observe(if is_new { &waits } else { &[] });
            }
            Some(request) = requests.next() => {
                let reply = Encoding::MessagePack.encode_reply(&trainer.train().await);
                if let Some(reply_to) = request.reply {
                    bus.publish(reply_to, reply).await;
                }
            }
            _ = reviews.tick() => match pacer.review() {
                Pace::Quiet => {}
                Pace::Rest { .. } if is_resting => {}
                Pace::Rest { p99 } => {
                    info!("resting: p99 is {p99:.1?}, within the target of {}", options.target_p99);
                    is_resting = true;
                }
                Pace::Train { p99 } => {
                    info!("training: p99 is {p99:.1?}, over the target of {}", options.target_p99);
                    is_resting = false;
                    if let Err(error) = trainer.train().await {
                        warn!("no model was published: {error}");
                    }
                }
            },
        }
    }
}

impl Trainer {
    async fn train(&self) -> Result<ModelView, ApiError> {
        let failed = |cause: &dyn std::fmt::Display| ErrorCode::Conflict.because(cause.to_string());
        let (samples, recipe) = (self.samples.clone(), self.recipe.clone());
        let fitting = move || {
            // On Linux this lowers only this thread's priority: tasks on the same host come first.
            let _ = rustix::process::setpriority_process(None, 10);
            dunlin_learning::train(samples.iter().map(AsRef::as_ref), &recipe, Seed(rand::random()))
        };
        let trained = tokio::task::spawn_blocking(fitting)
            .await
            .map_err(|error| failed(&error))?
            .map_err(|error| failed(&error))?;

        let file = onnx::export(&trained.model);
        self.runtime
            .open(&file)
            .map_err(|cause| failed(&format_args!("the new model is unusable: {cause}")))?;
        let file = self.files.put(file.into()).await.map_err(|error| failed(&error))?;
        let origin = Origin { source: "trained".into(), figures: trained.figures };
        let model = self
            .controller
            .request(&Publish { file, origin })
            .await
            .map_err(|error| failed(&error))?;
        info!("published model {}", model.version);
        Ok(model)
    }
}
