//! The message groups of a queue's keys and tenants. A group's head is elsewhere (ready, delayed or leased), and the rest wait
//! here for their turn. A key's group moves when its head is finished, and a tenant's when its head is leased.

use fabriq_protocol::{Micros, SECOND, archived, records};

use super::{
    run::{QueueCounters, Run},
    sighting::{Page, Position, Sighting, Spot},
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
    fn open(space: &Space, scope: &[u8], is_empty: bool) -> Self {
        let runs = || space.table(TableId::BehindKey, scope, 2048).indexed(Run::secondary_key).known_empty(is_empty);
        let mut successors =
            Self { runs: runs(), waiting: space.table(TableId::Waiting, scope, 64).known_empty(is_empty) };
        // Format 1 did not count them.
        let mut from = successors.waiting.first().is_none().then_some([0, 0]);
        while let Some(start) = from.take() {
            for ([group, turn], run) in runs().scan(start, PAGE_ROWS) {
                successors.count(run);
                from = Some([group, turn + 1]);
            }
        }
        successors
    }

    fn count(&mut self, run: &Run) {
        let second = [run.ready_at / SECOND];
        match self.waiting.get_mut(second) {
            Some(waiting) => *waiting = Waiting { runs: waiting.runs + 1, since: waiting.since.min(run.ready_at) },
            None => self.waiting.add(second, Waiting { runs: 1, since: run.ready_at }),
        }
    }

    fn add(&mut self, place: [u64; 2], run: Run) {
        self.count(&run);
        self.runs.add(place, run);
    }

    /// The place of a group's first.
    fn first(&mut self, id: u64, group: &MessageGroup) -> Option<[u64; 2]> {
        let next = Some([id, group.next]).filter(|_| group.next < group.end)?;
        if self.runs.get(next).is_some() {
            return Some(next);
        }
        self.runs.scan(next, 1).next().map(|(place, _)| place).filter(|[other, _]| *other == id)
    }

    fn take_first(&mut self, id: u64, group: &mut MessageGroup) -> Option<Run> {
        let place @ [_, turn] = self.first(id, group)?;
        group.next = turn + 1;
        self.remove(place)
    }

    fn remove(&mut self, place: [u64; 2]) -> Option<Run> {
        let run = self.runs.remove(place)?;
        let second = [run.ready_at / SECOND];
        let waiting = self.waiting.get_mut(second).expect("each successor is counted");
        waiting.runs -= 1;
        if waiting.runs == 0 {
            self.waiting.remove(second);
        }
        Some(run)
    }
}

fn successor([group, turn]: [u64; 2], run: &Run) -> Sighting {
    Sighting { spot: Spot::Successor { group, turn }, run: run.clone() }
}

pub(super) struct MessageGroups {
    groups: Table<1, MessageGroup>,
    successors: Successors,
}

impl MessageGroups {
    pub fn open(space: &Space, scope: &[u8], counters: &QueueCounters) -> Self {
        Self {
            groups: space.table(TableId::Keys, scope, 2048).known_empty(counters.messages() == 0),
            successors: Successors::open(space, scope, counters.behind_key + counters.tenant_backlog() == 0),
        }
    }

    /// Since when the oldest successor has waited, or up to a second before.
    pub fn waiting_since(&mut self) -> Option<Micros> {
        self.successors.waiting.first().map(|(_, waiting)| waiting.since)
    }

    /// Up to `limit` successors, a group at a time.
    pub fn successors(&mut self, limit: usize) -> impl Iterator<Item = &Run> {
        self.successors.runs.scan([0, 0], limit).map(|(_, run)| run)
    }

    pub fn has(&mut self, id: u64) -> bool {
        self.groups.get([id]).is_some()
    }

    /// Makes a group for a key whose head is in the queue already, unless it has one.
    pub fn begin(&mut self, id: u64) {
        if !self.has(id) {
            self.groups.add([id], MessageGroup::default());
        }
    }

    /// Returns the run if it is the head of a new group.
    pub fn join(&mut self, id: u64, run: Run) -> Option<Run> {
        let Some(group) = self.groups.get_mut([id]) else {
            self.groups.add([id], MessageGroup { first: run.end(), ..MessageGroup::default() });
            return Some(run);
        };
        self.successors.add([id, group.end], run);
        group.end += 1;
        None
    }

