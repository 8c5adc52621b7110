//! The message groups of a queue's keys and tenants. A group's head is elsewhere (ready, delayed or leased), and the rest wait
//! here for their turn. A key's group moves when its head is finished, and a tenant's when its head is leased.

use std::ops::RangeInclusive;

use fabriq_protocol::{Micros, SECOND, archived, records};

use super::{
    run::{QueueCounters, Run},
    sighting::{Sighting, Spot},
};
use crate::store::{SecondaryKey, Space, Table, keys::TableId};

const PAGE_ROWS: usize = 1024;
/// Tenants' groups have the ids from one to this, and keys' groups have the others.
const TENANT_IDS: u64 = 1 << 32;

/// The group of the key with this hash. Two keys that share one only wait for each other.
pub(super) fn key_group(hash: u64) -> u64 {
    if hash <= TENANT_IDS { hash + TENANT_IDS + 1 } else { hash }
}

/// The group of the tenant with this hash. Two tenants that share one only share their turns.
pub(super) fn tenant_group(hash: u64) -> u64 {
    hash % TENANT_IDS + 1
}

records! { 132 => MessageGroup, 146 => Waiting }

archived! {
    #[derive(Default)]
    pub struct MessageGroup {
        /// The successors have turns in `next..end`. One that an operator has taken out leaves a gap.
        next: u64,
        end: u64,
        /// The end of the run that began the group.
        first: u64,
        /// Where successors were leased with the head: all of them, in order. The group stands until none is leased.
        in_flight: Vec<Member>,
    }

    struct Member {
        sequence: u64,
        /// Once its lease has ended: when it is due again, and the message.
        back: Option<(Micros, Run)>,
    }

    /// The successors that began to wait within one second.
    pub struct Waiting {
        runs: u64,
        since: Micros,
    }
}

/// The runs behind heads, by group and turn, and since when they wait.
struct Successors {
    runs: Table<2, Run>,
    /// By the second, so that this stays tiny where successors come and go fast.
    waiting: Table<1, Waiting>,
}

impl Successors {
    fn new(space: &Space, scope: &[u8], is_empty: bool) -> Self {
        Self {
            runs: space.table(TableId::BehindKey, scope, 2048).indexed(Run::secondary_key).known_empty(is_empty),
            waiting: space.table(TableId::Waiting, scope, 64).known_empty(is_empty),
        }
    }

    /// Format 1 did not count them.
    async fn count_stored(&mut self) {
        let mut from = self.waiting.first().await.is_none().then_some([0, 0]);
        while let Some(start) = from.take() {
            for ([group, turn], run) in self.runs.copy_page(start, PAGE_ROWS).await {
                self.count(&run).await;
                from = Some([group, turn + 1]);
            }
        }
    }

    async fn count(&mut self, run: &Run) {
        let second = [run.ready_at / SECOND];
        match self.waiting.get_mut(second).await {
            Some(waiting) => *waiting = Waiting { runs: waiting.runs + 1, since: waiting.since.min(run.ready_at) },
            None => self.waiting.add(second, Waiting { runs: 1, since: run.ready_at }),
        }
    }

    async fn add(&mut self, place: [u64; 2], run: Run) {
        self.count(&run).await;
        self.runs.add(place, run);
    }

    /// The place of a group's first.
    async fn first(&mut self, id: u64, group: &MessageGroup) -> Option<[u64; 2]> {
        let next = Some([id, group.next]).filter(|_| group.next < group.end)?;
        if self.runs.get(next).await.is_some() {
            return Some(next);
        }
        self.runs.scan(next, 1).await.next().map(|(place, _)| place).filter(|[other, _]| *other == id)
    }

    async fn take_first(&mut self, id: u64, group: &mut MessageGroup) -> Option<Run> {
        let place @ [_, turn] = self.first(id, group).await?;
        group.next = turn + 1;
        self.remove(place).await
    }

