//! How a node with several workers spreads its work over its threads.

use anyhow::{Context, Result};
use fabriq_launcher::{Cluster, thread_times};

use crate::{
    flow,
    report::{Report, Target},
};

pub async fn run(report: &mut Report) -> Result<()> {
    let cluster = Cluster::start_with(1, &["--workers", "4"]).await?;
    let client = cluster.client().await?;
    let total = report.amount(3_000_000);
    let rate =
        flow::rate(&cluster, &client, total, |message, number| message.key((number % 10_000).to_string())).await?;
    report.figure("1 node with 4 workers, over 10,000 keys", rate.per_second, "msg/s", Target::None);

    let threads = thread_times(cluster.nodes[0].pid().context("the node runs")?);
    let (name, time) = threads.iter().max_by_key(|(_, time)| *time).context("the node has threads")?;
    let share = 100.0 * time.div_duration_f64(threads.iter().map(|(_, time)| time).sum());
    report.figure(&format!("its busiest thread, {name}"), share, "% of its CPU", Target::Under(35.0));
    Ok(())
}
