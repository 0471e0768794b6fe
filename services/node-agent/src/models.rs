//! Fetches and opens models in the background, so that a change of model never pauses the node.

use std::path::PathBuf;

use dunlin_inference::{BUILT_IN, Runtime};
use dunlin_node::Event;
use dunlin_protocol::message::ModelRef;
use dunlin_telemetry::Histogram;
use dunlin_transport::blobs::Blobs;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tracing::{info, warn};

use crate::metrics::TimedModel;

/// Loads each model that the node asks for.
///
/// The node is told of a failure only if the model itself is at fault, because it reports that and
/// the controller then rejects the model everywhere. After any other failure the node keeps its
/// current model, and asks again.
pub async fn fetch(
    files: Blobs,
    onnxruntime: PathBuf,
    mut wanted: watch::Receiver<Option<ModelRef>>,
    events: mpsc::Sender<Event>,
    times: Histogram<f64>,
) {
    let runtime = match spawn_blocking(move || Runtime::load(&onnxruntime)).await {
        Ok(Ok(runtime)) => runtime,
        Ok(Err(error)) => return warn!("this node will decide by rule, not by model: {error}"),
        Err(_shutting_down) => return,
    };
    while wanted.changed().await.is_ok() {
        let Some(ModelRef { version, file }) = *wanted.borrow_and_update() else { continue };
        let file = match file {
            Some(file) => files.get(file).await,
            None => Ok(Some(BUILT_IN.to_vec())),
        };
        let file = match file {
            Ok(Some(file)) => file,
            Ok(None) => {
                warn!("model {version} is missing from the store");
                continue;
            }
            Err(error) => {
                warn!("model {version} could not be fetched: {error}");
                continue;
            }
        };
        let runtime = runtime.clone();
        let Ok(model) = spawn_blocking(move || runtime.open(&file)).await else { return };
        match &model {
            Ok(_) => info!("now deciding with model {version}"),
            Err(cause) => warn!("refused model {version}: {cause}"),
        }
        // Any request that came in the meantime was for this model, or else will be repeated.
        wanted.mark_unchanged();
        let model = model.map(|model| Box::new(TimedModel { model, times: times.clone() }) as _);
        let _ = events.send(Event::Model(version, model)).await;
    }
}
