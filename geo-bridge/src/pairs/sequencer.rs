//! Puts moves in the order in which they were written. The log has them in the order in which bridges finished them, where a
//! feature with few changes runs ahead of one with many.
//!
//! A record is taken in only when no move is due. So the order follows from the log alone.

use std::collections::BTreeMap;

use fabriq_protocol::Micros;

use super::moves::{parse_time, parse_watermark};

/// While a change is stuck, the moves after it wait until they have this size. Then the oldest go ahead.
const WAITING_BYTES_MAX: usize = 256 << 20;

#[derive(Default)]
pub struct Sequencer {
    /// By time, and then as they came.
    waiting: BTreeMap<(Micros, u64), Vec<u8>>,
    arrivals: u64,
    bytes: usize,
    watermark: Micros,
}

impl Sequencer {
    pub fn new(watermark: Micros) -> Self {
        Self { watermark, ..Self::default() }
    }

    pub fn watermark(&self) -> Micros {
        self.watermark
    }

    pub fn take_in(&mut self, record: &[u8]) {
        self.watermark = self.watermark.max(parse_watermark(record).unwrap_or(0));
        if let Some(time) = parse_time(record) {
            self.arrivals += 1;
            self.bytes += record.len();
            self.waiting.insert((time, self.arrivals), record.to_vec());
        }
    }

    /// The time of the first move that waits.
    pub fn first_time(&self) -> Option<Micros> {
        self.waiting.first_key_value().map(|((time, _), _)| *time)
    }

    pub fn last_time(&self) -> Option<Micros> {
        self.waiting.last_key_value().map(|((time, _), _)| *time)
    }

    pub fn count(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_due(&self) -> bool {
        self.first_time().is_some_and(|time| time < self.watermark) || self.bytes > WAITING_BYTES_MAX
    }

    /// In their order.
    pub fn waiting(&self) -> impl Iterator<Item = &[u8]> {
        self.waiting.values().map(Vec::as_slice)
    }

    pub fn drop_first(&mut self) {
        self.bytes -= self.waiting.pop_first().map_or(0, |(_, record)| record.len());
    }
}

#[test]
fn moves_come_by_their_times_once_a_watermark_has_passed_them() {
    use super::Move;
    let cause = fabriq_client::Cause::Written;
    let moved =
        |id, time| Move { table: "t", table_id: 1, id, cause, time, version: 1, is_tracked: true, row: b"" }.encode();
    let mut sequencer = Sequencer::default();
    [moved("c", 7), moved("b", 5), moved("a", 5), moved("d", 9)].iter().for_each(|record| sequencer.take_in(record));
    assert!(!sequencer.is_due());
    sequencer.take_in(&super::encode_watermark(9));
    let mut ids = String::new();
    while sequencer.is_due() {
        ids += Move::parse(sequencer.waiting().next().unwrap()).unwrap().id;
        sequencer.drop_first();
    }
    assert_eq!(ids, "bac");
}
