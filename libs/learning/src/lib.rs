//! The steps from logged decisions to a model file: labelling, training, checking and ONNX export.
//! This crate does no I/O, and the same samples and seed always give the same file.

pub mod check;
pub mod onnx;

mod dual;
mod label;
mod network;
mod pacing;
mod retrainer;
mod samples;
mod train;

pub use dual::DualNetwork;
pub use label::{Labeller, Labels};
pub use pacing::{BackOff, TailMonitor, TailStatus};
pub use retrainer::Retrainer;
pub use train::{Hyperparameters, TooFewSamples, Trained, train};
