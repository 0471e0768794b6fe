//! The tests that run the `dunlin` binary against real NATS, Redis and ONNX Runtime. They are one
//! program so that they link once.

mod access;
mod accounting;
mod adverse;
mod bad_input;
mod bare_nats;
mod calls;
mod clients;
mod compose;
mod deadlines;
mod dev;
mod doctor;
mod faults;
mod files;
mod fuzz;
mod hosts;
mod jobs;
mod keeping;
mod learning;
mod manual;
mod objects;
mod output;
mod placing;
mod relay;
mod retries;
mod s3;
mod schemas;
mod sheets;
mod shell;
mod simulate;
mod stored;
mod supervision;
mod support;
mod surroundings;
mod sweeps;
mod telemetry;
