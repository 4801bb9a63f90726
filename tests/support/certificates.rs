//! A fresh certificate authority, and a certificate from it for this host.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use restante::cli::stream::Security;
use tempfile::TempDir;

use super::broker::Launch;

/// Paths of PEM files, which last as long as this value.
pub struct Certificates {
    pub authority: String,
    /// For `localhost` and `127.0.0.1`.
    pub certificate: String,
    pub key: String,
    _directory: TempDir,
}

impl Certificates {
    pub fn generate() -> Self {
        let mut root = CertificateParams::default();
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        root.distinguished_name.push(DnType::CommonName, "test CA");
        let issuer = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let host = CertificateParams::new(["localhost", "127.0.0.1"].map(String::from)).unwrap();
        let directory = tempfile::tempdir().unwrap();
        let save = |name: &str, pem: String| {
            let path = directory.path().join(name);
            fs::write(&path, pem).unwrap();
            path.to_str().unwrap().to_owned()
        };
        Self {
            authority: save("ca.crt", issuer.pem()),
            certificate: save("host.crt", host.signed_by(&key, &issuer).unwrap().pem()),
            key: save("host.key", key.serialize_pem()),
            _directory: directory,
        }
    }

    /// For a broker whose listeners all use TLS.
    pub fn launch(&self) -> Launch {
        let flags = [
            "--tls-certificate",
            &self.certificate,
            "--tls-key",
            &self.key,
        ];
        Launch {
            arguments: flags.map(String::from).into(),
            tls: true,
            ..Launch::default()
        }
    }

    /// For a client that trusts the authority.
    pub fn trust(&self) -> Security {
        Security::tls(Some(self.authority.as_ref())).unwrap()
    }
}
