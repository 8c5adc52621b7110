//! The simulated network. Frames between nodes may be lost, delayed, repeated and reordered. A client's connection is
//! an ordered stream that stalls or breaks. Either may have little bandwidth.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use fabriq_core::peer::{Frame, Lane, PeerMessage};
use fabriq_protocol::{frame::Envelope, reply::Reply, request::Request};
use fabriq_transport::link::Inbox;

const PACKET_BYTES: u64 = 1200;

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
    /// What every frame takes one way, beyond a millisecond.
    pub latency_ms: u64,
}

/// Says whether a reply is to be lost with its connection.
pub(crate) type ReplyFilter = Box<dyn FnMut(usize, &Reply) -> bool + Send>;

#[derive(Default)]
pub(crate) struct Network {
    pub weather: Weather,
    /// Nothing gets from the first to the second.
    pub cuts: BTreeSet<(Host, Host)>,
    pub lose_reply: Option<ReplyFilter>,
    /// What each link of these hosts carries each way in a millisecond.
    pub bytes_per_ms: BTreeMap<Host, u64>,
    /// Until when the data lane between two nodes is taken.
    busy_until: BTreeMap<(usize, usize), u64>,
}

impl Network {
    /// When the copies of a frame arrive, in milliseconds from `now`.
    pub fn arrivals(
        &mut self,
        link: (usize, usize),
        lane: Lane,
        frame: &Frame,
        now: u64,
        rng: &mut fastrand::Rng,
    ) -> Vec<u64> {
        let Weather { loss, repeats, stragglers, delay_ms, latency_ms } = self.weather;
        let ends = (Host::Node(link.0), Host::Node(link.1));
        if self.cuts.contains(&ends) || rng.f64() < loss {
            return Vec::new();
        }
        let mut least = 1 + latency_ms;
        if let Some(rate) = self.rate(ends).filter(|_| lane == Lane::Data) {
            let busy_until = self.busy_until.entry(link).or_default();
            *busy_until =
                now.max(*busy_until) + frame.messages.iter().map(PeerMessage::bytes).sum::<usize>() as u64 / rate;
            least += *busy_until - now;
        }
        let copies = 1 + usize::from(rng.f64() < repeats);
        (0..copies).map(|_| least + if rng.f64() < stragglers { rng.u64(..=delay_ms) } else { 0 }).collect()
    }

    pub fn rate(&self, (one, other): (Host, Host)) -> Option<u64> {
        [one, other].iter().filter_map(|host| self.bytes_per_ms.get(host).copied()).min()
    }
}

/// One direction of a connection.
pub(crate) struct Stream<T> {
    items: VecDeque<T>,
    /// How much of the first has passed.
    passed_bytes: u64,
}

impl<T> Stream<T> {
    pub fn new() -> Self {
        Self { items: VecDeque::new(), passed_bytes: 0 }
    }

    pub fn push(&mut self, item: T) {
        self.items.push_back(item);
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn is_in_mid_item(&self) -> bool {
        self.passed_bytes > 0
    }

    /// What arrives once this many more bytes have passed, or with no limit, everything. Either way the client gets
    /// packets, with the bytes or with their acknowledgements.
    pub fn carry(&mut self, bytes: Option<u64>, size: impl Fn(&T) -> usize, packets: &AtomicU64) -> Vec<T> {
        let Some(bytes) = bytes.filter(|_| !self.is_empty()) else {
            self.passed_bytes = 0;
            return self.items.drain(..).collect();
        };
        self.passed_bytes += bytes;
        let mut arrived = Vec::new();
        while let Some(first_bytes) = self.items.front().map(|first| size(first) as u64)
            && first_bytes <= self.passed_bytes
        {
            self.passed_bytes -= first_bytes;
            arrived.extend(self.items.pop_front());
        }
        if self.is_empty() {
            self.passed_bytes = 0;
        } else {
            packets.fetch_add(bytes.div_ceil(PACKET_BYTES), Relaxed);
        }
        arrived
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
    pub requests: Stream<Option<(Envelope, Request)>>,
    pub replies: Stream<(u64, Reply)>,
    pub packets_received: Arc<AtomicU64>,
    /// When it was last stirred, unless it has been carried since.
    pub stirred_at: Option<u64>,
}

impl Connection {
    pub fn break_off(&mut self, why: &str) {
        if let Some(inbox) = self.inbox.take() {
            inbox.close(why);
        }
    }
}
