//! `fabriq serve`: one node. This puts the core together with its disk, its links and its clock.

mod clients;
mod clocks;
pub mod database;
pub mod directory;
pub mod disk;
mod driver;
mod gossip;
mod handle;
mod http;
pub mod identity;
mod listener;
mod metrics;
mod migration;
mod options;
mod peers;
mod replies;
pub mod rocks;
pub mod secret;
mod segments;
mod space;
mod storage;
mod watermark;
mod workers;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use fabriq_broker::{Broker, Port, Receipts};
use fabriq_core::{
    Config, Input, Node, Tuning,
    peer::{PROTOCOL_VERSIONS, PeerHello},
};
use fabriq_kafka::Door;
use fabriq_protocol::reply::Member;
use fabriq_support::{observe::Metrics, stop_signal, tls::Reception};
use fabriq_transport::{names::resolve, socket};
use rustix::process::Signal;
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
    time::{sleep, timeout},
};

pub use self::options::{Outbound, Serve, copies, workers};
use self::{
    clients::Clients,
    directory::{Directory, Identity},
    driver::Driver,
    gossip::Gossip,
    handle::Handle,
    listener::Listener,
    peers::Peers,
    secret::Secret,
    space::{Measure, Space},
    storage::Storage,
    workers::WorkerThreads,
};
use crate::{api, files, sqs, webhooks};

const DRAIN_WITHIN: Duration = Duration::from_secs(5);
/// After the hand-over, replies and the new leaders' first reports get this long to arrive.
const LAST_WORDS: Duration = Duration::from_millis(200);

impl Serve {
    pub fn run(self) -> Result<()> {
        ensure!(self.snapshot_rate >= ByteSize::kib(64), "--snapshot-rate must be at least 64KiB");
        ensure!(!self.found || self.join.is_empty(), "give --found or --join, not both");
        self.logging.start("error,fabriq=info");
        fabriq_support::abort_on_panic(fabriq_core::is_applying);
        if self.supervised {
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        }
        fabriq_support::raise_file_limit()?;
        // A sole worker runs on the network's threads. The writer and RocksDB have their own, so one core is left to them.
        let worker_threads = if self.workers() > 1 { self.workers().into() } else { 0 };
        let threads = cores().saturating_sub(worker_threads + 1).clamp(1, 8);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .on_thread_start(rocks::stop_counting)
            .enable_all()
            .build()?;
        runtime.block_on(self.serve())
    }

    /// The other half of the cores is for the network and the disk.
    fn workers(&self) -> u16 {
        self.workers.unwrap_or((cores() / 2).clamp(1, 8) as u16)
    }

    fn config(&self, identity: Identity, secret: &Secret, address: &str, spare_bytes: u64) -> Config {
        let log_bytes_max = self.max_log.0 as usize;
        let snapshot_bytes_per_second = self.snapshot_rate.0 as usize;
        Config {
            id: identity.node,
            cluster: identity.cluster,
            shards: identity.shards,
            workers: self.workers().min(identity.shards),
            boot: identity.boot,
            address: address.to_owned(),
            zone: self.zone.clone().unwrap_or_default(),
            keys: secret.accepted().flat_map(|secret| [secret.node_key(), secret.root_key()]).collect(),
            seed: u64::from_le_bytes(secret::random()),
            guarded_notes: vec![crate::sqs::tasks_note()],
            webhook_hosts: self.outbound.webhook_to.clone(),
            stopwatch: clocks::monotonic,
            tuning: Tuning { log_bytes_max, snapshot_bytes_per_second, spare_bytes, ..Tuning::default() },
        }
    }

    /// Binds both ports, and returns them with the address to advertise.
    async fn bind(&self, secret: &Secret) -> Result<(quinn::Endpoint, std::net::TcpListener, String)> {
        let listen: SocketAddr =
            resolve(&self.listen).await.with_context(|| format!("cannot resolve {}", self.listen))?;
        ensure!(
            self.advertise.is_some() || !listen.ip().is_unspecified(),
            "others cannot reach {listen}; say where they can with --advertise"
        );
        let advice =
            || format!("cannot listen on {listen}; if the port is in use, stop what holds it or choose another");
        let http = TcpListener::bind(listen).await.with_context(advice)?;
        let listen = http.local_addr()?;
        let address = self.advertise.clone().unwrap_or_else(|| listen.to_string());
        let (socket, granted) = socket::bind(listen, self.udp_buffer.0.min(1 << 30) as usize).with_context(advice)?;
        if (granted as u64) < self.udp_buffer.0 {
            tracing::warn!(
                "the system caps UDP buffers at {}, so bursts are dropped and sent again; raise net.core.rmem_max and \
                 net.core.wmem_max to {} with sysctl",
                ByteSize(granted as u64),
                self.udp_buffer.0
            );
        }
        let endpoint = socket::endpoint(socket, secret.endpoint_config(&address), Some(secret.server_config()))?;
        Ok((endpoint, http.into_std()?, address))
    }

