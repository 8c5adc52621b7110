//! One step of a search through a queue: picks what it can by the shard's rows, and the rest by the messages' own bytes.

use std::collections::BTreeSet;

use bytes::Bytes;
use fabriq_protocol::{
    Micros,
    batch::Batch,
    fault::Fault,
    limits::{self, check_size},
    reply::{Messages, Span},
    search::{Bookmark, Filter, Find, Found, Holder, Position, Standing},
};

use super::{
    bodies::{Stretch, join},
    queries::Query,
};
use crate::{
    metadata::Metadata,
    state::{
        State,
        census::{Census, InFlight},
        sighting::{Sighting, Spot},
    },
};

/// A step reads about this much, of so many entries.
const STEP_BYTES: u32 = 2 << 20;
const STEP_MESSAGES: u32 = 8192;
const STEP_ENTRIES: usize = 256;
/// It looks at about this many rows. It begins with a few, since one row may have all the messages that it wants.
const STEP_ROWS: usize = 1024;
const FIRST_ROWS: usize = 8;
/// Looking at this many keys takes about as long as a row.
const KEYS_PER_ROW: usize = 16;

/// Neighbours that pass the filter as far as is known.
struct Match {
    span: Span,
    standing: Standing,
}

pub(super) struct Search {
    find: Find,
    matches: Vec<Match>,
    next: Option<Position>,
    last_entry: u64,
    is_busy: bool,
}

fn passes(filter: &Filter, sighting: &Sighting, now: Micros) -> bool {
    let run = &sighting.run;
    let age = now.saturating_sub(run.stored_at);
    let origin = run.origin.as_deref();
    let has_error = |text: &String| origin.is_some_and(|origin| origin.error.to_lowercase().contains(text));
    filter.state.is_none_or(|state| state == sighting.state())
        && (filter.key.is_none() || run.has_keys())
        && filter.older_than.is_none_or(|limit| age >= limit)
        && filter.newer_than.is_none_or(|limit| age < limit)
        && filter.origin.as_ref().is_none_or(|queue| origin.is_some_and(|origin| origin.queue == *queue))
        && filter.exact_error.as_ref().is_none_or(|text| origin.is_some_and(|origin| origin.error == *text))
        && filter.error.as_ref().is_none_or(has_error)
}

fn standing(sighting: &Sighting, state: &State, metadata: &Metadata) -> Standing {
    match sighting.spot {
        Spot::Leased { lease, granted_at, deadline, .. } => {
            let holder = state.leases.lessee(lease).map(|lessee| Holder {
                key: metadata.key(lessee.key).map(|key| (key.entry.id.clone(), key.entry.name.clone())),
                client: lessee.client.clone(),
            });
            Standing::Leased { since: granted_at, until: deadline, holder }
        }
        Spot::Delayed { due } => Standing::Delayed { until: due },
        Spot::InDelayedBatch { .. } => Standing::Delayed { until: sighting.run.ready_at },
        _ if sighting.state() == Standing::Ready.state() => Standing::Ready,
        _ => Standing::BehindKey,
    }
}

impl Search {
    /// `applied` is the shard's last entry.
    pub async fn begin(mut find: Find, query: Query<'_>, applied: u64, is_busy: bool) -> Result<Self, Fault> {
        let Query { state, metadata, now } = query;
        if find.with_bodies {
            check_size("the page", find.max as usize, limits::PEEK_MAX as usize, "messages")?;
        }
        find.max = find.max.max(1);
        find.filter.error = find.filter.error.map(|text| text.to_lowercase());
        let (id, _) = metadata.queue(&find.queue)?;
        let last_entry = find.from.map_or(applied, |bookmark| bookmark.last_entry.min(applied));
        let mut search = Self { find, matches: Vec::new(), next: None, last_entry, is_busy };
        let Some(queue) = state.queues.inspect(id) else { return Ok(search) };
        let mut census = queue.census();
        let in_flight = census.in_flight(id, &state.leases).await;
        let sightings = match search.find.id {
            Some((entry, offset)) => {
                let of_entry = census.of_entries(entry..=entry, &in_flight).await.into_iter();
                let with_id =
                    |seen: Sighting| seen.run.sequence_of(entry, offset).and_then(|at| seen.within(at..at + 1));
                of_entry.filter_map(with_id).filter(|sighting| passes(&search.find.filter, sighting, now)).collect()
            }
            None => search.list(&mut census, &in_flight, now).await,
        };
        census.end();
        search.take(sightings, state, metadata).await;
        Ok(search)
    }

    /// How many messages one step may take.
    fn room(&self) -> u32 {
        if self.find.filter.needs_content() { STEP_MESSAGES } else { self.find.max }
    }

