//! How a request fails.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ModelVersion;
use crate::display::display_as_serialized;

/// Why a request failed. It is sent as `{"error": {"code": ..., "message": ...}}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub code: ErrorCode,
    /// The cause and the remedy, for a person to read.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    /// The request is wrong, and would be refused again.
    Invalid,
    /// The request is for another user's job, or is one that only the operator may make.
    Forbidden,
    /// There is no job, task or model with that id.
    NotFound,
    /// The request does not agree with the cluster's state, as when its key belongs to another job.
    Conflict,
    /// What the request asks for has been dropped, because it was old or to make room.
    Expired,
    /// A limit on storage, or on the number of waiting requests, has been reached.
    Full,
    /// The cluster cannot answer now. The same request may succeed later.
    Unavailable,
}

impl ApiError {
    /// The message without the parser's line and column, for a request whose JSON the user never saw.
    pub fn without_position(&self) -> &str {
        self.message.split(" at line 1 column ").next().unwrap_or_default()
    }

    pub(super) fn invalid(message: String) -> Self {
        ErrorCode::Invalid.because(message)
    }

    pub fn no_pool(name: &str) -> Self {
        let (_, name) = crate::users::split(name);
        ErrorCode::NotFound
            .because(format!("there is no pool `{name}`; `dunlin pool set` defines one"))
    }

    pub fn no_site(name: &str) -> Self {
        ErrorCode::NotFound
            .because(format!("there is no site `{name:.80}`; `dunlin site list` shows them"))
    }

    pub fn no_upload() -> Self {
        ErrorCode::NotFound.because("the upload is incomplete or has expired; send it again")
    }

    pub fn no_model(version: ModelVersion) -> Self {
        ErrorCode::NotFound
            .because(format!("there is no model {version}; `dunlin model list` shows the versions"))
    }
}

impl ErrorCode {
    pub fn because(self, message: impl Into<String>) -> ApiError {
        ApiError { code: self, message: message.into() }
    }
}

display_as_serialized!(ErrorCode);