    async fn remove(&mut self, place: [u64; 2]) -> Option<Run> {
        let run = self.runs.remove(place).await?;
        let second = [run.ready_at / SECOND];
        let waiting = self.waiting.get_mut(second).await.expect("each successor is counted");
        waiting.runs -= 1;
        if waiting.runs == 0 {
            self.waiting.remove(second).await;
        }
        Some(run)
    }
}

pub(super) struct MessageGroups {
    groups: Table<1, MessageGroup>,
    successors: Successors,
}

impl MessageGroups {
    pub fn new(space: &Space, scope: &[u8], counters: &QueueCounters) -> Self {
        Self {
            groups: space.table(TableId::Keys, scope, 2048).known_empty(counters.messages() == 0),
            successors: Successors::new(space, scope, counters.behind_key + counters.tenant_backlog() == 0),
        }
    }

    pub async fn open(space: &Space, scope: &[u8], counters: &QueueCounters) -> Self {
        let mut groups = Self::new(space, scope, counters);
        groups.successors.count_stored().await;
        groups
    }

    pub async fn load_front(&mut self) {
        self.successors.waiting.load_front().await;
    }

    /// Since when the oldest successor has waited, or up to a second before.
    pub fn waiting_since(&self) -> Option<Micros> {
        self.successors.waiting.front().map(|(_, waiting)| waiting.since)
    }

    /// Up to `limit` successors, a group at a time.
    pub async fn successors(&mut self, limit: usize) -> impl Iterator<Item = Run> + use<> {
        self.successors.runs.copy_page([0, 0], limit).await.into_iter().map(|(_, run)| run)
    }

    /// Whether it is known, without a read, that there is no group.
    pub fn is_known_empty(&self) -> bool {
        self.groups.is_known_empty()
    }

    pub async fn has(&mut self, id: u64) -> bool {
        self.groups.get([id]).await.is_some()
    }

    /// The same for many, with one read at most.
    pub async fn have(&mut self, ids: Vec<[u64; 1]>) -> Vec<bool> {
        self.groups.get_each(&ids).await.iter().map(Option::is_some).collect()
    }

    /// Makes a group for a key whose head is in the queue already, unless it has one.
    pub async fn begin(&mut self, id: u64) {
        if !self.has(id).await {
            self.groups.add([id], MessageGroup::default());
        }
    }

    /// Returns the run if it is the head of a new group.
    pub async fn join(&mut self, id: u64, run: Run) -> Option<Run> {
        let Some(group) = self.groups.get_mut([id]).await else {
            self.groups.add([id], MessageGroup { first: run.end(), ..MessageGroup::default() });
            return Some(run);
        };
        self.successors.add([id, group.end], run).await;
        group.end += 1;
        None
    }

    /// The end of the run that began the group, if at least this many have joined since.
    pub async fn first_of_long(&mut self, id: u64, joined: u64) -> Option<u64> {
        self.groups.get([id]).await.filter(|group| group.next == 0 && group.end >= joined).map(|group| group.first)
    }

    pub async fn successor(&mut self, id: u64) -> Option<&Run> {
        let place = self.successors.first(id, self.groups.get([id]).await?).await?;
        self.successors.runs.get(place).await
    }

    /// Takes out the first successor, to be leased behind the message at `last`.
    pub async fn extend_in_flight(&mut self, id: u64, last: u64) -> Option<Run> {
        let group = self.groups.get_mut([id]).await?;
        let run = self.successors.take_first(id, group).await?;
        let sequences = group.in_flight.is_empty().then_some(last).into_iter().chain([run.sequence]);
        group.in_flight.extend(sequences.map(|sequence| Member { sequence, back: None }));
        Some(run)
    }

