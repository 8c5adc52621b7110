//! How a command finds its cluster: a flag, then a variable, then a settings file, then the default `fabriq dev` cluster.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use fabriq_client::{Client, ConnectOptions};
use serde_json::Value;

/// What `fabriq dev` writes in its directory once its cluster serves.
pub const DEV_INFO_FILE: &str = "dev.json";

/// The two arguments that name the cluster. Whichever is given in the stronger way sets the other aside.
pub(crate) const RIVALS: [&str; 2] = ["url", "url_file"];

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The cluster: fabriq://KEY:SECRET@host:port,...?ca=FINGERPRINT [default: that of `fabriq dev`]
    #[arg(long, global = true, env = "FABRIQ_URL", hide_env_values = true)]
    url: Option<String>,
    /// A file that holds the URL, such as a node's client.url
    #[arg(long, global = true, env = "FABRIQ_URL_FILE", value_name = "FILE")]
    url_file: Option<PathBuf>,
    /// How long each request to the cluster is retried
    #[arg(long, global = true, value_name = "TIME", default_value = "15s", value_parser = crate::duration)]
    request_timeout: Duration,
}

pub fn dev_directory() -> Result<PathBuf> {
    let data_home = std::env::var_os("XDG_DATA_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    let data_home = data_home.or_else(|| Some(std::env::home_dir()?.join(".local/share")));
    Ok(data_home.context("there is no home directory; give --data-dir or --url")?.join("fabriq/dev"))
}

impl Connection {
    pub fn url(&self) -> Result<String> {
        if let Some(url) = self.url.clone() {
            anyhow::ensure!(!url.trim().is_empty(), "--url is empty");
            return Ok(url);
        }
        if let Some(path) = &self.url_file {
            return std::fs::read_to_string(path)
                .map(|url| url.trim_start_matches('\u{feff}').trim().to_owned())
                .with_context(|| format!("cannot read the URL from {}", path.display()));
        }
        let info = std::fs::read(dev_directory()?.join(DEV_INFO_FILE)).ok();
        let info = info.and_then(|info| serde_json::from_slice::<Value>(&info).ok());
        let url = info.and_then(|info| Some(info["url"].as_str()?.to_owned()));
        url.context("no cluster is named: give --url, set FABRIQ_URL, or start one with `fabriq dev`")
    }

    pub fn options(&self) -> ConnectOptions {
        ConnectOptions::new().timeout(self.request_timeout)
    }

    /// Runs a command with a client.
    pub async fn run(&self, command: impl AsyncFnOnce(&Client) -> Result<()>) -> Result<()> {
        let client = fabriq_client::connect_with(&self.url()?, self.options()).await.context("cannot connect")?;
        let result = command(&client).await;
        // Each command has awaited what it reports on. This only gives back leases and says goodbye.
        let _ = tokio::time::timeout(Duration::from_secs(3), client.close()).await;
        result
    }
}
