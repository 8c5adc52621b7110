//! All work on the log that no commit waits for: frees segments, compacts the sparse ones, and keeps a spare ready.
//!
//! It works in rounds, and counts time in them. A node gives it ten a second.

use std::{collections::BTreeMap, io, sync::Weak};

use fabriq_core::{
    planted::{self, Bug},
    store::Write,
};

use crate::{
    SegmentId, Storage,
    record::{EntryKey, Place, Unsealed},
    rows,
    settled::{Emptied, Usage},
    spares::Spare,
    view::EntryReader,
};

/// An emptied segment is free only once the database is flushed. That is done for this many at once, or after a while.
const FLUSH_SEGMENTS: usize = 8;
/// A file that a large record has made this many times too long is not kept.
const SPARE_SIZES_MAX: u64 = 4;
/// Compaction writes this share of a segment with each sync, so that it holds up no commit for long.
const STEPS_PER_SEGMENT: u64 = 16;
/// Preallocation goes on beside small commits, which share the disk with it. Steps of 512 KiB made their p99 four times as
/// long, and steps of 64 KiB leave it as it is.
const PREALLOCATION_STEPS_PER_SEGMENT: u64 = 128;
const PREALLOCATION_STEPS_PER_ROUND: u64 = 16;
const COMPACTED_SEGMENTS_PER_ROUND: usize = 16;
/// Each entry that is moved costs two looks at the database, and commits wait for those too.
const STEP_ENTRIES_MAX: usize = 256;

/// How much of the disk is free.
#[derive(Clone, Copy, PartialEq)]
pub enum Room {
    Ample,
    /// The caretaker waits for nothing, and keeps only one spare.
    Short,
    /// Nor does it compact, which writes a few segments before it frees any.
    Exhausted,
}

/// A sparse segment, as it was last seen.
#[derive(Clone, Copy)]
struct Sighting {
    weight: u64,
    /// The rounds in which it was first seen, and first seen with this weight.
    first_at: u64,
    changed_at: u64,
}

pub struct Caretaker {
    /// The unit of its waits, in rounds.
    patience: u64,
    round: u64,
    /// As of the last round.
    written_bytes: u64,
    /// The last round in which anything was written.
    written_at: u64,
    /// No start would replay a record before this number.
    flushed_start: u64,
    flushed_at: u64,
    sparse: BTreeMap<SegmentId, Sighting>,
    /// What was copied out of each compacted segment that is not free yet.
    copied_bytes: BTreeMap<SegmentId, u64>,
    /// A file that is being filled with zeros, and how far that is.
    preallocating: Option<(SegmentId, u64)>,
}

impl Caretaker {
    pub fn new(patience: u64) -> Self {
        Self {
            patience,
            round: 0,
            written_bytes: 0,
            written_at: 0,
            flushed_start: 1,
            flushed_at: 0,
            sparse: BTreeMap::new(),
            copied_bytes: BTreeMap::new(),
            preallocating: None,
        }
    }

    /// One round.
    pub fn tidy(&mut self, storage: &Storage, room: Room) -> io::Result<()> {
        self.round += 1;
        let is_short = room != Room::Ample;
        let written_bytes = storage.writer().appender.written_bytes();
        let new_bytes = written_bytes - std::mem::replace(&mut self.written_bytes, written_bytes);
        if new_bytes > 0 {
            self.written_at = self.round;
        }
        let unwanted = storage.writer().index.settled.page_cache.take_unwanted();
        unwanted.into_iter().for_each(|segment| storage.files.evict(segment));
        // Early, since all else may need the room.
        self.remove_spares(storage, is_short)?;
        let is_quiet = self.has_waited(self.written_at, 1);
        if is_quiet || is_short {
            let writer = &mut storage.writer();
            if writer.index.settle(0) {
                storage.publish(writer, true);
            }
        }
        if room != Room::Exhausted {
            self.compact(storage, is_short)?;
        }
        self.flush(storage, is_short);
        self.free(storage)?;
        if is_short || is_quiet {
            Ok(())
        } else if new_bytes < storage.geometry.segment_bytes / 4 {
            self.preallocate(storage)?;
            // The log may fill its segment before the next is ready.
            create_blanks(storage, self.preallocating.is_some().into())
        } else {
            // Under large writes the journal's share of a sync is small, and zeros would only double what is written.
            create_blanks(storage, 2 * new_bytes.div_ceil(storage.geometry.segment_bytes) as usize)
        }
    }

