//! Runs the policy's model in ONNX Runtime, which is loaded as a shared library.

use std::fmt;
use std::path::Path;

use dunlin_policy::features::{CONTRACT, CONTRACT_KEY, FEATURES, INPUT, OUTPUT, columns_of};
use dunlin_policy::{ACTIONS, Model, ModelError};
use ort::environment::Environment;
use ort::session::Session;
use ort::value::TensorRef;

/// The name and value of an environment variable. Microsoft's builds of ONNX Runtime report usage
/// unless it is set before they are loaded, so the `dunlin` binary sets it as it starts.
pub const NO_TELEMETRY: (&str, &str) = ("ORT_DISABLE_TELEMETRY", "1");

/// The model that every cluster starts with, as its version 0. `./run model` trains it, using only
/// generated workloads.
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
    /// Loads the shared library. A process can have only one runtime, so this fails while another
    /// exists.
    pub fn load(library: &Path) -> Result<Self, RuntimeError> {
        if std::env::var_os(NO_TELEMETRY.0).is_none() {
            return Err(RuntimeError::Telemetry);
        }
        let loaded =
            ort::init_from(library).map_err(|error| RuntimeError::Load(error.to_string()))?;
        let environment = loaded.with_telemetry(false).build();
        environment.map(Self).map_err(|error| RuntimeError::Load(error.to_string()))
    }

    /// Opens an ONNX file. The file must state this build's contract or an earlier one, and must give probabilities
    /// for a few test rows.
    pub fn open(&self, file: &[u8]) -> Result<Box<dyn Model>, ModelError> {
        let session = self
            .session(file)
            .map_err(|error| ModelError(format!("it is not a usable ONNX model: {error}")))?;
        let stated = session.metadata().ok().and_then(|metadata| metadata.custom(CONTRACT_KEY));
        let Some(columns) = stated.as_ref().and_then(|it| columns_of(it.parse().ok()?)) else {
            let stated = stated.unwrap_or_else(|| "missing".into());
            return Err(ModelError(format!(
                "its `{CONTRACT_KEY}` metadata is {stated}, and should be {CONTRACT}"
            )));
        };

        let mut model = OnnxModel { session, columns, rows: Vec::new() };
        model.check_on_test_rows()?;
        Ok(Box::new(model))
    }

    /// The session runs on the caller's thread alone, since the model is too small to gain from
    /// more.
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
struct OnnxModel {
    session: Session,
    /// The columns that its contract has, and the latest rows with only those.
    columns: Vec<usize>,
    rows: Vec<f32>,
}

impl OnnxModel {
    /// Scores a batch of one row and a batch of three, which also catches a model with a fixed
    /// batch size.
    fn check_on_test_rows(&mut self) -> Result<(), ModelError> {
        for batch in [&[0.5][..], &[0.0, 1.0, -1.0]] {
            let rows: Vec<f32> = batch.iter().flat_map(|value| [*value; FEATURES]).collect();
            let mut scores = Vec::new();
            self.score(&rows, &mut scores)?;
            if !scores.iter().all(|score| (0.0..=1.001).contains(score)) {
                return Err(ModelError(
                    "it gives NaN, or numbers that are not probabilities".into(),
                ));
            }
        }
        Ok(())
    }
}

impl Model for OnnxModel {
    fn score(&mut self, rows: &[f32], probabilities: &mut Vec<f32>) -> Result<(), ModelError> {
        let (count, width) = (rows.len() / FEATURES, self.columns.len());
        self.rows.clear();
        for row in rows.chunks(FEATURES) {
            self.rows.extend(self.columns.iter().map(|column| row[*column]));
        }
        let mismatch = |cause: &dyn fmt::Display| {
            ModelError(format!(
                "it does not map `{INPUT}` [rows, {width}] to `{OUTPUT}` [rows, {ACTIONS}]: {cause}"
            ))
        };
        let input = TensorRef::from_array_view(([count, width], &self.rows[..]))
            .map_err(|error| mismatch(&error))?;
        let outputs =
            self.session.run(ort::inputs![INPUT => input]).map_err(|error| mismatch(&error))?;
        let output = outputs.get(OUTPUT).ok_or_else(|| mismatch(&"there is no such output"))?;
        let (shape, scores) =
            output.try_extract_tensor::<f32>().map_err(|error| mismatch(&error))?;
        if **shape != [count as i64, ACTIONS as i64] {
            return Err(mismatch(&format_args!("it gave {shape} for {count}")));
        }
        probabilities.extend_from_slice(scores);
        Ok(())
    }
}
