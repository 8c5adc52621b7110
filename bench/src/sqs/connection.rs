//! One kept connection that speaks SQS's JSON protocol, and costs little.

use std::{sync::Arc, time::SystemTime};

use anyhow::{Context, Result, ensure};
use aws_sigv4::sign::v4::{calculate_signature, generate_signing_key};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use ring::digest::{SHA256, digest};
use rustls::pki_types::ServerName;
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

const SIGNED: &str = "host;x-amz-date;x-amz-target";

#[derive(Clone)]
pub struct Endpoint {
    /// As in the Host header.
    address: String,
    /// `KEY:SECRET`.
    key: String,
    region: String,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    /// Where the address has none.
    port: Option<u16>,
}

impl Endpoint {
    pub fn plain(address: String, key: String) -> Self {
        Self { address, key, region: "us-east-1".to_owned(), tls: None, port: None }
    }

    /// An `http` or `https` URL. A certificate is checked against the system's roots, or those in `SSL_CERT_FILE`.
    pub fn at(url: &str, key: String, region: String) -> Result<Self> {
        let url: hyper::Uri = url.parse()?;
        let authority = url.authority().context("the endpoint names no host")?;
        let mut tls = None;
        if url.scheme_str() == Some("https") {
            let mut roots = rustls::RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            let config = rustls::ClientConfig::builder_with_provider(fabriq_transport::tls::provider())
                .with_safe_default_protocol_versions()?;
            tls = Some((
                Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into(),
                authority.host().to_owned().try_into()?,
            ));
        }
        let port = authority.port().is_none().then_some(if tls.is_some() { 443 } else { 80 });
        Ok(Self { address: authority.to_string(), key, region, tls, port })
    }
}

pub struct Connection {
    endpoint: Endpoint,
    sender: SendRequest<Full<Bytes>>,
}

fn sha256(text: &str) -> String {
    hex::encode(digest(&SHA256, text.as_bytes()))
}

impl Connection {
    pub async fn open(endpoint: &Endpoint) -> Result<Self> {
        let Endpoint { address, port, tls, .. } = endpoint;
        let stream =
            TcpStream::connect(port.map_or_else(|| address.clone(), |port| format!("{address}:{port}"))).await?;
        stream.set_nodelay(true)?;
        match tls {
            Some((tls, name)) => Self::over(endpoint, tls.connect(name.clone(), stream).await?).await,
            None => Self::over(endpoint, stream).await,
        }
    }

    pub async fn again(self) -> Result<Self> {
        Self::open(&self.endpoint).await
    }

    async fn over(endpoint: &Endpoint, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Self> {
        let (sender, connection) = handshake(hyper_util::rt::TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self { endpoint: endpoint.clone(), sender })
    }

    pub async fn call<T: DeserializeOwned>(&mut self, action: &str, body: String) -> Result<T> {
        let Endpoint { address, key, region, .. } = &self.endpoint;
        let now = SystemTime::now();
        let target = format!("AmazonSQS.{action}");
        let (key, secret) = key.split_once(':').context("a key has a secret")?;
        let date = jiff::Timestamp::try_from(now)?.strftime("%Y%m%dT%H%M%SZ").to_string();
        let canonical = format!(
            "POST\n/\n\nhost:{address}\nx-amz-date:{date}\nx-amz-target:{target}\n\n{SIGNED}\n{}",
            sha256(&body)
        );
        let text =
            format!("AWS4-HMAC-SHA256\n{date}\n{}/{region}/sqs/aws4_request\n{}", &date[..8], sha256(&canonical));
        let signature = calculate_signature(generate_signing_key(secret, now, region, "sqs"), text.as_bytes());
        let request = hyper::Request::post("/")
            .header("host", address)
            .header("content-type", "application/x-amz-json-1.0")
            .header(
                "authorization",
                format!(
                    "AWS4-HMAC-SHA256 Credential={key}/{}/{region}/sqs/aws4_request, SignedHeaders={SIGNED}, Signature={signature}",
                    &date[..8]
                ),
            )
            .header("x-amz-date", date)
            .header("x-amz-target", target)
            .body(body.into())?;
        self.sender.ready().await?;
        let (head, body) = self.sender.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        ensure!(head.status.is_success(), "{action} gave {}: {}", head.status, String::from_utf8_lossy(&body));
        Ok(serde_json::from_slice(if body.is_empty() { b"{}" } else { &body })?)
    }
}
