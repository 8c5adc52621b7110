//! The peer: Redis, which syncs before each reply, with a GEOADD and an XADD for each write.

use std::{
    net::TcpListener,
    path::Path,
    process::{Command, Stdio},
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use fabriq_launcher::{Process, wait_for};

use super::fleet::Fleet;

/// Two connections with long pipelines keep it busy, and make its syncs few.
const CONNECTIONS: usize = 2;
const PIPELINE: u64 = 2000;

pub struct Redis {
    _process: Process,
    client: redis::Client,
    fleet: Mutex<Fleet>,
}

impl Redis {
    /// Starts it, and loads the fleet.
    pub async fn start(directory: &Path, size: u64) -> Result<Self> {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", "", "--dir"]).arg(directory);
        // No rewrite of its log, which would compete with the measured work.
        command.args(["--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-percentage", "0"]);
        let process = Process(
            command.stdout(Stdio::null()).spawn().context("cannot run redis-server; `make figures` installs it")?,
        );
        let client = redis::Client::open(("127.0.0.1", port))?;
        let answers = async || redis::cmd("PING").exec(&mut client.get_connection().ok()?).ok();
        wait_for("Redis answers", Duration::from_secs(30), answers).await?;
        let redis = Self { _process: process, client, fleet: Mutex::new(Fleet::new(size, 0)) };
        redis.rate(size).map(|_| redis)
    }

    /// Writes a second.
    pub fn rate(&self, total: u64) -> Result<f64> {
        let fleet = || self.fleet.lock().expect("nothing panics while it holds this");
        let started = Instant::now();
        let end = fleet().reports + total;
        let write = || {
            let mut connection = self.client.get_connection()?;
            loop {
                let mut fleet = fleet();
                let mut pipeline = redis::pipe();
                for _ in 0..PIPELINE.min(end - fleet.reports) {
                    let report = fleet.report();
                    let id = &report.id;
                    let lon = report.point.lon;
                    let lat = report.point.lat;
                    pipeline.cmd("GEOADD").arg(("fleet", lon, lat, id)).ignore();
                    pipeline
                        .cmd("XADD")
                        .arg(("changes", "*", "id", id, "lon", lon, "lat", lat, "properties", &report.properties))
                        .ignore();
                }
                drop(fleet);
                if pipeline.is_empty() {
                    return anyhow::Ok(());
                }
                pipeline.exec(&mut connection)?;
            }
        };
        std::thread::scope(|scope| {
            [(); CONNECTIONS]
                .map(|()| scope.spawn(write))
                .into_iter()
                .try_for_each(|writer| writer.join().expect("it does not panic"))
        })?;
        let rate = total as f64 / started.elapsed().as_secs_f64();
        let stored: u64 = redis::cmd("XLEN").arg("changes").query(&mut self.client.get_connection()?)?;
        ensure!(stored == end, "Redis holds {stored} of {end} changes");
        Ok(rate)
    }
}
