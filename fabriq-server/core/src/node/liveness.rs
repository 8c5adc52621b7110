//! Which nodes are alive, and by which way each is reached. It takes one heartbeat per pair of nodes, however many groups
//! they share.
//!
//! Silence is counted in this node's own ticks. So a node that was itself frozen or starved suspects nobody when it wakes.

use std::collections::{BTreeMap, BTreeSet};

use fabriq_protocol::{NodeId, SECOND};

use crate::{config::TICK, peer::Heartbeat};

const SECOND_TICKS: u32 = (SECOND / TICK) as u32;
/// A node is lost after more silence than this: three of its heartbeats, or two and a half if it sends one a second.
const FREQUENT_PATIENCE: u32 = SECOND_TICKS * 3 / 10;
const RARE_PATIENCE: u32 = SECOND_TICKS * 5 / 2;
/// People are told that a node is down, or a link cut, only once that has lasted this much longer.
const SURE_TICKS: u32 = SECOND_TICKS;

struct Peer {
    boot: u64,
    /// Since any of its frames arrived, and since one arrived directly.
    silent_ticks: u32,
    unheard_ticks: u32,
    /// For how long it has been alive by a detour alone.
    detour_ticks: u32,
    heartbeat: Heartbeat,
}

impl Peer {
    fn unknown() -> Self {
        Self {
            boot: 0,
            silent_ticks: u32::MAX,
            unheard_ticks: u32::MAX,
            detour_ticks: 0,
            heartbeat: Heartbeat::default(),
        }
    }

    fn patience(&self) -> u32 {
        if self.heartbeat.is_frequent { FREQUENT_PATIENCE } else { RARE_PATIENCE }
    }

    fn is_alive(&self) -> bool {
        self.silent_ticks <= self.patience()
    }

    fn is_heard(&self) -> bool {
        self.unheard_ticks <= self.patience()
    }

    fn is_cut_off(&self) -> bool {
        self.detour_ticks > SURE_TICKS
    }
}

/// What a frame's arrival says of its sender.
#[derive(Debug, PartialEq)]
pub(super) enum Sighting {
    Nothing,
    /// It was lost, or never seen.
    Back {
        has_restarted: bool,
    },
    /// It has started anew before it was found to be lost.
    Restarted,
}

#[derive(Debug, PartialEq)]
pub(super) enum Change {
    Lost(NodeId),
    LinkCut(NodeId),
}

pub(super) struct Liveness {
    id: NodeId,
    peers: BTreeMap<NodeId, Peer>,
    /// The nodes that vote in a group with this one.
    neighbours: BTreeSet<NodeId>,
}

impl Liveness {
    pub fn new(id: NodeId) -> Self {
        Self { id, peers: BTreeMap::new(), neighbours: BTreeSet::new() }
    }

    /// A node that is not listed is known from its own frames, until it is retired.
    pub fn set_members(&mut self, members: impl Iterator<Item = NodeId>, retired: &[NodeId]) {
        for member in members.filter(|&member| member != self.id) {
            self.peers.entry(member).or_insert_with(Peer::unknown);
        }
        self.peers.retain(|node, _| !retired.contains(node));
    }

    /// Returns the nodes that are neighbours no more. Until a heartbeat tells them so, they expect frequent ones.
    pub fn set_neighbours(&mut self, neighbours: BTreeSet<NodeId>) -> Vec<NodeId> {
        let before = std::mem::replace(&mut self.neighbours, neighbours);
        before.difference(&self.neighbours).copied().filter(|node| self.peers.contains_key(node)).collect()
    }

    pub fn heard(&mut self, from: NodeId, boot: u64, is_direct: bool) -> Sighting {
        let peer = self.peers.entry(from).or_insert_with(Peer::unknown);
        if boot < peer.boot {
            return Sighting::Nothing;
        }
        let sighting = match peer.is_alive() {
            false => Sighting::Back { has_restarted: boot > peer.boot },
            true if boot > peer.boot => Sighting::Restarted,
            true => Sighting::Nothing,
        };
        if boot > peer.boot {
            peer.boot = boot;
            peer.heartbeat = Heartbeat::default();
        }
        peer.silent_ticks = 0;
        if is_direct {
            peer.unheard_ticks = 0;
            peer.detour_ticks = 0;
        }
        sighting
    }

    /// Returns whether the node's catalog version has changed.
    pub fn take_heartbeat(&mut self, from: NodeId, heartbeat: Heartbeat) -> bool {
        let Some(peer) = self.peers.get_mut(&from) else { return false };
        let has_changed = peer.heartbeat.catalog_version != heartbeat.catalog_version;
        // More patience must not make a node that is unheard seem heard.
        if !peer.is_heard() {
            peer.unheard_ticks = u32::MAX;
        }
        peer.heartbeat = heartbeat;
        has_changed
    }

    pub fn tick(&mut self) -> Vec<Change> {
        let mut changes = Vec::new();
        for (&node, peer) in &mut self.peers {
            let was_alive = peer.is_alive();
            peer.silent_ticks = peer.silent_ticks.saturating_add(1);
            peer.unheard_ticks = peer.unheard_ticks.saturating_add(1);
            peer.detour_ticks =
                if peer.is_alive() && !peer.is_heard() { peer.detour_ticks.saturating_add(1) } else { 0 };
            if was_alive && !peer.is_alive() {
                changes.push(Change::Lost(node));
            } else if peer.detour_ticks == SURE_TICKS + 1 {
                changes.push(Change::LinkCut(node));
            }
        }
        changes
    }

