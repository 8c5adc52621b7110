//! A node's `/metrics`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::http::{Method, request::Parts};
use fabriq_broker::{Broker, Key};
use fabriq_calls::Group;
use fabriq_core::{Counters, Node, TopicCounts, Worker};
use fabriq_protocol::{
    SECOND,
    reply::{Copies, Counts, DiskLevel, Status},
};
use fabriq_support::{
    api,
    error::{Code, Error},
    observe::{Metrics, report},
    openapi::{Api, Operation},
};

use super::{handle::Handle, space::Space};
use crate::api::authenticate;

/// Only this many queues get series of their own: the deepest.
const QUEUE_SERIES_MAX: usize = 1000;
/// While a shard does not answer, the page goes out without the groups.
const GROUPS_WITHIN: Duration = Duration::from_secs(2);

/// The series that have names, of those that one key may see.
struct Named {
    queues: Vec<(String, Counts)>,
    unmatched: Vec<(String, u64)>,
    retained: BTreeMap<String, TopicCounts>,
}

impl Named {
    async fn read(node: &Handle, key: &str) -> Option<Self> {
        let shares = node.inspect_workers(Worker::queue_counts).await;
        let topic_shares = node.inspect_workers(Worker::topic_counts).await;
        let mut unmatched = node.inspect(Node::unmatched_counts).await?;
        let metadata = node.metadata();
        let shows = metadata.shows(key);
        let mut retained = BTreeMap::<String, TopicCounts>::new();
        for (name, share) in topic_shares.into_iter().flatten().filter(|(name, _)| shows(name)) {
            let sum = retained.entry(name).or_default();
            sum.bytes += share.bytes;
            for (queue, unfed) in share.unfed.into_iter().filter(|(queue, _)| shows(queue)) {
                *sum.unfed.entry(queue).or_default() += unfed;
            }
        }
        unmatched.retain(|(name, _)| shows(name));
        let summed = |(id, name): (_, &str)| {
            let mut sum = Counts::default();
            shares.iter().filter_map(|share| share.get(&id)).for_each(|counts| sum.add(counts));
            (name.to_owned(), sum)
        };
        Some(Self {
            queues: metadata.queue_names().filter(|(_, name)| shows(name)).map(summed).collect(),
            unmatched,
            retained,
        })
    }
}

pub fn routes(metrics: Metrics, node: Handle, broker: Arc<Broker>, space: Arc<Space>) -> Api<()> {
    let render = move |request: Parts| async move {
        let key = if api::has_credentials(&request) { Some(authenticate(&broker, &request)?) } else { None };
        let stopping = || Error::new(Code::Unavailable, "the node is stopping");
        let read = |node: &mut Node| (node.counters(), node.status());
        let (counters, status) = node.inspect(read).await.ok_or_else(stopping)?;
        let groups = match &key {
            Some(key) => led_groups(&broker, key, &status).await,
            None => Vec::new(),
        };
        let named = match key {
            Some(key) => Some(Named::read(&node, &key.entry.id).await.ok_or_else(stopping)?),
            None => None,
        };
        Ok::<_, Error>(metrics.render(|| {
            report_node(&counters, &space);
            report_cluster(&status);
            report_groups(groups);
            if let Some(Named { queues, unmatched, retained }) = named {
                report_queues(queues);
                report_topics(unmatched);
                report_retained(retained);
            }
        }))
    };
    Api::default().route(
        Method::GET,
        "/metrics",
        render,
        Operation::new("metrics", "This node's metrics")
            .with_optional_key()
            .details("Series with the name of a queue or topic come only with a key that has a right on that name.")
            .answers("In Prometheus's text format."),
    )
}

