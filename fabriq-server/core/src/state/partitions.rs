//! The partitions of retained topics that lie on a shard.
//!
//! Records stay in the log entries that brought them. A partition is an index of those: a row for each stretch, by the
//! offset at which it ends. Only its head and its cursors are kept in memory.

use std::collections::BTreeMap;

use fabriq_protocol::{Micros, archived, records, topic::Bounds};

use crate::store::{ResidentTable, Space, Table, keys::TableId};

records! { 237 => Head, 238 => Stretch, 239 => Cursor }

archived! {
    #[derive(Copy, Eq, PartialOrd, Ord)]
    pub struct PartitionId {
        pub topic: u32,
        pub number: u16,
    }

    #[derive(Copy, Default)]
    pub struct Head {
        /// The offsets that can be read.
        pub start: u64,
        pub end: u64,
        /// Where the first stretch begins, which may be before the start.
        pub kept_from: u64,
        /// When that was stored.
        pub oldest_at: Micros,
        /// The size of all that was ever stored before the first stretch, and before the end.
        pub start_bytes: u64,
        pub end_bytes: u64,
        latest_time: Micros,
    }

    /// What one entry has added to a partition, or one packed batch.
    pub struct Stretch {
        pub entry: u64,
        pub parts: Vec<Part>,
        /// Of records. A packed batch is one message.
        pub count: u32,
        pub is_packed: bool,
        pub stored_at: Micros,
        /// Of any record up to here. Like the next two it never falls, so it can be searched for.
        pub latest_time: Micros,
        pub catalog_version: u64,
        pub end_bytes: u64,
    }

    /// Neighbours among an entry's messages.
    #[derive(Copy)]
    pub struct Part {
        pub first: u32,
        pub count: u32,
        pub bytes: u32,
    }

    /// How far a subscribed queue has been fed.
    #[derive(Copy, Default)]
    pub struct Cursor {
        pub offset: u64,
        /// About where that is, as [`Head::end_bytes`] counts.
        pub bytes: u64,
        /// The other partitions have fed all that they stored before the topic was last given more, as of this version.
        pub cleared: u64,
        /// The last entry that moved it.
        pub entry: u64,
    }
}

impl PartitionId {
    pub fn word(self) -> u64 {
        u64::from(self.topic) << 16 | u64::from(self.number)
    }

    fn of_word(word: u64) -> Self {
        Self { topic: (word >> 16) as u32, number: word as u16 }
    }
}

impl Head {
    pub fn bytes(&self) -> u64 {
        self.end_bytes - self.start_bytes
    }

    pub fn bounds(&self) -> Bounds {
        Bounds { start: self.start, end: self.end, bytes: self.bytes(), found: self.end }
    }
}

impl Stretch {
    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| u64::from(part.bytes)).sum()
    }
}

/// Records that are to be added.
pub(super) struct Addition {
    pub entry: u64,
    pub part: Part,
    /// For a packed batch, how many records it has and the latest of their times.
    pub packed: Option<(u32, Micros)>,
}

pub(crate) struct Partitions {
    space: Space,
    heads: ResidentTable<1, Head>,
    /// By partition and feed.
    cursors: ResidentTable<2, Cursor>,
    /// Those that were used since the checkpoint.
    indexes: BTreeMap<PartitionId, Table<1, Stretch>>,
    /// The last stretches of the entry that is being applied, which may still grow.
    growing: BTreeMap<PartitionId, Stretch>,
    /// The partitions that have grown or fed a queue, until someone takes them.
    pub changed: Vec<PartitionId>,
}

impl Partitions {
    pub async fn open(space: &Space) -> Self {
        Self {
            space: space.clone(),
            heads: ResidentTable::open(space, TableId::Partitions, &[]).await,
            cursors: ResidentTable::open(space, TableId::Cursors, &[]).await,
            indexes: BTreeMap::new(),
            growing: BTreeMap::new(),
            changed: Vec::new(),
        }
    }

    /// Those that have ever had a record.
    pub fn ids(&self) -> impl Iterator<Item = PartitionId> {
        self.heads.rows().keys().map(|&[word]| PartitionId::of_word(word))
    }

    pub fn first_of(&self, topic: u32) -> Option<PartitionId> {
        let (&[word], _) = self.heads.rows().range([PartitionId { topic, number: 0 }.word()]..).next()?;
        Some(PartitionId::of_word(word)).filter(|id| id.topic == topic)
    }

    pub fn head(&self, id: PartitionId) -> Head {
        self.heads.get([id.word()]).copied().unwrap_or_default()
    }

    pub(super) fn set_head(&mut self, id: PartitionId, head: Head) {
        self.heads.insert([id.word()], head);
    }

    pub fn cursor(&self, id: PartitionId, feed: u64) -> Option<Cursor> {
        self.cursors.get([id.word(), feed]).copied()
    }

