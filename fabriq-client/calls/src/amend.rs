//! Changes messages that nobody has leased for it: one by its id, or all of a selection.
//!
//! Each change first finds its messages, and then names them to their shard, which passes over those that have gone.

use std::collections::BTreeMap;

use fabriq_protocol::{
    GroupId,
    fault::Code,
    page::MessageId,
    reply::{Opened, Pushed},
    request::Open,
    search::{Amend, Amendment, Filter, Found, MessageState, PICKED_MESSAGES_MAX, PICKS_MAX, Pick, Standing},
};

use crate::{
    Caller, Failure, Leaders,
    search::{ShardSearch, find, no_message},
};

/// A search stops at this many picks, and begins again once they are changed. That bounds its memory.
const HELD_PICKS_MAX: usize = 1 << 20;

/// Some messages of a queue.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// Unless `None`, only messages with these ids.
    pub ids: Option<Vec<MessageId>>,
    pub filter: Filter,
    pub limit: Option<u64>,
}

impl Selection {
    /// Whether it has all of a key's messages or none.
    fn has_whole_keys(&self) -> bool {
        self.ids.is_none() && Filter { key: None, ..self.filter.clone() } == Filter::default()
    }
}

/// What to do with a selection.
#[derive(Debug, Clone, PartialEq)]
pub enum Bulk {
    Delete,
    Move(String),
    /// Sends each dead letter to where it came from.
    Redrive,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct BulkCounts {
    pub changed: u64,
    /// Those that were selected, and could not be changed.
    pub skipped: u64,
}

/// A producer session on one shard, for changes to one queue.
struct Amender<'a, L> {
    caller: &'a Caller<L>,
    queue: &'a str,
    shard: GroupId,
    includes_leased: bool,
    session: Option<u64>,
    sequence: u64,
}

impl<'a, L: Leaders> Amender<'a, L> {
    fn new(caller: &'a Caller<L>, queue: &'a str, shard: GroupId, includes_leased: bool) -> Self {
        Self { caller, queue, shard, includes_leased, session: None, sequence: 0 }
    }

    fn request(&self, amendment: &Amendment, picks: &[Pick]) -> Amend {
        Amend {
            session: self.session.unwrap_or(0),
            sequence: self.sequence,
            queue: self.queue.to_owned(),
            amendment: amendment.clone(),
            includes_leased: self.includes_leased,
            picks: picks.to_vec(),
        }
    }

    /// Fails as the change itself would, for want of a right or a queue.
    async fn check(&self, amendment: &Amendment) -> Result<(), Failure> {
        self.caller.read::<Pushed>(self.shard, self.request(amendment, &[]).into()).await.map(drop)
    }

    /// Returns how many messages it has changed.
    async fn amend(&mut self, amendment: &Amendment, picks: &[Pick]) -> Result<u32, Failure> {
        if self.session.is_none() {
            self.session = Some(self.caller.read::<Opened>(self.shard, Open.into()).await?.session);
        }
        self.sequence += 1;
        let amend = self.request(amendment, picks);
        let deadline = self.caller.leaders().deadline();
        Ok(self.caller.call::<Pushed>(self.shard, deadline, |_| amend.clone().into()).await?.accepted)
    }
}

/// Messages in the order of their ids.
#[derive(Default)]
struct Picks {
    heads: Vec<Pick>,
    behind_key: Vec<Pick>,
}

impl Picks {
    fn add(&mut self, pick: Pick, state: MessageState) {
        let picks = if state == MessageState::BehindKey { &mut self.behind_key } else { &mut self.heads };
        if !picks.last_mut().is_some_and(|last| last.absorb(pick)) {
            picks.push(pick);
        }
    }

    fn len(&self) -> usize {
        self.heads.len() + self.behind_key.len()
    }

    /// Each key's in the order of its queue. That is not the order of their ids if one was moved there.
    fn in_key_order(&self) -> Vec<Pick> {
        let sorted = |picks: &Vec<Pick>| {
            let mut picks = picks.clone();
            picks.sort_unstable_by_key(|pick| pick.sequence);
            picks
        };
        [sorted(&self.heads), sorted(&self.behind_key)].concat()
    }
}

