//! Fetch: reads partitions from their offsets, and waits for records if there are too few. It keeps no sessions.

use std::time::Duration;

use bytes::Bytes;
use fabriq_calls::{Caller, Failure, Leaders};
use fabriq_core::packing;
use fabriq_protocol::{
    access::Scope,
    limits::BODY_BYTES_MAX,
    topic::{FetchRecords, Piece, Records},
};
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, sleep, timeout},
};

use super::Request;
use crate::{
    call::{Call, Client, check_epoch, distinct, flatten, regroup},
    cluster::NO_BROKER,
    error::Error,
    wire::{ByTopic, NO_ELEMENTS, NO_THROTTLE, Parsed, Reader, Since, Writer},
};

const ANSWER_BYTES_MAX: usize = 16 << 20;
const WAIT_MAX: Duration = Duration::from_secs(30);
/// Each gives at least one batch, so no more are read for one answer. Clients rotate their partitions.
const PARTITIONS_READ_MAX: usize = 32;
/// How long it lets records gather, when there are some and too few.
const GATHER_FOR: Duration = Duration::from_millis(20);
/// While slow readers hold the memory for answers, others get none with records.
const ROOM_WITHIN: Duration = Duration::from_secs(1);
const NO_SESSION: i32 = 0;

pub struct Fetch {
    wait: Duration,
    bytes_min: usize,
    bytes_max: usize,
    topics: ByTopic<Wanted>,
}

struct Wanted {
    number: i32,
    epoch: Option<i32>,
    offset: i64,
    bytes_max: i32,
}

type Page = Result<Records, Error>;

impl Request for Fetch {
    fn read(from: &mut Reader) -> Parsed<Self> {
        let (_replica, wait, bytes_min, bytes_max, _isolation): (i32, Duration, i32, i32, i8) = from.get()?;
        let _session = from.since::<(i32, i32)>(7)?;
        let topics = from.by_topic(|from| {
            let (number, epoch, offset) = (from.get()?, from.since(9)?, from.get()?);
            let (_last_epoch, _start) = (from.since::<i32>(12)?, from.since::<i64>(5)?);
            Ok(Wanted { number, epoch, offset, bytes_max: from.get()? })
        })?;
        let topics = distinct(topics, |wanted| wanted.number)?;
        let bytes_max = ANSWER_BYTES_MAX.min(bytes_max.max(1) as usize);
        Ok(Self { wait: wait.min(WAIT_MAX), bytes_min: bytes_min.max(0) as usize, bytes_max, topics })
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let client = &*call.client;
        let plans = Vec::from_iter(flatten(&self.topics).map(|(name, wanted)| wanted.plan(name, client)));
        let fetches = Vec::from_iter(plans.iter().flatten().cloned());
        let deadline = Instant::now() + if fetches.len() < plans.len() { Duration::ZERO } else { self.wait };
        let mut pages = loop {
            let mut pages = look(client.caller(), &fetches, deadline).await;
            let is_news =
                |(fetch, page): (&FetchRecords, &Page)| page.as_ref().map_or(true, |page| page.end > fetch.offset);
            let has_news = fetches.iter().zip(&pages).any(is_news);
            let bytes = if has_news { self.fill(client, &fetches, &mut pages, &mut call.room).await } else { 0 };
            let is_enough = bytes >= self.bytes_min.min(self.bytes_max);
            if is_enough || pages.iter().any(Result::is_err) || Instant::now() >= deadline {
                break pages.into_iter();
            }
            call.room = None;
            if has_news || fetches.is_empty() {
                sleep(GATHER_FOR.min(deadline - Instant::now())).await;
            }
        };
        let pages = plans.into_iter().map(|plan| plan.and_then(|_| pages.next().expect("each fetch has a page")));
        let mut bytes = 0;
        out.put((NO_THROTTLE, Since(7, (Error::None, NO_SESSION))));
        out.by_topic(
            regroup(&self.topics, flatten(&self.topics).map(|(_, wanted)| wanted.number).zip(pages)),
            |out, (number, page)| {
                let (start, end) = page.as_ref().map_or((-1, -1), |page| (page.start as i64, page.end as i64));
                out.put((number, Error::of(&page), end, end, Since(5, start), NO_ELEMENTS, Since(11, NO_BROKER)));
                out.put(batches(&page.unwrap_or_default().pieces, &mut bytes, self.bytes_max));
            },
        );
        if let Some(room) = &mut call.room {
            drop(room.split(room.num_permits().saturating_sub(bytes)));
        }
    }
}

