//! Reads a retained topic, alone or in a group.
//!
//! All that a reader knows is where it stands in each partition. So one can be made anew for each request of a client that
//! keeps those positions itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use fabriq_protocol::{
    Micros,
    fault::Code,
    group::{self, Assigned, Assignment, Attend, Author},
    topic::{FetchRecords, Partition, Piece, RecordRef, Records, Retained},
};
use tokio::time::{Instant, sleep};

use crate::{Caller, Failure, Leaders, ahead::Ahead, groups::offsets_in, topics::in_order};

/// Of one round, over all partitions.
const ROUND_BYTES: u32 = 4 << 20;
const ATTEND_EVERY: Duration = Duration::from_millis(500);
const PAUSE_WITHOUT_PARTITION: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Earliest,
    Latest,
    Time(Micros),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Never,
    /// What is the end when the reader opens.
    Now,
    /// Before each partition's first record of this time or later.
    Time(Micros),
}

#[derive(Debug, Clone)]
pub struct Membership {
    pub group: String,
    pub reader: u64,
    pub absence: Micros,
    /// It has never attended, so its positions are its own choice.
    pub is_new: bool,
}

#[derive(Debug, Clone)]
pub struct ReadPlan {
    /// For the partitions that have neither a position nor a stored offset.
    pub from: Start,
    pub to: End,
    pub positions: BTreeMap<u16, u64>,
    /// It reads no other partitions.
    pub only: Option<BTreeSet<u16>>,
    /// It passes over the records with other keys.
    pub key: Option<Vec<u8>>,
    pub membership: Option<Membership>,
    /// Of one read.
    pub max: u32,
    /// It fetches the next records while the last are being worked on.
    pub reads_ahead: bool,
}

/// Cloning it copies no bodies.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub partition: u16,
    pub offset: u64,
    pub time: Micros,
    pub key: Option<Bytes>,
    pub body: Bytes,
    pub headers: Vec<(String, Vec<u8>)>,
}

impl Record {
    fn new(partition: u16, piece: &Piece, RecordRef { offset, time, key, body, headers }: RecordRef) -> Self {
        Self {
            partition,
            offset,
            time,
            key: key.map(|key| piece.bytes.slice_ref(key)),
            body: piece.bytes.slice_ref(body),
            headers: headers.into_iter().map(|(name, value)| (name.to_owned(), value.to_vec())).collect(),
        }
    }
}

type Round = Vec<Result<Records, Failure>>;

pub struct Reader<L> {
    caller: Caller<L>,
    topic: Retained,
    plan: ReadPlan,
    /// The partitions that begin at whatever is their earliest record when they are first read.
    unread: BTreeSet<u16>,
    ends: Option<BTreeMap<u16, u64>>,
    attended_at: Option<Instant>,
    /// Its group owes it partitions.
    is_pending: bool,
    /// Among how many partitions a read is shared: those that had records at the last look.
    busy: usize,
    ahead: Ahead,
}

impl<L: Leaders> Caller<L> {
    /// The offset of a starting point in each of these partitions.
    pub(crate) async fn resolve(
        &self,
        topic: &Retained,
        partitions: Vec<u16>,
        start: Start,
    ) -> Result<BTreeMap<u16, u64>, Failure> {
        let seek = |number| {
            let caller = self.clone();
            let partition = topic.partition(number);
            async move {
                let (bounds, _) =
                    caller.seek(partition, if let Start::Time(time) = start { Some(time) } else { None }).await?;
                Ok((number, if start == Start::Earliest { bounds.start } else { bounds.found }))
            }
        };
        in_order(partitions.into_iter().map(seek)).await.into_iter().collect()
    }

    /// Refuses an offset that its partition has not reached.
    pub async fn check_reached(&self, topic: &Retained, offsets: &BTreeMap<u16, u64>) -> Result<(), Failure> {
        check_partitions(topic, offsets.keys())?;
        let ends = self.resolve(topic, offsets.keys().copied().collect(), Start::Latest).await?;
        let past = offsets.iter().find(|(number, offset)| **offset > ends[number]);
        past.map_or(Ok(()), |(&number, &offset)| Err(past_the_end(&topic.name, number, offset, ends[&number])))
    }
}

fn check_partitions<'a>(topic: &Retained, mut numbers: impl Iterator<Item = &'a u16>) -> Result<(), Failure> {
    let missing = |number| Failure::new(Code::NOT_FOUND, format!("topic `{}` has no partition {number}", topic.name));
    numbers.find(|number| **number >= topic.layout.partitions).map_or(Ok(()), |number| Err(missing(number)))
}

