//! The webhook's certificate: how one is made, and when it has to be replaced.

use std::sync::Arc;
use std::time::Duration;

use flotilla_controller_kit::crypto_provider;
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const LIFETIME_DAYS: u32 = 365;
const RENEW_BEFORE_DAYS: u32 = 90;
const END_OF_CERTIFICATE: &str = "-----END CERTIFICATE-----";

/// Why a certificate cannot be made or served.
#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("{0} is not in PEM form")]
    NotPem(&'static str),
    #[error("tls.crt and tls.key are not a usable pair: {0}")]
    Unusable(#[from] rustls::Error),
}

/// A certificate chain and its key, both in PEM form.
#[derive(Clone, Default, PartialEq)]
pub struct Pair {
    pub chain: Vec<u8>,
    pub key: Vec<u8>,
}

impl Pair {
    /// The pair in the form that a TLS server needs.
    pub fn load(&self) -> Result<CertifiedKey, CertificateError> {
        let chain = CertificateDer::pem_slice_iter(&self.chain).collect::<Result<Vec<_>, _>>();
        let chain = chain
            .ok()
            .filter(|chain| !chain.is_empty())
            .ok_or(CertificateError::NotPem("tls.crt"))?;
        let key = PrivateKeyDer::from_pem_slice(&self.key)
            .map_err(|_| CertificateError::NotPem("tls.key"))?;
        Ok(CertifiedKey::from_der(chain, key, &crypto_provider())?)
    }
}

/// A certificate of our own, with the authorities that the API server is told to trust.
#[derive(Clone, Default, PartialEq)]
pub struct Bundle {
    pub pair: Pair,
    /// The pair's authority in PEM form, then the one before it: other replicas may still serve the older pair.
    pub authorities: Vec<u8>,
}

impl Bundle {
    /// A new authority, and a certificate from it for `hosts`. The authority's key is thrown away.
    pub fn issue(
        hosts: &[String],
        previous: &Self,
        now: Timestamp,
    ) -> Result<Self, CertificateError> {
        let since_epoch = Duration::from_secs(now.as_second().unsigned_abs());
        let params = |hosts: &[String], name: String| {
            let mut params = CertificateParams::new(hosts)?;
            params.distinguished_name.push(DnType::CommonName, name);
            params.not_before = rcgen::date_time_ymd(1970, 1, 1) + since_epoch - DAY;
            params.not_after = params.not_before + DAY * (LIFETIME_DAYS + 1);
            Ok::<_, rcgen::Error>(params)
        };

        let mut authority = params(&[], format!("discovery-watcher-ca@{}", now.as_millisecond()))?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut leaf = params(hosts, "discovery-watcher".into())?;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let pair = Pair {
            chain: leaf.signed_by(&key, &authority)?.pem().into(),
            key: key.serialize_pem().into(),
        };

        let mut authorities = authority.pem();
        let earlier = String::from_utf8_lossy(&previous.authorities);
        if let Some((newest, _)) = earlier.split_once(END_OF_CERTIFICATE) {
            authorities.extend([newest, END_OF_CERTIFICATE, "\n"]);
        }
        Ok(Self { pair, authorities: authorities.into() })
    }

    /// Whether a client that trusts the authorities accepts the pair for `host`, both now and for long enough.
    pub fn is_good_for(&self, host: &str, now: Timestamp) -> bool {
        let now = Duration::from_secs(now.as_second().unsigned_abs());
        let mut roots = rustls::RootCertStore::empty();
        roots
            .add_parsable_certificates(CertificateDer::pem_slice_iter(&self.authorities).flatten());
        let verifier = WebPkiServerVerifier::builder_with_provider(
            Arc::new(roots),
            Arc::new(crypto_provider()),
        )
        .build();
        let (Ok(verifier), Ok(pair), Ok(name)) =
            (verifier, self.pair.load(), ServerName::try_from(host))
        else {
            return false;
        };
        let Some((leaf, rest)) = pair.cert.split_first() else { return false };
        [now, now + DAY * RENEW_BEFORE_DAYS].into_iter().all(|time| {
            verifier
                .verify_server_cert(leaf, rest, &name, &[], UnixTime::since_unix_epoch(time))
                .is_ok()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: u32) -> Timestamp {
        "2026-01-01T00:00:00Z".parse::<Timestamp>().unwrap() + DAY * number
    }

    fn issue(previous: &Bundle, number: u32) -> Bundle {
        Bundle::issue(&["hook.ns.svc".into(), "127.0.0.1".into()], previous, day(number)).unwrap()
    }

    #[test]
    fn a_certificate_is_good_for_its_hosts_until_renewal_is_due() {
        let bundle = issue(&Bundle::default(), 0);
        assert!(
            bundle.is_good_for("hook.ns.svc", day(0)) && bundle.is_good_for("127.0.0.1", day(274))
        );
        assert!(!bundle.is_good_for("hook.other.svc", day(0)));
        assert!(!bundle.is_good_for("hook.ns.svc", day(276)));
        assert!(!Bundle::default().is_good_for("hook.ns.svc", day(0)));

        let other_key = Pair { key: issue(&bundle, 0).pair.key, ..bundle.pair.clone() };
        assert!(!Bundle { pair: other_key, ..bundle }.is_good_for("hook.ns.svc", day(0)));
    }

    #[test]
    fn renewal_goes_on_trusting_the_pair_before_it_and_no_older_one() {
        let first = issue(&Bundle::default(), 0);
        let second = issue(&first, 1);
        let third = issue(&second, 2);
        let trusted = |old: &Bundle| {
            Bundle { pair: old.pair.clone(), ..third.clone() }.is_good_for("127.0.0.1", day(2))
        };
        assert_eq!([&first, &second, &third].map(trusted), [false, true, true]);
    }
}