impl Wanted {
    fn plan(&self, name: &str, client: &Client) -> Result<FetchRecords, Error> {
        let partition = client.partition(name, self.number, Scope::POP)?;
        check_epoch(self.epoch)?;
        let offset = self.offset.try_into().map_err(|_| Error::OffsetOutOfRange)?;
        let bytes_max = self.bytes_max.max(1) as u32;
        Ok(FetchRecords { partition, offset, max: u32::MAX, bytes_max, wait: None, keeps_compression: true })
    }
}

impl Fetch {
    /// Reads the records of the first partitions that have some, and returns their size.
    async fn fill(
        &self,
        client: &Client,
        fetches: &[FetchRecords],
        pages: &mut [Page],
        room: &mut Option<OwnedSemaphorePermit>,
    ) -> usize {
        let has_records = |at: &usize| pages[*at].as_ref().is_ok_and(|page| page.end > fetches[*at].offset);
        let chosen = Vec::from_iter((0..fetches.len()).filter(has_records).take(PARTITIONS_READ_MAX));
        let share = (self.bytes_max / chosen.len().max(1)).max(1) as u32;
        let reads = Vec::from_iter(
            chosen
                .iter()
                .map(|&at| FetchRecords { bytes_max: share.min(fetches[at].bytes_max), ..fetches[at].clone() }),
        );
        let most = reads.iter().map(|read| read.bytes_max + BODY_BYTES_MAX as u32).sum();
        *room = timeout(ROOM_WITHIN, client.door.fetched_bytes.clone().acquire_many_owned(most))
            .await
            .ok()
            .and_then(Result::ok);
        if room.is_none() {
            return 0;
        }
        for (&at, page) in chosen.iter().zip(client.caller().fetch_now(&reads).await) {
            pages[at] = check_range(client.caller(), &fetches[at], page).await;
        }
        pages.iter().flatten().flat_map(|page| &page.pieces).map(|piece| piece.bytes.len()).sum()
    }
}

/// The bounds of each partition, once one has records or the time is up, and at least every second.
async fn look(caller: &Caller<impl Leaders>, fetches: &[FetchRecords], deadline: Instant) -> Vec<Page> {
    let probes = Vec::from_iter(fetches.iter().map(|fetch| FetchRecords { bytes_max: 0, ..fetch.clone() }));
    let mut pages = Vec::new();
    for (fetch, page) in fetches.iter().zip(caller.fetch(&probes, deadline - Instant::now()).await) {
        pages.push(check_range(caller, fetch, page).await);
    }
    pages
}

/// On being told that it is out of range, a client skips records. So that is said only on a majority's word.
async fn check_range(caller: &Caller<impl Leaders>, fetch: &FetchRecords, page: Result<Records, Failure>) -> Page {
    let refusal = |failure| Error::about_topic(&failure, Error::NotLeaderOrFollower);
    let mut page = page.map_err(refusal)?;
    if fetch.offset > page.end {
        page.end = caller.seek(fetch.partition.clone(), None).await.map_err(refusal)?.0.end;
    }
    (page.start..=page.end).contains(&fetch.offset).then_some(page).ok_or(Error::OffsetOutOfRange)
}

/// As many as fit in the answer, which has `bytes` so far. Its first batch always does.
fn batches(pieces: &[Piece], bytes: &mut usize, bytes_max: usize) -> Bytes {
    let mut batches = Vec::with_capacity(pieces.iter().map(|piece| piece.bytes.len()).sum());
    for piece in pieces {
        let start = batches.len();
        if *bytes + start > 0 && *bytes + start + piece.bytes.len() > bytes_max {
            break;
        }
        if piece.is_packed {
            batches.extend_from_slice(&piece.bytes);
            packing::place(&mut batches[start..], piece.offset);
        } else {
            packing::pack(piece.records(), &mut batches);
        }
    }
    *bytes += batches.len();
    batches.into()
}
