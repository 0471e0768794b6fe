//! Where NATS is, and how a process logs in to it.

use std::fmt;
use std::path::PathBuf;

use async_nats::ConnectOptions;
use async_nats::rustls::crypto::ring;
use async_nats::rustls::pki_types::CertificateDer;
use async_nats::rustls::pki_types::pem::PemObject;
use async_nats::rustls::{ClientConfig, RootCertStore};
use serde::{Deserialize, Serialize};

use crate::ConnectError;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Credentials {
    /// One address, or several with commas between.
    pub nats_url: String,
    pub user: String,
    pub password: String,
    /// A NATS credentials file, in place of the user and password.
    pub creds_file: Option<PathBuf>,
    /// The PEM text of the certificate authority that signed the servers' certificates. If it is set,
    /// connections must use TLS.
    pub tls_ca: Option<String>,
}

/// One of the services. Its name is also its subcommand, its NATS user and its settings file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Controller,
    Agent,
    LogCollector,
    Labeller,
    Trainer,
    Dashboard,
    Allocator,
    Gateway,
}

impl Role {
    pub const ALL: [Self; 8] = [
        Self::Controller,
        Self::Agent,
        Self::LogCollector,
        Self::Labeller,
        Self::Trainer,
        Self::Dashboard,
        Self::Allocator,
        Self::Gateway,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::Agent => "agent",
            Self::LogCollector => "log-collector",
            Self::Labeller => "labeller",
            Self::Trainer => "trainer",
            Self::Dashboard => "dashboard",
            Self::Allocator => "allocator",
            Self::Gateway => "gateway",
        }
    }

    /// The prefix of the subjects on which this service receives replies.
    pub fn inbox(self) -> String {
        format!("_INBOX_{}", self.name())
    }
}

impl Credentials {
    /// The keys that a settings file may have, one for each field.
    pub const KEYS: [&str; 5] = ["nats_url", "user", "password", "creds_file", "tls_ca"];

    pub(crate) fn servers(&self) -> Vec<&str> {
        self.nats_url.split(',').map(str::trim).collect()
    }

    pub(crate) async fn apply(
        &self,
        options: ConnectOptions,
    ) -> Result<ConnectOptions, ConnectError> {
        let options = match &self.creds_file {
            None => options.user_and_password(self.user.clone(), self.password.clone()),
            Some(path) => options.credentials_file(path).await.map_err(|error| {
                ConnectError::Settings(format!("cannot use {}: {error}", path.display()))
            })?,
        };
        let Some(pem) = &self.tls_ca else { return Ok(options) };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        if roots.is_empty() {
            let message =
                "`tls_ca` holds no certificate; give the PEM text itself, not a file's name";
            return Err(ConnectError::Settings(message.into()));
        }
        #[expect(
            deprecated,
            reason = "ring is deprecated for having no post-quantum ciphers, but nor has NATS 2.10"
        )]
        let tls = ClientConfig::builder_with_provider(ring::default_provider().into())
            .with_safe_default_protocol_versions();
        let tls = tls
            .expect("ring supports the default TLS versions")
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(options.require_tls(true).tls_client_config(tls))
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.user, self.nats_url)
    }
}
