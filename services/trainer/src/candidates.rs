//! Making a candidate, checking it against the active model, and publishing it.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;

use dunlin_client::Client;
use dunlin_inference::{BUILT_IN, Runtime};
use dunlin_learning::{Recipe, check, onnx, train};
use dunlin_policy::Seed;
use dunlin_protocol::api::{ApiError, ErrorCode, GetModels, Import, ModelView};
use dunlin_protocol::evidence::Origin;
use dunlin_protocol::limits;
use dunlin_protocol::log::Sample;
use dunlin_protocol::message::{Publish, TrainingRequest};
use dunlin_protocol::units::Size;
use dunlin_telemetry::Counter;
use dunlin_transport::blobs::Blobs;
use tracing::info;

/// How many of the latest samples a model is fitted to.
const SAMPLES_MAX: usize = 100_000;

pub struct Workshop {
    pub runtime: Runtime,
    pub files: Blobs,
    pub uploads: Blobs,
    pub controller: Client,
    pub recipe: Recipe,
    pub published: Counter<u64>,
    pub samples: VecDeque<Arc<Sample>>,
}

impl Workshop {
    pub fn keep(&mut self, samples: Vec<Sample>) {
        self.samples.extend(samples.into_iter().map(Arc::new));
        self.samples.drain(..self.samples.len().saturating_sub(SAMPLES_MAX));
    }

    /// Whether a new candidate would be tried, and would cut no other's trial short.
    pub async fn is_wanted(&self) -> bool {
        let models = self.controller.request(&GetModels {}).await;
        models.is_ok_and(|models| models.canary().is_none() && !models.active().pinned)
    }

    pub async fn carry_out(&self, request: TrainingRequest) -> Result<ModelView, ApiError> {
        let (imported, force) = match request {
            TrainingRequest::Train => (None, false),
            TrainingRequest::Import(import) => (Some(self.fetch(&import).await?), import.force),
        };
        let version =
            self.controller.request(&GetModels {}).await.map_err(failed)?.active().version;
        let active = self.controller.model_file(version).await.map_err(failed)?;

        let (runtime, recipe, samples) =
            (self.runtime.clone(), self.recipe.clone(), self.samples.clone());
        let work = tokio::task::spawn_blocking(move || {
            // On Linux this lowers only this thread's priority: tasks on the same host come first.
            let _ = rustix::process::setpriority_process(None, 10);
            let (training, mut held_back) = check::split(samples.iter().map(AsRef::as_ref));
            let (file, mut origin) = match imported {
                Some(file) => {
                    held_back.extend(training);
                    (file, Origin { source: "imported".into(), ..Origin::default() })
                }
                None => fit(&active, training, &recipe)?,
            };
            let unusable =
                |cause| ErrorCode::Invalid.because(format!("the model cannot be used: {cause}"));
            let mut candidate = runtime.open(&file).map_err(unusable)?;
            let mut active = runtime.open(&active).map_err(failed)?;
            origin.held_back = check::compare(&mut *candidate, (version, &mut *active), &held_back)
                .map_err(unusable)?;
            Ok::<_, ApiError>((file, origin))
        });
        let (file, origin) = work.await.map_err(failed)??;

        let is_outdone =
            !force && origin.held_back.is_some_and(|check| check.candidate >= check.active);
        let objection =
            is_outdone.then(|| format!("it did not beat model {version} on held-back decisions"));
        let file = self.files.put(file.into()).await.map_err(failed)?;
        let model =
            self.controller.request(&Publish { file, origin, objection }).await.map_err(failed)?;
        self.published.add(1, &[]);
        info!("published model {}: {}", model.version, model.state);
        Ok(model)
    }

    async fn fetch(&self, import: &Import) -> Result<Vec<u8>, ApiError> {
        let limit = Size(limits::MODEL_BYTES as u64);
        if import.upload.length > limit.0 {
            return Err(ErrorCode::Invalid.because(format!("a model may be at most {limit}")));
        }
        self.uploads.get(import.upload).await.map_err(failed)?.ok_or_else(ApiError::no_upload)
    }
}

/// Training goes on from the active model; or, if that is not of Dunlin's shape, from the built-in.
fn fit(
    active: &[u8],
    samples: Vec<&Sample>,
    recipe: &Recipe,
) -> Result<(Vec<u8>, Origin), ApiError> {
    let start = onnx::import(active)
        .or_else(|| onnx::import(BUILT_IN))
        .expect("the trainer made the built-in model");
    let trained = train(start, samples, recipe, Seed(rand::random())).map_err(failed)?;
    Ok((
        onnx::export(&trained.model),
        Origin {
            source: "trained".into(),
            figures: trained.figures,
            curves: trained.curves,
            held_back: None,
        },
    ))
}

fn failed(cause: impl Display) -> ApiError {
    ErrorCode::Conflict.because(cause.to_string())
}
