//! What every replica of a shard has.

use std::collections::BTreeSet;

use fabriq_protocol::{
    GroupId,
    reply::{Leased, Span},
};

use super::{bodies::Bodies, feeds, fetches::Answer, forwarding::Shipment, search::Search};
use crate::{QueueId, group::Group, mail::Caller, peer::Fetched, state::State};

/// What bodies are wanted for.
pub(super) enum Purpose {
    Lease(u64, Leased),
    Fill(Fetched),
    Peek(Caller, Vec<Span>),
    Search(Caller, Box<Search>),
    FindLeases(Caller, Vec<Leased>),
    Forward(Shipment),
    Fetch(Caller, Box<Answer>),
    Feed(Box<feeds::Step>),
    /// With the indexes of the entries.
    Compact(Vec<u64>),
}

/// A leader works on these.
pub(super) struct Parts {
    pub id: GroupId,
    pub group: Group,
    pub state: State,
    pub bodies: Bodies<Purpose>,
    /// The same for partitions.
    pub records: Bodies<Purpose>,
    /// The queues whose candidate or size may have changed.
    pub touched: BTreeSet<QueueId>,
}
