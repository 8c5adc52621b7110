//! Finds the time before which all moves of some tables are in their log.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fabriq_client::{Client, ErrorKind};
use fabriq_protocol::{Micros, table::Backlog};
use futures_util::future::join_all;

use crate::Result;

const LOOKS_KEPT: usize = 64;

/// One table on one shard. The move of a finished change may still be on its way to the log's shard.
#[derive(Default)]
struct Source {
    /// Each look whose outputs have not all arrived: its time, and the last entry that had some on their way.
    looks: VecDeque<(Micros, u64)>,
    logged: Micros,
}

impl Source {
    fn note(&mut self, Backlog { since, forwarding }: Backlog) -> Micros {
        let (first, last) = forwarding.unwrap_or((u64::MAX, 0));
        self.looks.truncate(LOOKS_KEPT);
        self.looks.push_back((since, last));
        while let Some((since, _)) = self.looks.pop_front_if(|(_, last)| *last < first) {
            self.logged = self.logged.max(since);
        }
        self.logged
    }
}

#[derive(Default)]
pub(super) struct Watermarks(BTreeMap<(String, u16), Source>);

impl Watermarks {
    /// A table that is gone holds up nothing.
    pub async fn look(&mut self, client: &Client, tables: &BTreeSet<String>) -> Result<Micros> {
        self.0.retain(|(table, _), _| tables.contains(table));
        let looks = join_all(tables.iter().map(|table| async move { client.table(table)?.backlogs().await })).await;
        let mut times = Vec::new();
        for (table, backlogs) in tables.iter().zip(looks) {
            if !backlogs.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                times.extend(
                    backlogs?
                        .into_iter()
                        .map(|(shard, backlog)| self.0.entry((table.clone(), shard)).or_default().note(backlog)),
                );
            }
        }
        Ok(times.into_iter().min().unwrap_or(0))
    }
}

#[test]
fn a_time_counts_once_what_was_on_its_way_then_has_arrived() {
    let mut source = Source::default();
    let looks = [(10, Some((1, 2))), (20, Some((2, 3))), (30, Some((3, 4))), (40, None)];
    assert_eq!(looks.map(|(since, forwarding)| source.note(Backlog { since, forwarding })), [0, 0, 10, 40]);
}
