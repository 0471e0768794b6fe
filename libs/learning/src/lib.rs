//! From logged decisions to a model file: labelling, training, checking and ONNX export. Nothing here
//! touches the network, and the same samples and seed give the same file.

pub mod check;
pub mod onnx;

mod dual;
mod label;
mod network;
mod pacing;
mod train;

pub use dual::DualNetwork;
pub use label::{Labeller, Labels};
pub use pacing::{Pace, Pacer};
pub use train::{Recipe, TooFewSamples, Trained, train};
