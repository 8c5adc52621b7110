//! One step of a search through a queue: picks what it can by the shard's rows, and the rest by the messages' own bytes.

use std::collections::BTreeSet;

use bytes::Bytes;
use fabriq_protocol::{
    Micros,
    batch::Batch,
    fault::Fault,
    limits::{self, check_size},
    reply::{Messages, Span},
    search::{Bookmark, Filter, Find, Found, Holder, Standing},
};

use super::bodies::{Stretch, join};
use crate::{
    metadata::Metadata,
    state::{
        State,
        sighting::{Position, Sighting, Spot},
    },
};

/// A step reads about this much, of so many entries.
const STEP_BYTES: u32 = 2 << 20;
const STEP_MESSAGES: u32 = 8192;
const STEP_ENTRIES: usize = 256;

/// Neighbours that pass the filter as far as is known.
struct Match {
    /// That of the first.
    position: Position,
    span: Span,
    standing: Standing,
}

impl Match {
    fn position_at(&self, before: u32) -> Position {
        let [section, major, minor, sequence] = self.position;
        [section, major, minor, sequence + u64::from(before)]
    }
}

pub(super) struct Search {
    find: Find,
    matches: Vec<Match>,
    next: Option<Position>,
    sequence_end: u64,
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
    /// `now` is the shard's time.
    pub fn begin(
        mut find: Find,
        state: &mut State,
        metadata: &Metadata,
        now: Micros,
        is_busy: bool,
    ) -> Result<Self, Fault> {
        if find.with_bodies {
            check_size("the page", find.max as usize, limits::PEEK_MAX as usize, "messages")?;
        }
        find.max = find.max.max(1);
        find.filter.error = find.filter.error.map(|text| text.to_lowercase());
        let (id, _) = metadata.queue(&find.queue)?;
        let start = Bookmark { position: Position::default(), sequence_end: state.meta.next_sequence };
        let Bookmark { position, sequence_end } = find.from.unwrap_or(start);
        let (sightings, next) = match (state.queues.browse(id).map(|queue| queue.census()), find.id) {
            (None, _) => (Vec::new(), None),
            (Some(mut census), None) => census.list(position, sequence_end, (id, &state.leases)),
            (Some(mut census), Some((entry, offset))) => {
                let in_flight = census.in_flight(id, &state.leases);
                (census.get(entry, offset, &in_flight), None)
            }
        };
        let mut search = Self { find, matches: Vec::new(), next, sequence_end, is_busy };
        search.take(sightings, state, metadata, now);
        Ok(search)
    }

    /// Takes as many as one step may read.
    fn take(&mut self, sightings: Vec<Sighting>, state: &mut State, metadata: &Metadata, now: Micros) {
        let reads = self.needs_bodies();
        let Find { filter, max, .. } = &self.find;
        let mut room = if filter.needs_content() { STEP_MESSAGES } else { *max };
        let mut bytes = 0;
        let mut entries = BTreeSet::new();
        for sighting in sightings.into_iter().filter(|sighting| passes(filter, sighting, now)) {
            let first = sighting.run.sequence;
            let is_full = room == 0 || reads && (bytes >= STEP_BYTES || entries.len() >= STEP_ENTRIES);
            let Some(taken) = sighting.within(first..first + u64::from(room)).filter(|_| !is_full) else {
                self.next = Some(sighting.position(first));
                break;
            };
            room -= taken.run.count;
            bytes = bytes.saturating_add(taken.run.reply_bytes());
            entries.insert(taken.run.entry);
            let left = (taken.run.count < sighting.run.count).then(|| sighting.position(taken.run.end()));
            let standing = standing(&taken, state, metadata);
            let mut span = taken.run.into_span(&mut state.corrections);
            span.correction.take_if(|_| !self.find.with_bodies);
            self.matches.push(Match { position: sighting.position(first), span, standing });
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
        let next = next.map(|position| Bookmark { position, sequence_end: self.sequence_end });
        Found { messages: Messages { spans, batch }, standings, next, is_busy: self.is_busy }
    }

    /// Keeps the messages whose own bytes pass the filter, and returns those bytes.
    fn sift(&mut self, pieces: Vec<Bytes>) -> Vec<Bytes> {
        let mut kept = Vec::new();
        for (found, piece) in std::mem::take(&mut self.matches).into_iter().zip(pieces) {
            let batch = Batch::parse(piece).expect("it was cut from a batch");
            let looked_at = 0..if batch.has_attributes() { batch.count() } else { 0 };
            for before in looked_at.filter(|&before| self.find.filter.passes_content(&batch.message(before))) {
                let position = found.position_at(before);
                if kept.len() == self.find.max as usize {
                    self.next = Some(position);
                    return kept;
                }
                let span =
                    Span { offset: found.span.offset + before, count: 1, sequence: position[3], ..found.span.clone() };
                self.matches.push(Match { position, span, standing: found.standing.clone() });
                kept.push(batch.bytes().slice(batch.span(before..before + 1)));
            }
        }
        kept
    }
}
