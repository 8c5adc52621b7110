//! Who leads what, as the nodes' reports say.

use std::collections::{BTreeMap, BTreeSet};

use fabriq_protocol::{CATALOG, GroupId, NodeId, reply::Leader};

use crate::peer::Led;

struct Route {
    node: NodeId,
    led: Led,
    /// The node is alive, and still says so.
    stands: bool,
}

#[derive(Default)]
pub(super) struct Routes {
    /// The latest word on each group.
    routes: BTreeMap<GroupId, Route>,
    shard_leaders: Vec<NodeId>,
    led_shards: usize,
    /// The groups whose leader has changed since someone last took this.
    changed: BTreeSet<GroupId>,
}

impl Routes {
    /// Replaces all that a node has said. Of two nodes that say they lead a group, the later term stands.
    pub fn learn(&mut self, node: NodeId, groups: &[Led]) {
        let listed: BTreeSet<GroupId> = groups.iter().map(|led| led.group).collect();
        for (group, route) in &mut self.routes {
            if route.node == node && route.stands && !listed.contains(group) {
                route.stands = false;
                self.changed.insert(*group);
            }
        }
        for led in groups {
            let known = self.routes.get(&led.group);
            if known.is_none_or(|known| known.led.term <= led.term) {
                if known.is_none_or(|known| !known.stands || known.led.term < led.term) {
                    self.changed.insert(led.group);
                }
                self.routes.insert(led.group, Route { node, led: led.clone(), stands: true });
            }
        }
        let leaders = self.leaders().filter(|(group, _)| *group != CATALOG).map(|(_, leader)| leader.node);
        self.shard_leaders = leaders.collect();
        self.led_shards = self.shard_leaders.len();
        self.shard_leaders.sort_unstable();
        self.shard_leaders.dedup();
    }

    pub fn take_changed(&mut self) -> BTreeSet<GroupId> {
        std::mem::take(&mut self.changed)
    }

    pub fn leader_of(&self, group: GroupId) -> Option<NodeId> {
        self.routes.get(&group).filter(|route| route.stands).map(|route| route.node)
    }

    /// The groups that have a leader.
    pub fn leaders(&self) -> impl Iterator<Item = (GroupId, Leader)> {
        let standing = self.routes.iter().filter(|(_, route)| route.stands);
        standing.map(|(&group, route)| (group, Leader { node: route.node, term: route.led.term }))
    }

    /// The nodes that lead a shard.
    pub fn shard_leaders(&self) -> &[NodeId] {
        &self.shard_leaders
    }

    pub fn led_shards(&self) -> usize {
        self.led_shards
    }

    /// The groups that no node is known to have led after this one.
    pub fn last_led_by(&self, node: NodeId) -> impl Iterator<Item = &Led> {
        self.routes.values().filter(move |route| route.node == node).map(|route| &route.led)
    }

    /// The group as its last leader gave it, whether or not that still leads.
    pub fn last_led(&self, group: GroupId) -> Option<&Led> {
        self.routes.get(&group).map(|route| &route.led)
    }
}

#[test]
fn the_later_term_stands_until_its_node_takes_it_back() {
    let led = |term| [Led { group: 0, term, ..Led::default() }];
    let mut routes = Routes::default();
    routes.learn(1, &led(5));
    routes.learn(2, &led(6));
    routes.take_changed();
    routes.learn(1, &led(5));
    assert_eq!((routes.leader_of(0), routes.shard_leaders()), (Some(2), &[2][..]));
    assert!(routes.take_changed().is_empty());
    routes.learn(2, &[]);
    assert_eq!((routes.leader_of(0), routes.led_shards()), (None, 0));
    assert_eq!(routes.take_changed(), [0].into());
}
