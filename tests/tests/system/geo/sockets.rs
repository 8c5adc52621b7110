//! The WebSocket feed.

use futures_util::{SinkExt, StreamExt};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, tungstenite::Message};

use super::*;

struct Socket(WebSocketStream<MaybeTlsStream<tokio::net::TcpStream>>);

impl Socket {
    async fn open(bridge: &Bridge, key: &str, bbox: [i32; 4]) -> Self {
        let (mut socket, _) = tokio_tungstenite::connect_async(bridge.feed_url("t")).await.unwrap();
        socket.send(json!({ "auth": key, "bbox": bbox }).to_string().into()).await.unwrap();
        Self(socket)
    }

    /// `None` once it is closed.
    async fn next(&mut self) -> Option<Value> {
        loop {
            if let Message::Text(text) = tokio::time::timeout(PATIENCE, self.0.next()).await.unwrap()?.ok()? {
                return Some(serde_json::from_str(&text).unwrap());
            }
        }
    }

    async fn snapshot(&mut self) -> Vec<Value> {
        assert_eq!(self.next().await.unwrap()["type"], "reset");
        let mut ids = Vec::new();
        while let Some(features) = self.next().await.unwrap()["features"].as_array() {
            ids.extend(features.iter().map(|feature| feature["id"].clone()));
        }
        ids
    }
}

/// Waits until no feed's queue, watch or row is left.
async fn nothing_is_left(site: &Site) {
    let client = site.cluster.client().await.unwrap();
    until("the feed is gone", async || {
        client.list_queues().await.unwrap().iter().all(|queue| !queue.name.starts_with("t.feed."))
            && client.table("t").unwrap().watches(0).await.unwrap().watches.is_empty()
            && client.table("_geo-bridge.feeds").unwrap().stats().await.unwrap().rows == 0
    })
    .await;
}

#[tokio::test]
async fn a_viewport_gets_a_snapshot_and_then_its_changes_and_leaves_nothing() {
    let site = Site::start().await;
    let put = |id: &str, lon| site.ok("PUT", &format!("/features/{id}"), point(lon, 1.0, json!({})));
    let mut stranger = Socket::open(&site.bridge, "a:b", [0, 0, 2, 2]).await;
    assert_eq!((&stranger.next().await.unwrap()["error"]["code"], stranger.next().await), (&json!("denied"), None));
    put("here", 1.0);
    let mut socket = Socket::open(&site.bridge, &site.bridge.key, [0, 0, 2, 2]).await;
    assert_eq!(socket.snapshot().await, ["here"]);
    put("far", 11.0);
    let moved = put("here", 1.5);
    assert_eq!(socket.next().await.unwrap()["changes"][0]["feature"], moved);
    let left = put("here", 5.0)["version"].clone();
    assert_eq!(
        socket.next().await.unwrap()["changes"],
        json!([{ "id": "here", "version": left, "feature": null, "fences": [] }])
    );
    socket.0.send(json!({ "bbox": [10, 0, 12, 2] }).to_string().into()).await.unwrap();
    assert_eq!(socket.snapshot().await, ["far"]);
    drop(socket);
    nothing_is_left(&site).await;
}

#[tokio::test]
async fn the_feed_of_a_killed_bridge_is_cleared_out_by_another() {
    let site = Site::start().await;
    let doomed = Bridge::start(&site.cluster).unwrap();
    let mut socket = Socket::open(&doomed, &doomed.key, [0, 0, 2, 2]).await;
    socket.snapshot().await;
    drop(doomed);
    site.ok("PUT", "/features/a", point(1.0, 1.0, json!({})));
    nothing_is_left(&site).await;
}

#[tokio::test]
async fn the_last_bridge_leaves_no_feed_when_it_is_stopped() {
    let mut site = Site::start().await;
    let mut socket = Socket::open(&site.bridge, &site.bridge.key, [0, 0, 2, 2]).await;
    socket.snapshot().await;
    site.bridge.process.signal(fabriq_launcher::Signal::TERM);
    assert!(site.bridge.process.exit(PATIENCE).await.unwrap().success());
    nothing_is_left(&site).await;
}

#[tokio::test]
async fn a_socket_that_does_not_read_is_cut_off_and_blocks_nobody() {
    let site = Site::start().await;
    let open = async |bbox| Socket::open(&site.bridge, &site.bridge.key, bbox).await;
    let mut slow = open([0, 0, 2, 2]).await;
    let mut brisk = open([10, 0, 12, 2]).await;
    assert_eq!((slow.snapshot().await, brisk.snapshot().await), (Vec::new(), Vec::new()));
    let sockets = || {
        let files = std::fs::read_dir(format!("/proc/{}/fd", site.bridge.process.0.id())).unwrap();
        files.count()
    };
    let mut bulky = point(1.0, 1.0, json!({ "load": "x".repeat(25_000) }));
    let open_before = sockets();
    bulky["id"] = json!("bulky");
    until("the slow one is cut off", async || {
        site.ok("POST", "/features", json!({ "features": vec![&bulky; 20] }));
        let written = site.ok("PUT", "/features/small", point(11.0, 1.0, json!({})));
        assert_eq!(brisk.next().await.unwrap()["changes"][0]["feature"], written);
        sockets() < open_before
    })
    .await;
    while slow.next().await.is_some() {}
    assert_eq!(open([0, 0, 2, 2]).await.snapshot().await, ["bulky"]);
}
