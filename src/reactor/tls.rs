//! TLS settings, read from PEM files.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::config::{TlsFiles, canonical_subject};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use x509_cert::der::Decode;

/// The certificate's file may go on with intermediates. A client need not show a certificate, but
/// one that does has to be trusted.
pub fn server_config(
    TlsFiles {
        certificate,
        key,
        client_ca,
    }: &TlsFiles,
) -> io::Result<Arc<ServerConfig>> {
    let verifier = match client_ca {
        Some(path) => {
            WebPkiClientVerifier::builder_with_provider(read_roots(path)?.into(), provider())
                .allow_unauthenticated()
                .build()
                .map_err(|cause| unusable(path, cause))?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let chain = read_all(certificate, "certificate")?;
    let secret = read_all::<PrivateKeyDer>(key, "unencrypted private key")?.swap_remove(0);
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, secret)
        .map_err(|cause| unusable(key, format_args!("not a key for {certificate:?}: {cause}")))?;
    Ok(Arc::new(config))
}

/// Trusts the certificates in `authority`, or else the system's.
pub fn client_config(authority: Option<&Path>) -> io::Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    match authority {
        Some(path) => roots = read_roots(path)?,
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config))
}

/// The certificate's subject, in the spelling of a user's `certificate_subject`.
pub(super) fn subject_of(certificate: &CertificateDer<'_>) -> Option<String> {
    let parsed = x509_cert::Certificate::from_der(certificate).ok()?;
    canonical_subject(&parsed.tbs_certificate().subject().to_string()).ok()
}

fn read_roots(path: &Path) -> io::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in read_all::<CertificateDer>(path, "certificate")? {
        roots
            .add(certificate)
            .map_err(|cause| unusable(path, cause))?;
    }
    Ok(roots)
}

/// The file's sections of one kind. There is at least one.
fn read_all<T: PemObject>(path: &Path, kind: &str) -> io::Result<Vec<T>> {
    let bytes = std::fs::read(path).map_err(|cause| unusable(path, cause))?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let sections: Result<Vec<T>, _> = T::pem_slice_iter(text).collect();
    match sections.map_err(|cause| unusable(path, cause))? {
        sections if sections.is_empty() => {
            Err(unusable(path, format_args!("holds no {kind} in PEM form")))
        }
        sections => Ok(sections),
    }
}

fn unusable(path: &Path, cause: impl Display) -> io::Error {
    io::Error::other(format!("cannot use {path:?} for TLS: {cause}"))
}

/// rustls deprecates this provider for lacking post-quantum key exchange. It is used because it
/// builds with a C compiler alone, and `ring` is linked for password hashes anyway.
#[allow(deprecated)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
