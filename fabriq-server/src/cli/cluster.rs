//! `fabriq cluster`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use fabriq_client::{Client, ClusterStatus, NodeStatus, ShardStatus};
use serde_json::{Value, json};

use super::output;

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
    /// Move a node's replicas to the others, whether it is alive or dead, and wait until it is gone
    Remove {
        /// Its id or address, as `status` shows them
        node: String,
    },
}

impl Cluster {
    pub async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Status { json: true } => Ok(output::print(status_json(&client.cluster_status().await?))?),
            Self::Status { json: false } => print_status(&client.cluster_status().await?),
            Self::Remove { node } => remove(client, &node).await,
        }
    }
}

fn replicas(status: &ClusterStatus, node: &String) -> usize {
    status.shards.iter().filter(|shard| shard.voters.contains(node) || shard.learners.contains(node)).count()
}

fn leaders(status: &ClusterStatus, node: &String) -> usize {
    status.shards.iter().filter(|shard| shard.leader.as_ref() == Some(node)).count()
}

/// The fewest voting copies that any shard has.
fn copies(status: &ClusterStatus) -> usize {
    status.shards.iter().map(|shard| shard.voters.len()).min().unwrap_or(0)
}

fn problems(status: &ClusterStatus) -> Vec<String> {
    let mut problems = Vec::new();
    for node in &status.nodes {
        let faults = [
            (!node.alive, "is down"),
            (node.disk_full, "has a full disk, so pushes are refused"),
            (node.leaving, "is leaving"),
        ];
        problems.extend(
            faults
                .iter()
                .filter(|(has, _)| *has)
                .map(|(_, fault)| format!("node {} ({}) {fault}", node.address, node.id)),
        );
    }
    let lacks_majority = |shard: &ShardStatus| {
        let up = status.nodes.iter().filter(|node| node.alive && shard.voters.contains(&node.id)).count();
        up * 2 <= shard.voters.len()
    };
    type Test<'a> = &'a dyn Fn(&ShardStatus) -> bool;
    let faults: [(Test, &str); 3] = [
        (&lacks_majority, "no majority"),
        (&|shard| shard.leader.is_none(), "no leader"),
        (&|shard| !shard.placed, "copies still to be moved"),
    ];
    for (has, fault) in faults {
        if let count @ 1.. = status.shards.iter().filter(|shard| has(shard)).count() {
            problems.push(format!("{count} of {} shards have {fault}", status.shards.len()));
        }
        if has(&status.catalog) {
            problems.push(format!("the catalog has {fault}"));
        }
    }
    problems
}

fn status_json(status: &ClusterStatus) -> Value {
    let node = |node: &NodeStatus| {
        json!({
            "id": node.id,
            "address": node.address,
            "zone": node.zone,
            "alive": node.alive,
            "leaving": node.leaving,
            "leaders": leaders(status, &node.id),
            "replicas": replicas(status, &node.id),
            "disk_full": node.disk_full,
            "disk_free_bytes": node.disk_free_bytes,
            "version": node.version,
        })
    };
    let group = |group: &ShardStatus| json!({ "leader": group.leader, "term": group.term, "voters": group.voters, "learners": group.learners, "placed": group.placed });
    json!({
        "cluster": status.id,
        "healthy": status.is_healthy(),
        "copies": copies(status),
        "problems": problems(status),
        "nodes": status.nodes.iter().map(node).collect::<Value>(),
        "shards": status.shards.iter().map(group).collect::<Value>(),
        "catalog": group(&status.catalog),
    })
}

fn print_status(status: &ClusterStatus) -> Result<()> {
    let health = if status.is_healthy() { "healthy" } else { "not healthy" };
    let copies = match copies(status) {
        1 => "1 copy of each (three nodes make three)".to_owned(),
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

async fn remove(client: &Client, node: &str) -> Result<()> {
    let id = client.remove_node(node).await?;
    let (progress, mut first, mut clear_at) = (fabriq_support::counter("replicas moved"), None, Instant::now());
    loop {
        let status = client.cluster_status().await?;
        if status.nodes.iter().all(|node| node.id != id) {
            drop(progress);
            eprintln!("node {id} is removed; each shard has {} copies", copies(&status));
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
