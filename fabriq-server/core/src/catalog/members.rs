//! Changes to the members and the placement.

use fabriq_protocol::{
    NodeId,
    fault::{Code, Fault},
    limits,
    reply::Member,
    request::{COPIES, Join, Place},
};

use super::machine::Catalog;
use crate::metadata::MetadataRow;

impl Catalog {
    pub(super) fn set_copies(&mut self, copies: u8) -> Result<(), Fault> {
        if !COPIES.contains(&copies) {
            return Err(Fault::invalid(format!("a shard has 1, 3 or 5 copies, and not {copies}")));
        }
        self.metadata.cluster.copies = copies;
        self.metadata.row.members_version = self.metadata.version();
        Ok(())
    }

    fn staying(&self) -> impl Iterator<Item = NodeId> {
        self.metadata.row.members.iter().filter(|member| !member.leaving).map(|member| member.id)
    }

    /// Refuses a removal that leaves too few members for the copies that shards have, or are meant to.
    pub(super) fn check_copies(&self, node: NodeId) -> Result<(), Fault> {
        let left = self.staying().filter(|member| *member != node).count();
        let copies = self.metadata.planned_copies();
        let is_replicated = self.metadata.copies() > 1 || left + 1 >= copies;
        if is_replicated && (1..copies).contains(&left) && left < self.staying().count() {
            let detail = format!("each shard would be left with {left} of its {copies} copies; add a node first");
            return Err(Fault::new(Code::CONFLICT, detail));
        }
        Ok(())
    }

    pub(super) fn shrink(&mut self, node: NodeId) -> Result<(), Fault> {
        let loses_copies = self.check_copies(node).is_err();
        self.metadata.row.remove(node)?;
        self.metadata.cluster.has_shrunk |= loses_copies;
        Ok(())
    }
}

impl MetadataRow {
    pub(super) fn join(&mut self, join: Join) -> Result<(), Fault> {
        limits::check_size("the address", join.address.len(), limits::LABEL_BYTES_MAX, "bytes")?;
        limits::check_size("the zone", join.zone.len(), limits::NAME_BYTES_MAX, "bytes")?;
        if self.retired.contains(&join.node) {
            return Err(Fault::new(
                Code::CONFLICT,
                "this node was removed from the cluster; join with an empty directory",
            ));
        }
        match self.members.iter_mut().find(|member| member.id == join.node) {
            Some(member) => {
                member.address = join.address;
                member.zone = join.zone;
            }
            None => {
                // A newcomer at a member's address is that machine with a wiped directory.
                for member in &mut self.members {
                    member.leaving |= member.address == join.address || member.id == join.replaces;
                }
                self.members.push(Member { id: join.node, address: join.address, zone: join.zone, leaving: false });
            }
        }
        self.members_version = self.version;
        Ok(())
    }

    pub(super) fn remove(&mut self, node: NodeId) -> Result<(), Fault> {
        if self.members.iter().all(|member| member.leaving || member.id == node) {
            return Err(Fault::new(Code::CONFLICT, "the last node of a cluster cannot be removed"));
        }
        let member = self.members.iter_mut().find(|member| member.id == node);
        member.ok_or_else(|| Fault::new(Code::NOT_FOUND, format!("{node:016x} is not a member")))?.leaving = true;
        self.members_version = self.version;
        Ok(())
    }

    pub(super) fn retire(&mut self, node: NodeId) -> Result<(), Fault> {
        if !self.members.iter().any(|member| member.id == node && member.leaving) {
            return Err(Fault::new(Code::CONFLICT, "only a leaving member can be retired"));
        }
        self.members.retain(|member| member.id != node);
        self.retired.push(node);
        Ok(())
    }

    pub(super) fn place(&mut self, place: Place) -> Result<(), Fault> {
        if place.members_version != self.members_version {
            return Err(Fault::new(Code::CONFLICT, "the members have changed since this plan was made"));
        }
        self.placement = place.placement;
        self.planned_for = place.members_version;
        self.placement_version = self.version;
        Ok(())
    }
}
