//! `make demo`.

mod traffic;

use std::time::{Duration, Instant};

use anyhow::Result;
use fabriq_launcher::{Cluster, wait_for};

use crate::{flow, report::Report};

/// The vehicles drive for `driving`, or until a signal to stop.
pub async fn run(report: &Report, driving: Option<Duration>) -> Result<()> {
    tokio::select! {
        biased;
        () = fabriq_support::stop_signal()? => Ok(()),
        ended = show(report, driving.unwrap_or(Duration::MAX)) => ended,
    }
}

async fn show(report: &Report, driving: Duration) -> Result<()> {
    eprintln!("starting three nodes: three copies, fsync and TLS");
    let mut cluster = Cluster::start(3).await?;
    let total = report.amount(2_000_000);
    let client = cluster.client_at(0).await?;
    client.create_queue("demo").await?;
    eprintln!("pushing, popping and acking {total} messages of {} bytes", flow::BODY_BYTES);
    let started = Instant::now();
    let killing = async {
        let is_midway = async || client.queue_stats("demo").await.ok().filter(|stats| stats.acked >= total / 3);
        let stats = wait_for("a third are acked", Duration::from_secs(600), is_midway).await?;
        cluster.kill(0);
        eprintln!("killed the consumer's home node with kill -9, after {} messages", stats.acked);
        Ok(())
    };
    let (ledger, ()) = tokio::try_join!(flow::through(&client, "demo", total, flow::plain), killing)?;
    println!(
        "sent      {total}\nreceived  {}\nlost      {}\nrepeated  {}",
        ledger.distinct,
        ledger.lost(),
        ledger.repeated
    );
    println!(
        "rate      {:.0} messages a second, including the fail-over",
        total as f64 / started.elapsed().as_secs_f64()
    );
    let hops: Vec<String> = ledger.hops.iter().enumerate().map(|(hops, count)| format!("{hops}: {count}")).collect();
    println!("hops      {}", hops.join("  "));
    ledger.check()?;

    cluster.run(0)?;
    cluster.settle().await?;
    eprintln!("\nthe node is back; now vehicles drive through fences, and Ctrl-C ends the demo");
    tokio::time::timeout(driving, traffic::run(&cluster, &client)).await.unwrap_or(Ok(()))
}
