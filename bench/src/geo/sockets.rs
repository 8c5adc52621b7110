//! Many viewports on one bridge, each held to a query of its box at the end.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use fabriq_launcher::{Bridge, wait_for};
use futures_util::{SinkExt, StreamExt};
use geo_bridge::{Layer, earth::Area, filter::Filter, query::FEATURES_MAX};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_tungstenite::tungstenite::{Message, protocol::WebSocketConfig};

use super::fleet::SIDE;

/// 1 km.
const VIEW: f64 = SIDE / 50.0;

#[derive(Default)]
struct Seen {
    is_ready: bool,
    versions: HashMap<String, u64>,
    /// The number of each report, and when it came.
    arrivals: Vec<(u64, Instant)>,
}

impl Seen {
    fn take(&mut self, message: &Value) -> Option<()> {
        self.is_ready |= message["type"] == "ready";
        for item in ["features", "changes"].into_iter().filter_map(|list| message[list].as_array()).flatten() {
            let id = item["id"].as_str()?.to_owned();
            if item.get("feature").is_some_and(Value::is_null) {
                self.versions.remove(&id);
            } else {
                self.versions.insert(id, item["version"].as_u64()?);
            }
            self.arrivals
                .extend(item["feature"]["properties"]["report"].as_u64().map(|report| (report, Instant::now())));
        }
        (message["type"] != "error").then_some(())
    }
}

pub struct Viewports {
    views: Vec<([f64; 4], Arc<Mutex<Seen>>)>,
    readers: JoinSet<Result<()>>,
}

impl Viewports {
    /// Returns once each has its snapshot.
    pub async fn open(bridge: &Bridge, table: &str, count: u64) -> Result<Self> {
        let mut views = Vec::new();
        let mut readers = JoinSet::new();
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..count {
            let [west, south] = [(); 2].map(|()| rng.f64() * (SIDE - VIEW));
            let (bbox, seen) =
                views.push_mut(([west, south, west + VIEW, south + VIEW], Arc::<Mutex<Seen>>::default())).clone();
            let small = WebSocketConfig::default().read_buffer_size(4096);
            let (mut socket, _) =
                tokio_tungstenite::connect_async_with_config(bridge.feed_url(table), Some(small), true).await?;
            socket.send(json!({ "auth": bridge.key, "bbox": bbox }).to_string().into()).await?;
            readers.spawn(async move {
                while let Some(message) = socket.next().await {
                    if let Message::Text(text) = message? {
                        let message = serde_json::from_str(&text)?;
                        seen.lock()
                            .ok()
                            .and_then(|mut seen| seen.take(&message))
                            .with_context(|| format!("a socket got {text}"))?;
                    }
                }
                bail!("a socket was closed")
            });
        }
        let are_ready =
            async || views.iter().all(|(_, seen)| seen.lock().is_ok_and(|seen| seen.is_ready)).then_some(());
        wait_for("every socket has its snapshot", Duration::from_secs(120), are_ready).await?;
        Ok(Self { views, readers })
    }

    /// To be called once writes have stopped. Returns what came, and when.
    pub async fn close(mut self, layer: &Layer) -> Result<Vec<(u64, Instant)>> {
        let mut arrivals = Vec::new();
        for (bbox, seen) in &self.views {
            self.readers.try_join_next().transpose()?.transpose()?;
            let rows = layer.query(&Area::bbox(*bbox)?, &Filter::default(), None, FEATURES_MAX).await?.rows;
            let versions: HashMap<_, _> = rows.iter().map(|row| (row.key().to_owned(), row.version())).collect();
            let agrees =
                async || seen.lock().ok().filter(|seen| seen.versions == versions).map(|seen| seen.arrivals.clone());
            arrivals.extend(wait_for("a socket agrees with a query", Duration::from_secs(30), agrees).await?);
        }
        Ok(arrivals)
    }
}
