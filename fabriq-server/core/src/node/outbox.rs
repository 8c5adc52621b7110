//! What the parts of a node have to say in a turn: to clients, to other nodes, to each other and to the workers.

use std::collections::VecDeque;

use fabriq_protocol::{NodeId, codec::Record, reply::Reply};

use super::io::Output;
use crate::{
    mail::{Caller, ClientId, Order},
    peer::{PeerMessage, Relayed},
};

pub(super) struct Outbox {
    id: NodeId,
    pub outputs: VecDeque<Output>,
    pub messages: Vec<(NodeId, PeerMessage)>,
    /// Messages from this node to itself.
    pub loopback: VecDeque<PeerMessage>,
    /// By worker.
    pub orders: Vec<Vec<Order>>,
}

impl Outbox {
    pub fn new(id: NodeId, workers: u16) -> Self {
        let orders = (0..workers).map(|_| Vec::new()).collect();
        Self { id, outputs: VecDeque::new(), messages: Vec::new(), loopback: VecDeque::new(), orders }
    }

    pub fn output(&mut self, output: Output) {
        self.outputs.push_back(output);
    }

    pub fn send(&mut self, to: NodeId, message: impl Into<PeerMessage>) {
        if to == self.id {
            self.loopback.push_back(message.into());
        } else {
            self.messages.push((to, message.into()));
        }
    }

    pub fn reply(&mut self, client: ClientId, call: u64, reply: impl Into<Reply>) {
        self.output(Output::Reply { client, call, reply: reply.into() });
    }

    /// Replies to a client of this node or of another.
    pub fn answer(&mut self, Caller { node, client, call, .. }: Caller, reply: impl Into<Reply>) {
        match client {
            0 => {}
            _ if node == self.id => self.reply(client, call, reply),
            _ => self.send(node, Relayed { client, call, reply: reply.into().encode() }),
        }
    }

    pub fn order(&mut self, worker: usize, order: Order) {
        self.orders[worker].push(order);
    }

    pub fn order_all(&mut self, order: impl Fn() -> Order) {
        self.orders.iter_mut().for_each(|orders| orders.push(order()));
    }

    pub fn log(&mut self, is_warning: bool, text: String) {
        self.output(Output::Log { is_warning, text });
    }
}
