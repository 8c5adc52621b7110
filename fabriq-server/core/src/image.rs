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
        let mut page = Page { rows: Vec::new(), room: bytes_max };
        if self.next_key[0] == STATE {
            self.read_rows(&mut page);
            if page.room > 0 {
                self.next_key = self.home.entry(0);
            }
        }
        if page.room > 0 {
            self.read_referenced_entries(&mut page);
        }
        if page.room > 0 && self.last_entry > self.applied {
            self.next_key = self.home.entry(self.applied + 1).max(std::mem::take(&mut self.next_key));
            self.read_rows(&mut page);
        }
        (page.rows, page.room > 0)
    }

    /// Reads on in the space that it has come to.
    fn read_rows(&mut self, page: &mut Page) {
        self.disk.scan(&self.next_key.clone(), &self.end(self.next_key[0]), &mut |key, value| {
            self.next_key = [key, &[0]].concat();
            page.add(key, Bytes::copy_from_slice(value))
        });
    }

    /// The rest of the log, which may be far larger, is not read.
    fn read_referenced_entries(&mut self, page: &mut Page) {
        let table = self.home.single(TableId::References);
        let from = [&table, &self.next_key[HOME_BYTES..]].concat();
        self.disk.scan(&from, &[&table[..], &[u8::MAX; 9]].concat(), &mut |reference, _| {
            let key = self.home.key(LOG, &reference[table.len()..]);
            let Some(value) = self.disk.get(&key) else {
                self.disk.damaged(&format!("group {} has lost an entry with unfinished messages", self.home.group))
            };
            self.next_key = [&key[..], &[0]].concat();
            page.add(&key, value)
        });
    }
}

struct Page {
    rows: Vec<ChunkRow>,
    /// In bytes.
    room: usize,
}

impl Page {
    /// Returns whether it has room for more.
    fn add(&mut self, key: &[u8], value: Bytes) -> bool {
        self.room = self.room.saturating_sub(key.len() + value.len());
        self.rows.push(ChunkRow { space: key[0], key: key[HOME_BYTES..].to_vec(), value });
        self.room > 0
    }
}
