//! Runs `geo-bridge serve`.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};

use crate::{Cluster, Process, program};

pub struct Bridge {
    pub process: Process,
    /// `HOST:PORT`.
    pub address: String,
    /// `KEY:SECRET`.
    pub key: String,
}

impl Bridge {
    /// Returns once it listens. It logs to `bridges.log` in the cluster's directory.
    pub fn start(cluster: &Cluster) -> Result<Self> {
        let url = cluster.url();
        let mut command = Command::new(program("geo-bridge"));
        let log =
            std::fs::File::options().create(true).append(true).open(cluster.directory.path().join("bridges.log"))?;
        command.args(["serve", "--listen", "127.0.0.1:0"]).env("FABRIQ_URL", &url).stdout(Stdio::piped()).stderr(log);
        let mut process = Process(command.spawn()?);
        let line = process
            .0
            .stdout
            .take()
            .and_then(|out| BufReader::new(out).lines().next())
            .context("the bridge did not start")??;
        Ok(Self {
            process,
            address: line.trim_start_matches("http://").trim_end_matches('/').to_owned(),
            key: cluster.key(),
        })
    }

    pub fn feed_url(&self, table: &str) -> String {
        format!("ws://{}/v1/tables/{table}/feed", self.address)
    }
}