fn past_the_end(topic: &str, partition: u16, offset: u64, end: u64) -> Failure {
    let detail = format!("offset {offset} of partition {partition} of `{topic}` is past its end, which is {end}");
    Failure::new(Code::OUT_OF_RANGE, detail)
}

impl<L: Leaders> Reader<L> {
    pub async fn open(caller: Caller<L>, topic: Retained, plan: ReadPlan) -> Result<Self, Failure> {
        let all = 0..topic.layout.partitions;
        check_partitions(&topic, plan.positions.keys().chain(plan.only.iter().flatten()))?;
        if let Some(Membership { group, .. }) = &plan.membership {
            group::check_name(group)?;
            if plan.only.is_some() || plan.key.is_some() {
                return Err(Failure::new(
                    Code::INVALID,
                    "a group reads all partitions and keys, and shares them out itself",
                ));
            }
        }
        let numbers: Vec<u16> =
            all.filter(|number| plan.only.as_ref().is_none_or(|only| only.contains(number))).collect();
        let ends = match plan.to {
            End::Never => None,
            End::Now => Some(caller.resolve(&topic, numbers.clone(), Start::Latest).await?),
            End::Time(time) => Some(caller.resolve(&topic, numbers.clone(), Start::Time(time)).await?),
        };
        let from = plan.from;
        let mut reader = Self {
            caller,
            topic,
            plan,
            unread: BTreeSet::new(),
            ends,
            attended_at: None,
            is_pending: false,
            busy: usize::MAX,
            ahead: Ahead::default(),
        };
        if reader.plan.membership.is_some() {
            reader.attend().await?;
        } else {
            reader.plan.positions.retain(|number, _| numbers.contains(number));
            let missing = numbers.iter().copied().filter(|number| !reader.plan.positions.contains_key(number));
            reader.begin(missing.collect(), from).await?;
        }
        // No fetch will tell of these.
        let is_beyond = |number, offset| numbers.contains(&number) && offset >= reader.end_of(number).saturating_add(1);
        let beyond = reader.plan.positions.iter().filter(|&(&number, &offset)| is_beyond(number, offset));
        let beyond = beyond.map(|(&number, &offset)| (number, offset)).collect();
        reader.caller.check_reached(&reader.topic, &beyond).await?;
        Ok(reader)
    }

    async fn begin(&mut self, partitions: Vec<u16>, from: Start) -> Result<(), Failure> {
        self.plan.positions.extend(self.caller.resolve(&self.topic, partitions.clone(), from).await?);
        if from == Start::Earliest {
            self.unread.extend(partitions);
        }
        Ok(())
    }

    /// The offset that it reads next in each of its partitions.
    pub fn positions(&self) -> &BTreeMap<u16, u64> {
        &self.plan.positions
    }

    /// Whether it has an end, and has reached it.
    pub fn is_at_end(&self) -> bool {
        self.ends.is_some() && !self.is_pending && self.fetches().is_empty()
    }

    async fn ask_group(
        &self,
        &Membership { ref group, reader, absence, is_new }: &Membership,
    ) -> Result<Assignment, Failure> {
        let holding =
            self.plan.positions.iter().filter(|_| !is_new).map(|(&number, &offset)| (number, offset)).collect();
        let attend = Attend { group: group.clone(), topic: self.topic.name.clone(), reader, holding, absence };
        self.caller.read(group::shard_of(group, self.caller.leaders().shards()), attend.into()).await
    }

    /// Stores where a new group begins in all partitions, since its other readers must begin there too.
    async fn found_group(&self, membership: &Membership) -> Result<(), Failure> {
        let starts =
            self.caller.resolve(&self.topic, (0..self.topic.layout.partitions).collect(), self.plan.from).await?;
        self.caller.commit(&membership.group, Author::Founder, offsets_in(&self.topic.name, starts)).await
    }

