//! The start of every log entry.

use bytes::Bytes;
use fabriq_protocol::{
    Micros,
    codec::{Buffer, Record},
};

const STAMP_BYTES: usize = 16;

/// What the leader knew when it proposed an entry. It precedes the entry's record.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stamp {
    pub time: Micros,
    pub catalog_version: u64,
}

impl Stamp {
    pub fn before(self, record: &impl Record) -> Bytes {
        let mut buffer = Buffer::default();
        buffer.put(&self.time.to_le_bytes());
        buffer.put(&self.catalog_version.to_le_bytes());
        record.write(&mut buffer);
        buffer.freeze()
    }

    pub fn strip(data: &Bytes) -> (Self, Bytes) {
        let stamp = u128::from_le_bytes(*data.first_chunk().expect("every entry has a stamp"));
        (Self { time: stamp as u64, catalog_version: (stamp >> 64) as u64 }, data.slice(STAMP_BYTES..))
    }

    pub fn split<R: Record>(data: &Bytes) -> (Self, R) {
        let (stamp, record) = Self::strip(data);
        (stamp, crate::store::decode(&record))
    }
}
