//! The lines of a queue's keys and tenants. A line's head is elsewhere (ready, delayed or leased), and the rest wait
//! here for their turn. A key's line moves when its head is finished, and a tenant's when its head is leased.

use fabriq_protocol::{Micros, archived, records};

use super::queue::{Run, Tally};
use crate::store::{Space, Table, keys::TableId};

records! { 132 => Line }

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
}

pub(super) struct Lines {
    lines: Table<1, Line>,
    followers: Table<2, Run>,
}

impl Lines {
    pub fn open(space: &Space, scope: &[u8], tally: &Tally) -> Self {
        Self {
            lines: space.table(TableId::Keys, scope, 2048).known_empty(tally.messages() == 0),
            followers: space.table(TableId::BehindKey, scope, 2048).known_empty(tally.behind_key + tally.crowd() == 0),
        }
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
        self.followers.get([id, self.lines.get([id])?.next])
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
        self.followers.checkpoint();
    }
}