    /// Notes that the message at `sequence` is gone. Returns the new head, if there is one now, with its time.
    pub async fn leave(&mut self, id: u64, sequence: u64) -> Option<(Micros, Run)> {
        let group = self.groups.get_mut([id]).await?;
        group.in_flight.retain(|member| member.sequence != sequence);
        if !group.in_flight.is_empty() {
            return self.regroup(id).await;
        }
        let Some(head) = self.successors.take_first(id, group).await else {
            self.groups.remove([id]).await;
            return None;
        };
        Some((head.ready_at, head))
    }

    /// Takes back a leased message. Returns the head, if none of the group is leased any more, with its time.
    pub async fn give_back(&mut self, id: u64, due: Micros, run: Run) -> Option<(Micros, Run)> {
        let in_flight = &mut self.groups.get_mut([id]).await.expect("a leased key has a group").in_flight;
        let Some(member) = in_flight.iter_mut().find(|member| member.sequence == run.sequence) else {
            return Some((due, run));
        };
        member.back = Some((due, run));
        self.regroup(id).await
    }

    /// Once all that is left of the messages in flight is back, it stands at the front of the group again.
    async fn regroup(&mut self, id: u64) -> Option<(Micros, Run)> {
        let group = self
            .groups
            .get_mut([id])
            .await
            .filter(|group| group.in_flight.iter().all(|member| member.back.is_some()))?;
        let mut back = std::mem::take(&mut group.in_flight).into_iter().filter_map(|member| member.back);
        let head = back.next();
        for (_, run) in back.rev().collect::<Vec<_>>() {
            group.next -= 1;
            self.successors.add([id, group.next], run).await;
        }
        head
    }

    /// The turn of a group's last successor.
    pub async fn last_turn(&mut self, id: u64) -> Option<u64> {
        self.groups.get([id]).await?.end.checked_sub(1)
    }

    /// Takes a successor out of its turn.
    pub async fn take_turn(&mut self, id: u64, turn: u64) -> Option<Run> {
        self.successors.remove([id, turn]).await
    }

    /// Gives it back.
    pub async fn put_turn(&mut self, id: u64, turn: u64, run: Run) {
        self.successors.add([id, turn], run).await;
    }

    /// The messages whose lease has ended while others of their group are still leased.
    pub async fn returned(&mut self, id: u64) -> Vec<Sighting> {
        let members = self.groups.get([id]).await.into_iter().flat_map(|group| &group.in_flight);
        let returned = members.filter_map(|member| member.back.clone());
        returned.map(|(due, run)| Sighting { spot: Spot::Returned { due }, run }).collect()
    }

    /// The entry of the successor that is this many on from those of the entry `from`.
    pub async fn nth_entry(&self, from: u64, rows: usize) -> Option<u64> {
        self.successors.runs.nth_secondary_key([from, 0], rows).await.map(|[entry, _]| entry)
    }

    /// The first `rows_max` successors with these secondary keys.
    pub async fn sightings(&mut self, wanted: RangeInclusive<SecondaryKey>, rows_max: usize) -> Vec<Sighting> {
        let rows = self.successors.runs.find(wanted, rows_max).await.into_iter();
        rows.map(|([group, turn], run)| Sighting { spot: Spot::Successor { group, turn }, run }).collect()
    }

    pub fn successor_runs(&mut self) -> &mut Table<2, Run> {
        &mut self.successors.runs
    }

    pub fn checkpoint(&mut self, sharers: usize) {
        self.groups.checkpoint_shared(sharers);
        self.successors.runs.checkpoint_shared(sharers);
        self.successors.waiting.checkpoint_shared(sharers);
    }
}

#[test]
fn no_key_shares_a_group_with_a_tenant_whatever_their_hashes() {
    let hashes = [0, 1, TENANT_IDS - 1, TENANT_IDS, TENANT_IDS + 1, !TENANT_IDS, u64::MAX - 1, u64::MAX];
    for hash in hashes {
        assert!((1..=TENANT_IDS).contains(&tenant_group(hash)));
        assert!(key_group(hash) > TENANT_IDS);
    }
}
