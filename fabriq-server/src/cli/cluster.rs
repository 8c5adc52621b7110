//! `fabriq cluster`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use fabriq_client::{Client, ClusterStatus, ErrorKind};
use fabriq_support::Consent;

use super::output;
use crate::views::cluster::{leaders, problems, replicas, status};

/// `remove` stops waiting when another node has been down, or a shard without a leader, for this long.
const BLOCKED_MAX: Duration = Duration::from_secs(20);

#[derive(clap::Subcommand)]
pub enum Cluster {
    /// Show the nodes, the number of copies, and whatever is missing
    Status {
        /// Print one JSON object, with every shard
        #[arg(long)]
        json: bool,
    },
    /// Change how many copies each shard has, while the cluster serves. Fewer than now takes --yes
    Set {
        /// With 3 any one node may die, and with 5 any two
        #[arg(long, value_name = "1|3|5", value_parser = crate::serve::copies)]
        copies: u8,
        #[command(flatten)]
        consent: Consent,
    },
    /// Move a node's replicas to the others, whether it is alive or dead, and wait until it is gone. Where
    /// fewer nodes would be left than each shard has copies, that takes --yes
    Remove {
        /// Its id or address, as `status` shows them
        node: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Cluster {
    pub async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Status { json: true } => Ok(output::json(status(&client.cluster_status().await?))?),
            Self::Status { json: false } => print_status(&client.cluster_status().await?),
            Self::Set { copies, consent } => set_copies(client, copies, &consent).await,
            Self::Remove { node, consent } => remove(client, &node, &consent).await,
        }
    }
}

fn print_status(status: &ClusterStatus) -> Result<()> {
    let health = if status.is_healthy() { "healthy" } else { "not healthy" };
    let copies = match status.copies() {
        1 if status.nodes.len() < 3 && status.copies_wanted < 5 => "1 copy of each (three nodes make three)".to_owned(),
        1 => "1 copy of each".to_owned(),
        copies => format!("{copies} copies of each"),
    };
    output::print(format_args!("cluster {}: {health}, {} shards, {copies}\n", status.id, status.shards.len()))?;
    let mut rows = vec![output::headings(&["NODE", "ADDRESS", "ZONE", "STATE", "LEADERS", "REPLICAS", "DISK FREE"])];
    rows.extend(status.nodes.iter().map(|node| {
        vec![
            node.id.clone(),
            node.address.clone(),
            node.zone.as_deref().unwrap_or("-").to_owned(),
            (if node.alive { "up" } else { "down" }).to_owned(),
            leaders(status, &node.id).to_string(),
            replicas(status, &node.id).to_string(),
            node.disk_free_bytes.map_or_else(|| "-".to_owned(), |bytes| ByteSize(bytes).to_string()),
        ]
    }));
    output::table(&rows)?;
    let problems = problems(status);
    if !problems.is_empty() {
        output::print(format_args!("\n{}", problems.join("\n")))?;
    }
    Ok(())
}

async fn set_copies(client: &Client, copies: u8, consent: &Consent) -> Result<()> {
    let status = client.cluster_status().await?;
    let before = status.shards.iter().map(|shard| shard.voters.len()).fold(status.copies_wanted, usize::max);
    ensure!(
        consent.yes || usize::from(copies) >= before,
        "each shard would be left with {copies} of its {before} copies; accept that with --yes"
    );
    client.set_copies(copies).await?;
    eprintln!("each shard is to have {copies}; `fabriq cluster status` says `healthy` once it has");
    Ok(())
}

async fn remove(client: &Client, node: &str, consent: &Consent) -> Result<()> {
    consent.ask(async || Ok(format!("Remove node {node} from the cluster, for good?"))).await?;
    let removed =
        if consent.yes { client.remove_node_losing_copies(node).await } else { client.remove_node(node).await };
    let id = removed.map_err(|error| match error.kind() {
        ErrorKind::Conflict if error.to_string().contains("copies") => {
            anyhow::anyhow!("{error}, or accept that with --yes")
        }
        _ => error.into(),
    })?;
    let progress = fabriq_support::counter("replicas moved");
    let mut first = None;
    let mut clear_at = Instant::now();
    loop {
        let status = client.cluster_status().await?;
        if status.nodes.iter().all(|node| node.id != id) {
            drop(progress);
            eprintln!("node {id} is removed; each shard has {} copies", status.copies());
            return Ok(());
        }
        let left = replicas(&status, &id);
        progress.set_position(first.get_or_insert(left).saturating_sub(left) as u64);
        progress.set_message(format!("replicas moved, {left} to go"));
        let others_are_up = status.nodes.iter().all(|node| node.alive || node.leaving);
        if others_are_up && status.shards.iter().all(|shard| shard.leader.is_some()) {
            clear_at = Instant::now();
        }
        ensure!(
            clear_at.elapsed() < BLOCKED_MAX,
            "the removal is recorded, and goes on once this is mended: {}",
            problems(&status).join("; ")
        );
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
