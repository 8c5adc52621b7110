//! The least that this machine could spend on a message: three synced stores, and four encrypted transfers (to the
//! leader, to two followers and to the consumer).

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use bytes::Bytes;
use fabriq_client::internals;
use fabriq_launcher::{Cluster, cpu_time};
use rustls::{pki_types::PrivatePkcs8KeyDer, server::AlwaysResolvesServerRawPublicKeys, sign::CertifiedKey};

use crate::{baseline, flow::BODY_BYTES, report::median, throughput::ROUNDS};

const BATCH: u32 = 1024;
const PROTOCOL: &[u8] = b"floor";

/// Sends batches over one QUIC stream on loopback, with the settings of fabriq's links.
async fn transfer(total: u64) -> Result<()> {
    let der =
        ring::signature::Ed25519KeyPair::generate_pkcs8(&ring::rand::SystemRandom::new()).ok().context("no key")?;
    let key =
        internals::provider().key_provider.load_private_key(PrivatePkcs8KeyDer::from(der.as_ref().to_vec()).into())?;
    let public = key.public_key().context("a key has a public half")?.to_vec();
    let (client, key) = (
        internals::client_config(internals::fingerprint(&public), PROTOCOL),
        CertifiedKey::new(vec![public.into()], key),
    );
    let mut tls = rustls::ServerConfig::builder_with_provider(internals::provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(Arc::new(key))));
    tls.alpn_protocols = vec![PROTOCOL.to_vec()];
    let mut server =
        quinn::ServerConfig::with_crypto(Arc::new(quinn::crypto::rustls::QuicServerConfig::try_from(tls)?));
    server.transport_config(Arc::new(internals::transport_config()));
    let endpoint = |server| internals::endpoint(([127, 0, 0, 1], 0).into(), quinn::EndpointConfig::default(), server);
    let (here, there) = (endpoint(None)?, endpoint(Some(server))?);
    let accepting = async { anyhow::Ok(there.accept().await.context("the endpoint is closed")?.await?) };
    let (sender, receiver) =
        tokio::try_join!(async { Ok(here.connect_with(client, there.local_addr()?, "floor")?.await?) }, accepting)?;
    let sending = async {
        let (mut stream, batch) = (sender.open_uni().await?, Bytes::from(vec![1; BATCH as usize * BODY_BYTES]));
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

/// Microseconds of processor time for one store and for one transfer of a message.
pub async fn measure(total: u64) -> Result<[f64; 2]> {
    let (place, mut rounds, cpu) = (Cluster::empty()?, Vec::new(), || cpu_time(std::process::id()));
    for _ in 0..ROUNDS {
        let start = cpu();
        baseline::rate(place.directory.path(), total, BATCH)?;
        let stored = cpu();
        transfer(total).await?;
        rounds.push([stored - start, cpu() - stored].map(|spent: Duration| spent.as_secs_f64() * 1e6 / total as f64));
    }
    Ok([0, 1].map(|part| median(rounds.iter().map(|round| round[part]))))
}