    async fn attend(&mut self) -> Result<(), Failure> {
        let is_due = self.is_pending || self.attended_at.is_none_or(|at| at.elapsed() >= ATTEND_EVERY);
        let Some(membership) = self.plan.membership.as_ref().filter(|_| is_due) else { return Ok(()) };
        let mut assignment = self.ask_group(membership).await?;
        if !assignment.has_begun && self.plan.from != Start::Earliest {
            self.found_group(membership).await?;
            assignment = self.ask_group(membership).await?;
        }
        let Assignment { partitions, is_pending, has_missed_reset, .. } = assignment;
        let mut positions = BTreeMap::new();
        let mut fresh = Vec::new();
        for Assigned { partition, stored, is_kept } in partitions {
            let own = self.plan.positions.get(&partition).copied().filter(|_| !has_missed_reset);
            match own.filter(|_| is_kept).or(stored).or(own) {
                Some(offset) => drop(positions.insert(partition, offset)),
                None => fresh.push(partition),
            }
        }
        self.unread.retain(|number| positions.get(number) == self.plan.positions.get(number));
        self.plan.positions = positions;
        self.begin(fresh, Start::Earliest).await?;
        self.plan.membership.iter_mut().for_each(|membership| membership.is_new = false);
        self.is_pending = is_pending;
        self.attended_at = Some(Instant::now());
        Ok(())
    }

    fn end_of(&self, partition: u16) -> u64 {
        self.ends.as_ref().map_or(u64::MAX, |ends| ends.get(&partition).copied().unwrap_or(0))
    }

    fn fetches(&self) -> Vec<FetchRecords> {
        let open = self.plan.positions.iter().filter(|&(&number, &offset)| offset < self.end_of(number));
        let count = open.clone().count().max(1);
        let bytes_max = ROUND_BYTES / count as u32;
        let max = if self.plan.key.is_some() { u32::MAX } else { self.plan.max.div_ceil(count.min(self.busy) as u32) };
        let fetch = |(&number, &offset)| FetchRecords {
            partition: self.topic.partition(number),
            offset,
            max,
            bytes_max,
            wait: None,
            keeps_compression: false,
        };
        open.map(fetch).collect()
    }

    /// The next records, each partition's in order. None come only if there were none for that long, if it is at its end, or
    /// if those that it looked at had other keys. Cancel safe.
    pub async fn read(&mut self, wait: Duration) -> Result<Vec<Record>, Failure> {
        let began = Instant::now();
        let deadline = self.caller.leaders().deadline();
        loop {
            self.attend().await?;
            let left = wait.saturating_sub(began.elapsed());
            let all = self.fetches();
            let count = all.len();
            let mut ahead = self.ahead.take().await;
            ahead.retain(|(fetch, _)| self.plan.positions.get(&fetch.partition.number) == Some(&fetch.offset));
            let is_confirmed = ahead.is_empty();
            let (fetches, round): (Vec<_>, Round) = if is_confirmed {
                let round = self.caller.fetch(&all, left).await;
                (all, round)
            } else {
                ahead.into_iter().unzip()
            };
            if fetches.len() == count && self.share_anew(&fetches, &round) {
                continue;
            }
            let before = self.plan.positions.clone();
            let (records, trouble) = self.take(&fetches, round)?;
            let has_moved = before != self.plan.positions;
            if !records.is_empty() || self.is_at_end() || has_moved && self.plan.key.is_some() {
                if self.plan.reads_ahead {
                    self.ahead.ask(&self.caller, self.fetches());
                }
                return Ok(records);
            }
            let is_over = is_confirmed && !has_moved && began.elapsed() >= wait;
            let is_out_of_time = self.caller.leaders().now() >= deadline;
            match trouble {
                Some(failure) if is_out_of_time && (is_over || self.ends.is_some()) => return Err(failure),
                None if is_over => return Ok(records),
                _ if fetches.is_empty() => sleep(PAUSE_WITHOUT_PARTITION.min(left)).await,
                _ => {}
            }
        }
    }

    /// Returns whether the round is better asked for again, since fewer partitions have records than it was shared among.
    fn share_anew(&mut self, fetches: &[FetchRecords], round: &Round) -> bool {
        let answers = fetches.iter().zip(round).filter_map(|(fetch, page)| Some((fetch, page.as_ref().ok()?)));
        let waiting = answers.map(|(fetch, page)| (page.end.saturating_sub(fetch.offset), u64::from(fetch.max)));
        let busy = waiting.clone().filter(|(records, _)| *records > 0).count();
        let is_cut_short = waiting.clone().any(|(records, max)| records > max);
        let was_busy = std::mem::replace(&mut self.busy, if busy == 0 { usize::MAX } else { busy });
        is_cut_short && busy < was_busy.min(fetches.len())
    }

