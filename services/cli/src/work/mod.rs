//! The commands that submit work and look at it.

mod cancel;
mod explain;
mod fetch;
mod job_file;
mod lists;
mod log_writer;
mod logs;
mod options;
mod results;
mod retry_chain;
mod run;
mod sbatch;
mod schedule;
mod status;
mod submit;
mod sweeps;
mod transfers;
mod wait;

pub use cancel::{CancelOptions, cancel};
pub use explain::explain;
pub use fetch::fetch;
pub use lists::{JobsOptions, jobs, tasks};
pub use logs::{LogsOptions, logs};
pub use options::{TaskOptions, folder, parse_index, parse_variable};
pub use results::results;
pub use run::run;
pub use schedule::{ScheduleCommand, schedule};
pub use status::{JOB_HELP, status};
pub use submit::{RetryOptions, SubmitOptions, retry, submit};
pub use wait::{WaitOptions, wait};
