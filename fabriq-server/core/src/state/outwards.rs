//! Walks a table's index from a point outwards, for index keys that are the cells of the [grid](fabriq_protocol::grid).
//!
//! It splits the nearest block of cells that has entries, again and again. So empty ground costs a few seeks, however wide.

use std::{cmp::Reverse, collections::BinaryHeap};

use bytes::Bytes;
use fabriq_protocol::{
    fault::Fault,
    grid::{Block, LonLat},
    limits::check_size,
};

use super::row_index::{Indexed, RowIndex};

/// A block with no more entries is not split.
const FEW: usize = 4;
/// Of one walk. It takes millions of rows that are all equally far to get there.
const SEEKS_MAX: usize = 1 << 16;
/// In radians. It keeps a block ahead of its own cells.
const ROUNDING: f64 = 1e-7;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Unread {
    Block(Block),
    Entry(Indexed),
}

pub(crate) struct Outwards {
    centre: LonLat,
    /// Each angle is kept as its bits, which are in the same order.
    from: Option<(u64, Indexed)>,
    within: f64,
    unread: BinaryHeap<Reverse<(u64, Unread)>>,
}

impl Outwards {
    pub fn new(centre: LonLat, from: Option<Indexed>, within: f64) -> Self {
        let from = from.map(|from| (Block::cell(from.0).least_angle(centre).to_bits(), from));
        let mut walk = Self { centre, from, within, unread: BinaryHeap::new() };
        walk.add_block(Block::EARTH);
        walk
    }

    /// One that holds the centre is split unseen.
    fn add_block(&mut self, block: Block) {
        let angle = block.least_angle(self.centre);
        let is_passed = |(from, _): &(u64, _)| block.greatest_angle(self.centre) + ROUNDING < f64::from_bits(*from);
        if angle > self.within + ROUNDING || self.from.as_ref().is_some_and(is_passed) {
            return;
        }
        match block.quarters().filter(|_| angle == 0.0) {
            Some(quarters) => quarters.into_iter().for_each(|quarter| self.add_block(quarter)),
            None => self.unread.push(Reverse(((angle - ROUNDING).max(0.0).to_bits(), Unread::Block(block)))),
        }
    }

    fn add_entries(&mut self, entries: Vec<Indexed>) {
        for entry in entries {
            let angle = Block::cell(entry.0).least_angle(self.centre);
            let is_due = |(from_angle, from): &(u64, Indexed)| (angle.to_bits(), &entry) >= (*from_angle, from);
            if angle <= self.within && self.from.as_ref().is_none_or(is_due) {
                self.unread.push(Reverse((angle.to_bits(), Unread::Entry(entry))));
            }
        }
    }

    /// The first `count` entries, by the angle of their cells and then as in the index.
    pub(super) async fn take(mut self, count: usize, index: &mut RowIndex) -> Result<Vec<Indexed>, Fault> {
        let mut found = Vec::new();
        let mut seeks = 0;
        while found.len() < count
            && let Some(Reverse((_, unread))) = self.unread.pop()
        {
            match unread {
                Unread::Entry(entry) => found.push(entry),
                Unread::Block(block) => {
                    seeks += 1;
                    check_size("the search for the nearest rows", seeks, SEEKS_MAX, "steps")?;
                    self.open(block, count - found.len(), index).await;
                }
            }
        }
        Ok(found)
    }

    async fn open(&mut self, block: Block, wanted: usize, index: &mut RowIndex) {
        let first = (block.first, Bytes::new());
        if let Some(quarters) = block.quarters() {
            return match index.read_cached(&first, block.last(), FEW).await {
                (entries, None) => self.add_entries(entries),
                _ => quarters.into_iter().for_each(|quarter| self.add_block(quarter)),
            };
        }
        let resumed = self.from.as_ref().map(|(_, from)| from).filter(|from| from.0 == block.first);
        let mut next = Some(resumed.cloned().unwrap_or(first));
        let mut entries = Vec::new();
        while let Some(from) = next.filter(|_| entries.len() < wanted) {
            let page;
            (page, next) = index.read_cached(&from, block.first, wanted).await;
            entries.extend(page);
        }
        self.add_entries(entries);
    }
}

#[test]
fn pages_give_each_entry_once_and_the_nearest_first() {
    let mut rng = fastrand::Rng::with_seed(1);
    let space = crate::testing::TestSpace::default();
    let mut index = RowIndex::new(space.store.clone(), b"s".to_vec());
    index.keep_to(1 << 14);
    // Some crowd in a corner of the earth, and in one cell there.
    let cell = |rng: &mut fastrand::Rng| [0, rng.u64(..4096), rng.u64(..=Block::EARTH.last())][rng.usize(..3)];
    let mut entries: Vec<Indexed> = (0..900).map(|key| (cell(&mut rng), Bytes::from(key.to_string()))).collect();
    for (number, entry) in entries.iter().enumerate() {
        index.insert(entry.clone());
        if number == 600 {
            index.checkpoint();
            space.write();
        }
    }
    entries.drain(..200).for_each(|entry| index.remove(entry));
    for (centre, within) in [([-180.0, 90.0], 4.0), ([0.0, -90.0], 4.0), ([180.0, 89.9], 1.0), ([10.0, 50.0], 2.0)] {
        let angle = |entry: &Indexed| Block::cell(entry.0).least_angle(centre);
        entries.sort_by_key(|entry| (angle(entry).to_bits(), entry.clone()));
        let mut found = Vec::new();
        let mut from = None;
        while from.is_some() || found.is_empty() {
            let count = rng.usize(2..60);
            let mut page = space.wait_for(Outwards::new(centre, from, within).take(count, &mut index)).unwrap();
            from = if page.len() == count { page.pop() } else { None };
            found.extend(page);
        }
        assert!(found.iter().eq(entries.iter().filter(|entry| angle(entry) <= within)), "{centre:?}");
    }
}
