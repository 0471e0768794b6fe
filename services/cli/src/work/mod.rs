//! The commands that submit work and look at it.

mod lines;
mod lists;
mod logs;
mod run;
mod submit;
mod wait;

pub use lists::{cancel, jobs, status, tasks};
pub use logs::{LogsOptions, logs};
pub use run::run;
pub use submit::{SubmitOptions, TaskOptions, folder, parse_variable, submit};
pub use wait::{WaitOptions, wait};
