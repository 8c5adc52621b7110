//! How a leader brings its group, a step at a time, to the members that the catalog wants.
//!
//! Newcomers catch up as learners, then take over from the leavers in one joint change. A leader never removes itself:
//! it hands over, and the next one does.

use fabriq_protocol::NodeId;
use raft::{
    ProgressState,
    eraftpb::{ConfChangeSingle, ConfChangeTransition, ConfChangeType, ConfChangeV2},
};

use super::member::Replica;

/// What a group should look like, and who is up.
pub(crate) struct Shape<'a> {
    pub voters: &'a [NodeId],
    /// Members beyond the voters that keep a copy.
    pub readers: &'a [NodeId],
    pub is_alive: &'a dyn Fn(NodeId) -> bool,
}

impl Replica {
    fn is_caught_up(&self, node: NodeId) -> bool {
        let progress = self.raw.raft.prs().get(node);
        node == self.raw.raft.id
            || progress.is_some_and(|progress| {
                progress.state == ProgressState::Replicate && progress.matched >= self.recent_commit
            })
    }

    fn is_settled(&self) -> bool {
        self.is_leader() && !self.raw.raft.has_pending_conf() && !self.is_handing_over()
    }

    /// Proposes the next change of members, if one is due. Returns whether it begins a change.
    pub fn reshape(&mut self, shape: &Shape) -> bool {
        if !self.is_settled() {
            return false;
        }
        if !self.applied().voters_outgoing.is_empty() {
            self.raw.propose_conf_change(Vec::new(), ConfChangeV2::default()).expect("a settled leader takes it");
            return false;
        }
        let (changes, transition) = match self.learner_changes(shape) {
            changes if changes.is_empty() => (self.voter_changes(shape), ConfChangeTransition::Explicit),
            changes => (changes, ConfChangeTransition::Auto),
        };
        let changes: Vec<ConfChangeSingle> = (changes.into_iter())
            .map(|(change_type, node_id)| ConfChangeSingle { change_type, node_id, ..ConfChangeSingle::default() })
            .collect();
        if changes.is_empty() {
            return false;
        }
        // Several changes at once make a joint configuration, which the next step leaves.
        let transition = if changes.len() > 1 { ConfChangeTransition::Explicit } else { transition };
        let change = ConfChangeV2 { transition, changes: changes.into(), ..ConfChangeV2::default() };
        self.raw.propose_conf_change(Vec::new(), change).expect("a settled leader takes it");
        true
    }

    fn learner_changes(&self, shape: &Shape) -> Vec<(ConfChangeType, NodeId)> {
        let conf = self.applied();
        let mut wanted: Vec<NodeId> = shape.voters.iter().chain(shape.readers).copied().collect();
        wanted.sort_unstable();
        wanted.dedup();
        let added = wanted.iter().filter(|&&node| !conf.members().any(|member| member == node));
        let removed = conf.learners.iter().filter(|node| !wanted.contains(node));
        let added = added.map(|&node| (ConfChangeType::AddLearnerNode, node));
        added.chain(removed.map(|&node| (ConfChangeType::RemoveNode, node))).collect()
    }

    fn voter_changes(&self, shape: &Shape) -> Vec<(ConfChangeType, NodeId)> {
        let id = self.raw.raft.id;
        let voters = &self.applied().voters;
        // Two voters stop when either does, so a lone voter waits for a third node and keeps the second as a learner.
        if voters.len() == 1 && shape.voters.len() == 2 && shape.voters.contains(&id) {
            return Vec::new();
        }
        let joining: Vec<NodeId> = shape.voters.iter().copied().filter(|node| !voters.contains(node)).collect();
        let is_ready = |node: NodeId| self.is_caught_up(node) && (shape.is_alive)(node);
        let next: Vec<NodeId> =
            shape.voters.iter().copied().chain((!shape.voters.contains(&id)).then_some(id)).collect();
        if !joining.iter().all(|&node| is_ready(node))
            || next.iter().filter(|&&node| is_ready(node)).count() <= next.len() / 2
        {
            return Vec::new();
        }
        let step_down = |&node: &NodeId| {
            let stays = shape.readers.contains(&node);
            (if stays { ConfChangeType::AddLearnerNode } else { ConfChangeType::RemoveNode }, node)
        };
        let leaving = voters.iter().filter(|node| !next.contains(node)).map(step_down);
        joining.into_iter().map(|node| (ConfChangeType::AddNode, node)).chain(leaving).collect()
    }

    /// Starts to hand leadership to the first of `candidates` that can take it at once, and returns which that is.
    pub fn hand_over(&mut self, mut candidates: impl Iterator<Item = NodeId>) -> Option<NodeId> {
        let is_fit = |&node: &NodeId| {
            node != self.raw.raft.id && self.applied().voters.contains(&node) && self.is_caught_up(node)
        };
        let successor =
            candidates.find(is_fit).filter(|_| self.is_settled() && self.applied().voters_outgoing.is_empty())?;
        self.raw.transfer_leader(successor);
        Some(successor)
    }
}
