//! The cluster's own certificate authority, and the certificate that its servers share.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};

use super::write_private;

pub const AUTHORITY: &str = "ca.pem";
pub const CERTIFICATE: &str = "server.pem";
pub const KEY: &str = "server-key.pem";
const AUTHORITY_KEY: &str = "ca-key.pem";

/// Writes a certificate for these hosts, and returns that of the authority, which is made only once.
pub fn issue<'a>(home: &Path, hosts: impl Iterator<Item = &'a str>) -> Result<String> {
    let mut authority = named("Dunlin authority", Vec::new())?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    if !home.join(AUTHORITY).exists() {
        let key = KeyPair::generate()?;
        write_private(home, AUTHORITY_KEY, &key.serialize_pem())?;
        write_private(home, AUTHORITY, &authority.self_signed(&key)?.pem())?;
    }
    let read =
        |name| fs::read_to_string(home.join(name)).with_context(|| format!("cannot read {name}"));
    let signer = KeyPair::from_pem(&read(AUTHORITY_KEY)?).with_context(|| {
        format!("{AUTHORITY_KEY} is damaged; delete {AUTHORITY} to make a new authority")
    })?;

    let mut server =
        named("Dunlin server", hosts.map(|host| host.trim_matches(['[', ']']).into()).collect())?;
    server.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    write_private(
        home,
        CERTIFICATE,
        &server.signed_by(&key, &Issuer::new(authority, signer))?.pem(),
    )?;
    write_private(home, KEY, &key.serialize_pem())?;
    read(AUTHORITY)
}

fn named(name: &str, hosts: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}
