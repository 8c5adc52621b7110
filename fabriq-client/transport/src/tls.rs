//! TLS 1.3 with a raw public key (RFC 7250). Every node of a cluster holds the same key, derived from the cluster's
//! secret, and the URL pins its fingerprint. There are no names, dates or chains to get wrong.

use std::sync::Arc;

use quinn::crypto::rustls::QuicClientConfig;
use rustls::{
    CertificateError, DigitallySignedStruct, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime},
};

/// The SHA-256 of a public key in its DER form.
pub fn fingerprint(public_key: &[u8]) -> [u8; 32] {
    ring::digest::digest(&ring::digest::SHA256, public_key).as_ref().try_into().expect("SHA-256 has 32 bytes")
}

/// The name under which a caller asks for a key. A node has several while the cluster's secret is rotated.
pub fn server_name(fingerprint: [u8; 32]) -> String {
    format!("k{}.fabriq", hex::encode(&fingerprint[..8]))
}

/// Whether a name has that form.
pub fn is_server_name(name: &str) -> bool {
    let digits = name.strip_prefix('k').and_then(|name| name.strip_suffix(".fabriq"));
    digits.is_some_and(|digits| hex::decode_to_slice(digits, &mut [0; 8]).is_ok())
}

/// Named outright, since a program may also link another provider and so have no default.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds without CMake or a C++ compiler")]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// What a caller offers a node. Offered P-384 in any place, a rustls server takes it, at a further round trip and
/// milliseconds on each side. Of the ciphers it takes the first.
fn offer() -> Arc<rustls::crypto::CryptoProvider> {
    let mut offer = Arc::unwrap_or_clone(provider());
    offer.kx_groups.retain(|group| group.name() == rustls::NamedGroup::X25519);
    offer.cipher_suites.sort_by_key(|suite| suite.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(offer)
}

/// Settings that accept only a server which proves that it holds the key with this fingerprint.
pub fn pinned(fingerprint: [u8; 32], protocol: &[u8]) -> Arc<rustls::ClientConfig> {
    let provider = offer();
    let pinned = Pinned { fingerprint, algorithms: provider.signature_verification_algorithms };
    let mut tls = rustls::ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("ring has TLS 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(pinned))
        .with_no_client_auth();
    tls.alpn_protocols = vec![protocol.to_vec()];
    tls.into()
}

/// The same for QUIC.
pub fn client_config(fingerprint: [u8; 32], protocol: &[u8]) -> quinn::ClientConfig {
    let mut config = quinn::ClientConfig::new(Arc::new(
        QuicClientConfig::try_from(pinned(fingerprint, protocol)).expect("ring has QUIC's ciphers"),
    ));
    let mut transport = crate::tuning::transport_config();
    transport.keep_alive_interval(Some(crate::tuning::KEEP_ALIVE));
    config.transport_config(Arc::new(transport));
    config
}

#[derive(Debug)]
struct Pinned {
    fingerprint: [u8; 32],
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        (fingerprint(key) == self.fingerprint)
            .then(ServerCertVerified::assertion)
            .ok_or(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls13RequiredForQuic.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = SubjectPublicKeyInfoDer::from(key.as_ref());
        rustls::crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

#[test]
fn only_the_cheap_key_exchange_can_be_chosen_and_the_cheap_cipher_comes_first() {
    assert!(offer().kx_groups.iter().map(|group| group.name()).eq([rustls::NamedGroup::X25519]));
    assert_eq!(offer().cipher_suites[0].suite(), rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
}
