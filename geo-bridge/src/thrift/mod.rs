//! The Thrift API's listener. The library blocks, so each connection has a thread.

mod service;
mod timed;
mod wire;

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use fabriq_client::Client;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use thrift::{
    TConfiguration,
    protocol::{TBinaryInputProtocol, TBinaryOutputProtocol},
};
use tokio::{net::TcpListener, runtime::Handle, sync::Semaphore};

use self::timed::Timed;
use crate::Layer;

const CONNECTIONS_MAX: usize = 256;
const REQUEST_BYTES_MAX: usize = 1 << 20;
const STRING_BYTES_MAX: usize = 64 << 10;
const CONTAINER_ITEMS_MAX: usize = 1000;
const DEPTH_MAX: usize = 64;
/// For a handshake, for a request that has begun, and for a reply to be taken.
const STEP_WITHIN: Duration = Duration::from_secs(10);
const IDLE_MAX: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[command(next_help_heading = "Thrift")]
pub(crate) struct Thrift {
    /// Also serve the Thrift API here. It takes no access key, and acts with the bridge's own
    #[arg(long, value_name = "ADDR", requires = "thrift_table")]
    thrift: Option<String>,
    /// The one table that it acts on. A missing one is made
    #[arg(long, value_name = "TABLE", requires = "thrift")]
    thrift_table: Option<String>,
    /// Use the framed transport
    #[arg(long)]
    thrift_framed: bool,
    /// A certificate chain in PEM. With it, the Thrift port speaks only TLS
    #[arg(long, value_name = "FILE", requires_all = ["thrift", "thrift_key"])]
    thrift_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "thrift_cert")]
    thrift_key: Option<PathBuf>,
    /// Admit only clients with a certificate from this authority, in PEM
    #[arg(long, value_name = "FILE", requires = "thrift_cert")]
    thrift_client_ca: Option<PathBuf>,
    /// Listen beyond loopback without client certificates, so that whoever can connect can change the table
    #[arg(long)]
    thrift_open: bool,
}

pub(crate) struct Server {
    listener: TcpListener,
    service: Arc<Service>,
}

struct Service {
    layer: Layer,
    tls: Option<Arc<ServerConfig>>,
    is_framed: bool,
    limits: TConfiguration,
    runtime: Handle,
}

impl Thrift {
    pub async fn bind(self, client: &Client) -> Result<Option<Server>> {
        let Some((address, table)) = self.thrift.zip(self.thrift_table) else { return Ok(None) };
        let advice = || format!("cannot listen on {address}; if the port is in use, choose another with --thrift");
        let places: Vec<SocketAddr> = tokio::net::lookup_host(&address).await.with_context(advice)?.collect();
        ensure!(
            places.iter().all(|place| place.ip().is_loopback()) || self.thrift_client_ca.is_some() || self.thrift_open,
            "Thrift carries no credentials, and {address} is beyond loopback: ask for client certificates with \
             --thrift-client-ca, or pass --thrift-open"
        );
        let tls = self.thrift_cert.zip(self.thrift_key);
        let tls = tls
            .map(|(cert, key)| fabriq_support::tls::server(&cert, &key, self.thrift_client_ca.as_deref()))
            .transpose()?;
        let limits = TConfiguration::builder()
            .max_message_size(Some(REQUEST_BYTES_MAX))
            .max_frame_size(Some(REQUEST_BYTES_MAX))
            .max_string_size(Some(STRING_BYTES_MAX))
            .max_container_size(Some(CONTAINER_ITEMS_MAX))
            .max_recursion_depth(Some(DEPTH_MAX))
            .build()?;
        let listener = TcpListener::bind(&places[..]).await.with_context(advice)?;
        let layer = Layer::create(client, &table).await?;
        let service = Service { layer, tls, is_framed: self.thrift_framed, limits, runtime: Handle::current() };
        Ok(Some(Server { listener, service: service.into() }))
    }
}

impl Server {
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    pub async fn run(mut self) {
        let room = Arc::new(Semaphore::new(fabriq_support::file_share(8, CONNECTIONS_MAX)));
        loop {
            let (stream, _) = axum::serve::Listener::accept(&mut self.listener).await;
            let (Ok(place), Ok(stream)) = (room.clone().try_acquire_owned(), stream.into_std()) else { continue };
            let service = self.service.clone();
            // Without a thread, the connection closes.
            let _ = std::thread::Builder::new().name("thrift".to_owned()).spawn(move || {
                if let Err(error) = service.connect(stream) {
                    tracing::debug!("a Thrift connection has ended: {error:#}");
                }
                drop(place);
            });
        }
    }
}

impl Service {
    fn connect(&self, stream: TcpStream) -> Result<()> {
        stream.set_nonblocking(false).and(stream.set_nodelay(true))?;
        let deadline = (Instant::now() + STEP_WITHIN).into();
        let mut stream = Timed { stream, deadline: &deadline };
        let allow = |time| deadline.set(Instant::now() + time);
        let Some(tls) = &self.tls else { return self.converse(stream, allow) };
        let mut tls = ServerConnection::new(tls.clone())?;
        tls.complete_io(&mut stream)?;
        self.converse(StreamOwned::new(tls, stream), allow)
    }

    fn converse(&self, stream: impl Read + Write, allow: impl Fn(Duration)) -> Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            allow(IDLE_MAX);
            if stream.fill_buf()?.is_empty() {
                return Ok(());
            }
            allow(STEP_WITHIN);
            let mut length = (REQUEST_BYTES_MAX as u32).to_be_bytes();
            if self.is_framed {
                stream.read_exact(&mut length)?;
            }
            let mut request = (&mut stream).take(u32::from_be_bytes(length).into());
            ensure!(request.limit() <= REQUEST_BYTES_MAX as u64, "a frame is too large");
            let (head, call) =
                wire::read_call(&mut TBinaryInputProtocol::with_config(&mut request, false, self.limits.clone()))?;
            ensure!(!self.is_framed || request.limit() == 0, "a frame holds more than its call");

            let result = call.map(|call| self.runtime.block_on(service::perform(&self.layer, call)));
            let mut reply = vec![0; 4];
            wire::write_reply(&mut TBinaryOutputProtocol::new(&mut reply, true), &head, result)?;
            let length = reply.len() as u32 - 4;
            reply[..4].copy_from_slice(&length.to_be_bytes());
            allow(STEP_WITHIN);
            stream.get_mut().write_all(&reply[if self.is_framed { 0 } else { 4 }..])?;
            stream.get_mut().flush()?;
        }
    }
}
