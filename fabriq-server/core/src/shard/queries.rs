//! The requests that only look at a shard's state.

use bytes::Bytes;
use fabriq_protocol::{
    Micros,
    batch::MessageRef,
    fault::Fault,
    limits::{self, check_size},
    reply::{Counts, Span},
    request::Peek,
    table::{self, GetRow, History, ReadHistory, Rows, Scan, ScanOutwards},
};

use crate::{
    metadata::Metadata,
    state::{
        State,
        outwards::Outwards,
        rows::{self, Walk, key_text},
    },
};

const PEEK_BYTES_MAX: u32 = 1 << 20;

/// A page of a scan ends once it has this much.
const PAGE_BYTES: usize = 128 << 10;
const PAGE_ROWS: usize = 1024;

pub(super) struct Query<'a> {
    pub state: &'a mut State,
    pub metadata: &'a Metadata,
    /// The shard's time.
    pub now: Micros,
}

fn is_live(row: &[u8], now: Micros) -> bool {
    rows::parse_row(row).is_some_and(|row| !row.has_expired(now))
}

impl Query<'_> {
    pub fn count(self, name: &str) -> Result<Counts, Fault> {
        let (id, _) = self.metadata.queue(name)?;
        let counts = self.state.queues.counts(id).unwrap_or_default();
        Ok(Counts { oldest_age: self.state.queues.oldest_age(id, self.now), ..counts })
    }

    pub async fn peek(self, peek: &Peek) -> Result<Vec<Span>, Fault> {
        check_size("the peek", peek.max as usize, limits::PEEK_MAX as usize, "messages")?;
        let (id, _) = self.metadata.queue(&peek.queue)?;
        let Some(queue) = self.state.queues.inspect(id) else { return Ok(Vec::new()) };
        let runs = queue.waiting_runs(peek.max as usize).await;
        let mut spans = Vec::new();
        let mut left = peek.max;
        let mut bytes = 0;
        for mut run in runs {
            if left == 0 || bytes > PEEK_BYTES_MAX {
                break;
            }
            let run = if run.count > left { run.split_front(left) } else { run };
            left -= run.count;
            bytes += run.reply_bytes();
            spans.push(run.into_span(&mut self.state.corrections).await);
        }
        Ok(spans)
    }

    pub async fn get_row(self, get: &GetRow) -> Result<Rows, Fault> {
        let message = MessageRef { key: Some(&get.key), ..MessageRef::default() };
        message.check()?;
        let row = self.state.tables.rows(self.metadata.table(&get.table)?.id).get(get.key.as_bytes()).await;
        let mut batch = Vec::new();
        if is_live(&row, self.now) {
            MessageRef { body: &row, ..message }.write(&mut batch);
        }
        Ok(Rows { batch: batch.into(), next: None })
    }

    pub async fn history(self, read: &ReadHistory) -> Result<History, Fault> {
        let table = self.metadata.table(&read.table)?.id;
        let kept_for = self.metadata.queues[&table].settings.history;
        if kept_for == 0 {
            let name = &read.table;
            return Err(Fault::invalid(format!(
                "table `{name}` keeps no history; start one with `geo-bridge table set {name} --history 30d`"
            )));
        }
        let from = read.from.max((self.now.saturating_sub(kept_for), 0));
        let max = (read.max as usize).clamp(1, PAGE_ROWS);
        Ok(self.state.history.read(table, read.key.as_bytes(), from, read.to.min(self.now + 1), max).await)
    }

    pub async fn scan(self, scan: Scan) -> Result<Rows, Fault> {
        check_size("the scan", scan.ranges.len(), limits::RANGES_MAX, "ranges")?;
        let rows = self.state.tables.rows(self.metadata.table(&scan.table)?.id);
        let limit = (scan.max as usize).clamp(1, PAGE_ROWS);
        let mut batch = Vec::new();
        let ranges = table::merged(scan.ranges);
        let next = rows.walk(Walk::Query, &ranges, &scan.from, limit, fill(&mut batch, self.now)).await;
        Ok(Rows { batch: batch.into(), next })
    }

    pub async fn scan_outwards(
        self,
        ScanOutwards { table, centre, from, within, max }: ScanOutwards,
    ) -> Result<Rows, Fault> {
        if !(centre[0].abs() <= 180.0 && centre[1].abs() <= 90.0 && within >= 0.0) {
            return Err(Fault::invalid(format!("{centre:?} and {within} are no point and angle")));
        }
        let rows = self.state.tables.rows(self.metadata.table(&table)?.id);
        let outwards = Outwards::new(centre, from.map(|(index, key)| (index, key.into())), within);
        let mut batch = Vec::new();
        let next = rows.walk_outwards(outwards, (max as usize).clamp(1, PAGE_ROWS), fill(&mut batch, self.now)).await?;
        Ok(Rows { batch: batch.into(), next })
    }
}

/// Takes a key and its row into a page, and says whether that has room for more.
fn fill(batch: &mut Vec<u8>, now: Micros) -> impl FnMut(Bytes, Bytes) -> bool {
    move |key, row| {
        if is_live(&row, now) {
            MessageRef { body: &row, key: Some(key_text(&key)), ..MessageRef::default() }.write(batch);
        }
        batch.len() < PAGE_BYTES
    }
}
