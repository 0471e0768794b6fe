//! The requests about all the calls of a function, whichever jobs they are in.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Counts;

/// Counts the calls that are kept, by their functions.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetCalls {}

/// Cancels every stored call of a function that is not over. The reply has only that function.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelCalls {
    /// The function as `dunlin.calls` gives it, or the part of that after any of its dots.
    pub function: String,
}

/// The functions that have most unfinished calls come first. At most 1,000 are listed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Calls {
    pub functions: Vec<FunctionView>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FunctionView {
    /// The kind of the calls, which by default is the name of their function.
    pub function: String,
    /// A chunk of calls counts as one.
    pub counts: Counts,
}
