//! The positions of all tracked features and the moves that wait, as of one offset of the log, so that the log before it can go.
//!
//! A snapshot is some records of a topic of its own. Each has moves, and each of those a little-endian `u32` length first.

use fabriq_client::{Message, ReadOptions};
use fabriq_protocol::{Micros, page::MessageId, table::POSITIONS_SUFFIX};
use serde::{Deserialize, Serialize};

use crate::{
    Layer, Result,
    pairs::{Pairs, Sequencer},
};

const CHUNK_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Snapshot {
    /// Of the log of moves.
    pub offset: u64,
    /// How many moves had been notified.
    pub moves: u64,
    watermark: Micros,
    /// How many of its moves are positions. The others wait.
    positions: usize,
    /// Where its records begin, and how many it has.
    pub first: u64,
    chunks: u64,
    /// Their key. A bridge that has lost its turn may have put others among them.
    id: u64,
}

impl Snapshot {
    pub async fn write(
        layer: &Layer,
        pairs: &Pairs,
        sequencer: &Sequencer,
        (offset, moves): (u64, u64),
    ) -> Result<Self> {
        let mut chunks = vec![Vec::new()];
        for moved in pairs.as_moves().map(|moved| moved.encode()).chain(sequencer.waiting().map(Vec::from)) {
            let chunk = chunks.last_mut().expect("there is one");
            chunk.extend((moved.len() as u32).to_le_bytes().into_iter().chain(moved));
            if chunk.len() >= CHUNK_BYTES {
                chunks.push(Vec::new());
            }
        }
        let mut snapshot = Self {
            offset,
            moves,
            watermark: sequencer.watermark(),
            positions: pairs.count(),
            first: u64::MAX,
            chunks: chunks.len() as u64,
            id: fastrand::u64(..),
        };
        let mut producer = layer.client.producer(&layer.name_with(POSITIONS_SUFFIX));
        let mut confirmations = Vec::new();
        for chunk in chunks {
            confirmations.push(producer.send(Message::new(chunk).key(snapshot.id.to_string())).await?);
        }
        for confirmation in confirmations {
            let id: MessageId = confirmation.await?.to_string().parse().expect("an id reads as it shows");
            snapshot.first = snapshot.first.min(id.entry);
        }
        Ok(snapshot)
    }

    pub async fn read(self, layer: &Layer) -> Result<(Pairs, Sequencer)> {
        let mut sequencer = Sequencer::new(self.watermark);
        let mut positions = 0..self.positions;
        let mut pairs = Pairs::new(layer.table.name());
        let options = ReadOptions::new().offset(0, self.first).key(self.id.to_string());
        let mut reader = layer.client.read(&layer.name_with(POSITIONS_SUFFIX), options).await?;
        let mut left = self.chunks;
        while left > 0 {
            for record in reader.next().await?.unwrap_or_default() {
                left -= 1;
                let mut rest = record.body();
                while let Some((length, after)) = rest.split_first_chunk()
                    && let Some((moved, after)) = after.split_at_checked(u32::from_le_bytes(*length) as usize)
                {
                    match positions.next() {
                        Some(_) => pairs.pass(moved),
                        None => sequencer.take_in(moved),
                    }
                    rest = after;
                }
            }
        }
        Ok((pairs, sequencer))
    }
}
