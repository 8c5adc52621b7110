//! Finds a queue's messages without leasing them, one shard after another.

use std::{cmp::Reverse, collections::BTreeMap, fmt, str::FromStr, time::Duration};

use fabriq_protocol::{
    GroupId,
    fault::{Code, Fault},
    limits,
    page::{MessageId, Page, PagedMessage},
    reply::Origin,
    search::{Bookmark, Filter, Find, Found, Position, Standing},
};
use tokio::time::{Instant, sleep};

use crate::{Caller, Failure, Leaders};

/// A step takes a node a few milliseconds, so this leaves nine tenths of it to its other work.
const BUSY_PAUSE: Duration = Duration::from_millis(40);
/// A page ends after this long, or with this much, so that a filter that finds little still answers soon.
const PAGE_WITHIN: Duration = Duration::from_secs(2);
const PAGE_BYTES: usize = 8 << 20;
const ERROR_GROUPS_MAX: usize = 10_000;

/// Where a list goes on. As text it is safe in a URL.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Cursor {
    shard: GroupId,
    bookmark: Option<Bookmark>,
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:x}", self.shard)?;
        let Some(Bookmark { position, last_entry }) = self.bookmark else { return Ok(()) };
        write!(formatter, ".{:x}.{:x}.{:x}.{last_entry:x}", position.entry, position.offset, position.sequence)
    }
}

impl FromStr for Cursor {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self, Fault> {
        let invalid = || Fault::invalid("the cursor is not the `next` of a page");
        let words: Result<Vec<u64>, _> = text.split('.').map(|word| u64::from_str_radix(word, 16)).collect();
        let (shard, bookmark) = match words.map_err(|_| invalid())?[..] {
            [shard] => (shard, None),
            [shard, entry, offset, sequence, last_entry] => {
                let position = Position { entry, offset: offset.try_into().map_err(|_| invalid())?, sequence };
                (shard, Some(Bookmark { position, last_entry }))
            }
            _ => return Err(invalid()),
        };
        Ok(Self { shard: shard.try_into().map_err(|_| invalid())?, bookmark })
    }
}

#[derive(Clone)]
pub struct Sighted {
    pub message: PagedMessage,
    pub standing: Standing,
}

/// The dead letters from one queue with one error.
pub struct ErrorGroup {
    /// Its `died_at` is that of the latest.
    pub origin: Origin,
    pub count: u64,
}

#[derive(Default)]
pub struct ErrorGroups {
    /// The largest first.
    pub groups: Vec<ErrorGroup>,
    /// The messages that are no dead letters, or whose errors are too many to tell apart.
    pub others: u64,
}

/// A search of one shard.
pub(crate) struct ShardSearch<'a, L> {
    caller: &'a Caller<L>,
    shard: GroupId,
    /// `None` once it has ended.
    find: Option<Find>,
    must_pause: bool,
}

impl<'a, L: Leaders> ShardSearch<'a, L> {
    pub fn new(caller: &'a Caller<L>, shard: GroupId, find: Find) -> Self {
        Self { caller, shard, find: Some(find), must_pause: false }
    }

    pub async fn next(&mut self) -> Result<Option<Found>, Failure> {
        let Some(find) = self.find.take() else { return Ok(None) };
        if self.must_pause {
            sleep(BUSY_PAUSE).await;
        }
        let found: Found = self.caller.read(self.shard, find.clone().into()).await?;
        if found.standings.len() != found.messages.spans.len() {
            return Err(Failure::new(Code::UNEXPECTED, "the node's reply miscounts its messages"));
        }
        self.find = found.next.map(|next| Find { from: Some(next), ..find });
        self.must_pause = found.is_busy;
        Ok(Some(found))
    }
}

/// A request for all that passes a filter, without bodies.
pub(crate) fn find(queue: &str, filter: &Filter) -> Result<Find, Failure> {
    limits::check_name(queue)?;
    Ok(Find {
        queue: queue.to_owned(),
        filter: Box::new(filter.clone()),
        id: None,
        from: None,
        max: u32::MAX,
        with_bodies: false,
    })
}

pub(crate) fn no_message(queue: &str, id: MessageId) -> Failure {
    Failure::new(
        Code::NOT_FOUND,
        format!("queue `{queue}` has no message {id}; it may be finished, or in another queue"),
    )
}

