//! Every decoder in one place, for the golden-bytes test and for fuzzing.
//!
//! `formats.golden` has a line for each kind of record: its bytes, and what they mean. The bytes of a stored kind
//! never change: what an earlier release stored must decode to the same effect for good.

use std::fmt::Debug;

use bytes::Bytes;
use fabriq_protocol::{
    backup::BackupHead,
    batch::Batch,
    codec::{DecodeError, Record},
    frame::Envelope,
    limits::REQUEST_BYTES_MAX,
    reply::Reply,
    request::{Change, Request},
    table::{ChangeRef, RowRef, TableEntry, WatchEntry, WriteRef},
};

use crate::{
    catalog::{Command, QueueRow, authors::Authorship},
    metadata::{ClusterRow, MetadataRow, Topic},
    peer::{Frame, FrameHead, LogEntry, PeerHello, PeerMessage},
    replica::{Applied, StoredHardState},
    state::{
        delays, leases, memory, message_groups, meta::Meta, op::Op, outages::Outages, outbox, recent_ids, references,
        rows, run, tables,
    },
};

/// A record in words, and encoded again.
pub type Decoded = Result<(String, Bytes), DecodeError>;

fn decode_as<R: Record + Debug>(bytes: &Bytes) -> Decoded {
    R::decode(bytes).map(|record| (format!("{record:?}"), record.encode()))
}

const DECODERS: &[fn(&Bytes) -> Decoded] = &[
    decode_as::<Request>,
    decode_as::<Change>,
    decode_as::<Reply>,
    decode_as::<BackupHead>,
    decode_as::<PeerHello>,
    decode_as::<FrameHead>,
    decode_as::<PeerMessage>,
    decode_as::<LogEntry>,
    decode_as::<Applied>,
    decode_as::<StoredHardState>,
    decode_as::<Op>,
    decode_as::<Meta>,
    decode_as::<run::Run>,
    decode_as::<run::QueueCounters>,
    decode_as::<message_groups::MessageGroup>,
    decode_as::<references::Referenced>,
    decode_as::<references::Sparse>,
    decode_as::<references::NumberedCopies>,
    decode_as::<memory::Session>,
    decode_as::<memory::Receipt>,
    decode_as::<recent_ids::Seen>,
    decode_as::<memory::Present>,
    decode_as::<outbox::Forward>,
    decode_as::<outbox::Link>,
    decode_as::<leases::Lease>,
    decode_as::<leases::Lessee>,
    decode_as::<crate::state::corrections::Correction>,
    decode_as::<MetadataRow>,
    decode_as::<QueueRow>,
    decode_as::<Topic>,
    decode_as::<TableEntry>,
    decode_as::<WatchEntry>,
    decode_as::<tables::Share>,
    decode_as::<rows::Expiring>,
    decode_as::<Outages>,
    decode_as::<message_groups::Waiting>,
    decode_as::<delays::BackingOff>,
    decode_as::<delays::DelayedBatch>,
    decode_as::<recent_ids::IdPage>,
    decode_as::<crate::state::keyed::KeyedBatch>,
    decode_as::<crate::state::keyed::KeyedTotals>,
    decode_as::<crate::state::keyed::Place>,
    decode_as::<Command>,
    decode_as::<Authorship>,
    decode_as::<ClusterRow>,
    decode_as::<fabriq_protocol::schedule::ScheduleEntry>,
    decode_as::<crate::state::ticks::LastTick>,
    decode_as::<crate::retention::Retention>,
    decode_as::<crate::state::producers::Producer>,
    decode_as::<crate::state::partitions::Head>,
    decode_as::<crate::state::partitions::Stretch>,
    decode_as::<crate::state::partitions::Cursor>,
    decode_as::<crate::state::groups::StoredGroup>,
    decode_as::<crate::state::resets::Reset>,
    decode_as::<crate::state::history::HistoryStart>,
];

/// Decodes a record of any kind. `None` means that no decoder knows the kind.
pub fn decode_any(bytes: &Bytes) -> Option<Decoded> {
    DECODERS.iter().map(|decode| decode(bytes)).find(|decoded| !matches!(decoded, Err(DecodeError::Unknown { .. })))
}