    /// The next messages that pass the filter as far as their rows tell. It notes where the list goes on after them.
    async fn list(&mut self, census: &mut Census<'_>, in_flight: &InFlight, now: Micros) -> Vec<Sighting> {
        let mut from = self.find.from.map(|bookmark| bookmark.position).unwrap_or_default();
        let mut passed = Vec::new();
        let mut messages = 0;
        let mut rows_seen = 0;
        while from.entry <= self.last_entry {
            if messages >= u64::from(self.room()) || rows_seen >= STEP_ROWS {
                self.next = Some(from);
                break;
            }
            let rows = rows_seen.clamp(FIRST_ROWS, STEP_ROWS / 4);
            let end = census.stretch_end(from.entry, rows, in_flight).await.unwrap_or(u64::MAX).min(self.last_entry);
            for sighting in census.of_entries(from.entry..=end, in_flight).await {
                rows_seen += 1 + usize::from(sighting.run.has_keys()) * sighting.run.count as usize / KEYS_PER_ROW;
                if let Some(unseen) = sighting.not_before(from).filter(|unseen| passes(&self.find.filter, unseen, now))
                {
                    messages += u64::from(unseen.run.count);
                    passed.push(unseen);
                }
            }
            from = Position { entry: end + 1, ..Position::default() };
        }
        passed
    }

    /// Takes as many as one step may read.
    async fn take(&mut self, sightings: Vec<Sighting>, state: &mut State, metadata: &Metadata) {
        let reads = self.needs_bodies();
        let mut room = self.room();
        let mut bytes = 0;
        let mut entries = BTreeSet::new();
        for sighting in sightings {
            let first = sighting.run.sequence;
            let is_full = room == 0 || reads && (bytes >= STEP_BYTES || entries.len() >= STEP_ENTRIES);
            let Some(taken) = sighting.within(first..first + u64::from(room)).filter(|_| !is_full) else {
                self.next = Some(sighting.position());
                break;
            };
            room -= taken.run.count;
            bytes = bytes.saturating_add(taken.run.reply_bytes());
            entries.insert(taken.run.entry);
            let left = sighting.within(taken.run.end()..u64::MAX).map(|left| left.position());
            let standing = standing(&taken, state, metadata);
            let mut span = taken.run.into_span(&mut state.corrections).await;
            span.correction.take_if(|_| !self.find.with_bodies);
            self.matches.push(Match { span, standing });
            if left.is_some() {
                self.next = left;
                break;
            }
        }
    }

    fn needs_bodies(&self) -> bool {
        self.find.with_bodies || self.find.filter.needs_content()
    }

    /// What [`Self::finish`] needs.
    pub fn stretches(&self) -> Vec<Stretch> {
        let spans = self.matches.iter().map(|found| &found.span).filter(|_| self.needs_bodies());
        spans.map(|span| (span.entry, span.offset..span.offset + span.count)).collect()
    }

    pub fn finish(mut self, mut pieces: Vec<Bytes>) -> Found {
        if self.find.filter.needs_content() {
            pieces = self.sift(pieces);
        }
        let batch = if self.find.with_bodies { join(pieces) } else { Bytes::new() };
        let (spans, standings) = self.matches.into_iter().map(|found| (found.span, found.standing)).unzip();
        // A search for an id has no pages.
        let next = self.next.filter(|_| self.find.id.is_none());
        let next = next.map(|position| Bookmark { position, last_entry: self.last_entry });
        Found { messages: Messages { spans, batch }, standings, next, is_busy: self.is_busy }
    }

    /// Keeps the messages whose own bytes pass the filter, and returns those bytes.
    fn sift(&mut self, pieces: Vec<Bytes>) -> Vec<Bytes> {
        let mut kept = Vec::new();
        for (found, piece) in std::mem::take(&mut self.matches).into_iter().zip(pieces) {
            let batch = Batch::parse(piece).expect("it was cut from a batch");
            let looked_at = 0..if batch.has_attributes() { batch.count() } else { 0 };
            for before in looked_at.filter(|&before| self.find.filter.passes_content(&batch.message(before))) {
                let offset = found.span.offset + before;
                let sequence = found.span.sequence + u64::from(before);
                if kept.len() == self.find.max as usize {
                    self.next = Some(Position { entry: found.span.entry, offset, sequence });
                    return kept;
                }
                let span = Span { offset, count: 1, sequence, ..found.span.clone() };
                self.matches.push(Match { span, standing: found.standing.clone() });
                kept.push(batch.bytes().slice(batch.span(before..before + 1)));
            }
        }
        kept
    }
}
