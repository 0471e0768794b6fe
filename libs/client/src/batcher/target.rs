//! What a batch's calls have in common, and how it becomes a job.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use dunlin_protocol::api::{Submit, Submitted};
use dunlin_protocol::{Value, limits, wire};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::client::Client;
use crate::error::Error;

/// A function up to this size travels with its calls. A larger one is uploaded, and each node
/// fetches it once.
const INLINE_CODE_BYTES: usize = 4 << 10;
/// How long an upload goes on being named in new jobs. The cluster keeps it for far longer.
pub(super) const UPLOAD_REUSE: Duration = Duration::from_hours(1);
const CONCURRENT_UPLOADS: usize = 4;

/// A function to call and the options to call it with: a submission that lacks only the arguments.
#[derive(Debug)]
pub struct Target {
    template: Submit,
    /// Jobs share this, so that a large function is uploaded once and not for each of them.
    code: Mutex<Option<PreparedCode>>,
}

#[derive(Debug)]
struct PreparedCode {
    value: Value,
    prepared_at: Instant,
}

impl Target {
    pub fn new(template: Submit) -> Arc<Self> {
        Arc::new(Self { template, code: Mutex::default() })
    }

    /// Stores one job, with a call for each of `arguments`.
    pub async fn submit(&self, client: &Client, arguments: Vec<Bytes>) -> Result<Submitted, Error> {
        let payloads = stream::iter(arguments)
            .map(|arguments| self.prepare_arguments(client, arguments, rand::random()))
            .buffered(CONCURRENT_UPLOADS)
            .try_collect()
            .await?;
        self.submit_prepared(client, payloads, rand::random()).await
    }

    /// Like [`submit`](Self::submit), for arguments that have been
    /// [prepared](Self::prepare_arguments). If the function must be uploaded, it gets `code_upload_id`.
    pub(super) async fn submit_prepared(
        &self,
        client: &Client,
        payloads: Vec<Value>,
        code_upload_id: u64,
    ) -> Result<Submitted, Error> {
        let code = self.prepare_code(client, code_upload_id).await?;
        client.submit(Submit { code, payloads: Some(payloads), ..self.template.clone() }).await
    }

    /// Uploads one call's arguments under `upload_id`, unless they can travel with their job.
    pub(super) async fn prepare_arguments(
        &self,
        client: &Client,
        arguments: Bytes,
        upload_id: u64,
    ) -> Result<Value, Error> {
        self.inline_or_upload(client, arguments, limits::INLINE_VALUE_BYTES, upload_id).await
    }

    pub(super) fn code_bytes(&self) -> usize {
        self.template.code.as_ref().map_or(0, Value::bytes)
    }

    async fn prepare_code(&self, client: &Client, upload_id: u64) -> Result<Option<Value>, Error> {
        let Some(Value::Inline(bytes)) = &self.template.code else {
            return Ok(self.template.code.clone());
        };
        let mut code = self.code.lock().await;
        if code.as_ref().is_none_or(|code| code.prepared_at.elapsed() > UPLOAD_REUSE) {
            let value =
                self.inline_or_upload(client, bytes.clone(), INLINE_CODE_BYTES, upload_id).await?;
            *code = Some(PreparedCode { value, prepared_at: Instant::now() });
        }
        Ok(code.as_ref().map(|code| code.value.clone()))
    }

    async fn inline_or_upload(
        &self,
        client: &Client,
        bytes: Bytes,
        inline_limit: usize,
        upload_id: u64,
    ) -> Result<Value, Error> {
        if bytes.len() <= inline_limit {
            return Ok(Value::Inline(bytes));
        }
        let id = match &self.template.key {
            // A job with a key must be the same each time it is sent, and so must its uploads' ids.
            Some(key) => wire::digest(&(key, inline_limit, &bytes)),
            None => upload_id,
        };
        client.upload_for_job(id, bytes).await.map(Value::Stored)
    }
}
