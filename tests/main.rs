//! The tests that run the `dunlin` binary against real NATS, Redis and ONNX Runtime. They are one
//! program so that they link once.

mod bad_input;
mod bare_nats;
mod calls;
mod containers;
mod dev;
mod faults;
mod jobs;
mod learning;
mod output;
mod schemas;
mod simulate;
mod support;