    async fn serve(mut self) -> Result<()> {
        let directory = Directory::lock(&self.data_dir)?;
        let encryption = self.https.encryption()?;
        let is_new = !self.data_dir.join(directory::IDENTITY_FILE).exists();
        let secret = Secret::read(&self.secret_file, self.found && is_new)?;
        let (endpoint, http, address) = self.bind(&secret).await?;
        if let Some(notice) = encryption.notice(http.local_addr()?) {
            tracing::warn!("{notice}");
        }
        let (mut listener, native_streams) = Listener::new(endpoint.clone());
        let reception = Reception { encryption, cluster: Some(secret.tcp_configs(native_streams)), guests: None };
        let mut stop = std::pin::pin!(stop_signal()?);
        // A task of its own, since a migration blocks this one for long.
        let mut waiting = tokio::spawn(http::wait(http.try_clone()?, reception.clone()));
        let (identity, disk) = tokio::select! {
            established = self.establish(&directory, &secret, &mut listener, &address) => established?,
            ended = &mut waiting => return ended?,
            () = &mut stop => return Ok(()),
        };
        waiting.abort();

        let reserve = self.disk_reserve.map(|size| size.0);
        let config =
            self.config(identity, &secret, &address, Measure::of(&directory.database(), reserve)?.spare_bytes());
        let (node, events) = Handle::new();
        let (gossip, incoming) = mpsc::channel(256);
        let Identity { node: from, cluster, boot, .. } = identity;
        let hello = PeerHello {
            cluster,
            from,
            boot,
            to: 0,
            address: address.clone(),
            secret: secret.node_key().secret,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            protocol_versions: PROTOCOL_VERSIONS,
        };
        let peers = Peers::new(endpoint.clone(), &secret, hello, node.clone(), gossip);
        let metrics = Metrics::install()?;
        let space = Arc::new(Space::new(directory.database(), reserve, node.clone()));
        let storage = Storage::start(&disk, directory.open_watermark()?, space.clone(), config.workers)?;
        let (core, workers) = Node::open(config.clone(), disk.storage.clone(), clocks::now());
        let workers = WorkerThreads::start(workers, &storage, &node)?;
        let port = Port::new(node.poster(), config.shards, u64::from_le_bytes(secret::random()));
        let driver = Driver::new(core, workers, storage, peers.clone(), node.clone(), events, port.clone());
        let driver = tokio::spawn(driver.run());
        tokio::spawn(listener.serve(Arc::new(Clients::new(node.clone(), boot)), peers.clone()));
        let receipts = Receipts::new(secret.accepted().map(|secret| secret.handle_secret(cluster)));
        let broker = Broker::new(port, node.metadata_changes(), cluster, receipts, std::time::SystemTime::now);
        let probes =
            http::routes(node.clone()).merge(metrics::routes(metrics, node.clone(), broker.clone(), space.clone()));
        let router = api::router(broker.clone(), self.outbound.import_from.clone(), probes).merge(sqs::start(
            self.sqs.clone(),
            self.https.scheme(),
            broker.clone(),
        ));
        let stop_http = watch::Sender::new(false);
        let http = tokio::spawn(fabriq_support::http::serve(
            TcpListener::from_std(http)?,
            Reception { guests: Some(Door::open(broker.clone(), self.kafka_advertise.clone())), ..reception },
            router,
            stop_http.clone(),
        ));
        let stop_webhooks = watch::Sender::new(false);
        let webhooks =
            tokio::spawn(webhooks::deliver(broker.clone(), self.outbound.webhook_to.clone(), stop_webhooks.clone()));
        tokio::spawn(peers.clone().announce(self.others(&directory, &address)));
        let gossip = tokio::spawn(Gossip { config, peers, incoming, space, node: node.clone() }.run());
        let url_file = self.data_dir.join(directory::URL_FILE);
        tracing::info!("node {from:016x} serves at {address}; the URL for clients is in {}", url_file.display());

        if boot == 1 && !self.found {
            tokio::spawn(identity::report_joining(node.clone(), from));
        }

        let result = tokio::select! {
            () = &mut stop => {
                stop_webhooks.send_replace(true);
                let _ = timeout(DRAIN_WITHIN, webhooks).await;
                drain(&node).await;
                sleep(self.stop_delay).await;
                Ok(())
            }
            _ = driver => {
                tracing::info!("this node has been removed from its cluster; its directory can be deleted");
                files::write_private(&self.data_dir.join(directory::REMOVED_FILE), "")
            }
            ended = gossip => ended?.context("gossip has ended"),
            () = keep_url(&node, (from, &address), &secret, url_file) => Ok(()),
        };
        stop_http.send_replace(true);
        broker.stop();
        let _ = timeout(DRAIN_WITHIN, http).await;
        endpoint.close(0u32.into(), b"the node is stopping");
        let _ = timeout(LAST_WORDS, endpoint.wait_idle()).await;
        disk.rocks.stop_background_work();
        result
    }
}

/// Rewrites the URL file whenever the members change. Never returns.
async fn keep_url(node: &Handle, own: (u64, &str), secret: &Secret, path: PathBuf) {
    let mut changes = node.metadata_changes();
    let mut written = String::new();
    while changes.changed().await.is_ok() {
        let metadata = changes.borrow_and_update().clone();
        let staying = metadata.members().iter().filter(|member| !member.leaving);
        let address = |member: &Member| if member.id == own.0 { own.1.to_owned() } else { member.address.clone() };
        let url = format!("{}\n", secret.url(&metadata.root_key(), &staying.map(address).collect::<Vec<_>>()));
        if metadata.version() > 0 && url != written {
            match files::write_private(&path, &url) {
                Ok(()) => written = url,
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
    }
    std::future::pending().await
}

/// Hands leadership over and sends consumers elsewhere, so that stopping fails no request.
async fn drain(node: &Handle) {
    node.input(Input::Drain);
    let drained = async {
        while node.inspect(|node| node.is_drained()).await == Some(false) {
            sleep(Duration::from_millis(10)).await;
        }
    };
    if timeout(DRAIN_WITHIN, drained).await.is_err() {
        tracing::warn!("stopping before every shard was handed over");
    }
    sleep(LAST_WORDS).await;
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
