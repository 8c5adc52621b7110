//! What groups tell the log and the metrics.

use fabriq_protocol::{CATALOG, GroupId, Micros, NodeId};

use crate::metadata::Metadata;

/// One measurement for a histogram.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sample {
    /// From a proposal until its leader had applied it.
    Commit(Micros),
    /// How long a shard took over the entries that it applied in one turn.
    Apply(Micros),
    /// How many entries a follower lacked, at a tick of a group that was not quiet.
    FollowerLag(u64),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Event {
    Elected(Vacancy),
    Deposed(Deposal),
    HandingOver(NodeId, HandOver),
    /// With the voters that the group is on its way to.
    Moving(Vec<NodeId>),
    SendingSnapshot(NodeId),
    InstalledSnapshot(NodeId),
    Evicted,
    UnreadableForward(NodeId, String),
    /// What an operator has done to messages.
    Audit(String),
    /// With the schedule's name, and why.
    TickRefused(String, String),
    /// With the entry's index, and what went wrong.
    Stopped(u64, String),
}

/// Why a replica stood for election.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Vacancy {
    #[default]
    NoLeader,
    LeaderLost(NodeId),
    LeaderSilent(NodeId),
    HandedOver(NodeId),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Deposal {
    NoMajority,
    LaterTerm,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HandOver {
    Draining,
    CatalogBehind,
    Placement,
}

impl Event {
    pub fn is_warning(&self) -> bool {
        matches!(self, Self::Deposed(_) | Self::UnreadableForward(..) | Self::TickRefused(..) | Self::Stopped(..))
    }

    /// A line for the log, about the groups that this happened to.
    pub fn describe(&self, groups: &[GroupId], metadata: &Metadata) -> String {
        let groups = describe_groups(groups);
        let name = |node: &NodeId| metadata.name_of(*node);
        match self {
            Self::Elected(vacancy) => {
                let reason = match vacancy {
                    Vacancy::NoLeader => "there was no leader".to_owned(),
                    Vacancy::LeaderLost(node) => format!("node {} stopped answering", name(node)),
                    Vacancy::LeaderSilent(node) => format!("the leader on node {} fell silent", name(node)),
                    Vacancy::HandedOver(node) => format!("node {} handed over", name(node)),
                };
                format!("elected to lead {groups}, since {reason}")
            }
            Self::Deposed(Deposal::NoMajority) => format!("no longer leading {groups}, since no majority answers"),
            Self::Deposed(Deposal::LaterTerm) => format!("no longer leading {groups}, since there was an election"),
            Self::HandingOver(node, reason) => {
                let reason = match reason {
                    HandOver::Draining => "this node is stopping",
                    HandOver::CatalogBehind => "this node's catalog is behind",
                    HandOver::Placement => "the placement prefers it",
                };
                format!("handing {groups} to node {}, since {reason}", name(node))
            }
            Self::Moving(voters) => {
                let voters: Vec<String> = voters.iter().map(name).collect();
                format!("changing the members of {groups}, since the placement is {}", voters.join(", "))
            }
            Self::SendingSnapshot(node) => {
                format!("copying {groups} to node {}, since it lacks entries that the log no longer has", name(node))
            }
            Self::InstalledSnapshot(node) => format!("took a copy of {groups} from node {}", name(node)),
            Self::Evicted => format!("deleted the copy of {groups}, since the placement has moved it"),
            Self::UnreadableForward(node, why) => {
                format!("outputs from node {} for {groups} cannot be read: {why}", name(node))
            }
            Self::TickRefused(name, why) => format!("schedule `{name}` waits, since {why}"),
            Self::Audit(line) => format!("audit: {line}"),
            Self::Stopped(index, why) => format!("{groups} has stopped, since entry {index} cannot be applied: {why}"),
        }
    }
}

pub(crate) fn describe_group(group: GroupId) -> String {
    describe_groups(&[group])
}

fn describe_groups(groups: &[GroupId]) -> String {
    let shards: Vec<String> = groups.iter().filter(|&&group| group != CATALOG).map(GroupId::to_string).collect();
    let noun = if shards.len() == 1 { "shard" } else { "shards" };
    match (groups.contains(&CATALOG), shards.is_empty()) {
        (true, true) => "the catalog".to_owned(),
        (true, false) => format!("the catalog and {noun} {}", shards.join(", ")),
        (false, _) => format!("{noun} {}", shards.join(", ")),
    }
}
