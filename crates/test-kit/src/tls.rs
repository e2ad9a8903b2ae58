//! Private certificate authorities.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// A certificate and its private key, as PEM.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The certificate.
    pub certificate: String,
    /// The key.
    pub key: String,
}

impl Identity {
    pub(crate) fn acceptor(&self) -> tokio_rustls::TlsAcceptor {
        let certificate =
            CertificateDer::from_pem_slice(self.certificate.as_bytes()).expect("a PEM certificate");
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).expect("a PEM key");
        let config = rustls::ServerConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()
            .expect("TLS versions that ring has")
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key);
        Arc::new(config.expect("a key that fits its certificate")).into()
    }
}

/// A certificate authority that nothing else trusts.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pem: String,
}

impl Authority {
    /// Makes a new one.
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, format!("test authority {:08x}", fastrand::u32(..)));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let key = new_key();
        let pem = params.self_signed(&key).expect("sign a certificate").pem();
        Self { issuer: Issuer::new(params, key), pem }
    }

    /// Its own certificate.
    pub fn pem(&self) -> &str {
        &self.pem
    }

    /// Issues a certificate for `127.0.0.1` and `localhost`.
    pub fn server(&self) -> Identity {
        self.server_for(&["127.0.0.1", "localhost"])
    }

    /// Issues a server certificate for these host names and addresses.
    pub fn server_for(&self, names: &[&str]) -> Identity {
        let names: Vec<String> = names.iter().map(ToString::to_string).collect();
        self.issue(
            CertificateParams::new(names).expect("valid host names"),
            ExtendedKeyUsagePurpose::ServerAuth,
        )
    }

    /// Issues a client certificate that an API server reads as this user in this group.
    pub fn client(&self, user: &str, group: &str) -> Identity {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, user);
        params.distinguished_name.push(DnType::OrganizationName, group);
        self.issue(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn issue(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Identity {
        params.extended_key_usages = vec![purpose];
        let key = new_key();
        let certificate = params.signed_by(&key, &self.issuer).expect("sign a certificate").pem();
        Identity { certificate, key: key.serialize_pem() }
    }
}

impl Default for Authority {
    fn default() -> Self {
        Self::new()
    }
}

/// rcgen's default is P-384, which is slower than what real clusters use.
pub(crate) fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("generate a key")
}

pub(crate) fn install_provider() {
    // An error means that one is installed already.
    let _ = provider().install_default();
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, which loopback does not need")]
fn provider() -> rustls::crypto::CryptoProvider {
    let mut provider = rustls::crypto::ring::default_provider();
    // As in the controllers, so that the floor pays no more for a connection than they do.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    provider
}
