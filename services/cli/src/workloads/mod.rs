//! The commands that generate workloads, and run them live or in virtual time.

pub mod faults;
pub mod generate;
pub mod replay;
pub mod simulate;

mod case;
mod chart;
mod file;

pub use self::faults::FaultsOptions;
pub use self::generate::GenerateOptions;
pub use self::replay::ReplayOptions;
pub use self::simulate::SimulateOptions;
