//! The commands that generate workloads, and run them live or in virtual time.

pub mod faults;
pub mod generate;
pub mod replay;
pub mod simulate;

mod case;
mod chart;
mod file;