/// The groups that are kept on the shards which this node leads.
async fn led_groups(broker: &Broker, key: &Key, Status { topology, .. }: &Status) -> Vec<Group> {
    if broker.metadata().retained_names().next().is_none() {
        return Vec::new();
    }
    let caller = broker.session(key).admin();
    let led: Vec<u16> = (0..topology.shards()).filter(|&shard| topology.leader(shard).node == topology.node).collect();
    let groups = async { caller.with_lag(caller.list_groups(led.into_iter()).await?).await };
    tokio::time::timeout(GROUPS_WITHIN, groups).await.ok().and_then(Result::ok).unwrap_or_default()
}

fn report_groups(mut groups: Vec<Group>) {
    groups.sort_by_cached_key(|group| std::cmp::Reverse(group.offsets.iter().map(|one| one.lag()).sum::<u64>()));
    for Group { name, readers, offsets } in groups.iter().take(QUEUE_SERIES_MAX) {
        let group = ("group", name.as_str());
        report("fabriq_group_readers", "Readers of a group. One node reports each group.", &[group], (*readers).into());
        for offsets in offsets.chunk_by(|one, other| one.topic == other.topic) {
            let labels = [group, ("topic", offsets[0].topic.as_str())];
            let lag: u64 = offsets.iter().map(|one| one.lag()).sum();
            report("fabriq_group_lag", "Records that a group has yet to commit.", &labels, lag as f64);
            let missed: u64 = offsets.iter().filter_map(|one| one.bounds.start.checked_sub(one.offset?)).sum();
            report(
                "fabriq_group_overtaken",
                "Records that retention dropped before a group committed them.",
                &labels,
                missed as f64,
            );
        }
    }
}

fn report_topics(mut topics: Vec<(String, u64)>) {
    topics.sort_by_key(|(_, unmatched)| std::cmp::Reverse(*unmatched));
    for (name, unmatched) in topics.iter().take(QUEUE_SERIES_MAX) {
        let help = "Messages that this node took for a topic, and that every filter turned away. Sum over the nodes.";
        report("fabriq_topic_unmatched_total", help, &[("topic", name)], *unmatched as f64);
    }
}

fn report_retained(topics: BTreeMap<String, TopicCounts>) {
    let mut topics = Vec::from_iter(topics);
    topics.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.bytes));
    for (name, TopicCounts { bytes, unfed }) in topics.iter().take(QUEUE_SERIES_MAX) {
        let topic = ("topic", name.as_str());
        report(
            "fabriq_topic_bytes",
            "What a topic keeps on the shards that this node leads. Sum over the nodes.",
            &[topic],
            *bytes as f64,
        );
        for (queue, records) in unfed {
            let help = "Records that a subscribed queue has yet to get, which retention waits for. Sum over the nodes.";
            report("fabriq_subscription_lag", help, &[topic, ("queue", queue)], *records as f64);
        }
    }
}

fn report_node(counters: &Counters, space: &Space) {
    report("fabriq_build_info", "The release that runs.", &[("version", env!("CARGO_PKG_VERSION"))], 1.0);
    for (round, by_hops) in ["1", "2"].into_iter().zip(counters.leases_by_hops) {
        for (hops, count) in ["0", "1", "2", "3"].into_iter().zip(by_hops) {
            let help = "Leases delivered by this home node, by hops. Round 2 follows a sweep.";
            report("fabriq_pops_total", help, &[("hops", hops), ("round", round)], count as f64);
        }
    }
    for (name, help, value) in [
        ("fabriq_sweeps_total", "Rounds of asking every leader about a queue.", counters.sweeps),
        ("fabriq_elections_total", "Elections won, including hand-overs.", counters.elections),
        (
            "fabriq_snapshots_installed_total",
            "Snapshots of a group received and installed.",
            counters.snapshots_installed,
        ),
        ("fabriq_snapshot_sent_bytes_total", "Bytes of snapshots sent.", counters.snapshot_bytes_sent),
        ("fabriq_shards_led", "Shards that this node leads.", counters.shards_led),
        ("fabriq_connections", "Clients connected to this node.", counters.connections),
        ("fabriq_open_pops", "Pops and consumers whose home is this node.", counters.open_pops),
        ("fabriq_disk_free_bytes", "Free space on the node's disk.", space.free_bytes()),
        ("fabriq_disk_full", "1 while the disk is down to its reserve.", (space.level() == DiskLevel::Full).into()),
    ] {
        report(name, help, &[], value as f64);
    }
}

