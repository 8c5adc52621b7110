//! Which entry lies where, and what each record does to the database.
//!
//! An entry's place is either in memory or a row, never both. Most entries are deleted while they are recent, and so never
//! cost the database anything.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::{
        Bound::{Excluded, Included},
        Range,
    },
    sync::Arc,
};

use fabriq_core::store::{Disk, keys};

use crate::{
    Change, Database, SegmentId,
    record::{EntryKey, Place, Position, Record, Step},
    rows,
    settled::{Settled, Usage},
};

/// The places of the entries in recent segments. A copy costs nothing.
pub type RecentPlaces = rpds::RedBlackTreeMapSync<EntryKey, Place>;

/// What the keys of one replica's entries start with.
type Home = [u8; keys::HOME_BYTES];

struct Recent {
    start: Position,
    end: u32,
}

pub struct Index {
    database: Arc<dyn Database>,
    seed: u64,
    /// The number of the last record that the database is known to have followed.
    applied: u64,
    pub places: RecentPlaces,
    /// The oldest first. The last one is being written.
    recent: VecDeque<Recent>,
    pub settled: Settled,
    /// For some replicas, a key after which none of its entries is settled. That spares an append its look at the database.
    settled_through: BTreeMap<Home, EntryKey>,
}

fn home(key: &EntryKey) -> Home {
    *key.first_chunk().expect("an entry's key starts with its home")
}

fn is_in(ranges: &[Range<&[u8]>], key: &EntryKey) -> bool {
    ranges.iter().any(|range| range.contains(&&key[..]))
}

impl Index {
    /// The records from `start` on must then be applied.
    pub fn open(database: Arc<dyn Database>, start: Position, seed: u64) -> Self {
        Self {
            seed,
            applied: rows::applied(&*database),
            places: RecentPlaces::default(),
            recent: [Recent { start, end: 0 }].into(),
            settled: Settled::open(&*database),
            settled_through: BTreeMap::new(),
            database,
        }
    }

    pub fn applied(&self) -> u64 {
        self.applied
    }

    /// Where a replay would begin, once the database is flushed.
    pub fn start(&self) -> Position {
        self.recent[0].start
    }

    pub fn uses(&self, segment: SegmentId) -> bool {
        self.settled.all().contains_key(&segment) || self.recent.iter().any(|recent| recent.start.segment == segment)
    }

    /// Follows a record that is durable. Returns whether the database has changed.
    pub fn apply(&mut self, record: &Record, page_bytes: usize) -> bool {
        self.recent.back_mut().expect("one is being written").end = record.end(page_bytes);
        if record.next_segment != record.at.segment {
            self.recent.push_back(Recent { start: record.next(page_bytes), end: 0 });
        }
        let is_new = record.at.number > self.applied;
        let mut changes = Vec::new();
        let mut released = BTreeMap::new();
        let mut dropped = Vec::new();
        for step in record.steps() {
            match step {
                Step::PutEntry(key, place) => {
                    let recent = self.places.size();
                    self.places.insert_mut(key, place);
                    if is_new && self.places.size() > recent {
                        released.extend(self.replaced_place(key).map(|place| (key, place)));
                    }
                }
                Step::DeleteEntry(key) => {
                    if !self.places.remove_mut(&key) && is_new {
                        released.extend(rows::place(&*self.database, &key).map(|place| (key, place)));
                    }
                }
                Step::DeleteRange(from, to) if from[0] == keys::LOG => {
                    self.forget_recent(from, to);
                    if is_new && self.release_range(from, to, &dropped) {
                        changes.push(rows::delete_places(from, to));
                        dropped.push(from..to);
                    }
                }
                Step::DeleteRange(from, to) => changes.push(Change::DeleteRange(from.into(), to.into())),
                Step::PutRow(key, value) => changes.push(Change::Put(key.into(), value.into())),
                Step::DeleteRow(key) => changes.push(Change::Delete(key.into())),
            }
        }
        if !is_new {
            return false;
        }
        self.applied = record.at.number;
        for (key, place) in released.into_iter().filter(|(key, _)| !is_in(&dropped, key)) {
            changes.push(rows::delete_place(&key));
            self.settled.release(place);
        }
        let has_changes = !changes.is_empty();
        if has_changes {
            self.write(changes);
        }
        has_changes
    }

    fn write(&mut self, mut changes: Vec<Change>) {
        self.settled.save(self.applied, &mut changes);
        changes.push(rows::put_applied(self.applied));
        self.database.write(&changes);
    }

    fn forget_recent(&mut self, from: &[u8], to: &[u8]) {
        let range = self.places.range::<[u8], _>((Included(from), Excluded(to)));
        for key in range.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.places.remove_mut(&key);
        }
    }

    /// Releases the settled entries of a range, but for those that were `dropped` before. Returns whether it has any.
    fn release_range(&mut self, from: &[u8], to: &[u8], dropped: &[Range<&[u8]>]) -> bool {
        let mut has_any = false;
        rows::places(&*self.database, from, to, |key, place| {
            if !is_in(dropped, &key) {
                self.settled.release(place);
                has_any = true;
            }
            true
        });
        has_any
    }

    /// The settled place of an entry that is being put.
    fn replaced_place(&mut self, key: EntryKey) -> Option<Place> {
        if let Some(through) = self.settled_through.get(&home(&key)) {
            return if key > *through { None } else { rows::place(&*self.database, &key) };
        }
        let end = [&home(&key)[..], &[u8::MAX; 9]].concat();
        let mut first = None;
        rows::places(&*self.database, &key, &end, |key, place| {
            first = Some((key, place));
            false
        });
        if first.is_none() {
            self.settled_through.insert(home(&key), key);
        }
        first.filter(|(found, _)| *found == key).map(|(_, place)| place)
    }

    /// Settles segments until only `keep` full ones are recent. Returns whether there was any to settle.
    pub fn settle(&mut self, keep: usize) -> bool {
        let count = self.recent.len().saturating_sub(keep + 1);
        for _ in 0..count {
            self.settle_oldest();
        }
        count > 0
    }

    fn settle_oldest(&mut self) {
        let Recent { start, end } = self.recent.pop_front().expect("it was counted");
        let mut changes = vec![rows::put_start(self.start(), self.seed)];
        let mut keys = Vec::new();
        let mut weight = 0;
        for (key, &place) in self.places.iter().filter(|(_, place)| place.segment == start.segment) {
            changes.push(rows::put_place(key, place));
            keys.push(*key);
            weight += place.weight();
        }
        for key in &keys {
            self.places.remove_mut(key);
            self.settled_through.entry(home(key)).and_modify(|through| *through = *key.max(through));
        }
        changes.push(rows::put_contents(start.segment, &keys));
        self.settled.add(start.segment, Usage { weight, end, first_record: start.number });
        self.write(changes);
    }

    /// Those of these entries that still lie where they did.
    pub fn unmoved(&self, entries: &[(EntryKey, Place)]) -> BTreeSet<EntryKey> {
        let database: &dyn Disk = &*self.database;
        let unmoved = entries.iter().filter(|(key, place)| rows::place(database, key) == Some(*place));
        unmoved.map(|(key, _)| *key).collect()
    }
}