    /// The end of the run that began the group, if at least this many have joined since.
    pub fn first_of_long(&mut self, id: u64, joined: u64) -> Option<u64> {
        self.groups.get([id]).filter(|group| group.next == 0 && group.end >= joined).map(|group| group.first)
    }

    pub fn successor(&mut self, id: u64) -> Option<&Run> {
        let place = self.successors.first(id, self.groups.get([id])?)?;
        self.successors.runs.get(place)
    }

    /// Takes out the first successor, to be leased behind the message at `last`.
    pub fn extend_in_flight(&mut self, id: u64, last: u64) -> Option<Run> {
        let group = self.groups.get_mut([id])?;
        let run = self.successors.take_first(id, group)?;
        let sequences = group.in_flight.is_empty().then_some(last).into_iter().chain([run.sequence]);
        group.in_flight.extend(sequences.map(|sequence| Member { sequence, back: None }));
        Some(run)
    }

    /// Notes that the message at `sequence` is gone. Returns the new head, if there is one now, with its time.
    pub fn leave(&mut self, id: u64, sequence: u64) -> Option<(Micros, Run)> {
        let group = self.groups.get_mut([id])?;
        group.in_flight.retain(|member| member.sequence != sequence);
        if !group.in_flight.is_empty() {
            return self.regroup(id);
        }
        let Some(head) = self.successors.take_first(id, group) else {
            self.groups.remove([id]);
            return None;
        };
        Some((head.ready_at, head))
    }

    /// Takes back a leased message. Returns the head, if none of the group is leased any more, with its time.
    pub fn give_back(&mut self, id: u64, due: Micros, run: Run) -> Option<(Micros, Run)> {
        let in_flight = &mut self.groups.get_mut([id]).expect("a leased key has a group").in_flight;
        let Some(member) = in_flight.iter_mut().find(|member| member.sequence == run.sequence) else {
            return Some((due, run));
        };
        member.back = Some((due, run));
        self.regroup(id)
    }

    /// Once all that is left of the messages in flight is back, it stands at the front of the group again.
    fn regroup(&mut self, id: u64) -> Option<(Micros, Run)> {
        let group =
            self.groups.get_mut([id]).filter(|group| group.in_flight.iter().all(|member| member.back.is_some()))?;
        let mut back = std::mem::take(&mut group.in_flight).into_iter().filter_map(|member| member.back);
        let head = back.next();
        for (_, run) in back.rev() {
            group.next -= 1;
            self.successors.add([id, group.next], run);
        }
        head
    }

    /// The turn of a group's last successor.
    pub fn last_turn(&mut self, id: u64) -> Option<u64> {
        self.groups.get([id])?.end.checked_sub(1)
    }

    /// Takes a successor out of its turn.
    pub fn take_turn(&mut self, id: u64, turn: u64) -> Option<Run> {
        self.successors.remove([id, turn])
    }

    /// Gives it back.
    pub fn put_turn(&mut self, id: u64, turn: u64, run: Run) {
        self.successors.add([id, turn], run);
    }

    /// The messages whose lease has ended while others of their group are still leased.
    pub fn returned(&mut self, id: u64) -> impl Iterator<Item = Sighting> {
        let members = self.groups.get([id]).into_iter().flat_map(|group| &group.in_flight);
        members
            .filter_map(|member| member.back.clone())
            .map(|(due, run)| Sighting { spot: Spot::Returned { due }, run })
    }

    pub fn list(&mut self, [_, group, turn, _]: Position, rows_max: usize) -> Page {
        let rows = self.successors.runs.scan([group, turn], rows_max);
        Page::of_rows(rows.map(|(place, run)| [successor(place, run)]), rows_max)
    }

    /// The first `rows_max` successors from an entry that end at this place or later.
    pub fn of_entry(&mut self, from: SecondaryKey, rows_max: usize) -> Vec<Sighting> {
        let runs = &mut self.successors.runs;
        runs.find(from, rows_max).into_iter().filter_map(|place| Some(successor(place, runs.get(place)?))).collect()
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
