//! What goes between a node and its driver.

use std::{collections::BTreeMap, sync::Arc};

use fabriq_protocol::{
    NodeId,
    frame::Envelope,
    reply::{DiskLevel, Health, Reply},
    request::Request,
};

use crate::{
    event::Sample,
    mail::{ClientId, Mail, Notices},
    metadata::Metadata,
    peer::{Frame, Lane},
    read::{Loaded, Read},
    store::Write,
};

/// The parts on the node's own thread that use the disk.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Part {
    Controller,
    /// The worker of a node that has only one.
    SoleWorker,
}

pub enum Input {
    Tick,
    Request {
        client: ClientId,
        envelope: Envelope,
        request: Request,
    },
    ClientClosed(ClientId),
    Frame {
        from: NodeId,
        frame: Frame,
    },
    /// From the worker with this number.
    Notices(usize, Notices),
    /// The part's last [`Output::Write`] is done.
    Written(Part),
    Loaded(Part, Loaded),
    /// How much room the disk has now.
    Disk(DiskLevel),
    /// What gossip says of each node's release, disk and pops.
    Gossip(BTreeMap<NodeId, Health>),
    /// Hand over leadership and send consumers elsewhere.
    Drain,
}

pub enum Output {
    Reply {
        client: ClientId,
        call: u64,
        reply: Reply,
    },
    Frame {
        to: NodeId,
        lane: Lane,
        frame: Frame,
    },
    /// For the worker with this number.
    Mail(usize, Mail),
    /// The worker with this number hangs. It gets no more mail, and what it has must hold up no sender.
    WorkerStalled(usize),
    /// To be answered with [`Input::Written`]. A part has one at a time.
    Write(Part, Arc<Write>),
    /// To be answered with [`Input::Loaded`].
    Read(Part, Read),
    /// Close this connection, once its replies are out.
    Disconnect(ClientId),
    /// The catalog has changed.
    Metadata(Arc<Metadata>),
    Log {
        is_warning: bool,
        text: String,
    },
    Sample(Sample),
    /// This node has been removed from the cluster, and should stop.
    Removed,
}
