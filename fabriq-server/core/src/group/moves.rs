//! How a leader follows the placement: it changes the group's members, and hands over to the node that should lead.

use fabriq_protocol::{CATALOG, GroupId, NodeId};

use crate::{
    context::Context,
    event::{Event, HandOver},
    replica::{Replica, Shape},
};

/// Takes the next step towards the members that the group should have. Every node keeps a copy of the catalog.
pub(super) fn reshape(group: GroupId, replica: &mut Replica, context: &mut Context) {
    let members = context.metadata.members().iter().map(|member| member.id);
    let readers: Vec<NodeId> = members.filter(|_| group == CATALOG).collect();
    let voters = context.metadata.placement(group);
    if replica.reshape(&Shape { voters, readers: &readers, is_alive: &|node| context.view.is_alive(node) }) {
        context.log(group, Event::Moving(voters.to_vec()));
    }
}

/// Hands the group to its preferred leader, or to anyone fit where this node should not or cannot lead. A leader needs
/// the catalog of `needed_version`. Returns whether a hand-over has begun.
pub(super) fn hand_over(group: GroupId, replica: &mut Replica, needed_version: u64, context: &mut Context) -> bool {
    let placement = context.metadata.placement(group);
    let anyone = || placement.iter().chain(&replica.applied().voters).copied().collect();
    let (reason, candidates): (HandOver, Vec<NodeId>) = if context.view.is_draining(context.id()) {
        (HandOver::Draining, anyone())
    } else if context.metadata.version() < needed_version {
        (HandOver::CatalogBehind, anyone())
    } else if placement.contains(&context.id()) {
        (HandOver::Placement, placement[..1].to_vec())
    } else {
        (HandOver::Placement, placement.to_vec())
    };
    let is_willing = |node: &NodeId| {
        context.view.nodes.get(node).is_some_and(|node| !node.is_draining && node.catalog_version >= needed_version)
    };
    let Some(successor) = replica.hand_over(candidates.into_iter().filter(is_willing)) else { return false };
    context.log(group, Event::HandingOver(successor, reason));
    true
}