fn sighted(shard: GroupId, Found { messages, standings, .. }: Found) -> Result<Vec<Sighted>, Failure> {
    let counts: Vec<usize> = messages.spans.iter().map(|span| span.count as usize).collect();
    let standings =
        standings.into_iter().zip(counts).flat_map(|(standing, count)| std::iter::repeat_n(standing, count));
    let messages = Page::new(shard, messages)?.messages();
    Ok(messages.zip(standings).map(|(message, standing)| Sighted { message, standing }).collect())
}

impl<L: Leaders> Caller<L> {
    /// Asks for one id. It finds nothing, or the one message, or rarely several with that id.
    pub(crate) async fn find_id(&self, find: Find, id: MessageId) -> Result<Found, Failure> {
        let shard = if id.shard < self.leaders().shards() { id.shard } else { 0 };
        // No entry has the index zero, and the queue and the rights are checked all the same.
        let entry = if shard == id.shard { id.entry } else { 0 };
        let mut search = ShardSearch::new(self, shard, Find { id: Some((entry, id.offset)), ..find });
        Ok(search.next().await?.expect("a search has a first step"))
    }

    pub async fn get_message(&self, queue: &str, id: MessageId) -> Result<Sighted, Failure> {
        let found = self.find_id(Find { max: 1, with_bodies: true, ..find(queue, &Filter::default())? }, id).await?;
        sighted(id.shard, found)?.pop().ok_or_else(|| no_message(queue, id))
    }

    /// Up to `max` messages that pass a filter, the oldest of them first. Only a page without a cursor is the last.
    pub async fn list_messages(
        &self,
        queue: &str,
        filter: &Filter,
        mut cursor: Cursor,
        max: u32,
    ) -> Result<(Vec<Sighted>, Option<Cursor>), Failure> {
        limits::check_size("the page", max as usize, limits::PEEK_MAX as usize, "messages")?;
        let shards = filter.shards(self.leaders().shards());
        cursor.shard = cursor.shard.max(shards.start);
        let began = Instant::now();
        let mut page: Vec<Sighted> = Vec::new();
        let mut bytes = 0;
        while cursor.shard < shards.end {
            let room = max.max(1).saturating_sub(page.len() as u32);
            if room == 0 || bytes >= PAGE_BYTES || began.elapsed() >= PAGE_WITHIN {
                break;
            }
            let find = Find { from: cursor.bookmark, max: room, with_bodies: true, ..find(queue, filter)? };
            let found = ShardSearch::new(self, cursor.shard, find).next().await?.expect("a search has a first step");
            let shard = cursor.shard;
            cursor = Cursor { shard: if found.next.is_some() { shard } else { shard + 1 }, bookmark: found.next };
            let must_pause = found.is_busy && found.next.is_some();
            bytes += found.messages.batch.len();
            page.extend(sighted(shard, found)?);
            if must_pause {
                sleep(BUSY_PAUSE).await;
            }
        }
        page.sort_by_cached_key(|Sighted { message, .. }| (message.span().stored_at, message.id()));
        Ok((page, Some(cursor).filter(|cursor| cursor.shard < shards.end)))
    }

    /// Counts all of a queue's messages by where they died, and of what. It reads no body.
    pub async fn group_errors(&self, queue: &str) -> Result<ErrorGroups, Failure> {
        let mut groups = BTreeMap::<(String, String), ErrorGroup>::new();
        let mut others = 0;
        for shard in 0..self.leaders().shards() {
            let mut search = ShardSearch::new(self, shard, find(queue, &Filter::default())?);
            while let Some(found) = search.next().await? {
                for span in found.messages.spans {
                    let named = span.origin.map(|origin| ((origin.queue.clone(), origin.error.clone()), *origin));
                    let has_room = |(name, _): &(_, _)| groups.len() < ERROR_GROUPS_MAX || groups.contains_key(name);
                    let Some((name, origin)) = named.filter(has_room) else {
                        others += u64::from(span.count);
                        continue;
                    };
                    let died_at = origin.died_at;
                    let group = groups.entry(name).or_insert(ErrorGroup { origin, count: 0 });
                    group.count += u64::from(span.count);
                    group.origin.died_at = group.origin.died_at.max(died_at);
                }
            }
        }
        let mut groups: Vec<ErrorGroup> = groups.into_values().collect();
        groups.sort_by_key(|group| Reverse(group.count));
        Ok(ErrorGroups { groups, others })
    }
}
