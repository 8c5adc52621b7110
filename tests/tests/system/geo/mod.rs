//! geo-bridge as real processes.

mod access;
mod api;
mod commands;
mod sockets;

use fabriq_launcher::Bridge;
use serde_json::json;

use crate::*;

/// A node and a bridge, with the table `t`.
struct Site {
    bridge: Bridge,
    cluster: Cluster,
    http: ureq::Agent,
}

fn point(lon: f64, lat: f64, properties: Value) -> Value {
    json!({ "type": "Feature", "geometry": { "type": "Point", "coordinates": [lon, lat] }, "properties": properties })
}

impl Site {
    async fn start() -> Self {
        let cluster = Cluster::start(1).await.unwrap();
        let http = agent();
        let site = Self { bridge: Bridge::start(&cluster).unwrap(), cluster, http };
        site.ok("PUT", "", Value::Null);
        site
    }

    fn request(&self, method: &str, path: &str, key: &str, body: &str) -> (u16, Value) {
        request(&self.http, method, format!("http://{}{path}", self.bridge.address), key, body)
    }

    /// A request about the table `t`.
    fn call(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.request(method, &format!("/v1/tables/t{path}"), &self.bridge.key, &body)
    }

    fn ok(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, body) = self.call(method, path, body);
        assert!(status < 300, "{method} {path}: {status} {body}");
        body
    }
}

#[tokio::test]
async fn the_map_works_in_two_browser_windows() {
    let site = Site::start().await;
    let map = concat!(env!("CARGO_MANIFEST_DIR"), "/../geo-bridge/map");
    let mut command = Command::new("npm");
    command.arg("test").current_dir(map).env("SCREENSHOTS", program("geo-bridge").with_file_name("screenshots"));
    let output = command
        .env("BRIDGE_URL", format!("http://{}/", site.bridge.address))
        .env("BRIDGE_KEY", &site.bridge.key)
        .env("GEO_BRIDGE", program("geo-bridge"))
        .env("FABRIQ_URL", site.cluster.url())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}