/// The first picks that fit in one request.
fn take_request<'a>(picks: &mut &'a [Pick]) -> &'a [Pick] {
    let mut messages = 0;
    let fits = |pick: &&Pick| {
        messages += pick.count;
        messages <= PICKED_MESSAGES_MAX
    };
    let count = picks.iter().take(PICKS_MAX).take_while(fits).count().max(1);
    picks.split_off(..count).unwrap_or_default()
}

/// Why a message that stands so cannot be changed in this way.
fn conflict(id: MessageId, amendment: &Amendment, standing: &Standing) -> Option<Failure> {
    let detail = match (amendment, standing.state() == MessageState::Leased) {
        (Amendment::Release, false) => format!("message {id} is not leased; to make it ready now, reschedule it"),
        (Amendment::Reschedule { .. } | Amendment::Correct(_), true) => {
            format!("message {id} is leased, so its consumer may be at work on it; release it first")
        }
        _ => return None,
    };
    Some(Failure::new(Code::CONFLICT, detail))
}

/// Works through a selection.
struct BulkRun<'a, L> {
    caller: &'a Caller<L>,
    queue: &'a str,
    bulk: &'a Bulk,
    selection: &'a Selection,
    is_dry_run: bool,
    includes_leased: bool,
    /// The search of this shard has passed over a leased message.
    has_left_leased: bool,
    /// How many more may be picked.
    room: u64,
    /// Whether the letters from each queue can go back.
    origins: BTreeMap<String, bool>,
    /// Of the shard that is being searched, by the queue that they go to.
    picks: BTreeMap<Option<String>, Picks>,
    counts: BulkCounts,
}

impl<L: Leaders> BulkRun<'_, L> {
    fn amendment(&self, origin: Option<&str>) -> Amendment {
        // The letters of several origins go in turns, so one may well be behind a letter that is about to go.
        let in_key_order = self.selection.has_whole_keys() && (self.picks.len() <= 1 || self.has_left_leased);
        match (self.bulk, origin) {
            (Bulk::Move(to), _) => Amendment::Move { to: to.clone(), is_redrive: false, in_key_order },
            (Bulk::Redrive, Some(origin)) => Amendment::Move { to: origin.to_owned(), is_redrive: true, in_key_order },
            _ => Amendment::Delete,
        }
    }

    async fn check(&self, origin: Option<&str>) -> Result<(), Failure> {
        Amender::new(self.caller, self.queue, 0, false).check(&self.amendment(origin)).await
    }

    async fn can_return_to(&mut self, origin: &str) -> Result<bool, Failure> {
        if !self.origins.contains_key(origin) {
            let is_open = match self.check(Some(origin)).await {
                Err(failure) if failure.is_unavailable() => return Err(failure),
                checked => checked.is_ok(),
            };
            self.origins.insert(origin.to_owned(), is_open);
        }
        Ok(self.origins[origin])
    }

    async fn take(&mut self, found: Found) -> Result<(), Failure> {
        for (span, standing) in found.messages.spans.iter().zip(found.standings) {
            if self.room == 0 {
                break;
            }
            let is_redrive = *self.bulk == Bulk::Redrive;
            let origin = span.origin.as_ref().filter(|_| is_redrive).map(|origin| origin.queue.clone());
            let has_way = match &origin {
                Some(origin) => self.can_return_to(origin).await?,
                None => !is_redrive,
            };
            let stays_leased = standing.state() == MessageState::Leased && !self.includes_leased;
            self.has_left_leased |= stays_leased;
            if !has_way || stays_leased {
                self.counts.skipped += u64::from(span.count);
                continue;
            }
            let count = self.room.min(span.count.into());
            self.room -= count;
            if self.is_dry_run {
                self.counts.changed += count;
                continue;
            }
            self.picks.entry(origin).or_default().add(Pick { count: count as u32, ..span.into() }, standing.state());
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.picks.values().map(Picks::len).sum::<usize>() >= HELD_PICKS_MAX
    }

    /// A shard is searched to its end first, so that each key's messages can be changed in their order.
    async fn search(&mut self, shard: GroupId) -> Result<(), Failure> {
        let find = find(self.queue, &self.selection.filter)?;
        self.has_left_leased = false;
        let Some(ids) = &self.selection.ids else {
            let mut search = ShardSearch::new(self.caller, shard, find);
            while self.room > 0
                && !self.is_full()
                && let Some(found) = search.next().await?
            {
                self.take(found).await?;
            }
            return Ok(());
        };
        let mut ids: Vec<MessageId> = ids.iter().copied().filter(|id| id.shard == shard).collect();
        ids.sort_unstable();
        ids.dedup();
        for id in ids {
            self.take(self.caller.find_id(find.clone(), id).await?).await?;
        }
        Ok(())
    }

    async fn change(&mut self, shard: GroupId, progress: &mut impl FnMut(u64)) -> Result<(), Failure> {
        let mut amender = Amender::new(self.caller, self.queue, shard, self.includes_leased);
        for (origin, picks) in &self.picks {
            let amendment = self.amendment(origin.as_deref());
            let picks = picks.in_key_order();
            let mut left = &picks[..];
            while !left.is_empty() {
                let picks = take_request(&mut left);
                let picked: u32 = picks.iter().map(|pick| pick.count).sum();
                let changed = amender.amend(&amendment, picks).await?;
                self.counts.changed += u64::from(changed);
                self.counts.skipped += u64::from(picked.saturating_sub(changed));
                progress(self.counts.changed);
            }
        }
        self.picks.clear();
        Ok(())
    }

    async fn work_through(&mut self, shard: GroupId, progress: &mut impl FnMut(u64)) -> Result<(), Failure> {
        loop {
            let before = self.counts;
            self.search(shard).await?;
            let has_more = self.is_full();
            self.change(shard, progress).await?;
            progress(self.counts.changed);
            if !has_more || self.counts.changed == before.changed {
                return Ok(());
            }
            // The next search meets them again.
            self.counts.skipped = before.skipped;
        }
    }
}

