//! The cluster's secret, and everything that is derived from it. The labels here can never change.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use fabriq_core::{AccessKey, NODE_KEY};
use fabriq_protocol::{CLIENT_ALPN, NodeId};
use fabriq_support::tls::{ClusterTls, NativeStream};
use ring::{hkdf, hmac, rand::SystemRandom};
use rustls::{
    pki_types::PrivatePkcs8KeyDer,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use crate::files;

/// The TLS application protocol of links between nodes.
pub const PEER_ALPN: &[u8] = b"fabriq-peer/1";

/// Anyone who can reach a node can test guesses at the secret offline, so it has to be long.
const SECRET_BYTES_MIN: usize = 16;
/// What precedes the seed in the PKCS #8 form of an Ed25519 key (RFC 8410).
const ED25519_PKCS8_PREFIX: [u8; 16] = [48, 46, 2, 1, 0, 48, 5, 6, 3, 43, 101, 112, 4, 34, 4, 32];

const SECRETS_MAX: usize = 4;

/// The secret that a node uses, and while it is rotated, the others that it accepts.
pub struct Secret {
    own: hkdf::Prk,
    others: Vec<Secret>,
}

/// Shows each caller the key that it has pinned.
#[derive(Debug)]
struct TlsKeys {
    by_name: Vec<(String, Arc<CertifiedKey>)>,
    are_raw: bool,
}

impl ResolvesServerCert for TlsKeys {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let asked = self.by_name.iter().find(|(name, _)| hello.server_name() == Some(name));
        asked.or(self.by_name.first()).map(|(_, key)| key.clone())
    }

    fn only_raw_public_keys(&self) -> bool {
        self.are_raw
    }
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    ring::rand::SecureRandom::fill(&SystemRandom::new(), &mut bytes).expect("the system gives random numbers");
    bytes
}

impl Secret {
    pub fn read(path: &Path, may_create: bool) -> Result<Self> {
        if may_create && !path.exists() {
            files::write_private(path, &format!("{}\n", hex::encode(random::<32>())))?;
        }
        let contents = std::fs::read(path).with_context(|| {
            format!("cannot read the secret file {}; copy it from the founding node", path.display())
        })?;
        Self::parse(&contents).with_context(|| format!("the secret file {}", path.display()))
    }

    fn parse(contents: &[u8]) -> Result<Self> {
        let text = str::from_utf8(contents).context("it is not text; make one with `openssl rand -hex 32`")?;
        let lines: Vec<&str> =
            text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let shortest = lines.iter().map(|line| line.len()).min().unwrap_or(0);
        ensure!(
            shortest >= SECRET_BYTES_MIN,
            "a secret, which is one line, has {shortest} bytes and needs at least {SECRET_BYTES_MIN}; `--found` makes a good one if the file is missing"
        );
        ensure!(
            lines.len() <= SECRETS_MAX,
            "it has {} secrets, one on each line, and may have {SECRETS_MAX}",
            lines.len()
        );
        let new = |line: &&str| Self {
            own: hkdf::Salt::new(hkdf::HKDF_SHA256, b"fabriq").extract(line.as_bytes()),
            others: Vec::new(),
        };
        Ok(Self { others: lines[1..].iter().map(new).collect(), ..new(&lines[0]) })
    }