/// Gives any bytes to every decoder. It panics only if one of them is wrong.
pub fn fuzz(bytes: &[u8]) {
    let bytes = Bytes::copy_from_slice(bytes);
    if let Some(Ok((meaning, again))) = decode_any(&bytes) {
        assert_eq!(decode_any(&again), Some(Ok((meaning, again.clone()))));
    }
    if let Ok(frame) = Frame::decode(bytes.clone(), drop) {
        assert_eq!(Frame::decode(frame.encode().freeze().slice(8..), drop), Ok(frame));
    }
    if let Some(Ok((_, length))) = bytes.first_chunk().map(|header| Envelope::open(*header, REQUEST_BYTES_MAX)) {
        assert!(length <= REQUEST_BYTES_MAX);
    }
    if let Some(row) = RowRef::parse(&bytes) {
        assert_eq!(RowRef::parse(&row.encode()), Some(row));
    }
    if let Some(write) = WriteRef::parse(&bytes) {
        assert_eq!(WriteRef::parse(&write.encode()), Some(write));
    }
    if let Some(change) = ChangeRef::parse(&bytes) {
        let mut again = Vec::new();
        change.write(&mut again);
        assert_eq!(again, bytes);
    }
    crate::packing::fuzz(&bytes);
    if let Ok(batch) = Batch::parse(bytes) {
        (0..batch.count()).for_each(|index| assert_eq!(batch.message(index).body, batch.body(index)));
    }
}

/// A copy with a few bytes changed, dropped or added.
pub fn mutate(bytes: &[u8], rng: &mut fastrand::Rng) -> Bytes {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.u8(1..4) {
        let at = rng.usize(..=bytes.len());
        match (rng.u8(..10), bytes.get_mut(at)) {
            (0, _) => bytes.truncate(at),
            (1, _) | (_, None) => bytes.insert(at, rng.u8(..)),
            (2..6, Some(byte)) => *byte ^= 1 << rng.u8(..8),
            (_, Some(byte)) => *byte = [0, 1, 0x7f, 0x80, 0xff][rng.usize(..5)],
        }
    }
    bytes.into()
}

#[cfg(test)]
mod tests {
    use fabriq_protocol::{batch::MessageRef, request::Ping, ring};

    use super::*;
    use crate::peer::{Missed, Relay};

