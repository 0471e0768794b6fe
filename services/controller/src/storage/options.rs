//! The controller's settings for a durable store on S3.

use std::{env, fmt};

use object_store::aws::AwsCredential;
use object_store::path::Path;

#[derive(clap::Args)]
pub struct StorageOptions {
    /// Keep the durable store on S3, in a folder of this cluster's own below this prefix [default: in
    /// JetStream]
    #[arg(long, env = "DUNLIN_OBJECT_STORE", value_name = "s3://BUCKET/PREFIX", value_parser = parse_location)]
    pub(super) object_store: Option<Location>,
    /// The address of an S3-compatible server [default: AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL, or
    /// else Amazon's]
    #[arg(long, env = "DUNLIN_S3_ENDPOINT", value_name = "URL")]
    s3_endpoint: Option<String>,
    /// The bucket's region [default: AWS_REGION, AWS_DEFAULT_REGION, or else us-east-1]
    #[arg(long, env = "DUNLIN_S3_REGION", value_name = "REGION")]
    s3_region: Option<String>,
    /// The id of the key for S3 [default: AWS_ACCESS_KEY_ID]
    #[arg(long, env = "DUNLIN_S3_ACCESS_KEY", value_name = "ID", hide_env_values = true)]
    s3_access_key: Option<String>,
    /// The secret of that key [default: AWS_SECRET_ACCESS_KEY]
    #[arg(long, env = "DUNLIN_S3_SECRET_KEY", value_name = "SECRET", hide_env_values = true)]
    s3_secret_key: Option<String>,
    /// Carry on without the objects in the cluster's folder on S3, which has this name. Nothing is
    /// deleted from that folder
    #[arg(long, env = "DUNLIN_ABANDON_OBJECTS", value_name = "FOLDER")]
    pub(super) abandon_objects: Option<String>,
}

/// A bucket, and a prefix within it.
#[derive(Clone, Debug)]
pub(super) struct Location {
    pub bucket: String,
    pub prefix: Path,
}

impl StorageOptions {
    pub(super) fn endpoint(&self) -> Option<String> {
        self.s3_endpoint.clone().or_else(|| variable(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]))
    }

    pub(super) fn region(&self) -> String {
        let region = self.s3_region.clone();
        region
            .or_else(|| variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]))
            .unwrap_or_else(|| "us-east-1".into())
    }

    /// A key comes whole from the settings or whole from Amazon's variables, and never from both.
    pub(super) fn credential(&self) -> Option<AwsCredential> {
        match (self.s3_access_key.clone(), self.s3_secret_key.clone()) {
            (None, None) => Some(AwsCredential {
                key_id: variable(&["AWS_ACCESS_KEY_ID"])?,
                secret_key: variable(&["AWS_SECRET_ACCESS_KEY"])?,
                token: variable(&["AWS_SESSION_TOKEN"]),
            }),
            (id, secret) => Some(AwsCredential { key_id: id?, secret_key: secret?, token: None }),
        }
    }
}

/// It leaves out the key.
impl fmt::Debug for StorageOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("StorageOptions");
        fields.field("object_store", &self.object_store).finish_non_exhaustive()
    }
}

/// The value of the first of these variables that is set and not empty.
fn variable(names: &[&str]) -> Option<String> {
    names.iter().filter_map(|name| env::var(name).ok()).find(|value| !value.is_empty())
}

fn parse_location(text: &str) -> Result<Location, &'static str> {
    let parse = || {
        let rest = text.strip_prefix("s3://")?;
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let is_name = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
        let prefix = Path::parse(prefix).ok()?;
        (!bucket.is_empty() && bucket.chars().all(is_name))
            .then(|| Location { bucket: bucket.into(), prefix })
    };
    parse().ok_or("write it as s3://BUCKET or s3://BUCKET/PREFIX")
}
