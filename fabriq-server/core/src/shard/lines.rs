//! The lines of a queue's keys and tenants. A line's head is elsewhere (ready, delayed or leased), and the rest wait
//! here for their turn. A key's line moves when its head is finished, and a tenant's when its head is leased.

use fabriq_protocol::{Micros, SECOND, archived, records};

use super::queue::{Run, Tally};
use crate::store::{Space, Table, keys::TableId};

const PAGE_ROWS: usize = 1024;

records! { 132 => Line, 146 => Waiting }

archived! {
    #[derive(Default)]
    pub struct Line {
        /// The followers have the turns `next..end`.
        next: u64,
        end: u64,
        /// The end of the run that began the line.
        first: u64,
        /// Where followers were leased with the head: all of them, in order. The line stands until none is leased.
        party: Vec<Member>,
    }

    struct Member {
        sequence: u64,
        /// Once its lease has ended: when it is due again, and the message.
        back: Option<(Micros, Run)>,
    }

    /// The followers that began to wait within one second.
    pub struct Waiting {
        runs: u64,
        since: Micros,
    }
}

/// The runs behind heads, by line and turn, and since when they wait.
struct Followers {
    runs: Table<2, Run>,
    /// By the second, so that this stays tiny where followers come and go fast.
    waiting: Table<1, Waiting>,
}

impl Followers {
    fn open(space: &Space, scope: &[u8], is_empty: bool) -> Self {
        let runs = || space.table(TableId::BehindKey, scope, 2048).known_empty(is_empty);
        let mut followers =
            Self { runs: runs(), waiting: space.table(TableId::Waiting, scope, 64).known_empty(is_empty) };
        // Format 1 did not count them.
        let mut from = followers.waiting.first().is_none().then_some([0, 0]);
        while let Some(start) = from.take() {
            for ([line, turn], run) in runs().scan(start, PAGE_ROWS) {
                followers.count(run);
                from = Some([line, turn + 1]);
            }
        }
        followers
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

    fn remove(&mut self, place: [u64; 2]) -> Option<Run> {
        let run = self.runs.remove(place)?;
        let second = [run.ready_at / SECOND];
        let waiting = self.waiting.get_mut(second).expect("each follower is counted");
        waiting.runs -= 1;
        if waiting.runs == 0 {
            self.waiting.remove(second);
        }
        Some(run)
    }
}

pub(super) struct Lines {
    lines: Table<1, Line>,
    followers: Followers,
}

impl Lines {
    pub fn open(space: &Space, scope: &[u8], tally: &Tally) -> Self {
        Self {
            lines: space.table(TableId::Keys, scope, 2048).known_empty(tally.messages() == 0),
            followers: Followers::open(space, scope, tally.behind_key + tally.crowd() == 0),
        }
    }

    /// Since when the oldest follower has waited, or up to a second before.
    pub fn waiting_since(&mut self) -> Option<Micros> {
        self.followers.waiting.first().map(|(_, waiting)| waiting.since)
    }

    /// Up to `limit` followers, a line at a time.
    pub fn followers(&mut self, limit: usize) -> impl Iterator<Item = &Run> {
        self.followers.runs.scan([0, 0], limit).map(|(_, run)| run)
    }

    /// Returns the run if it is the head of a new line.
    pub fn join(&mut self, id: u64, run: Run) -> Option<Run> {
        let Some(line) = self.lines.get_mut([id]) else {
            self.lines.add([id], Line { first: run.end(), ..Line::default() });
            return Some(run);
        };
        self.followers.add([id, line.end], run);
        line.end += 1;
        None
    }

    /// The end of the run that began the line, if at least this many have joined since.
    pub fn first_of_long(&mut self, id: u64, joined: u64) -> Option<u64> {
        self.lines.get([id]).filter(|line| line.next == 0 && line.end >= joined).map(|line| line.first)
    }

    pub fn follower(&mut self, id: u64) -> Option<&Run> {
        self.followers.runs.get([id, self.lines.get([id])?.next])
    }

    /// Takes out the first follower, to be leased behind the message at `last`.
    pub fn extend_party(&mut self, id: u64, last: u64) -> Option<Run> {
        let line = self.lines.get_mut([id])?;
        let run = self.followers.remove([id, line.next])?;
        line.next += 1;
        let sequences = line.party.is_empty().then_some(last).into_iter().chain([run.sequence]);
        line.party.extend(sequences.map(|sequence| Member { sequence, back: None }));
        Some(run)
    }

    /// Notes that the message at `sequence` is gone. Returns the new head, if there is one now, with its time.
    pub fn leave(&mut self, id: u64, sequence: u64) -> Option<(Micros, Run)> {
        let line = self.lines.get_mut([id])?;
        line.party.retain(|member| member.sequence != sequence);
        if !line.party.is_empty() {
            return self.regroup(id);
        }
        if line.next == line.end {
            self.lines.remove([id]);
            return None;
        }
        let head = self.followers.remove([id, line.next]).expect("a line has no gaps");
        line.next += 1;
        Some((head.ready_at, head))
    }

    /// Takes back a leased message. Returns the head, if none of the line is leased any more, with its time.
    pub fn give_back(&mut self, id: u64, due: Micros, run: Run) -> Option<(Micros, Run)> {
        let party = &mut self.lines.get_mut([id]).expect("a leased key has a line").party;
        let Some(member) = party.iter_mut().find(|member| member.sequence == run.sequence) else {
            return Some((due, run));
        };
        member.back = Some((due, run));
        self.regroup(id)
    }

    /// Once all of a party that is left is back, it stands at the front of the line again.
    fn regroup(&mut self, id: u64) -> Option<(Micros, Run)> {
        let line = self.lines.get_mut([id]).filter(|line| line.party.iter().all(|member| member.back.is_some()))?;
        let mut back = std::mem::take(&mut line.party).into_iter().filter_map(|member| member.back);
        let head = back.next();
        for (_, run) in back.rev() {
            line.next -= 1;
            self.followers.add([id, line.next], run);
        }
        head
    }

    pub fn checkpoint(&mut self) {
        self.lines.checkpoint();
        self.followers.runs.checkpoint();
        self.followers.waiting.checkpoint();
    }
}
