//! The bucket that the settings name.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hyper::Uri;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{RetryConfig, StaticCredentialProvider};

use super::folder::Folder;
use super::http::Http;
use super::options::{Location, StorageOptions};

/// The library makes only a few quick tries, since whoever asked for a piece sends the request again.
const RETRIES: usize = 2;
const RETRY_TIME: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Bucket {
    s3: AmazonS3,
    location: Location,
    endpoint: Option<String>,
}

impl Bucket {
    /// Returns `None` if the settings name no bucket. This contacts nothing.
    pub fn configured(options: &StorageOptions) -> Result<Option<Self>> {
        let Some(location) = options.object_store.clone() else { return Ok(None) };
        // Without a key of ours, the library would ask the cloud's metadata address for one.
        let credential = options.credential().context(
            "--object-store needs a key for S3; set both `s3_access_key` and `s3_secret_key` in \
             controller.toml, or both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        )?;
        let endpoint = options.endpoint();
        let is_plain = endpoint.as_ref().is_some_and(|url| url.starts_with("http://"));
        let http = Http::new(!is_plain).context(
            "cannot check the certificate of S3; install ca-certificates, or set SSL_CERT_FILE",
        )?;
        let retry =
            RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_TIME, ..Default::default() };
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(&location.bucket)
            .with_region(options.region())
            .with_credentials(Arc::new(StaticCredentialProvider::new(credential)))
            .with_http_connector(http)
            .with_allow_http(is_plain)
            .with_retry(retry);
        if let Some(endpoint) = &endpoint {
            let is_url = endpoint.parse::<Uri>().is_ok_and(|url| url.host().is_some());
            ensure!(
                is_url && (is_plain || endpoint.starts_with("https://")),
                "`{endpoint}` is not an address for S3; write --s3-endpoint as https://HOST:PORT"
            );
            builder = builder.with_endpoint(endpoint);
        }
        Ok(Some(Self { s3: builder.build()?, location, endpoint }))
    }

    /// The folder of this name below the prefix.
    pub(super) fn folder(&self, name: &str) -> Folder {
        let path = self.location.prefix.clone().join(name);
        let server = self.endpoint.as_ref().map(|url| format!(" at {url}")).unwrap_or_default();
        let address = format!("s3://{}/{path}{server}", self.location.bucket);
        Folder::new(self.s3.clone(), path, address)
    }
}