    /// Every other node that is known, and whether it is to get frequent heartbeats.
    pub fn peers(&self) -> impl Iterator<Item = (NodeId, bool)> {
        self.peers.keys().map(|node| (*node, self.neighbours.contains(node)))
    }

    pub fn heartbeat(&self, to: NodeId, catalog_version: u64) -> Heartbeat {
        let those = |picks: fn(&Peer) -> bool| {
            self.peers.iter().filter(|(_, peer)| picks(peer)).map(|(&node, _)| node).collect()
        };
        Heartbeat {
            is_frequent: self.neighbours.contains(&to),
            catalog_version,
            unheard: those(|peer| !peer.is_heard()),
            cut_off: those(Peer::is_cut_off),
        }
    }

    pub fn is_alive(&self, node: NodeId) -> bool {
        node == self.id || self.peers.get(&node).is_some_and(Peer::is_alive)
    }

    /// As [`Self::is_alive`], but a short silence does not count.
    pub fn is_up(&self, node: NodeId) -> bool {
        node == self.id || self.peers.get(&node).is_some_and(|peer| peer.silent_ticks <= peer.patience() + SURE_TICKS)
    }

    /// The other nodes that are alive, each with its catalog version.
    pub fn alive(&self) -> impl Iterator<Item = (NodeId, u64)> {
        let alive = self.peers.iter().filter(|(_, peer)| peer.is_alive());
        alive.map(|(&node, peer)| (node, peer.heartbeat.catalog_version))
    }

    /// A third node through which to reach this one, if the link to it is cut either way.
    pub fn detour(&self, to: NodeId) -> Option<NodeId> {
        let is_linked = |peer: &Peer| peer.is_heard() && !peer.heartbeat.unheard.contains(&self.id);
        if self.peers.get(&to).is_none_or(is_linked) {
            return None;
        }
        let is_between = |peer: &Peer| {
            is_linked(peer) && peer.heartbeat.catalog_version > 0 && !peer.heartbeat.unheard.contains(&to)
        };
        self.peers.iter().find(|(node, peer)| **node != to && is_between(peer)).map(|(&node, _)| node)
    }

    /// The pairs of live nodes that reach each other only through a third, the lower id first.
    pub fn cut_links(&self) -> Vec<(NodeId, NodeId)> {
        let mut links = BTreeSet::new();
        for (&node, peer) in self.peers.iter().filter(|(_, peer)| peer.is_alive()) {
            let others = peer.heartbeat.cut_off.iter().copied().chain(peer.is_cut_off().then_some(self.id));
            links.extend(others.filter(|&other| self.is_alive(other)).map(|other| (node.min(other), node.max(other))));
        }
        links.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn beat(liveness: &mut Liveness, from: NodeId, is_direct: bool, unheard: &[NodeId]) -> Sighting {
        let sighting = liveness.heard(from, 1, is_direct);
        let heartbeat =
            Heartbeat { is_frequent: true, catalog_version: 1, unheard: unheard.into(), cut_off: Vec::new() };
        liveness.take_heartbeat(from, heartbeat);
        sighting
    }

    #[test]
    fn a_node_is_lost_after_three_missed_heartbeats_and_shown_as_down_a_second_later() {
        let mut liveness = Liveness::new(1);
        assert_eq!(beat(&mut liveness, 2, true, &[]), Sighting::Back { has_restarted: true });
        assert!((0..6).all(|_| liveness.tick().is_empty()));
        assert_eq!(liveness.tick(), [Change::Lost(2)]);
        assert!(!liveness.is_alive(2) && liveness.is_up(2));
        assert!((0..20).all(|_| liveness.tick().is_empty()));
        assert!(!liveness.is_up(2));
    }

    #[test]
    fn a_quick_restart_is_noticed_and_frames_from_before_it_say_nothing() {
        let mut liveness = Liveness::new(1);
        beat(&mut liveness, 2, true, &[]);
        assert_eq!(
            [2, 1, 2].map(|boot| liveness.heard(2, boot, true)),
            [Sighting::Restarted, Sighting::Nothing, Sighting::Nothing]
        );
    }

    #[test]
    fn a_cut_link_is_bridged_and_named_until_it_mends() {
        let mut liveness = Liveness::new(1);
        beat(&mut liveness, 2, true, &[]);
        beat(&mut liveness, 3, true, &[]);
        assert_eq!(liveness.detour(2), None);
        beat(&mut liveness, 2, true, &[1]);
        assert_eq!(liveness.detour(2), Some(3), "it does not hear this node");
        let mut changes = Vec::new();
        for _ in 0..40 {
            beat(&mut liveness, 2, false, &[]);
            beat(&mut liveness, 3, true, &[]);
            changes.extend(liveness.tick());
        }
        assert_eq!((changes, liveness.detour(2)), (vec![Change::LinkCut(2)], Some(3)));
        assert_eq!(liveness.cut_links(), [(1, 2)]);
        beat(&mut liveness, 3, true, &[2]);
        assert_eq!(liveness.detour(2), None, "nobody hears it");
        beat(&mut liveness, 2, true, &[]);
        assert_eq!(liveness.cut_links(), []);
    }
}
