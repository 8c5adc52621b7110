//! What the unit tests of a node's parts share.

use super::{cluster::Cluster, lists::Lists, outbox::Outbox};
use crate::{
    clock::Now,
    peer::{Led, Report},
    store::Store,
    testing::{self, NODE, SHARDS},
};

/// Those of a node that has two workers, and leads every shard.
pub(super) fn node_parts() -> (Cluster, Lists, Outbox) {
    let mut cluster = Cluster::new(testing::config(2), Now::default());
    cluster.set_metadata(testing::metadata([]));
    let led = |group| Led { group, term: 2, voters: vec![NODE], ..Led::default() };
    cluster.take_report(NODE, Report { groups: (0..SHARDS).map(led).collect(), ..Report::default() });
    (cluster, Lists::open(Store::new(testing::founded_disk())), Outbox::new(NODE, 2))
}