    fn has_waited(&self, since: u64, units: u64) -> bool {
        self.round >= since + units * self.patience
    }

    fn flush(&mut self, storage: &Storage, is_short: bool) {
        let writer = storage.writer();
        let start = writer.index.start().number;
        let emptied = writer.index.settled.emptied.iter();
        let waiting = emptied.filter(|emptied| emptied.records.start >= self.flushed_start).count();
        drop(writer);
        let is_due = is_short || waiting >= FLUSH_SEGMENTS || self.has_waited(self.flushed_at, 1);
        if start > self.flushed_start && is_due {
            if !planted::is(Bug::ReuseBeforeFlush) {
                storage.database.flush();
            }
            self.flushed_start = start;
            self.flushed_at = self.round;
        }
    }

    /// Makes spares of the emptied segments that no start would replay and no view refers to.
    fn free(&mut self, storage: &Storage) -> io::Result<()> {
        let mut writer = storage.writer();
        if writer.index.settled.emptied.is_empty() {
            return Ok(());
        }
        let shown: Vec<u64> = writer.shown.iter().filter_map(Weak::upgrade).map(|moment| moment.record).collect();
        let is_free = |Emptied { records, .. }: &mut Emptied| {
            records.start < self.flushed_start && !shown.iter().any(|record| records.contains(record))
        };
        let free: Vec<Emptied> = writer.index.settled.emptied.extract_if(.., is_free).collect();
        drop(writer);
        for Emptied { segment, .. } in free {
            self.copied_bytes.remove(&segment);
            let spare = Spare { segment, since: self.round };
            if storage.files.open(segment)?.length()? > SPARE_SIZES_MAX * storage.geometry.segment_bytes {
                storage.files.remove(segment)?;
            } else {
                storage.writer().spares.waiting.push(spare);
            }
        }
        Ok(())
    }

    /// Some disks hold up every sync after large deletions. So a spare goes only once it has long been unused, and they
    /// go one at a time, more slowly while anything is being written.
    fn remove_spares(&self, storage: &Storage, is_short: bool) -> io::Result<()> {
        let is_its_turn = self.written_at < self.round || self.round.is_multiple_of(self.patience.div_ceil(4));
        let mut writer = storage.writer();
        let spares = &mut writer.spares.waiting;
        let count = match spares.first() {
            Some(_) if is_short => spares.len() - 1,
            Some(oldest) if is_its_turn && self.has_waited(oldest.since, 8) => 1.min(spares.len() - 1),
            _ => 0,
        };
        let removed: Vec<Spare> = spares.drain(..count).collect();
        drop(writer);
        removed.into_iter().try_for_each(|spare| storage.files.remove(spare.segment))
    }

    fn preallocate(&mut self, storage: &Storage) -> io::Result<()> {
        let segment_bytes = storage.geometry.segment_bytes;
        let (segment, length) = match self.preallocating.take() {
            Some(under_way) => under_way,
            None => {
                let mut writer = storage.writer();
                if !writer.spares.waiting.is_empty() || self.written_bytes < segment_bytes / 4 {
                    return Ok(());
                }
                let segment = writer.spares.new_id();
                drop(writer);
                storage.files.create(segment)?;
                (segment, 0)
            }
        };
        let step = segment_bytes / PREALLOCATION_STEPS_PER_SEGMENT;
        let end = segment_bytes.min(length + PREALLOCATION_STEPS_PER_ROUND * step);
        let zeros = vec![0; step as usize];
        let mut file = storage.files.open(segment)?;
        for offset in (length..end).step_by(zeros.len()) {
            file.write(offset, &[&zeros])?;
            file.sync()?;
        }
        if end < segment_bytes {
            self.preallocating = Some((segment, end));
        } else {
            storage.writer().spares.waiting.push(Spare { segment, since: self.round });
        }
        Ok(())
    }

