//! The commands that submit work and look at it.

mod explain;
mod fetch;
mod job_file;
mod lists;
mod logs;
mod options;
mod results;
mod retry_chain;
mod run;
mod status;
mod submit;
mod sweeps;
mod transfers;
mod wait;

pub use explain::explain;
pub use fetch::fetch;
pub use lists::{jobs, tasks};
pub use logs::{LogsOptions, logs};
pub use options::{TaskOptions, folder, parse_index, parse_variable};
pub use results::results;
pub use run::run;
pub use status::{JOB_HELP, cancel, status};
pub use submit::{RetryOptions, SubmitOptions, retry, submit};
pub use wait::{WaitOptions, wait};
