//! Certificates for 127.0.0.1.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// The paths of an authority's certificate, and of one that it signed and its key. A server and its
/// clients can all use that one.
pub struct Certificates {
    /// The authority's.
    pub ca: String,
    /// The one for 127.0.0.1.
    pub cert: String,
    /// Its key.
    pub key: String,
    _folder: TempDir,
}

impl Certificates {
    /// From a new authority.
    pub fn generate() -> Self {
        let folder = TempDir::new().unwrap();
        let file = |name: &str, pem: String| {
            std::fs::write(folder.path().join(name), pem).unwrap();
            folder.path().join(name).display().to_string()
        };
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let cert = CertificateParams::new(["127.0.0.1".to_owned()])
            .unwrap()
            .signed_by(&key, &authority)
            .unwrap();
        let (ca, cert, key) = (
            file("ca", authority.pem()),
            file("cert", cert.pem()),
            file("key", key.serialize_pem()),
        );
        Self { ca, cert, key, _folder: folder }
    }

    /// The settings for a server that speaks TLS on `port`.
    pub fn settings(&self, port: u16) -> String {
        format!(
            "tls-port {port}\ntls-ca-cert-file {}\ntls-cert-file {}\ntls-key-file {}",
            self.ca, self.cert, self.key
        )
    }
}
