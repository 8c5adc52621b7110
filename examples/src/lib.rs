//! What the parts of the dispatch example share: its flags, and the few calls that it makes to a bridge's HTTP API.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fabriq_client::{Client, WorkOptions};
use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct Site {
    /// The cluster
    #[arg(long, env = "FABRIQ_URL", hide_env_values = true)]
    url: String,
    /// A running `geo-bridge serve`
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:7500")]
    bridge: String,
}

#[derive(Clone)]
pub struct Bridge {
    agent: ureq::Agent,
    tables: String,
    authorization: String,
}

impl Site {
    pub async fn connect(&self) -> Result<(Client, Bridge)> {
        let client = fabriq_client::connect(&self.url).await?;
        let key = self.url.trim().trim_start_matches("fabriq://").split('@').next().unwrap_or_default();
        let config =
            ureq::Agent::config_builder().http_status_as_error(false).timeout_global(Some(Duration::from_secs(30)));
        let agent = config.max_idle_connections(64).max_idle_connections_per_host(64).proxy(None).build().into();
        let tables = format!("{}/v1/tables", self.bridge.trim_end_matches('/'));
        Ok((client, Bridge { agent, tables, authorization: format!("Bearer {key}") }))
    }
}

impl Bridge {
    /// `path` follows `/v1/tables/`.
    pub async fn call(&self, method: &str, path: &str, body: Value) -> Result<Value> {
        let request = ureq::http::Request::builder().method(method).uri(format!("{}/{path}", self.tables));
        let request = request.header("authorization", &self.authorization).body(body.to_string())?;
        let agent = self.agent.clone();
        let run = move || {
            let mut response =
                agent.run(request).context("the bridge does not answer; is `geo-bridge serve` running?")?;
            let body: Value = serde_json::from_slice(&response.body_mut().read_to_vec()?).unwrap_or_default();
            ensure!(
                response.status().is_success(),
                "the bridge says {}: {}",
                response.status(),
                body["error"]["message"]
            );
            Ok(body)
        };
        tokio::task::spawn_blocking(run).await?
    }

    /// Writes features. One whose `time` is older than the stored one's is ignored.
    pub async fn put(&self, table: &str, features: Vec<Value>) -> Result<()> {
        let reply = self.call("POST", &format!("{table}/features"), json!({ "features": features })).await?;
        let failed = reply["results"].as_array().into_iter().flatten().find(|result| result["error"].is_object());
        failed.map_or(Ok(()), |result| anyhow::bail!("a feature was not written: {result}"))
    }
}

pub fn point(id: &str, [lon, lat]: [f64; 2], properties: Value) -> Value {
    json!({ "type": "Feature", "id": id, "geometry": { "type": "Point", "coordinates": [lon, lat] }, "properties": properties })
}

/// Some place in San Francisco.
pub fn somewhere(rng: &mut fastrand::Rng) -> [f64; 2] {
    [-122.45 + 0.05 * rng.f64(), 37.75 + 0.04 * rng.f64()]
}

/// The tasks of a worker that dies go to another after this short lease.
pub fn work_options(concurrency: u32) -> WorkOptions {
    WorkOptions::new().concurrency(concurrency).lease(Duration::from_secs(3))
}

/// Resolves at Ctrl-C.
pub async fn stopped() {
    let _ = tokio::signal::ctrl_c().await;
}
