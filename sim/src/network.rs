//! The simulated network. Frames between nodes may be lost, delayed, repeated and reordered. A client's connection is
//! an ordered stream that stalls or breaks.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use fabriq_client::internals::Inbox;
use fabriq_protocol::{frame::Envelope, reply::Reply, request::Request};

/// A machine: nodes and clients are each numbered from zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Node(usize),
    Client(usize),
}

/// How badly the links between nodes behave.
#[derive(Debug, Clone, Copy, Default)]
pub struct Weather {
    pub loss: f64,
    pub repeats: f64,
    /// The share of frames that are held up, and so overtaken, for up to `delay_ms`.
    pub stragglers: f64,
    pub delay_ms: u64,
}

/// Says whether a reply is to be lost with its connection.
pub(crate) type ReplyFilter = Box<dyn FnMut(usize, &Reply) -> bool + Send>;

#[derive(Default)]
pub(crate) struct Network {
    pub weather: Weather,
    /// Nothing gets from the first to the second.
    pub cuts: BTreeSet<(Host, Host)>,
    pub lose_reply: Option<ReplyFilter>,
}

impl Network {
    /// When the copies of a frame arrive, in milliseconds from now.
    pub fn arrivals(&self, from: usize, to: usize, rng: &mut fastrand::Rng) -> Vec<u64> {
        let Weather { loss, repeats, stragglers, delay_ms } = self.weather;
        if self.cuts.contains(&(Host::Node(from), Host::Node(to))) || rng.f64() < loss {
            return Vec::new();
        }
        let copies = 1 + usize::from(rng.f64() < repeats);
        (0..copies).map(|_| 1 + if rng.f64() < stragglers { rng.u64(..=delay_ms) } else { 0 }).collect()
    }
}

pub(crate) struct Connection {
    pub client: usize,
    pub node: usize,
    /// The run of the node that accepted it.
    pub run: u64,
    /// `None` once the client's side is closed.
    pub inbox: Option<Arc<Inbox>>,
    /// `None` is the client's goodbye.
    pub requests: VecDeque<Option<(Envelope, Request)>>,
    pub replies: VecDeque<(u64, Reply)>,
    pub is_scheduled: bool,
}
