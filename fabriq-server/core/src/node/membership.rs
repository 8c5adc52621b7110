//! Makes the cluster what the catalog says: plans placement, reshapes groups, balances leaders and drops replicas.

use fabriq_protocol::{
    CATALOG, GroupId, MILLISECOND, Micros, NodeId, SECOND,
    codec::Record,
    request::{Admin, Change, Join, Place, Removed},
};

use super::{Node, lead::Asker, requests::Caller};
use crate::{
    catalog::{Command, keys::NODE_SERIAL},
    peer::{Evict, Stray},
    placement,
    replica::Shape,
};

/// A member that answers heartbeats has been heard within this.
const PRESENT: Micros = 300 * MILLISECOND;
/// A leader stays at least this long, and waits as long between attempts to hand over.
const TENURE_MIN: Micros = SECOND;

impl Node {
    pub(super) fn tick_membership(&mut self) {
        self.reshape_groups();
        self.balance_leaders();
        if self.serves(CATALOG)
            && self.lead(CATALOG).agenda.in_flight == 0
            && let Some(change) = self.next_catalog_change()
        {
            let command = Command { author: NODE_SERIAL, admin: self.admin(&change) };
            self.propose(CATALOG, &command, Asker::Chore, Vec::new());
        }
        if self.ticks.is_multiple_of(10) {
            self.update_own_address();
            self.report_strays();
        }
    }

    fn admin(&mut self, change: &Change) -> Admin {
        Admin { token: self.rng.u64(..), change: change.encode() }
    }

    fn reshape_groups(&mut self) {
        let (id, since) = (self.config.id, self.now().saturating_sub(PRESENT));
        let is_alive = |node| node == id || self.peers.heard_since(node, since);
        let members: Vec<NodeId> = self.catalog.roster.members.iter().map(|member| member.id).collect();
        for (&group, _) in self.leads.iter().filter(|(_, lead)| lead.serving && !self.draining) {
            let readers = if group == CATALOG { &members[..] } else { &[] };
            let shape = Shape { voters: self.catalog.placement(group), readers, is_alive: &is_alive };
            self.replicas.get_mut(&group).expect("the node leads it").reshape(&shape);
        }
    }

    /// Hands each group to its preferred leader, or to anyone fit where this node should not or cannot lead.
    pub(super) fn balance_leaders(&mut self) {
        let (id, now) = (self.config.id, self.now());
        for (&group, lead) in self.leads.iter_mut().filter(|(_, lead)| self.draining || now >= lead.since + TENURE_MIN)
        {
            let needed_version = self.shards.get(&group).map_or(0, |shard| shard.meta.catalog_version);
            let is_willing = |&node: &NodeId| {
                self.peers.heard_since(node, now.saturating_sub(PRESENT))
                    && self
                        .peers
                        .report(node)
                        .is_some_and(|report| !report.draining && report.catalog_version >= needed_version)
            };
            let (replica, target) =
                (self.replicas.get_mut(&group).expect("the node leads it"), self.catalog.placement(group));
            let candidates: Vec<NodeId> = if self.draining || self.catalog.roster.version < needed_version.max(1) {
                target.iter().chain(&replica.applied().voters).copied().collect()
            } else {
                target.iter().copied().take(if target.contains(&id) { 1 } else { target.len() }).collect()
            };
            if replica.hand_over(candidates.into_iter().filter(is_willing)) {
                lead.since = now;
            }
        }
        // A hand-over that has timed out leaves no `Ready` behind.
        self.leads.keys().copied().collect::<Vec<_>>().into_iter().for_each(|group| self.review_lead(group));
    }

    fn next_catalog_change(&self) -> Option<Change> {
        let roster = &self.catalog.roster;
        if roster.planned_for != roster.members_version {
            let placement = placement::plan(&roster.members, &roster.placement, self.catalog.planned_copies());
            return Some(Place { members_version: roster.members_version, placement }.into());
        }
        let is_done_with = |group: GroupId, node: NodeId| {
            let copies = self.copies(group);
            let leader_is_current = self.leader_of(group).is_some_and(|leader| {
                leader == self.config.id
                    || self
                        .peers
                        .report(leader)
                        .is_some_and(|report| report.catalog_version >= roster.placement_version)
            });
            leader_is_current
                && !copies.voters.contains(&node)
                && (group == CATALOG || !copies.learners.contains(&node))
        };
        let mut leaving = roster.members.iter().filter(|member| member.leaving).map(|member| member.id);
        leaving.find(|&node| self.groups().all(|group| is_done_with(group, node))).map(|node| Removed { node }.into())
    }

    /// A node may come back under another address or zone.
    fn update_own_address(&mut self) {
        let (node, address, zone) = (self.config.id, self.config.address.clone(), self.config.zone.clone());
        if self.catalog.roster.member(node).is_some_and(|member| member.address != address || member.zone != zone) {
            let admin = self.admin(&Join { node, address, zone, replaces: 0 }.into());
            // With no leader to take it, the next second brings another try.
            let _ = self.relay(Caller { node, client: 0, call: 0, key: NODE_SERIAL }, CATALOG, admin.into());
        }
    }

    fn is_stray(&self, group: GroupId) -> bool {
        group != CATALOG
            && self.replicas.contains_key(&group)
            && !self.catalog.placement(group).contains(&self.config.id)
    }

    fn report_strays(&mut self) {
        for group in self.replicas.keys().copied().filter(|&group| self.is_stray(group)).collect::<Vec<_>>() {
            if let Some(leader) = self.leader_of(group) {
                self.send(leader, Stray { group });
            }
        }
    }

    pub(super) fn handle_stray(&mut self, node: NodeId, group: GroupId) {
        if self.serves(group) {
            let applied = self.replicas[&group].applied();
            if applied.members().all(|member| member != node) {
                self.send(node, Evict { group, term: applied.term, index: applied.index });
            }
        }
    }

    /// Data goes only when both the catalog and the group's own log say that it belongs elsewhere.
    pub(super) fn handle_evict(&mut self, &Evict { group, term, index }: &Evict) {
        if self.is_stray(group) && self.replicas[&group].is_superseded_by(term, index) {
            self.end_lead(group);
            self.transfers.forget(group);
            self.shards.remove(&group);
            self.unsaved.remove(&group);
            self.replicas.remove(&group).expect("a stray is a replica").evict(index);
        }
    }
}
