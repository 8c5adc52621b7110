//! The settled segments, and how much of each is still needed.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use fabriq_core::store::Disk;

use crate::{Change, SegmentId, page_cache::PageCache, record::Place, rows};

#[derive(Clone, Copy)]
pub struct Usage {
    /// Of the entries that are still there.
    pub weight: u64,
    /// Of its last record.
    pub end: u32,
    /// The number of its first record, or zero if that was before this start.
    pub first_record: u64,
}

/// A segment that has no entry left.
pub struct Emptied {
    pub segment: SegmentId,
    /// Only a view from just after one of these records can refer to it.
    pub records: Range<u64>,
}

#[derive(Default)]
pub struct Settled {
    segments: BTreeMap<SegmentId, Usage>,
    /// Those that are over a quarter garbage.
    sparse: BTreeSet<SegmentId>,
    unsaved: BTreeSet<SegmentId>,
    pub emptied: Vec<Emptied>,
    pub page_cache: PageCache,
}

impl Settled {
    pub fn open(database: &dyn Disk) -> Self {
        let mut settled = Self::default();
        rows::segments(database, |segment, weight, end| settled.set(segment, Usage { weight, end, first_record: 0 }));
        settled
    }

    fn set(&mut self, segment: SegmentId, usage: Usage) {
        self.segments.insert(segment, usage);
        if usage.weight < u64::from(usage.end) / 4 * 3 {
            self.sparse.insert(segment);
        }
    }

    pub fn add(&mut self, segment: SegmentId, usage: Usage) {
        if !self.segments.contains_key(&segment) {
            self.page_cache.settled(segment);
        }
        self.set(segment, usage);
        self.unsaved.insert(segment);
    }

    /// Notes that the entry at this place is gone, or lies elsewhere now.
    pub fn release(&mut self, place: Place) {
        let usage = self.segments[&place.segment];
        self.add(place.segment, Usage { weight: usage.weight - place.weight(), ..usage });
    }

    /// Adds the rows that have changed, as of the record with this number.
    pub fn save(&mut self, record: u64, changes: &mut Vec<Change>) {
        while let Some(segment) = self.unsaved.pop_first() {
            let Usage { weight, end, first_record } = self.segments[&segment];
            if weight > 0 {
                changes.push(rows::put_segment(segment, weight, end));
                continue;
            }
            changes.extend(rows::delete_segment(segment));
            self.segments.remove(&segment);
            self.sparse.remove(&segment);
            self.page_cache.emptied(segment);
            self.emptied.push(Emptied { segment, records: first_record..record });
        }
    }

    pub fn all(&self) -> &BTreeMap<SegmentId, Usage> {
        &self.segments
    }

    pub fn sparse(&self) -> Vec<(SegmentId, Usage)> {
        self.sparse.iter().map(|segment| (*segment, self.segments[segment])).collect()
    }
}
