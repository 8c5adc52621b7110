//! Connects to Cassandra, and keeps to one datacenter of it.

use std::{collections::BTreeSet, net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use scylla::{
    client::{execution_profile::ExecutionProfile, session::Session, session_builder::SessionBuilder},
    cluster::metadata::Peer,
    policies::{host_filter::HostFilter, load_balancing::DefaultPolicy},
    statement::Consistency,
};
use tokio::net::lookup_host;

const PORT: u16 = 9042;
const IN_THE_CLEAR: &str =
    "the password would cross the network unencrypted; give --ca-file, or --password-in-the-clear";

/// Keeps the driver from signing in to the nodes on other machines that it hears of.
struct LoopbackOnly;

impl HostFilter for LoopbackOnly {
    fn accept(&self, peer: &Peer) -> bool {
        peer.address.ip().is_loopback()
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Level {
    LocalQuorum,
    LocalOne,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cassandra")]
pub struct Login {
    /// Some of its nodes
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', required = true)]
    cassandra: Vec<String>,
    /// The one datacenter to read from [default: that of those nodes]
    #[arg(long, value_name = "NAME")]
    datacenter: Option<String>,
    /// The role to log in as. It needs only SELECT
    #[arg(long, value_name = "NAME", requires = "password_file")]
    username: Option<String>,
    /// A file that holds its password
    #[arg(long, value_name = "FILE", requires = "username")]
    password_file: Option<PathBuf>,
    /// Use TLS, and trust this authority, in PEM. A node's certificate must name its IP address
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Send the password to another machine without TLS
    #[arg(long)]
    password_in_the_clear: bool,
    /// How many replicas answer a read. With local-one, one that is behind can make a feature seem deleted
    #[arg(long, value_name = "LEVEL", default_value = "local-quorum", ignore_case = true)]
    consistency: Level,
}

impl Login {
    /// Where the named nodes are. The driver reports those that it cannot find.
    async fn addresses(&self) -> Vec<SocketAddr> {
        let mut addresses = Vec::new();
        for node in &self.cassandra {
            match lookup_host(node).await {
                Ok(found) => addresses.extend(found),
                Err(_) => addresses.extend(lookup_host((node.as_str(), PORT)).await.into_iter().flatten()),
            }
        }
        addresses
    }

    /// Reads that went to several datacenters would find one of them behind the other.
    fn datacenter(&self, session: &Session, addresses: &[SocketAddr]) -> Result<String> {
        let state = session.get_cluster_state();
        let mut all = BTreeSet::new();
        let mut named = BTreeSet::new();
        for node in state.get_nodes_info() {
            all.extend(node.datacenter.as_deref());
            let is_named = addresses.iter().any(|address| address.ip() == node.address.ip());
            named.extend(node.datacenter.as_deref().filter(|_| is_named));
        }
        let choice = || all.iter().copied().collect::<Vec<_>>().join(", ");
        let likely = if named.is_empty() { &all } else { &named };
        match (&self.datacenter, likely.first()) {
            (Some(given), _) if all.contains(given.as_str()) => Ok(given.clone()),
            (Some(given), _) => bail!("Cassandra has no datacenter `{given}`; it has {}", choice()),
            (None, Some(only)) if likely.len() == 1 => Ok((*only).to_owned()),
            (None, _) => bail!("name the datacenter to read from with --datacenter; Cassandra has {}", choice()),
        }
    }

    pub async fn connect(&self) -> Result<Session> {
        let level = match self.consistency {
            Level::LocalQuorum => Consistency::LocalQuorum,
            Level::LocalOne => Consistency::LocalOne,
        };
        let profile = ExecutionProfile::builder().consistency(level);
        let addresses = self.addresses().await;
        let mut handle = profile.clone().build().into_handle();
        let mut builder = SessionBuilder::new()
            .known_nodes(&self.cassandra)
            .default_execution_profile_handle(handle.clone())
            .tls_context(self.ca_file.as_deref().map(fabriq_support::tls::client).transpose()?);
        let stays_local = self.username.is_some() && self.ca_file.is_none() && !self.password_in_the_clear;
        if stays_local {
            ensure!(addresses.iter().all(|address| address.ip().is_loopback()), IN_THE_CLEAR);
            builder = builder.host_filter(Arc::new(LoopbackOnly));
        }
        if let Some((name, file)) = self.username.as_ref().zip(self.password_file.as_ref()) {
            let password = std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
            builder = builder.user(name, password.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']));
        }
        let connected = builder.build().await.map_err(|error| anyhow!("{error}"));
        let session =
            connected.with_context(|| format!("cannot connect to Cassandra at {}", self.cassandra.join(",")))?;

        let datacenter = self.datacenter(&session, &addresses)?;
        let state = session.get_cluster_state();
        let mut nodes = state.get_nodes_info().iter().filter(|node| node.datacenter.as_ref() == Some(&datacenter));
        ensure!(!stays_local || nodes.all(|node| node.address.ip().is_loopback()), IN_THE_CLEAR);
        let policy = DefaultPolicy::builder().prefer_datacenter(datacenter);
        handle.map_to_another_profile(profile.load_balancing_policy(policy.permit_dc_failover(false).build()).build());
        Ok(session)
    }
}
