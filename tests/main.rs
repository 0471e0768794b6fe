//! The tests that run the `dunlin` binary against real NATS, Redis and ONNX Runtime. They are one
//! program so that they link once.

mod access;
mod bad_input;
mod bare_nats;
mod calls;
mod compose;
mod deadlines;
mod dev;
mod doctor;
mod faults;
mod fuzz;
mod hosts;
mod jobs;
mod keeping;
mod learning;
mod manual;
mod output;
mod placing;
mod schemas;
mod simulate;
mod stored;
mod supervision;
mod support;
mod sweeps;
mod telemetry;