    /// This one first.
    pub fn accepted(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.others)
    }

    fn derive(&self, label: &str) -> [u8; 32] {
        let mut bytes = [0; 32];
        let info = [label.as_bytes()];
        self.own.expand(&info, hkdf::HKDF_SHA256).and_then(|key| key.fill(&mut bytes)).expect("32 bytes are in range");
        bytes
    }

    /// What one node shows another.
    pub fn node_key(&self) -> AccessKey {
        AccessKey { id: NODE_KEY.to_owned(), secret: hex::encode(self.derive("node secret")) }
    }

    /// Signs the receipts of one cluster.
    pub fn handle_secret(&self, cluster: u64) -> [u8; 32] {
        self.derive(&format!("receipt handles {cluster}"))
    }

    /// The root key of a cluster that began in format 1. That of a later one derives from this and the cluster's id.
    pub fn root_key(&self) -> AccessKey {
        let id = format!("FQ{}", hex::encode_upper(&self.derive("first key id")[..9]));
        AccessKey { id, secret: hex::encode(&self.derive("first key secret")[..20]) }
    }

    fn private_key(&self) -> PrivatePkcs8KeyDer<'static> {
        [&ED25519_PKCS8_PREFIX[..], &self.derive("tls key")].concat().into()
    }

    fn tls_key(&self) -> CertifiedKey {
        let key = fabriq_transport::tls::provider().key_provider.load_private_key(self.private_key().into());
        let key = key.expect("any 32 bytes are an Ed25519 seed");
        CertifiedKey::new(vec![key.public_key().expect("ring gives it").to_vec().into()], key)
    }

    /// The same key in a certificate, since few languages' TLS takes a raw one. Callers look only at the key.
    fn certified_tls_key(&self) -> CertifiedKey {
        let key = rcgen::KeyPair::from_pkcs8_der_and_sign_algo(&self.private_key(), &rcgen::PKCS_ED25519);
        let certificate =
            rcgen::CertificateParams::new([self.server_name()]).and_then(|fields| fields.self_signed(&key?));
        CertifiedKey::new(vec![certificate.expect("its name and key are sound").into()], self.tls_key().key)
    }

    pub fn server_name(&self) -> String {
        fabriq_transport::tls::server_name(self.fingerprint())
    }

    pub fn fingerprint(&self) -> [u8; 32] {
        fabriq_transport::tls::fingerprint(&self.tls_key().cert[0])
    }

    pub fn url(&self, key: &AccessKey, addresses: &[String]) -> String {
        format!("fabriq://{}:{}@{}?ca={}", key.id, key.secret, addresses.join(","), hex::encode(self.fingerprint()))
    }

    fn tls_config(&self, are_raw: bool, protocols: &[&[u8]]) -> Arc<rustls::ServerConfig> {
        let key = if are_raw { Self::tls_key } else { Self::certified_tls_key };
        let by_name = self.accepted().map(|secret| (secret.server_name(), Arc::new(key(secret)))).collect();
        let mut tls = rustls::ServerConfig::builder_with_provider(fabriq_transport::tls::provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("ring has TLS 1.3")
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(TlsKeys { by_name, are_raw }));
        tls.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        tls.into()
    }

    fn native_tls_config(&self) -> Arc<rustls::ServerConfig> {
        self.tls_config(true, &[CLIENT_ALPN, PEER_ALPN])
    }

    pub fn tcp_configs(&self, native_streams: tokio::sync::mpsc::Sender<NativeStream>) -> ClusterTls {
        ClusterTls { https: self.tls_config(false, &[]), native: self.native_tls_config(), native_streams }
    }

    pub fn server_config(&self) -> quinn::ServerConfig {
        let tls = self.native_tls_config();
        let tls = quinn::crypto::rustls::QuicServerConfig::try_from(tls).expect("ring has QUIC's ciphers");
        let mut config = quinn::ServerConfig::with_crypto(Arc::new(tls));
        config.transport_config(Arc::new(fabriq_transport::tuning::transport_config())).max_incoming(1024);
        config
    }

    /// The same after a restart, so that the node can tell its old callers at once that their connections are gone.
    pub fn endpoint_config(&self, address: &str) -> quinn::EndpointConfig {
        let mut config = quinn::EndpointConfig::new(Arc::new(hmac::Key::new(
            hmac::HMAC_SHA256,
            &self.derive(&format!("reset {address}")),
        )));
        let id_key =
            NodeId::from_le_bytes(*self.derive(&format!("connection ids {address}")).first_chunk().expect("it has 32"));
        config.cid_generator(move || Box::new(quinn_proto::HashedConnectionIdGenerator::from_key(id_key)));
        config.min_reset_interval(std::time::Duration::from_millis(1));
        config
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_always_gives_the_same_url() {
        let secret =
            Secret::parse(b"\xef\xbb\xbf\r\n 0123456789abcdef \r\n\r\nanother secret, also accepted\n").unwrap();
        assert_eq!(secret.accepted().count(), 2);
        assert_eq!(
            secret.url(&secret.root_key(), &["a:1".into(), "b:2".into()]),
            concat!(
                "fabriq://FQ5D02986B08E6A65250:e595eaaf5b1a8a50c93d94e083513d221cf6e2ce@a:1,b:2",
                "?ca=cc4e4c86cc73dabb04c59a0d025258f4b736d758b7a54d1cb6d6f9a1ea834091"
            )
        );
    }
}
