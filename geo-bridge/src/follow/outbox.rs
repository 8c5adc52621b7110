//! Mirrors at once the features that writers have noted in the outbox.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    time::Duration,
};

use anyhow::Result;
use fabriq_client::Row;
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use metrics::counter;
use serde_json::Value;
use tokio::{sync::mpsc, time::MissedTickBehavior};

use super::{Follower, GRID, NOTES, READS_AT_ONCE, Tally, cassandra::Note, note_failure};
use crate::feature::Feature;

const POLL_EVERY: Duration = Duration::from_millis(200);
/// An entry may appear this long after its time, by the follower's clock. A later one is left to the next scan.
const OVERLAP: Duration = Duration::from_secs(2);
/// Past this many ids that wait for a search, more are left to the next scan.
const UNFOUND_MAX: usize = 100_000;

struct Listener {
    polled_at: Timestamp,
    seen: HashSet<Note>,
    /// An entry may show a moment before the rest of its batch, so each is acted on in two polls.
    again: Vec<Note>,
    unfound: mpsc::Sender<String>,
}

fn grid_of(row: &Row) -> Option<String> {
    let properties: Value = serde_json::from_str(Feature::of(row)?.content.properties).ok()?;
    Some(properties[GRID].as_str()?.to_owned())
}

impl Follower {
    /// Searches are slow, and run beside the polls so as not to hold them up.
    pub async fn keep_listening(&self) {
        if !self.source.has_outbox() {
            return;
        }
        let (unfound, mut to_search) = mpsc::channel(UNFOUND_MAX);
        let polling = async {
            let mut listener =
                Listener { polled_at: Timestamp::now(), seen: HashSet::new(), again: Vec::new(), unfound };
            let (mut ticks, mut last_failure) = (tokio::time::interval(POLL_EVERY), None);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                note_failure("reading the outbox", self.poll(&mut listener).await, &mut last_failure);
            }
        };
        let searching = async {
            let (mut ids, mut last_failure) = (Vec::new(), None);
            while to_search.recv_many(&mut ids, UNFOUND_MAX).await > 0 {
                let distinct: BTreeSet<String> = ids.drain(..).collect();
                let search =
                    async { self.search(self.read_mirror(distinct.into_iter()).await?, &mut Tally::default()).await };
                note_failure("a search", search.await, &mut last_failure);
            }
        };
        tokio::join!(polling, searching);
    }

    async fn poll(&self, listener: &mut Listener) -> Result<()> {
        let now = Timestamp::now();
        let notes: HashSet<Note> = self.source.notes(listener.polled_at - OVERLAP).await?.into_iter().collect();
        let new: Vec<Note> = notes.difference(&listener.seen).cloned().collect();

        let mut grids: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
        for note in new.iter().chain(&listener.again) {
            grids.entry(&note.id).or_default().extend(note.grid.clone());
        }
        let mut mirrored = self.read_mirror(grids.keys().map(|id| id.to_string())).await?;
        for (id, grids) in &mut grids {
            grids.extend(mirrored[*id].as_ref().and_then(grid_of));
        }
        let places = grids.iter().flat_map(|(id, grids)| grids.iter().map(move |grid| (*id, grid)));
        let reads = stream::iter(places).map(|(id, grid)| self.source.in_grid(id, grid));
        let found = reads.buffer_unordered(READS_AT_ONCE).try_concat().await?;
        self.settle(&mut mirrored, found, &mut Tally::default()).await?;
        for note in new.iter().chain(&listener.again) {
            if let Some((id, _)) = mirrored.remove_entry(&note.id) {
                let _ = listener.unfound.try_send(id);
            }
        }
        counter!(NOTES).increment(new.len() as u64);
        (listener.polled_at, listener.seen, listener.again) = (now, notes, new);
        Ok(())
    }
}
