//! Reads a replica off the disk, for a snapshot, a backup or a recovery.

use std::sync::Arc;

use bytes::Bytes;
use fabriq_protocol::backup::ChunkRow;

use crate::{
    replica::Applied,
    store::{
        Disk, decode,
        keys::{HOME_BYTES, Home, LOG, STATE, TableId},
    },
};

/// Reads one replica's state as of its last checkpoint, and then the entries that it refers to.
#[derive(Clone)]
pub(crate) struct Reader {
    disk: Arc<dyn Disk>,
    home: Home,
    applied: u64,
    last_entry: u64,
    next_key: Vec<u8>,
}

impl Reader {
    pub fn new(disk: Arc<dyn Disk>, home: Home) -> Self {
        let applied: Applied = decode(&disk.get(&home.single(TableId::Applied)).expect("a replica has a checkpoint"));
        Self { disk, home, applied: applied.index, last_entry: applied.index, next_key: home.key(STATE, &[]) }
    }

    /// Also reads the log that follows the checkpoint.
    pub fn with_tail(self) -> Self {
        Self { last_entry: u64::MAX - 1, ..self }
    }

    /// Where the next read starts.
    pub fn cursor(&self) -> Vec<u8> {
        [&self.next_key[..1], &self.next_key[HOME_BYTES..]].concat()
    }

    /// Goes to a cursor, or with any other bytes, to some place within the replica.
    pub fn seek(&mut self, cursor: &[u8]) {
        let space = if cursor.first() == Some(&LOG) { LOG } else { STATE };
        self.next_key = self.home.key(space, cursor.get(1..).unwrap_or_default()).min(self.end(space));
    }

    fn end(&self, space: u8) -> Vec<u8> {
        if space == STATE { self.home.key(STATE, &[u8::MAX]) } else { self.home.entry(self.last_entry + 1) }
    }

    /// The next rows, and whether they are the last.
    pub fn read(&mut self, bytes_max: usize) -> (Vec<ChunkRow>, bool) {
        let mut rows = Vec::new();
        let mut bytes = 0;
        loop {
            let space = self.next_key[0];
            self.disk.scan(&self.next_key.clone(), &self.end(space), &mut |key, value| {
                self.next_key = [key, &[0]].concat();
                let key = &key[HOME_BYTES..];
                let reference = || self.home.key(STATE, &[&[TableId::References as u8], key].concat());
                if space == STATE || key > &self.applied.to_be_bytes()[..] || self.disk.get(&reference()).is_some() {
                    rows.push(ChunkRow { space, key: key.to_vec(), value: Bytes::copy_from_slice(value) });
                }
                bytes += key.len() + value.len();
                bytes < bytes_max
            });
            if bytes >= bytes_max || space == LOG {
                return (rows, bytes < bytes_max);
            }
            self.next_key = self.home.entry(0);
        }
    }
}