    pub(super) fn set_cursor(&mut self, id: PartitionId, feed: u64, cursor: Cursor) {
        self.cursors.insert([id.word(), feed], cursor);
    }

    /// The feeds that have a cursor here.
    pub fn feeds(&self, id: PartitionId) -> impl Iterator<Item = u64> {
        self.cursors.rows().range([id.word(), 0]..=[id.word(), u64::MAX]).map(|(&[_, feed], _)| feed)
    }

    pub(super) fn keep_cursors(&mut self, id: PartitionId, feeds: &[u64]) {
        for feed in self.feeds(id).filter(|feed| !feeds.contains(feed)).collect::<Vec<_>>() {
            self.cursors.remove([id.word(), feed]);
        }
    }

    /// The cursor that is furthest behind. A feed without one has had nothing.
    pub fn slowest(&self, id: PartitionId, feeds: impl Iterator<Item = u64>) -> Cursor {
        let head = self.head(id);
        let at = |offset, bytes| Cursor { offset, bytes, ..Cursor::default() };
        let cursors = feeds.map(|feed| self.cursor(id, feed).unwrap_or(at(head.start, head.start_bytes)));
        cursors.min_by_key(|cursor| cursor.offset).unwrap_or(at(head.end, head.end_bytes))
    }

    fn index(&mut self, id: PartitionId) -> &mut Table<1, Stretch> {
        self.indexes.entry(id).or_insert_with(|| self.space.table(TableId::Stretches, &id.word().to_be_bytes(), 1))
    }

    /// Up to `limit` stretches from the one that has this offset on, each with the offset at which it begins.
    pub async fn stretches(&mut self, id: PartitionId, offset: u64, limit: usize) -> Vec<(u64, Stretch)> {
        let left = self.head(id).end.saturating_sub(offset);
        if left == 0 {
            return Vec::new();
        }
        let page = self.index(id).copy_page([offset + 1], limit.min(left.try_into().unwrap_or(limit))).await;
        page.into_iter().map(|([end], stretch)| (end - u64::from(stretch.count), stretch)).collect()
    }

    /// The first readable stretch that is wanted, where all after it are wanted too.
    pub async fn search(&mut self, id: PartitionId, is_wanted: impl Fn(&Stretch) -> bool) -> Option<(u64, Stretch)> {
        let Head { start: mut low, end: mut high, .. } = self.head(id);
        let mut found = None;
        while low < high {
            let (offset, stretch) = self.stretches(id, low.midpoint(high), 1).await.pop()?;
            if is_wanted(&stretch) {
                high = offset;
                found = Some((offset, stretch));
            } else {
                low = offset + u64::from(stretch.count);
            }
        }
        found
    }

    pub(super) fn add(&mut self, id: PartitionId, addition: Addition, now: Micros, catalog_version: u64) {
        let Addition { entry, part, packed } = addition;
        if packed.is_some() {
            self.close(id);
        }
        let (count, time) = packed.unwrap_or((part.count, now));
        let mut head = self.head(id);
        if head.kept_from == head.end {
            head.oldest_at = now;
        }
        head.end += u64::from(count);
        head.end_bytes += u64::from(part.bytes);
        head.latest_time = head.latest_time.max(if time == 0 { now } else { time });
        self.set_head(id, head);
        let stretch = self.growing.entry(id).or_insert_with(|| Stretch {
            entry,
            parts: Vec::new(),
            count: 0,
            is_packed: packed.is_some(),
            stored_at: now,
            latest_time: head.latest_time,
            catalog_version,
            end_bytes: 0,
        });
        stretch.count += count;
        stretch.end_bytes = head.end_bytes;
        match stretch.parts.last_mut() {
            Some(last) if last.first + last.count == part.first => {
                last.count += part.count;
                last.bytes += part.bytes;
            }
            _ => stretch.parts.push(part),
        }
    }

    fn close(&mut self, id: PartitionId) {
        if let Some(stretch) = self.growing.remove(&id) {
            let end = self.head(id).end;
            self.index(id).add([end], stretch);
            self.changed.push(id);
        }
    }

    /// Returns how many partitions the entry has added to.
    pub(super) fn end_entry(&mut self) -> usize {
        let grown: Vec<PartitionId> = self.growing.keys().copied().collect();
        grown.iter().for_each(|&id| self.close(id));
        grown.len()
    }

    /// Removes the row of the stretch that ends at this offset.
    pub(super) fn remove(&mut self, id: PartitionId, end: u64) {
        self.index(id).discard([end]);
    }

    /// Removes the last trace of a partition that has no stretches.
    pub(super) fn erase(&mut self, id: PartitionId) {
        self.keep_cursors(id, &[]);
        self.heads.remove([id.word()]);
    }

    pub fn checkpoint(&mut self) {
        std::mem::take(&mut self.indexes).values_mut().for_each(Table::checkpoint);
        self.heads.checkpoint();
        self.cursors.checkpoint();
    }
}
