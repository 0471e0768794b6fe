//! Runs the policy's model in ONNX Runtime, which is loaded as a shared library.

use std::fmt;
use std::path::Path;

use dunlin_policy::features::{CONTRACT, CONTRACT_KEY, FEATURES, INPUT, OUTPUT};
use dunlin_policy::{ACTIONS, Model, ModelError};
use ort::environment::Environment;
use ort::session::Session;
use ort::value::TensorRef;

/// Microsoft's builds report usage unless this is set in the environment before they load. The
/// `dunlin` binary sets it as it starts.
pub const NO_TELEMETRY: (&str, &str) = ("ORT_DISABLE_TELEMETRY", "1");

/// Version 0 of every cluster's model. `./run model` makes it, from generated workloads alone.
pub const BUILT_IN: &[u8] = include_bytes!("../built-in.onnx");

#[derive(Clone)]
pub struct Runtime(Environment);

#[derive(Debug, thiserror::Error)]
pub enum RuntimeError {
    #[error("ONNX Runtime did not load ({0}); `dunlin setup` fetches it")]
    Load(String),
    #[error("ONNX Runtime is not loaded unless {} is set, as it could report usage", NO_TELEMETRY.0)]
    Telemetry,
}

impl Runtime {
    /// A process has one runtime, so this fails while another exists.
    pub fn load(library: &Path) -> Result<Self, RuntimeError> {
        if std::env::var_os(NO_TELEMETRY.0).is_none() {
            return Err(RuntimeError::Telemetry);
        }
        let loaded =
            ort::init_from(library).map_err(|error| RuntimeError::Load(error.to_string()))?;
        let environment = loaded.with_telemetry(false).build();
        environment.map(Self).map_err(|error| RuntimeError::Load(error.to_string()))
    }

    /// Opens an ONNX file, if it keeps to the contract and scores some trial rows sensibly.
    pub fn open(&self, file: &[u8]) -> Result<Box<dyn Model>, ModelError> {
        let session = self
            .session(file)
            .map_err(|error| ModelError(format!("it is not a usable ONNX model: {error}")))?;
        let stated = session.metadata().ok().and_then(|metadata| metadata.custom(CONTRACT_KEY));
        if stated != Some(CONTRACT.to_string()) {
            let stated = stated.unwrap_or_else(|| "missing".into());
            return Err(ModelError(format!(
                "its `{CONTRACT_KEY}` metadata is {stated}, and should be {CONTRACT}"
            )));
        }

        let mut model = Onnx(session);
        for trial in [&[0.5][..], &[0.0, 1.0, -1.0]] {
            let rows: Vec<f32> = trial.iter().flat_map(|value| [*value; FEATURES]).collect();
            let mut scores = Vec::new();
            model.score(&rows, &mut scores)?;
            if !scores.iter().all(|score| (0.0..=1.001).contains(score)) {
                return Err(ModelError(
                    "it gives NaN, or numbers that are not probabilities".into(),
                ));
            }
        }
        Ok(Box::new(model))
    }

    /// On the caller's thread alone: the model is far too small to gain from more.
    fn session(&self, file: &[u8]) -> ort::Result<Session> {
        Session::builder(&self.0)?
            .with_intra_threads(1)?
            .with_inter_threads(1)?
            .commit_from_memory(file)
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ONNX Runtime")
    }
}

#[derive(Debug)]
struct Onnx(Session);

impl Model for Onnx {
    fn score(&mut self, rows: &[f32], probabilities: &mut Vec<f32>) -> Result<(), ModelError> {
        let count = rows.len() / FEATURES;
        let misfit = |cause: &dyn fmt::Display| {
            ModelError(format!(
                "it does not map `{INPUT}` [rows, {FEATURES}] to `{OUTPUT}` [rows, {ACTIONS}]: {cause}"
            ))
        };
        let input = TensorRef::from_array_view(([count, FEATURES], rows))
            .map_err(|error| misfit(&error))?;
        let outputs = self.0.run(ort::inputs![INPUT => input]).map_err(|error| misfit(&error))?;
        let output = outputs.get(OUTPUT).ok_or_else(|| misfit(&"there is no such output"))?;
        let (shape, scores) = output.try_extract_tensor::<f32>().map_err(|error| misfit(&error))?;
        if **shape != [count as i64, ACTIONS as i64] {
            return Err(misfit(&format_args!("it gave {shape} for {count}")));
        }
        probabilities.extend_from_slice(scores);
        Ok(())
    }
}
