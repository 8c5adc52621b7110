//! TLS with the operator's certificates.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    pin::Pin,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use fabriq_transport::tls::provider;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader},
    net::TcpStream,
    sync::mpsc,
};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    let chain = chain.with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(!chain.is_empty(), "cannot read certificates from {}: it holds none in PEM", path.display());
    Ok(chain)
}

fn roots(path: &Path) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    certificates(path)?.into_iter().try_for_each(|root| roots.add(root)).with_context(|| path.display().to_string())?;
    Ok(roots.into())
}

/// With `client_ca`, each client must show a certificate from that authority.
pub fn server(cert: &Path, key: &Path, client_ca: Option<&Path>) -> Result<Arc<ServerConfig>> {
    let clients = match client_ca {
        Some(path) => WebPkiClientVerifier::builder_with_provider(roots(path)?, provider()).build()?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(
            certificates(cert)?,
            PrivateKeyDer::from_pem_file(key)
                .with_context(|| format!("cannot read a private key from {}", key.display()))?,
        )
        .with_context(|| format!("{} is not the certificate of the key in {}", cert.display(), key.display()))?;
    Ok(config.into())
}

pub fn client(ca: &Path) -> Result<Arc<ClientConfig>> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots(ca)?).with_no_client_auth().into())
}

#[derive(clap::Args)]
#[command(next_help_heading = "HTTPS")]
pub struct Https {
    /// A certificate chain in PEM. With it, the HTTP port speaks only HTTPS
    #[arg(long, env = "FABRIQ_HTTP_CERT", value_name = "FILE", requires = "http_key")]
    http_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, env = "FABRIQ_HTTP_KEY", value_name = "FILE", requires = "http_cert")]
    http_key: Option<PathBuf>,
    /// Take keys over plain HTTP from other machines, since a proxy encrypts for this port and nothing else reaches it
    #[arg(long, env = "FABRIQ_BEHIND_TLS_PROXY", value_parser = clap::builder::BoolishValueParser::new())]
    behind_tls_proxy: bool,
}

/// What protects a listener's requests on their way.
#[derive(Clone)]
pub enum Encryption {
    Tls(Arc<ServerConfig>),
    ByProxy,
    None,
}

impl Encryption {
    /// What to tell the operator of a listener at this address.
    pub fn notice(&self, address: SocketAddr) -> Option<String> {
        (matches!(self, Self::None) && !address.ip().is_loopback()).then(|| {
            format!(
                "HTTP on {address} is not encrypted, so browsers and plain HTTP clients on other machines get only \
                 health checks and metrics without names; for those, give --http-cert and --http-key, or --behind-tls-proxy"
            )
        })
    }
}

impl Https {
    pub fn scheme(&self) -> &'static str {
        if self.http_cert.is_some() { "https" } else { "http" }
    }

    pub fn encryption(&self) -> Result<Encryption> {
        Ok(match (&self.http_cert, &self.http_key) {
            (Some(cert), Some(key)) => Encryption::Tls(server(cert, key, None)?),
            _ if self.behind_tls_proxy => Encryption::ByProxy,
            _ => Encryption::None,
        })
    }

    /// What gives a child the same settings.
    pub fn environment(&self) -> impl Iterator<Item = (&'static str, &PathBuf)> {
        [("FABRIQ_HTTP_CERT", &self.http_cert), ("FABRIQ_HTTP_KEY", &self.http_key)]
            .into_iter()
            .filter_map(|(name, file)| Some((name, file.as_ref()?)))
    }
}

pub type NativeStream = TlsStream<TcpStream>;

/// What a node's port also speaks: TLS under the cluster's own key, which its URL pins.
#[derive(Clone)]
pub struct ClusterTls {
    pub https: Arc<ServerConfig>,
    pub native: Arc<ServerConfig>,
    /// Takes the callers that ask for one of the protocols of `native`.
    pub native_streams: mpsc::Sender<NativeStream>,
}

/// How a listener takes its callers.
#[derive(Clone)]
pub struct Reception {
    pub encryption: Encryption,
    pub cluster: Option<ClusterTls>,
    pub guests: Option<Arc<dyn Guests>>,
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A caller, after any handshake.
pub struct Arrival {
    pub stream: Box<dyn Stream>,
    pub peer: SocketAddr,
    /// The host that it asked for in the handshake.
    pub server_name: Option<String>,
    /// It is on another machine, and nothing encrypts what it sends.
    pub is_in_the_clear: bool,
}

/// Takes the callers whose first byte is zero, as that of a frame's length is, and that of HTTP never.
pub trait Guests: Send + Sync {
    /// Until this ends, the caller counts as a connection that has asked for nothing, and may be closed as one.
    fn receive(self: Arc<Self>, arrival: Arrival) -> Pin<Box<dyn Future<Output = Option<()>> + Send>>;
}

impl From<Encryption> for Reception {
    fn from(encryption: Encryption) -> Self {
        Self { encryption, cluster: None, guests: None }
    }
}

const TLS_HANDSHAKE: u8 = 22;
const GUEST: u8 = 0;

impl Reception {
    /// `None` if the caller is refused, or is not there for HTTP.
    pub(crate) async fn receive(&self, stream: TcpStream, peer: SocketAddr) -> Option<Arrival> {
        let mut first = [0];
        stream.peek(&mut first).await.ok().filter(|read| *read > 0)?;
        let is_plain = first == [GUEST] || first != [TLS_HANDSHAKE] && !matches!(self.encryption, Encryption::Tls(_));
        let arrival = if is_plain {
            let is_in_the_clear = !matches!(self.encryption, Encryption::ByProxy) && !peer.ip().is_loopback();
            Arrival { stream: Box::new(stream), peer, server_name: None, is_in_the_clear }
        } else {
            let stream = self.shake_hands(stream).await?;
            let server_name = stream.get_ref().1.server_name().map(str::to_owned);
            let mut stream = BufReader::with_capacity(1, stream);
            first = *stream.fill_buf().await.ok()?.first_chunk()?;
            Arrival { stream: Box::new(stream), peer, server_name, is_in_the_clear: false }
        };
        match &self.guests {
            _ if first != [GUEST] => Some(arrival),
            Some(guests) => guests.clone().receive(arrival).await.and(None),
            None => None,
        }
    }

    /// `None` if the caller is refused, or is a native client.
    async fn shake_hands(&self, stream: TcpStream) -> Option<TlsStream<TcpStream>> {
        let operators = if let Encryption::Tls(config) = &self.encryption { Some(config) } else { None };
        let handshake = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), stream).await.ok()?;
        let hello = handshake.client_hello();
        let asks_for_cluster = hello.server_name().is_some_and(fabriq_transport::tls::is_server_name);
        let config = match self.cluster.as_ref().filter(|_| asks_for_cluster || operators.is_none()) {
            Some(ClusterTls { native, native_streams, .. })
                if hello
                    .alpn()
                    .into_iter()
                    .flatten()
                    .any(|asked| native.alpn_protocols.iter().any(|own| own == asked)) =>
            {
                let stream = handshake.into_stream(native.clone()).await.ok()?;
                return native_streams.send(stream).await.ok().and(None);
            }
            Some(cluster) => &cluster.https,
            None => operators?,
        };
        handshake.into_stream(config.clone()).await.ok()
    }
}

/// Marks a request that came from another machine with nothing to encrypt it.
#[derive(Clone, Copy)]
pub struct InTheClear;
