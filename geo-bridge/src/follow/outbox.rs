//! Mirrors at once the features that writers have noted in the outbox.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use metrics::counter;
use tokio::{sync::mpsc, time::MissedTickBehavior};

use super::{
    Counters, Follower, NOTES, cassandra::Note, mirrored::grid_of, note_failure, sighting::READS_AT_ONCE, without_older,
};

const POLL_EVERY: Duration = Duration::from_millis(200);
/// An entry appears some time after its own, by the follower's clock. Each poll looks back a little, and now and then
/// one looks far. An entry that is later still is left to the next scan.
const OVERLAP: Duration = Duration::from_secs(2);
const FAR_OVERLAP: Duration = Duration::from_secs(30);
const POLLS_PER_FAR: u64 = 25;
/// After a longer outage a scan catches up. Older entries may have expired, and Cassandra refuses a read that meets too
/// many of those.
const CATCH_UP_MAX: Duration = Duration::from_secs(30);
/// Past this many ids that wait for a search, more are left to the next scan.
const UNFOUND_MAX: usize = 100_000;

struct Listener {
    polled_at: Timestamp,
    polls: u64,
    /// With the poll that saw each last.
    seen: HashMap<Note, u64>,
    /// An entry may show a moment before the rest of its batch, so each is acted on in two polls.
    again: Vec<Note>,
    /// Those that the last poll has had searched for.
    searched: BTreeSet<String>,
    unfound: mpsc::Sender<String>,
}

impl Follower {
    /// Searches are slow, and run beside the polls so as not to hold them up.
    pub async fn keep_listening(&self) {
        if !self.source.has_outbox() {
            return;
        }
        let (unfound, mut to_search) = mpsc::channel(UNFOUND_MAX);
        let polling = async {
            let mut listener = Listener {
                polled_at: Timestamp::now(),
                polls: 1,
                seen: HashMap::new(),
                again: Vec::new(),
                searched: BTreeSet::new(),
                unfound,
            };
            let mut ticks = tokio::time::interval(POLL_EVERY);
            let mut last_failure = None;
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                note_failure("reading the outbox", self.poll(&mut listener).await, &mut last_failure);
            }
        };
        let searching = async {
            let mut ids = Vec::new();
            let mut last_failure = None;
            while to_search.recv_many(&mut ids, UNFOUND_MAX).await > 0 {
                let distinct: BTreeSet<String> = ids.drain(..).collect();
                let search = async {
                    self.search(self.read_mirror(distinct.into_iter()).await?, &mut Counters::default()).await
                };
                note_failure("a search", search.await, &mut last_failure);
            }
        };
        tokio::join!(polling, searching);
    }

    async fn poll(&self, listener: &mut Listener) -> Result<()> {
        let now = Timestamp::now();
        let poll = listener.polls;
        let is_far = listener.polls.is_multiple_of(POLLS_PER_FAR);
        // Also after a failure, so that a far look that keeps failing does not stop the near ones.
        listener.polls += 1;
        let has_gap = listener.polled_at < now - CATCH_UP_MAX;
        let since = if has_gap { now } else { listener.polled_at };
        let notes = self.source.notes(since - if is_far { FAR_OVERLAP } else { OVERLAP }).await?;
        let new: Vec<Note> = notes.iter().filter(|note| !listener.seen.contains_key(note)).cloned().collect();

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
        let found = without_older(found, &mirrored);
        self.settle(&mut mirrored, found, &mut Counters::default()).await?;
        let noted: BTreeSet<&String> = new.iter().map(|note| &note.id).collect();
        let unfound = mirrored.into_keys().filter(|id| !listener.searched.contains(id) || noted.contains(id));
        listener.searched = unfound.collect();
        listener.searched.iter().for_each(|id| drop(listener.unfound.try_send(id.clone())));
        counter!(NOTES).increment(new.len() as u64);
        listener.seen.extend(notes.into_iter().map(|note| (note, poll)));
        if is_far {
            listener.seen.retain(|_, seen_in| *seen_in == poll);
        }
        if has_gap {
            self.scan_soon.notify_one();
        }
        (listener.polled_at, listener.again) = (now, new);
        Ok(())
    }
}