fn report_cluster(Status { topology, health, groups, copies, cut_links }: &Status) {
    let members = topology.members.iter().zip(health);
    let up: Vec<_> = members.filter(|(_, health)| health.alive).map(|(member, _)| member.id).collect();
    for (state, count) in [("up", up.len()), ("down", health.len() - up.len())] {
        report("fabriq_nodes", "Members, as this node sees them.", &[("state", state)], count as f64);
    }
    report("fabriq_copies_wanted", "How many copies each shard is meant to have.", &[], (*copies).into());
    let stalled = health.iter().filter(|health| health.is_disk_stalled).count();
    report(
        "fabriq_nodes_with_stalled_disk",
        "Members whose disk does not finish its reads or writes.",
        &[],
        stalled as f64,
    );
    let address = |node| topology.members.iter().find(|member| member.id == node).map_or("", |member| &member.address);
    for &(one, other) in cut_links {
        let labels = [("one", address(one)), ("other", address(other))];
        report("fabriq_link_cut", "1 for two nodes that reach each other only through a third.", &labels, 1.0);
    }
    let shards = usize::from(topology.shards());
    let stopped = groups.iter().filter(|copies| !copies.stopped.is_empty()).count();
    report("fabriq_shards_stopped", "Shards with a copy that met an entry it cannot apply.", &[], stopped as f64);
    let unled = topology.leaders[..shards].iter().filter(|leader| leader.node == 0).count();
    report("fabriq_shards_without_leader", "Shards for which this node knows no leader.", &[], unled as f64);
    let is_short = |Copies { voters, behind, .. }: &&Copies| {
        let has_all = voters.iter().all(|voter| up.contains(voter) && !behind.contains(voter));
        !has_all || voters.len() < usize::from(*copies)
    };
    let short = groups[..shards].iter().filter(is_short).count();
    report(
        "fabriq_shards_short_of_copies",
        "Shards with a voter that is down, far behind or missing.",
        &[],
        short as f64,
    );
}

fn report_queues(mut queues: Vec<(String, Counts)>) {
    queues.sort_by_key(|(_, counts)| {
        std::cmp::Reverse((counts.ready + counts.behind_key + counts.leased + counts.delayed, counts.pushed > 0))
    });
    let hidden = queues.len().saturating_sub(QUEUE_SERIES_MAX);
    report("fabriq_queues_not_shown", "Queues past the limit on series.", &[], hidden as f64);
    for (name, counts) in queues.iter().take(QUEUE_SERIES_MAX) {
        let queue = ("queue", name.as_str());
        let Counts { ready, behind_key, leased, delayed, bytes, oldest_age, pushed, acked, expired, dead_lettered } =
            *counts;
        for (state, count) in [("ready", ready + behind_key), ("leased", leased), ("delayed", delayed)] {
            let help = "Messages on the shards that this node leads. Sum over the nodes.";
            report("fabriq_queue_messages", help, &[queue, ("state", state)], count as f64);
        }
        for (event, count) in
            [("pushed", pushed), ("acked", acked), ("expired", expired), ("dead_lettered", dead_lettered)]
        {
            let help = "What has happened to messages under this node's lead. Sum the rates over the nodes.";
            report("fabriq_queue_events_total", help, &[queue, ("event", event)], count as f64);
        }
        report("fabriq_queue_bytes", "The size of those messages. Sum over the nodes.", &[queue], bytes as f64);
        let help =
            "How long the oldest one that is ready or behind its key has waited. Take the maximum over the nodes.";
        report("fabriq_queue_oldest_age_seconds", help, &[queue], oldest_age as f64 / SECOND as f64);
    }
}
