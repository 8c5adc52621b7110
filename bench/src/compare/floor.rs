//! The least that this machine could spend on a message: three synced stores, and four encrypted transfers (to the
//! leader, to two followers and to the consumer).

use std::{os::unix::fs::FileExt, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use bytes::Bytes;
use fabriq_launcher::{Cluster, cpu_time};
use rustls::{pki_types::PrivatePkcs8KeyDer, server::AlwaysResolvesServerRawPublicKeys, sign::CertifiedKey};

use crate::{baseline, flow::BODY_BYTES, report::median, throughput::ROUNDS};

const BATCH: u32 = 1024;
const FILE_BATCHES: u64 = 64;
const PROTOCOL: &[u8] = b"floor";

/// Sends batches over one QUIC stream on loopback, with the settings of fabriq's links.
async fn transfer(total: u64) -> Result<()> {
    let der =
        ring::signature::Ed25519KeyPair::generate_pkcs8(&ring::rand::SystemRandom::new()).ok().context("no key")?;
    let key = fabriq_transport::tls::provider()
        .key_provider
        .load_private_key(PrivatePkcs8KeyDer::from(der.as_ref().to_vec()).into())?;
    let public = key.public_key().context("a key has a public half")?.to_vec();
    let client = fabriq_transport::tls::client_config(fabriq_transport::tls::fingerprint(&public), PROTOCOL);
    let key = CertifiedKey::new(vec![public.into()], key);
    let mut tls = rustls::ServerConfig::builder_with_provider(fabriq_transport::tls::provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(Arc::new(key))));
    tls.alpn_protocols = vec![PROTOCOL.to_vec()];
    let mut server =
        quinn::ServerConfig::with_crypto(Arc::new(quinn::crypto::rustls::QuicServerConfig::try_from(tls)?));
    server.transport_config(Arc::new(fabriq_transport::tuning::transport_config()));
    let endpoint = |server| {
        let (socket, _) =
            fabriq_transport::socket::bind(([127, 0, 0, 1], 0).into(), fabriq_transport::socket::SOCKET_BUFFER_BYTES)?;
        fabriq_transport::socket::endpoint(socket, quinn::EndpointConfig::default(), server)
    };
    let here = endpoint(None)?;
    let there = endpoint(Some(server))?;
    let accepting = async { anyhow::Ok(there.accept().await.context("the endpoint is closed")?.await?) };
    let (sender, receiver) =
        tokio::try_join!(async { Ok(here.connect_with(client, there.local_addr()?, "floor")?.await?) }, accepting)?;
    let sending = async {
        let mut stream = sender.open_uni().await?;
        let batch = Bytes::from(vec![1; BATCH as usize * BODY_BYTES]);
        for _ in 0..total / u64::from(BATCH) {
            stream.write_chunk(batch.clone()).await?;
        }
        anyhow::Ok(stream.finish()?)
    };
    let receiving = async {
        let mut stream = receiver.accept_uni().await?;
        while stream.read_chunk(usize::MAX, true).await?.is_some() {}
        Ok(())
    };
    tokio::try_join!(sending, receiving).map(drop)
}

/// Writes batches round and round a file, as a node writes over its segments, with a sync for each.
fn overwrite(directory: &Path, total: u64) -> Result<()> {
    let file = tempfile::tempfile_in(directory)?;
    let batch = vec![1; BATCH as usize * BODY_BYTES];
    for number in 0..total / u64::from(BATCH) {
        file.write_all_at(&batch, number % FILE_BATCHES * batch.len() as u64)?;
        file.sync_data()?;
    }
    Ok(())
}

/// Microseconds of processor time for one message: stored in RocksDB, stored in a plain file, and transferred.
#[derive(Debug, serde::Serialize)]
pub struct Floor {
    pub rocksdb_us: f64,
    pub file_us: f64,
    transfer_us: f64,
}

impl Floor {
    pub fn with(&self, store_us: f64) -> f64 {
        3.0 * store_us + 4.0 * self.transfer_us
    }
}

pub async fn measure(total: u64) -> Result<Floor> {
    let place = Cluster::empty()?;
    let mut rounds = Vec::new();
    let cpu = || cpu_time(std::process::id());
    for _ in 0..ROUNDS {
        let start = cpu();
        baseline::rate(place.directory.path(), total, BATCH)?;
        let stored = cpu();
        overwrite(place.directory.path(), total)?;
        let written = cpu();
        transfer(total).await?;
        let spent = [stored - start, written - stored, cpu() - written];
        rounds.push(spent.map(|spent: Duration| spent.as_secs_f64() * 1e6 / total as f64));
    }
    let [rocksdb_us, file_us, transfer_us] = [0, 1, 2].map(|part| median(rounds.iter().map(|round| round[part])));
    Ok(Floor { rocksdb_us, file_us, transfer_us })
}
