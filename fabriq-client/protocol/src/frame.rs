//! Frames on a client's stream: a 16-byte header and one record. Numbers are little-endian.
//!
//! ```text
//! u32 length of the record, u16 group, u16 flags (1: relay to the group's leader), u64 call id
//! ```

use crate::{
    GroupId,
    codec::{Buffer, Record},
    fault::Fault,
    limits,
};

pub const HEADER_BYTES: usize = 16;
const RELAY: u16 = 1;

/// What ties a record to a call. A reply carries the id of its request; id zero speaks of the connection.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Envelope {
    pub id: u64,
    pub group: GroupId,
    /// The client cannot reach the group's leader, and asks this node to.
    pub relay: bool,
}

impl Envelope {
    pub fn call(id: u64) -> Self {
        Self { id, ..Self::default() }
    }

    /// The whole frame for `record`.
    pub fn seal(self, record: &impl Record) -> Buffer {
        let mut buffer = Buffer::default();
        let flags = if self.relay { RELAY } else { 0 };
        let header = u128::from(self.group) << 32 | u128::from(flags) << 48 | u128::from(self.id) << 64;
        let length = buffer.put_header(&header.to_le_bytes());
        record.write(&mut buffer);
        buffer.fill_in(length);
        buffer
    }

    /// Reads a header and the length of its record, which is refused past `limit` before anything is allocated.
    pub fn open(header: [u8; HEADER_BYTES], limit: usize) -> Result<(Self, usize), Fault> {
        let header = u128::from_le_bytes(header);
        let length = header as u32 as usize;
        limits::check_size("the frame", length, limit, "bytes")?;
        let relay = (header >> 48) as u16 & RELAY != 0;
        Ok((Self { id: (header >> 64) as u64, group: (header >> 32) as u16, relay }, length))
    }
}
