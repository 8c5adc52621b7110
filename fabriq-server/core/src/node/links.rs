//! Gathers a turn's messages into frames, and notices when frames were lost.

use std::collections::BTreeMap;

use fabriq_protocol::NodeId;

use crate::peer::{Detour, Frame, FrameHead, Lane, PeerMessage, Times};

/// A turn with more than this for one peer is cut into several frames.
const FRAME_BYTES: usize = 1 << 20;

/// Raft copes with any order. Everything else counts on data frames that are in order, or known to be missing.
#[derive(Debug, PartialEq)]
pub(super) enum Arrival {
    Next,
    AfterGap,
    /// A control frame, or one that was overtaken or repeated.
    Unordered,
}

#[derive(Default)]
struct Link {
    /// The boot and number of the last data frame from the peer.
    received: (u64, u64),
    sent: u64,
}

pub(super) struct Links {
    id: NodeId,
    boot: u64,
    links: BTreeMap<NodeId, Link>,
    outgoing: BTreeMap<(NodeId, Lane), Vec<PeerMessage>>,
    /// Detours that are on their last leg, or that this node begins.
    direct: BTreeMap<(NodeId, Lane), Vec<PeerMessage>>,
}

impl Links {
    pub fn new(id: NodeId, boot: u64) -> Self {
        Self { id, boot, links: BTreeMap::new(), outgoing: BTreeMap::new(), direct: BTreeMap::new() }
    }

    pub fn receive(&mut self, from: NodeId, head: &FrameHead) -> Arrival {
        let link = self.links.entry(from).or_default();
        if head.number == 0 || (head.boot, head.number) <= link.received {
            return Arrival::Unordered;
        }
        let (boot, number) = std::mem::replace(&mut link.received, (head.boot, head.number));
        let expected = if boot == head.boot { number + 1 } else { 1 };
        if head.number == expected { Arrival::Next } else { Arrival::AfterGap }
    }

    pub fn enqueue(&mut self, to: NodeId, message: PeerMessage) {
        self.outgoing.entry((to, message.lane())).or_default().push(message);
    }

    /// Sends a data frame even if there is nothing to say, so that the peer notices if the ones before it were lost.
    pub fn mark(&mut self, to: NodeId) {
        self.outgoing.entry((to, Lane::Data)).or_default();
    }

    /// Passes on a frame between two other nodes.
    pub fn pass_on(&mut self, detour: Detour) {
        self.carry(detour.to, detour);
    }

    fn carry(&mut self, next: NodeId, detour: Detour) {
        let lane = if detour.is_control { Lane::Control } else { Lane::Data };
        self.direct.entry((next, lane)).or_default().push(detour.into());
    }

    /// The turn's frames. `detour` gives the third node through which one is to be reached, if any.
    pub fn flush(
        &mut self,
        times: impl Fn(NodeId) -> Times,
        detour: impl Fn(NodeId) -> Option<NodeId>,
    ) -> Vec<(NodeId, Lane, Frame)> {
        let mut frames = Vec::new();
        for ((to, lane), messages) in std::mem::take(&mut self.outgoing) {
            let via = detour(to);
            for messages in split(messages) {
                let sent = &mut self.links.entry(to).or_default().sent;
                *sent += u64::from(lane == Lane::Data);
                let number = if lane == Lane::Data { *sent } else { 0 };
                let frame = Frame { head: FrameHead { boot: self.boot, number, times: times(to) }, messages };
                let Some(via) = via else {
                    frames.push((to, lane, frame));
                    continue;
                };
                let is_control = lane == Lane::Control;
                self.carry(via, Detour { from: self.id, to, is_control, frame: frame.encode().freeze().slice(8..) });
                // Only what arrives directly can show that the link has mended.
                if is_control {
                    self.direct.entry((to, lane)).or_default();
                }
            }
        }
        for ((to, lane), messages) in std::mem::take(&mut self.direct) {
            let head = FrameHead { boot: self.boot, number: 0, times: times(to) };
            frames
                .extend(split(messages).into_iter().map(|messages| (to, lane, Frame { head: head.clone(), messages })));
        }
        frames
    }
}

/// The messages of each frame. There is at least one frame.
fn split(mut messages: Vec<PeerMessage>) -> Vec<Vec<PeerMessage>> {
    let mut starts = Vec::new();
    let mut bytes = 0;
    for (at, message) in messages.iter().enumerate() {
        if bytes >= FRAME_BYTES {
            starts.push(at);
            bytes = 0;
        }
        bytes += message.bytes();
    }
    let mut frames: Vec<_> = starts.into_iter().rev().map(|start| messages.split_off(start)).collect();
    frames.push(messages);
    frames.reverse();
    frames
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::peer::{Missed, Relayed};

    #[test]
    fn a_lost_frame_is_noticed_and_a_late_one_is_out_of_order() {
        let mut sender = Links::new(1, 1);
        let mut receiver = Links::new(2, 1);
        let heads = [0; 3].map(|_| {
            sender.mark(2);
            sender.flush(|_| Times::default(), |_| None).remove(0).2.head
        });
        let arrivals = [0, 2, 1, 2].map(|at| receiver.receive(1, &heads[at]));
        assert_eq!(arrivals, [Arrival::Next, Arrival::AfterGap, Arrival::Unordered, Arrival::Unordered]);
    }

    #[test]
    fn a_large_turn_is_cut_into_frames_in_order() {
        let mut links = Links::new(1, 1);
        let message = |call| PeerMessage::from(Relayed { client: 1, call, reply: vec![0; FRAME_BYTES / 2].into() });
        (0..5).for_each(|call| links.enqueue(2, message(call)));
        let frames = links.flush(|_| Times::default(), |_| None);
        assert!(frames.iter().map(|(.., frame)| (frame.head.number, frame.messages.len())).eq([
            (1, 2),
            (2, 2),
            (3, 1)
        ]));
        assert!(frames.into_iter().flat_map(|(.., frame)| frame.messages).eq((0..5).map(message)));
    }

    #[test]
    fn a_detour_carries_the_frame_that_the_link_would_have() {
        let mut links = Links::new(1, 1);
        links.enqueue(2, Missed.into());
        let (via, _, mut outer) = links.flush(|_| Times::default(), |_| Some(3)).remove(0);
        let detour = Detour::try_from(outer.messages.remove(0)).unwrap();
        let inner = Frame::decode(detour.frame, drop).unwrap();
        assert_eq!((via, detour.to, inner.head.number, inner.messages), (3, 2, 1, vec![Missed.into()]));
    }
}