impl<L: Leaders> Caller<L> {
    /// Changes the message with this id. If an ack gets there first, it is not found.
    pub async fn amend_message(&self, queue: &str, id: MessageId, amendment: Amendment) -> Result<(), Failure> {
        let deadline = self.leaders().deadline();
        let mut amender = Amender::new(self, queue, id.shard, true);
        while self.leaders().now() < deadline {
            let found = self.find_id(find(queue, &Filter::default())?, id).await?;
            let mut refusal = no_message(queue, id);
            let mut picks = Vec::new();
            for (span, standing) in found.messages.spans.iter().zip(&found.standings) {
                match conflict(id, &amendment, standing) {
                    Some(conflict) => refusal = conflict,
                    None => picks.push(Pick::from(span)),
                }
            }
            if picks.is_empty() {
                Amender::new(self, queue, 0, true).check(&amendment).await?;
                return Err(refusal);
            }
            let mut changed = 0;
            for pick in picks {
                changed += amender.amend(&amendment, &[pick]).await?;
            }
            if changed > 0 {
                return Ok(());
            }
        }
        Err(Failure::unavailable(format!("message {id} kept changing its state; pause the queue, and try again")))
    }

    /// Changes the selected messages, or with `is_dry_run` only counts them. `progress` is told the count so far.
    pub async fn amend_selection(
        &self,
        queue: &str,
        selection: &Selection,
        bulk: &Bulk,
        is_dry_run: bool,
        mut progress: impl FnMut(u64),
    ) -> Result<BulkCounts, Failure> {
        let mut run = BulkRun {
            caller: self,
            queue,
            bulk,
            selection,
            is_dry_run,
            has_left_leased: false,
            includes_leased: selection.filter.state == Some(MessageState::Leased),
            room: selection.limit.unwrap_or(u64::MAX),
            origins: BTreeMap::new(),
            picks: BTreeMap::new(),
            counts: BulkCounts::default(),
        };
        find(queue, &selection.filter)?;
        // Most likely a variable that was never set.
        if selection.filter.error.as_ref().is_some_and(String::is_empty) {
            return Err(Failure::new(Code::INVALID, "an empty `error` would select every dead letter; leave it out"));
        }
        run.check(None).await?;
        for shard in selection.filter.shards(self.leaders().shards()) {
            if let Err(mut failure) = run.work_through(shard, &mut progress).await {
                if let changed @ 1.. = run.counts.changed * u64::from(!is_dry_run) {
                    failure.fault.detail += &format!("; {changed} messages were changed before that");
                    failure.is_outcome_unknown |= failure.is_unavailable();
                }
                return Err(failure);
            }
        }
        Ok(run.counts)
    }
}
