//! Sending, receiving and deleting in batches of ten through the SQS API, beside ElasticMQ.

pub mod connection;
pub mod driver;
pub mod elasticmq;

use anyhow::{Result, ensure};
use fabriq_launcher::Cluster;

use self::connection::Endpoint;
use crate::{
    load::Load,
    report::{Report, Target, median},
    throughput::ROUNDS,
};

pub fn endpoints(cluster: &Cluster) -> Vec<Endpoint> {
    cluster.nodes.iter().map(|node| Endpoint::plain(node.address.clone(), cluster.key())).collect()
}

async fn rate(endpoints: &[Endpoint], load: Load, by_group: bool) -> Result<f64> {
    let outcome = driver::drive(endpoints, load, by_group).await?;
    ensure!(outcome.repeated == 0, "{} messages were repeated", outcome.repeated);
    Ok(outcome.rate())
}

pub async fn run(report: &mut Report) -> Result<()> {
    fabriq_support::raise_file_limit()?;
    let cluster = Cluster::start(3).await?;
    let load = Load::batched(report.seconds(4.0).as_secs_f64());
    for (name, keys, by_group) in
        [("standard", 0, false), ("FIFO", 10_000, false), ("FIFO, deduplicated by group", 10_000, true)]
    {
        let mut rates = Vec::new();
        for _ in 0..ROUNDS {
            rates.push(rate(&endpoints(&cluster), Load { keys, ..load }, by_group).await?);
        }
        report.figure(&format!("SQS on 3 nodes, {name}"), median(rates), "msg/s", Target::AtLeast(10_000.0));
    }
    drop(cluster);

    let cluster = Cluster::start(1).await?;
    let (_process, peer) = elasticmq::start(cluster.directory.path()).await?;
    let mut ours = Vec::new();
    let mut theirs = Vec::new();
    let peer = [peer];
    // So that its JIT compiler has done its work.
    rate(&peer, Load::batched(report.seconds(45.0).as_secs_f64()), false).await?;
    for _ in 0..ROUNDS {
        ours.push(rate(&endpoints(&cluster), load, false).await?);
        theirs.push(rate(&peer, load, false).await?);
    }
    let ours = median(ours);
    let theirs = median(theirs);
    report.figure("SQS on 1 node, standard", ours, "msg/s", Target::None);
    report.figure("ElasticMQ in memory, standard", theirs, "msg/s", Target::None);
    report.figure("SQS on 1 node over ElasticMQ", ours / theirs, "x", Target::AtLeast(1.0));
    Ok(())
}
