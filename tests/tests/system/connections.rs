//! Clients that break the protocol, say nothing, or read nothing.

use fabriq_protocol::{
    CLIENT_ALPN,
    codec::Record,
    fault::Code,
    frame::Envelope,
    reply::Reply,
    request::{Hello, Open, Peek, Ping, Push, Request},
};
use fabriq_transport::stream::{read_frame, read_record};
use tokio::time::timeout;

use crate::*;

struct Raw {
    connection: quinn::Connection,
    send: quinn::SendStream,
    receive: quinn::RecvStream,
}

impl Raw {
    async fn connect(cluster: &Cluster, protocol: &[u8]) -> Self {
        let mut fingerprint = [0; 32];
        hex::decode_to_slice(cluster.url().rsplit('=').next().unwrap(), &mut fingerprint).unwrap();
        let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let endpoint = fabriq_transport::socket::endpoint(socket, Default::default(), None).unwrap();
        let config = fabriq_transport::tls::client_config(fingerprint, protocol);
        let connection =
            endpoint.connect_with(config, cluster.nodes[0].address.parse().unwrap(), "fabriq").unwrap().await.unwrap();
        let (send, receive) = connection.open_bi().await.unwrap();
        Self { connection, send, receive }
    }

    async fn greeted(cluster: &Cluster) -> Self {
        let mut raw = Self::connect(cluster, CLIENT_ALPN).await;
        let url = cluster.url();
        let (key, secret) = url["fabriq://".len()..].split('@').next().unwrap().split_once(':').unwrap();
        assert!(matches!(raw.call(Hello { key: key.into(), secret: secret.into() }).await, Reply::Topology(_)));
        raw
    }

    async fn exchange(&mut self, frame: &[u8]) -> Reply {
        self.send.write_all(frame).await.unwrap();
        let (_, length) = read_frame(&mut self.receive, usize::MAX).await.unwrap().unwrap();
        Reply::decode(&read_record(&mut self.receive, length).await.unwrap()).unwrap()
    }

    async fn call(&mut self, request: impl Into<Request>) -> Reply {
        self.exchange(&Envelope::call(1).seal(&request.into()).freeze()).await
    }

    async fn is_closed_by_the_node(&self) -> bool {
        timeout(PATIENCE, self.connection.closed())
            .await
            .is_ok_and(|why| matches!(why, quinn::ConnectionError::ApplicationClosed(_)))
    }
}

fn code(reply: Reply) -> Code {
    fabriq_protocol::fault::Fault::try_from(reply).unwrap().code
}

#[tokio::test]
async fn malformed_frames_get_an_error_and_harm_nothing() {
    let (cluster, cli) = cluster(1).await;
    cli.ok("push q kept");
    let mut stranger = Raw::connect(&cluster, CLIENT_ALPN).await;
    assert_eq!(code(stranger.call(Open).await), Code::DENIED);
    assert!(stranger.is_closed_by_the_node().await);

    let mut raw = Raw::greeted(&cluster).await;
    let mut garbled = Envelope::call(1).seal(&Peek { queue: "a long queue name".into(), max: 1 }).freeze().to_vec();
    garbled[24..].fill(0x80);
    assert_eq!(code(raw.exchange(&garbled).await), Code::INVALID);
    garbled[16] = 255;
    assert_eq!(code(raw.exchange(&garbled).await), Code::INVALID);
    let push =
        |batch: Vec<u8>| Push { session: 1, sequence: 1, in_doubt: false, target: "q".into(), batch: batch.into() };
    assert_eq!(code(raw.call(push(vec![9, 0, 0, 0, 1])).await), Code::INVALID);
    assert_eq!(code(raw.call(push(vec![0; 4 * 4097])).await), Code::TOO_LARGE);
    assert_eq!(code(raw.call(push(vec![0; (3 << 20) + 4])).await), Code::TOO_LARGE);
    assert!(matches!(raw.call(Ping).await, Reply::Done(_)));
    assert_eq!(code(raw.exchange(&[0xff; 16]).await), Code::TOO_LARGE);
    assert!(raw.is_closed_by_the_node().await);

    // The URL's fingerprint lets anyone open TLS, but only the secret makes a node.
    let mut impostor = Raw::connect(&cluster, b"fabriq-peer/1").await;
    let hello = fabriq_core::peer::PeerHello {
        cluster: 0,
        from: 1,
        boot: 1,
        to: 0,
        address: String::new(),
        secret: String::new(),
        version: String::new(),
        protocol_versions: fabriq_core::peer::PROTOCOL_VERSIONS,
    };
    let cluster_id = u64::from_str_radix(&cluster.settle().await.unwrap().id, 16).unwrap();
    impostor.send.write_all(&fabriq_core::peer::PeerHello { cluster: cluster_id, ..hello }.encode()).await.unwrap();
    impostor.send.finish().unwrap();
    assert!(impostor.receive.read_to_end(100).await.unwrap_or_default().is_empty());
    assert_eq!(cli.ok("pop q --all"), "kept\n");
}

