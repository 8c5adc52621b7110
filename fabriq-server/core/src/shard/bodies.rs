//! Finds the bodies of messages: in the cache, in the log's tail, or by a read of the disk.
//!
//! The requests for queues finish in the order that they were made, so a lease from the cache does not overtake one from
//! the disk. For topics, one that needs no read goes first.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::Arc,
};

use bytes::Bytes;
use fabriq_protocol::{GroupId, batch::Batch, reply::Span};

use crate::{
    context::Context,
    read::{Line, Wanted, batch_of},
    replica::Log,
    store::{Disk, keys::Home},
};

/// Some neighbours in an entry. It may end past the entry's last message.
pub(super) type Stretch = (u64, Range<u32>);

pub(super) fn stretches(spans: &[Span]) -> impl Iterator<Item = Stretch> {
    spans.iter().map(|span| (span.entry, span.offset..span.offset + span.count))
}

/// The pieces as one batch.
pub(super) fn join(pieces: Vec<Bytes>) -> Bytes {
    <[Bytes; 1]>::try_from(pieces).map_or_else(|pieces| pieces.concat().into(), |[only]| only)
}

enum Piece {
    Found(Bytes),
    Missing(Stretch),
}

struct Request<P> {
    purpose: P,
    pieces: Vec<Piece>,
    /// The disk as it was when the request was made, if anything has to be read. The entries may be deleted meanwhile.
    view: Option<(Arc<dyn Disk>, Home)>,
}

/// `P` is what the bodies are wanted for.
pub(super) struct Bodies<P> {
    shard: GroupId,
    line: Line,
    requests: VecDeque<Request<P>>,
    is_reading: bool,
}

fn cut(batch: &Batch, messages: &Range<u32>) -> Bytes {
    batch.bytes().slice(batch.span(messages.start..messages.end.min(batch.count())))
}

impl<P> Bodies<P> {
    pub fn new(shard: GroupId, line: Line) -> Self {
        Self { shard, line, requests: VecDeque::new(), is_reading: false }
    }

    pub fn waiting(&self) -> usize {
        self.requests.len()
    }

    /// The entries must still have unfinished messages.
    pub fn request(&mut self, purpose: P, wanted: impl Iterator<Item = Stretch>, log: &Log, context: &mut Context) {
        let mut view = None;
        let piece = |(entry, messages): Stretch| {
            let cached = context.cache().get(self.shard, entry);
            let batch = cached.or_else(|| {
                let batch = batch_of(&log.in_memory(entry)?);
                context.cache().insert(self.shard, entry, batch.clone());
                Some(batch)
            });
            let Some(batch) = batch else {
                view.get_or_insert_with(|| (context.store.disk().freeze(), log.space.home));
                return Piece::Missing((entry, messages));
            };
            Piece::Found(cut(&batch, &messages))
        };
        let pieces = wanted.map(piece).collect();
        if self.line == Line::Topics && view.is_none() {
            self.requests.push_front(Request { purpose, pieces, view });
        } else {
            self.requests.push_back(Request { purpose, pieces, view });
        }
    }

    pub fn loaded(&mut self, batches: Vec<(u64, Arc<Batch>)>, context: &mut Context) {
        self.is_reading = false;
        let batches: BTreeMap<u64, Arc<Batch>> = batches.into_iter().collect();
        for piece in self.requests.iter_mut().flat_map(|request| &mut request.pieces) {
            if let Piece::Missing((entry, messages)) = piece
                && let Some(batch) = batches.get(entry)
            {
                let bytes = cut(batch, messages);
                // A few messages of each of many entries must not keep all of those in memory.
                let is_small_part = bytes.len() < batch.bytes().len() / 4;
                *piece = Piece::Found(if is_small_part { Bytes::copy_from_slice(&bytes) } else { bytes });
            }
        }
        // A replay would push out all that the queues need.
        if self.line == Line::Queues {
            for (entry, batch) in batches {
                context.cache().insert(self.shard, entry, batch);
            }
        }
    }

    /// The first request with the bodies of each of its stretches, if it has them all. If not, it reads on.
    pub fn next_finished(&mut self, context: &mut Context) -> Option<(P, Vec<Bytes>)> {
        let first = self.requests.front()?;
        let missing = |piece: &Piece| if let Piece::Missing((entry, _)) = piece { Some(*entry) } else { None };
        let mut indexes: Vec<u64> = first.pieces.iter().filter_map(missing).collect();
        if indexes.is_empty() {
            let Request { purpose, pieces, .. } = self.requests.pop_front()?;
            let found = |piece| if let Piece::Found(bytes) = piece { Some(bytes) } else { None };
            return Some((purpose, pieces.into_iter().filter_map(found).collect()));
        }
        if !self.is_reading {
            self.is_reading = true;
            indexes.sort_unstable();
            indexes.dedup();
            let (disk, home) = first.view.clone().expect("a request with missing pieces has a view");
            context.read(self.shard, Wanted::Bodies { disk, home, indexes, line: self.line });
        }
        None
    }
}