    /// Moves past the records of a round, and returns them with why some partition did not answer.
    fn take(&mut self, fetches: &[FetchRecords], round: Round) -> Result<(Vec<Record>, Option<Failure>), Failure> {
        let mut trouble = None;
        let mut pages = Vec::new();
        for (fetch, result) in fetches.iter().zip(round) {
            match result {
                Ok(page) => pages.push(self.check_range(fetch, &page).map(|()| (fetch.partition.number, page))?),
                Err(failure) if failure.is_unavailable() => trouble = Some(failure),
                Err(failure) => return Err(failure),
            }
        }
        // The oldest go first, so that a small `max` starves no partition.
        pages.sort_by_key(|(_, page)| page.pieces.first().map(|piece| piece.stored_at));
        let mut records = Vec::new();
        let mut pages_left = pages.iter().filter(|(_, page)| !page.pieces.is_empty()).count();
        for (number, page) in &pages {
            self.note_partitions(page.partitions);
            let end = self.end_of(*number);
            let position = self.plan.positions.get_mut(number).expect("it was fetched from there");
            if page.start <= *position {
                self.unread.remove(number);
            }
            *position = page.start.max(*position);
            if page.pieces.is_empty() {
                continue;
            }
            let full = records.len() + (self.plan.max as usize - records.len()).div_ceil(pages_left);
            pages_left -= 1;
            'page: for piece in &page.pieces {
                for record in piece.records().skip(position.saturating_sub(piece.offset) as usize) {
                    if record.offset >= end || records.len() >= full {
                        break 'page;
                    }
                    *position = record.offset + 1;
                    if self.plan.key.is_none() || self.plan.key.as_deref() == record.key {
                        records.push(Record::new(*number, piece, record));
                    }
                }
            }
        }
        Ok((records, trouble))
    }

    fn check_range(
        &self,
        FetchRecords { partition, offset, .. }: &FetchRecords,
        page: &Records,
    ) -> Result<(), Failure> {
        let Partition { name, number, .. } = partition;
        if *offset > page.end {
            return Err(past_the_end(name, *number, *offset, page.end));
        }
        if *offset >= page.start || self.unread.contains(number) {
            return Ok(());
        }
        let advice = self.plan.membership.as_ref().map_or("read on from there", |_| "go on with `fabriq group reset`");
        let place = format!("offset {offset} of partition {number} of `{name}`");
        let detail =
            format!("retention has overtaken the reader at {place}, which now begins at {}; {advice}", page.start);
        Err(Failure::new(Code::OUT_OF_RANGE, detail))
    }

    /// A reader of the whole topic takes up the partitions that are added.
    fn note_partitions(&mut self, partitions: u16) {
        let added = self.topic.layout.partitions..partitions;
        self.topic.layout.partitions = added.start.max(partitions);
        if self.plan.only.is_none() && self.plan.membership.is_none() {
            self.plan.positions.extend(added.clone().map(|number| (number, 0)));
            self.unread.extend(added);
        }
    }

    /// Stores these offsets as its group's.
    pub async fn commit(&self, offsets: impl IntoIterator<Item = (u16, u64)>) -> Result<(), Failure> {
        let not_in_group = || Failure::new(Code::INVALID, "only a reader in a group can commit");
        let membership = self.plan.membership.as_ref().ok_or_else(not_in_group)?;
        self.caller.commit_as(membership, &self.topic.name, offsets).await
    }

    /// Gives its partitions to the group's other readers now.
    pub async fn leave(&self) -> Result<(), Failure> {
        let Some(membership) = &self.plan.membership else { return Ok(()) };
        self.caller.leave_group(membership, &self.topic.name).await
    }
}

impl<L: Leaders> Caller<L> {
    pub async fn commit_as(
        &self,
        membership: &Membership,
        topic: &str,
        offsets: impl IntoIterator<Item = (u16, u64)>,
    ) -> Result<(), Failure> {
        let offsets = offsets_in(topic, offsets);
        if offsets.is_empty() {
            return Ok(());
        }
        self.commit(&membership.group, Author::Reader(membership.reader), offsets).await
    }

    pub async fn leave_group(&self, Membership { group, reader, .. }: &Membership, topic: &str) -> Result<(), Failure> {
        group::check_name(group)?;
        let attend =
            Attend { group: group.clone(), topic: topic.to_owned(), reader: *reader, holding: Vec::new(), absence: 0 };
        self.read::<Assignment>(group::shard_of(group, self.leaders().shards()), attend.into()).await.map(drop)
    }
}