#[tokio::test]
async fn a_client_of_format_1_is_told_to_be_rebuilt() {
    let (cluster, _) = cluster(1).await;
    let mut client = Raw::connect(&cluster, CLIENT_ALPN).await;
    let mut hello = Envelope::call(1).seal(&Hello { key: "k".into(), secret: "s".into() }).freeze().to_vec();
    // The record's version.
    hello[17] = 1;
    let fault = fabriq_protocol::fault::Fault::try_from(client.exchange(&hello).await).unwrap();
    assert!(fault.code == Code::INVALID && fault.detail.contains("rebuild the program"), "{fault}");
}

#[tokio::test]
async fn a_node_of_format_1_is_refused_and_named_in_the_log() {
    use ring::hkdf::{HKDF_SHA256, Salt};
    let (cluster, _) = cluster(1).await;
    let own = std::fs::read_to_string(cluster.secret_file()).unwrap();
    let mut secret = [0; 32];
    let key = Salt::new(HKDF_SHA256, b"fabriq").extract(own.trim().as_bytes());
    key.expand(&[b"node secret"], HKDF_SHA256).unwrap().fill(&mut secret).unwrap();
    let hello = fabriq_core::peer::PeerHello {
        cluster: u64::from_str_radix(&cluster.settle().await.unwrap().id, 16).unwrap(),
        from: 1,
        boot: 1,
        to: 0,
        address: "127.0.0.1:1".into(),
        secret: hex::encode(secret),
        version: "0.1.0".into(),
        protocol_versions: (1, 1),
    };
    let mut old = Raw::connect(&cluster, b"fabriq-peer/1").await;
    old.send.write_all(&hello.encode()).await.unwrap();
    old.send.finish().unwrap();
    assert!(old.receive.read_to_end(100).await.unwrap_or_default().is_empty());
    until("it is named", async || cluster.logs().contains("127.0.0.1:1 runs fabriq 0.1.0, too far")).await;
}

#[tokio::test]
async fn slow_and_silent_clients_are_cut_off_while_others_are_served() {
    let (cluster, cli) = cluster(1).await;
    let client = cluster.client().await.unwrap();
    for _ in 0..32 {
        client.push("q", vec![1; 1 << 20]).await.unwrap();
    }
    let silent = Raw::connect(&cluster, CLIENT_ALPN).await;
    let mut stalled = Raw::greeted(&cluster).await;
    stalled.send.write_all(&[&(4u32 << 20).to_le_bytes()[..], &[0; 100]].concat()).await.unwrap();
    let mut deaf = Raw::greeted(&cluster).await;
    // It asks for ten gigabytes, and reads none.
    let peeks = Envelope::call(1).seal(&Peek { queue: "q".into(), max: 1 }).freeze().repeat(10_000);
    deaf.send.write_all(&peeks).await.unwrap();
    cli.ok("queue create other");
    cli.ok("push other served");
    assert_eq!(cli.ok("pop other"), "served\n");
    assert_eq!(
        tokio::join!(silent.is_closed_by_the_node(), stalled.is_closed_by_the_node(), deaf.is_closed_by_the_node()),
        (true, true, true)
    );
    assert!(cluster.nodes[0].memory_mb("VmHWM") < 450.0, "{}", cluster.nodes[0].memory_mb("VmHWM"));
}

#[tokio::test]
async fn a_stream_of_visitors_leaves_memory_level() {
    let (cluster, _) = cluster(1).await;
    let visit = async |count: usize| {
        for _ in 0..count {
            let visitor = cluster.client().await.unwrap();
            assert!(visitor.pop("q").await.unwrap().is_none());
            visitor.close().await.unwrap();
        }
        until("they are gone", async || {
            cluster.metric("fabriq_connections").unwrap() + cluster.metric("fabriq_open_pops").unwrap() == 0.0
        })
        .await;
        cluster.nodes[0].memory_mb("VmRSS")
    };
    let warm = visit(500).await;
    let later = visit(fabriq_sim::sized(1500, 100_000)).await;
    assert!(later < warm + 15.0, "{warm} MB grew to {later} MB");
}
