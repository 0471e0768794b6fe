//! Training or importing a candidate model, checking it against the active model, and publishing
//! it.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;

use dunlin_client::Client;
use dunlin_inference::{BUILT_IN, Runtime};
use dunlin_learning::check::{self, Split};
use dunlin_learning::{Hyperparameters, onnx, train};
use dunlin_policy::Seed;
use dunlin_protocol::api::{ApiError, ErrorCode, GetModels, Import, ModelView};
use dunlin_protocol::evidence::Origin;
use dunlin_protocol::log::Sample;
use dunlin_protocol::message::{Publish, TrainingRequest};
use dunlin_protocol::units::Size;
use dunlin_protocol::{ModelVersion, limits};
use dunlin_telemetry::{Counter, Telemetry};
use dunlin_transport::blobs::Blobs;
use dunlin_transport::{Bus, Store};
use tracing::info;

/// A model is fitted to at most this many of the latest samples.
const SAMPLES_MAX: usize = 50_000;
/// The nice value of the thread that trains, so that tasks on the same host come first.
const TRAINING_NICENESS: i32 = 10;

/// Keeps the latest samples, and publishes no model that it has not first opened and checked.
pub struct Trainer {
    runtime: Runtime,
    hyperparameters: Hyperparameters,
    samples: VecDeque<Arc<Sample>>,
    controller: Client,
    model_files: Blobs,
    uploads: Blobs,
    published: Counter<u64>,
}

/// The work of making one candidate. It owns all that it needs, so that it can run on its own
/// thread.
struct TrainingJob {
    runtime: Runtime,
    hyperparameters: Hyperparameters,
    samples: VecDeque<Arc<Sample>>,
    active_version: ModelVersion,
    active_file: Vec<u8>,
}

struct Candidate {
    file: Vec<u8>,
    origin: Origin,
}

impl Trainer {
    pub async fn new(
        bus: &Bus,
        runtime: Runtime,
        hyperparameters: Hyperparameters,
        telemetry: &Telemetry,
    ) -> Self {
        Self {
            runtime,
            hyperparameters,
            samples: VecDeque::new(),
            model_files: Blobs::new(bus, Store::MODELS).await,
            uploads: Blobs::new(bus, Store::UPLOADS).await,
            controller: Client::over(bus.clone()),
            published: telemetry.counter("dunlin.models.published", "Models trained or imported"),
        }
    }

    pub fn add_samples(&mut self, samples: Vec<Sample>) {
        self.samples.extend(samples.into_iter().map(Arc::new));
        self.samples.drain(..self.samples.len().saturating_sub(SAMPLES_MAX));
    }

    /// Whether a new candidate is of use now. It is not while the active model is pinned, because
    /// it would not be tried, nor while there is a canary, whose trial it would cut short.
    pub async fn is_candidate_wanted(&self) -> bool {
        let models = self.controller.request(&GetModels {}).await;
        models.is_ok_and(|models| models.canary().is_none() && !models.active().pinned)
    }

    /// Trains or imports a candidate, and publishes it. One that loses to the active model on
    /// held-back decisions is published with an objection, unless it is an import that was forced.
    pub async fn publish_candidate(&self, request: TrainingRequest) -> Result<ModelView, ApiError> {
        let is_forced = matches!(&request, TrainingRequest::Import(import) if import.force);
        let imported = match &request {
            TrainingRequest::Train => None,
            TrainingRequest::Import(import) => Some(self.fetch_upload(import).await?),
        };
        let active_version =
            self.controller.request(&GetModels {}).await.map_err(failed)?.active().version;
        let job = TrainingJob {
            active_version,
            active_file: self.controller.model_file(active_version).await.map_err(failed)?,
            runtime: self.runtime.clone(),
            hyperparameters: self.hyperparameters.clone(),
            samples: self.samples.clone(),
        };
        let Candidate { file, origin } =
            tokio::task::spawn_blocking(move || job.run(imported)).await.map_err(failed)??;

        let has_lost = origin.held_back.is_some_and(|check| check.candidate >= check.active);
        let objection = (has_lost && !is_forced)
            .then(|| format!("it did not beat model {active_version} on held-back decisions"));
        let file = self.model_files.put(file.into()).await.map_err(failed)?;
        let model =
            self.controller.request(&Publish { file, origin, objection }).await.map_err(failed)?;
        self.published.add(1, &[]);
        info!("published model {}: {}", model.version, model.state);
        Ok(model)
    }

    async fn fetch_upload(&self, import: &Import) -> Result<Vec<u8>, ApiError> {
        let limit = Size(limits::MODEL_BYTES as u64);
        if import.upload.length > limit.0 {
            return Err(ErrorCode::Invalid.because(format!("a model may be at most {limit}")));
        }
        self.uploads.get(import.upload).await.map_err(failed)?.ok_or_else(ApiError::no_upload)
    }
}

impl TrainingJob {
    /// Trains a candidate unless one is `imported`, and compares it with the active model.
    fn run(self, imported: Option<Vec<u8>>) -> Result<Candidate, ApiError> {
        // On Linux this lowers the priority of this thread only.
        let _ = rustix::process::setpriority_process(None, TRAINING_NICENESS);
        let Split { training, mut held_back } =
            check::split(self.samples.iter().map(AsRef::as_ref));
        let mut candidate = match imported {
            Some(file) => {
                // An imported model was trained on none of these samples, so all of them can test
                // it.
                held_back.extend(training);
                Candidate {
                    file,
                    origin: Origin { source: "imported".into(), ..Origin::default() },
                }
            }
            None => self.train(training)?,
        };

        let unusable =
            |cause| ErrorCode::Invalid.because(format!("the model cannot be used: {cause}"));
        let mut model = self.runtime.open(&candidate.file).map_err(unusable)?;
        let mut active = self.runtime.open(&self.active_file).map_err(failed)?;
        candidate.origin.held_back =
            check::compare(&mut *model, &mut *active, self.active_version, &held_back)
                .map_err(unusable)?;
        Ok(candidate)
    }

    /// Starts from the active model's weights. If that model was imported and has another
    /// architecture, it starts from the built-in model's.
    fn train(&self, samples: Vec<&Sample>) -> Result<Candidate, ApiError> {
        let start = onnx::import(&self.active_file)
            .or_else(|| onnx::import(BUILT_IN))
            .expect("the built-in model has the trainer's architecture");
        let trained =
            train(start, samples, &self.hyperparameters, Seed(rand::random())).map_err(failed)?;
        let origin = Origin {
            source: "trained".into(),
            figures: trained.figures,
            curves: trained.curves,
            held_back: None,
        };
        Ok(Candidate { file: onnx::export(&trained.model), origin })
    }
}

fn failed(cause: impl Display) -> ApiError {
    ErrorCode::Conflict.because(cause.to_string())
}
