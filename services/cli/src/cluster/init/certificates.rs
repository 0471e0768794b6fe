//! The cluster's own certificate authority, and the certificate that its servers share.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};

use super::network::Network;
use super::private_files::write_private;

pub const AUTHORITY: &str = "ca.pem";
pub const CERTIFICATE: &str = "server.pem";
pub const KEY: &str = "server-key.pem";
const AUTHORITY_KEY: &str = "ca-key.pem";

/// Writes a new certificate for the servers, and returns the certificate of the authority that signed
/// it. The authority is made only once, so those who trust it need no new settings.
pub fn issue(home: &Path, network: &Network) -> Result<String> {
    let read =
        |name| fs::read_to_string(home.join(name)).with_context(|| format!("cannot read {name}"));
    let write = |name, pem: String| write_private(&home.join(name), &pem);

    let mut authority = named("Dunlin authority", Vec::new())?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    if !home.join(AUTHORITY).exists() {
        let key = KeyPair::generate()?;
        write(AUTHORITY_KEY, key.serialize_pem())?;
        write(AUTHORITY, authority.self_signed(&key)?.pem())?;
    }
    let authority_key = KeyPair::from_pem(&read(AUTHORITY_KEY)?).with_context(|| {
        format!("{AUTHORITY_KEY} is damaged; delete {AUTHORITY} to make a new authority")
    })?;

    let mut server = named("Dunlin server", server_names(network))?;
    server.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    write(CERTIFICATE, server.signed_by(&key, &Issuer::new(authority, authority_key))?.pem())?;
    write(KEY, key.serialize_pem())?;
    read(AUTHORITY)
}

/// Every name and address by which NATS or Redis may be reached.
fn server_names(network: &Network) -> Vec<String> {
    let nats_hosts = network.hosts.iter().chain(&network.aliases).map(String::as_str);
    let hosts = nats_hosts.chain([network.redis_host(), "localhost", "127.0.0.1"]);
    hosts.map(|host| host.trim_matches(['[', ']']).into()).collect()
}

fn named(name: &str, hosts: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}
