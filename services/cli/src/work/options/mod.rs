//! The options that `run`, `submit` and `retry` share.

mod flags;
mod task;
mod values;

pub use flags::{Flags, Retryable};
pub use task::TaskOptions;
pub use values::{folder, parse_index, parse_variable};
