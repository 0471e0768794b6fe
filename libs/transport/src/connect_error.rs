//! Why a connection to NATS could not be made.

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("no cluster answers at {url} ({cause})")]
    Unreachable { url: String, cause: String },
    #[error("NATS at {url} refused the user `{user}`; check the user and password in the settings")]
    Refused { url: String, user: String },
    #[error("`{0}` is not a NATS address; write one like nats://127.0.0.1:4222")]
    Address(String),
    #[error("{0}")]
    Settings(String),
    #[error("cannot trust NATS at {url} ({cause}); check `tls_ca` and the host's name")]
    Untrusted { url: String, cause: String },
    #[error("nats-server {0} is too old: Dunlin needs 2.10 or later, which `dunlin setup` fetches")]
    TooOld(String),
    #[error(
        "nats-server {0} does not sync what it replicates, so a cluster of it can lose acknowledged \
         jobs; use 2.10.23 or later"
    )]
    TooOldToCluster(String),
}