    fn golden() -> impl Iterator<Item = (Bytes, &'static str)> {
        let line = |line: &'static str| {
            line.split_once(' ').map(|(bytes, meaning)| (hex::decode(bytes).unwrap().into(), meaning))
        };
        include_str!("formats.golden").lines().map(move |text| line(text).unwrap())
    }

    fn batch() -> Vec<u8> {
        let mut bytes = Vec::new();
        MessageRef { body: b"a", ..MessageRef::default() }.write(&mut bytes);
        let headers = vec![("h", &b"v"[..])];
        MessageRef {
            body: b"b",
            key: Some("k"),
            dedup_id: Some("d"),
            tenant: None,
            delay: Some(2),
            priority: 3,
            headers,
        }
        .write(&mut bytes);
        bytes
    }

    const HEAD: FrameHead =
        FrameHead { boot: 1, number: 2, times: crate::peer::Times { wall: 3, monotonic: 4, echo: 5 } };

    fn frame() -> Bytes {
        Frame { head: HEAD, messages: vec![Missed.into()] }.encode().freeze()
    }

    #[test]
    fn every_kind_of_record_keeps_its_bytes_and_its_meaning() {
        for (bytes, meaning) in golden() {
            assert_eq!(decode_any(&bytes), Some(Ok((meaning.to_owned(), bytes.clone()))));
        }
        for kind in 0..=u8::MAX {
            let version = golden().find(|(bytes, _)| bytes[0] == kind).map_or(1, |(bytes, _)| bytes[1]);
            let header = Bytes::from(vec![kind, version, 0, 0, 0, 0, 0, 0]);
            let decoders =
                DECODERS.iter().filter(|decode| !matches!(decode(&header), Err(DecodeError::Unknown { .. })));
            assert_eq!(decoders.count(), golden().filter(|(bytes, _)| bytes[0] == kind).count(), "kind {kind}");
        }
    }

    #[test]
    fn batches_frames_and_hashes_keep_their_bytes() {
        let attributes = "01010000006b 020100000064 03080000000200000000000000 040100000003 050400000001006876";
        assert_eq!(hex::encode(batch()), format!("0100000061 01000080 28000000 {attributes} 62").replace(' ', ""));
        let ping = Envelope { id: 3, group: 2, relay: true }.seal(&Ping).freeze();
        assert_eq!(hex::encode(ping), "08000000 0200 0100 0300000000000000 0201000000000000".replace(' ', ""));
        let head = "3000000000000000 a002000000000000 0100000000000000 0200000000000000 0300000000000000 \
                    0400000000000000 0500000000000000";
        assert_eq!(
            hex::encode(frame()),
            format!("4800000000000000 {head} 0800000000000000 ac01000000000000").replace(' ', "")
        );
        assert_eq!((ring::hash(b""), ring::shard_of(ring::hash(b""), 32)), (0x2d06_8005_38d3_94c2, 5));
    }

    #[test]
    fn long_byte_strings_of_any_length_go_out_uncopied_and_come_back_whole() {
        for length in 4090..4110 {
            let request = Bytes::from(vec![7; length]);
            let relay = Relay { client: 1, call: 2, key: 3, group: 4, request: request.clone() };
            let frame = Frame { head: HEAD, messages: vec![relay.into(); 2] };
            let chunks = frame.encode().into_chunks();
            assert_eq!(chunks.iter().any(|chunk| chunk.as_ptr() == request.as_ptr()), length >= 4096);
            assert_eq!(chunks.concat(), frame.encode().freeze());
            assert_eq!(Frame::decode(frame.encode().freeze().slice(8..), drop), Ok(frame));
        }
    }

    fn row() -> Bytes {
        RowRef { version: 1, stamp: 2, time: 3, expires_at: 4, written_at: 0, index: Some(5), value: b"v" }.encode()
    }

    #[test]
    fn rows_writes_and_changes_keep_their_bytes() {
        let words = |words: &[u64]| words.iter().map(|word| hex::encode(word.to_le_bytes())).collect::<String>();
        assert_eq!(hex::encode(row()), format!("0101{}76", words(&[1, 2, 3, 4, 5])));
        let timed = RowRef { written_at: 6, ..RowRef::parse(&row()).unwrap() }.encode();
        assert_eq!(hex::encode(timed), format!("0201{}76", words(&[1, 2, 3, 4, 5, 6])));
        let write = WriteRef {
            value: Some(b"v"),
            version: Some(1),
            time: 2,
            is_clock: false,
            is_touch: false,
            life: 3,
            index: Some(4),
        };
        assert_eq!(hex::encode(write.encode()), format!("06{}76", words(&[1, 2, 3, 4])));
        let mut change = Vec::new();
        ChangeRef { cause: ChangeRef::BACKFILLED, version: 7, stamp: 8, old: b"o", new: b"n" }.write(&mut change);
        assert_eq!(hex::encode(change), format!("04{}6f6e", words(&[7, 8, 1])));
    }

    #[test]
    fn damaged_bytes_never_panic_a_decoder() {
        let mut rng = fastrand::Rng::with_seed(1);
        for sample in golden().map(|(bytes, _)| bytes).chain([batch().into(), frame().slice(8..), row()]) {
            (0..2000).for_each(|_| fuzz(&mutate(&sample, &mut rng)));
        }
    }

    #[test]
    fn the_manual_gives_each_limit_as_the_code_has_it() {
        use fabriq_protocol::limits::*;
        macro_rules! rows {
            ($($limit:ident)+) => { [$(format!("| `{}` | {} |", stringify!($limit), $limit)),+] };
        }
        let rows = rows!(
            NAME_BYTES_MAX BODY_BYTES_MAX LABEL_BYTES_MAX HEADERS_MAX HEADER_BYTES_MAX ERROR_BYTES_MAX BATCH_MESSAGES_MAX
            BATCH_BYTES_MAX SETTLEMENTS_MAX OUTPUTS_MAX HELLO_BYTES_MAX REQUEST_BYTES_MAX REPLY_BYTES_MAX PREFETCH_MAX
            PEEK_MAX POPS_PER_CONNECTION_MAX QUEUES_MAX SUBSCRIPTIONS_MAX SHARDS_MAX LEASE_MIN LEASE_MAX DELAY_MAX
            WAIT_MAX DEDUP_WINDOW_MAX IMPORTED_ID_WINDOW RETENTION_MAX MEMORY TABLES_MAX VALUE_BYTES_MAX BATCH_WRITES_MAX RANGES_MAX
            NOTE_BYTES_MAX URL_BYTES_MAX SCHEDULES_MAX SCHEDULED_BYTES_MAX
            KEYS_MAX RIGHTS_MAX WATCH_BYTES_MAX ALL_WATCHES_BYTES_MAX
            PARTITIONS_MAX UNPACKED_BYTES_MAX GROUP_NAME_BYTES_MAX GROUPS_MAX GROUP_OFFSETS_MAX GROUP_MEMBERS_MAX
        );
        let manual = include_str!("../../../docs/limits.md");
        rows.iter().for_each(|row| assert!(manual.contains(row), "docs/limits.md lacks {row}"));
        assert_eq!(
            rows.len(),
            include_str!("../../../fabriq-client/protocol/src/limits.rs").matches("pub const").count()
        );
    }
}