    /// Moves up to about a segment's worth of entries out of the sparsest segments.
    fn compact(&mut self, storage: &Storage, is_short: bool) -> io::Result<()> {
        let sparse = storage.writer().index.settled.sparse();
        self.sparse = sparse.iter().map(|&(segment, usage)| (segment, self.sight(segment, usage))).collect();
        let mut due: Vec<_> =
            sparse.into_iter().filter(|&(segment, usage)| is_short || self.is_due(segment, usage)).collect();
        due.sort_by_key(|(_, usage)| usage.weight);
        // A view can keep the originals for long, and the copies must not fill the disk meanwhile.
        let segments_ahead = if is_short { 1 } else { FLUSH_SEGMENTS as u64 };
        let unfreed_bytes = self.copied_bytes.values().sum();
        let segment_bytes = storage.geometry.segment_bytes;
        let mut bytes_left = (segments_ahead * segment_bytes).saturating_sub(unfreed_bytes).min(segment_bytes);
        for (segment, usage) in due.into_iter().take(COMPACTED_SEGMENTS_PER_ROUND) {
            if bytes_left > 0 {
                empty_segment(storage, segment)?;
                self.copied_bytes.insert(segment, usage.weight);
                bytes_left = bytes_left.saturating_sub(usage.weight);
            }
        }
        Ok(())
    }

    fn sight(&self, segment: SegmentId, Usage { weight, .. }: Usage) -> Sighting {
        match self.sparse.get(&segment) {
            Some(&seen) if seen.weight == weight => seen,
            Some(&seen) => Sighting { weight, changed_at: self.round, ..seen },
            None => Sighting { weight, first_at: self.round, changed_at: self.round },
        }
    }

    /// A segment that is being drained is soon empty by itself.
    fn is_due(&self, segment: SegmentId, Usage { weight, end, .. }: Usage) -> bool {
        let Sighting { first_at, changed_at, .. } = self.sparse[&segment];
        weight < u64::from(end) / 2 && self.has_waited(changed_at, 2)
            || weight < u64::from(end) / 8 && self.has_waited(first_at, 8)
    }
}

/// Has files ready for this many segments, so that no commit waits for a sync of the directory.
fn create_blanks(storage: &Storage, wanted: usize) -> io::Result<()> {
    let mut writer = storage.writer();
    let ready = writer.spares.waiting.len() + writer.spares.blanks.len();
    let segments: Vec<SegmentId> = (ready..wanted).map(|_| writer.spares.new_id()).collect();
    drop(writer);
    for segment in segments {
        storage.files.create(segment)?;
        storage.writer().spares.blanks.push(segment);
    }
    Ok(())
}

/// Writes a segment's entries again, at the end of the log.
fn empty_segment(storage: &Storage, segment: SegmentId) -> io::Result<()> {
    let database = &*storage.database;
    let placed = |key: EntryKey| Some((key, rows::place(database, &key).filter(|place| place.segment == segment)?));
    let mut entries = rows::contents(database, segment).into_iter().filter_map(placed).peekable();
    while entries.peek().is_some() {
        let mut step = Vec::new();
        let mut bytes = 0;
        while bytes < storage.geometry.segment_bytes / STEPS_PER_SEGMENT
            && step.len() < STEP_ENTRIES_MAX
            && let Some((key, place)) = entries.next()
        {
            step.push((key, place));
            bytes += place.weight();
        }
        move_entries(storage, &step)?;
    }
    Ok(())
}

/// Only the caretaker frees segments, so these places can be read even if their entries have been deleted meanwhile.
fn move_entries(storage: &Storage, entries: &[(EntryKey, Place)]) -> io::Result<()> {
    let mut reader = EntryReader::new(&*storage.files);
    let mut write = Write::default();
    for &(key, place) in entries {
        write.rows.insert(key.to_vec(), Some(reader.read(place)?.into()));
    }
    let writer = &mut storage.writer();
    let unmoved = writer.index.unmoved(entries);
    write.rows.retain(|key, _| unmoved.contains(&key[..]));
    storage.append(writer, Unsealed::new(&[&write])).map(drop)
}
