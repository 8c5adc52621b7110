//! Where a home node looks for one queue's messages: 0 to 3 hops, and then a sweep.

use std::collections::{BTreeMap, BTreeSet};

use fabriq_protocol::{GroupId, Micros, NodeId, SECOND};

use crate::peer::{Holding, ReadyCount};

const HOPS_MAX: u8 = 3;
/// Every other fetch goes to a node whose oldest message is this much older than any here.
const OLDER_BY: Micros = SECOND;
/// How often a node that finds messages asks who holds older ones.
const LOOKUP_EVERY: Micros = SECOND / 2;

/// How far a waiter has got in looking for its next messages.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Progress {
    pub hops: u8,
    pub has_list: bool,
    pub swept: bool,
}

/// What is known of another leader's ready messages. A leader with no entry is unknown.
#[derive(Clone, Copy)]
enum Source {
    Ready(ReadyCount),
    /// An answer is on its way.
    Asked,
    /// It has nothing, and will say when it has.
    Armed,
}

/// One round of asking every leader.
struct Sweep {
    unproved: BTreeSet<GroupId>,
    unanswered: usize,
    has_found: bool,
}

/// What a search goes by, beside what it has been told.
pub(super) struct Outlook<'a> {
    pub id: NodeId,
    pub local: ReadyCount,
    pub leaders: &'a [NodeId],
    /// The keeper of the queue's metadata list, and the list if that is this node.
    pub owner: Option<NodeId>,
    pub own_list: &'a [Holding],
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// With how much the node is thought to have.
    Fetch(NodeId, u64),
    Sweep,
    /// Word will come.
    Sleep,
}

#[derive(Default)]
pub(super) struct Search {
    sources: BTreeMap<NodeId, Source>,
    sweep: Option<Sweep>,
    sweeps: u64,
    /// The last sweep that found every shard empty.
    proved: u64,
    went_by_age: bool,
    /// Counts the fetches that went round the leaders.
    turns: usize,
    next_lookup: Micros,
}

impl Search {
    pub fn next(&mut self, progress: &mut Progress, outlook: &Outlook, rng: &mut fastrand::Rng) -> Step {
        let &Outlook { id, local, leaders, owner, .. } = outlook;
        let ready = |(&node, source): (&NodeId, &Source)| match *source {
            Source::Ready(ready) => Some((node, ready)),
            _ => None,
        };
        let known = self.sources.iter().filter_map(ready).min_by_key(|(_, ready)| ready.oldest);
        let known = known.filter(|_| progress.hops < HOPS_MAX);
        let found = if local.available > 0 { Some(local) } else { known.map(|(_, ready)| ready) };
        if found.is_some_and(|ready| ready.is_tenant_backlog) && progress.hops == 0 {
            // A quiet tenant's message may be on any node.
            self.turns += 1;
            if let Some(&node) = leaders.get(self.turns % leaders.len().max(1))
                && node != id
                && !matches!(self.sources.get(&node), Some(Source::Armed))
            {
                return Step::Fetch(node, u64::MAX);
            }
        }
        if local.available > 0 {
            let older = known.filter(|(_, ready)| ready.oldest + OLDER_BY < local.oldest && !self.went_by_age);
            self.went_by_age = older.is_some();
            let (node, ready) = older.unwrap_or((id, local));
            return Step::Fetch(node, ready.available);
        }
        if let Some((node, ready)) = known {
            return Step::Fetch(node, ready.available);
        }
        let is_open_question =
            |node: &NodeId| *node != id && matches!(self.sources.get(node), None | Some(Source::Ready(_)));
        let unknown: Vec<NodeId> = leaders.iter().copied().filter(is_open_question).collect();
        match (progress.hops, owner) {
            _ if unknown.is_empty() => Step::Sleep,
            (0, _) => Step::Fetch(unknown[rng.usize(..unknown.len())], u64::MAX),
            (1, Some(owner)) if !progress.has_list && owner != id => Step::Fetch(owner, u64::MAX),
            (1, Some(_)) if !progress.has_list => {
                progress.has_list = true;
                self.learn_holders(outlook.own_list, id, leaders);
                self.next(progress, outlook, rng)
            }
            _ => {
                progress.swept = true;
                Step::Sweep
            }
        }
    }

    /// Whether to ask for the queue's list, since messages are being found here or at a known node.
    pub fn is_lookup_due(&mut self, local: ReadyCount, now: Micros) -> bool {
        let is_finding = local.available > 0 || self.sources.values().any(|source| matches!(source, Source::Ready(_)));
        let is_due = is_finding && now >= self.next_lookup;
        if is_due {
            self.next_lookup = now + LOOKUP_EVERY;
        }
        is_due
    }

    /// Notes that another node has been asked for this many.
    pub fn asked(&mut self, node: NodeId, count: u32) {
        match self.sources.entry(node).or_insert(Source::Asked) {
            Source::Ready(ready) if ready.available > count.into() => ready.available -= u64::from(count),
            source => *source = Source::Asked,
        }
    }

    /// Takes another node's own word.
    pub fn learn(&mut self, node: NodeId, ready: ReadyCount) {
        self.sources.insert(node, if ready.available > 0 { Source::Ready(ready) } else { Source::Armed });
    }

    /// A list is hearsay, so it never overrules a node's own promise to speak up.
    pub fn learn_holders(&mut self, holders: &[Holding], id: NodeId, leaders: &[NodeId]) {
        for holding in holders.iter().filter(|holding| holding.node != id && leaders.contains(&holding.node)) {
            if let Source::Ready(known) = self.sources.entry(holding.node).or_insert(Source::Ready(holding.ready)) {
                known.oldest = holding.ready.oldest;
            }
        }
    }

    pub fn retain_sources(&mut self, is_kept: impl Fn(NodeId) -> bool) {
        self.sources.retain(|&node, _| is_kept(node));
    }

    /// Only a sweep with this number or a later one begins after now.
    pub fn next_sweep(&self) -> u64 {
        self.sweeps + 1
    }

    pub fn proved(&self) -> u64 {
        self.proved
    }

    /// Returns whether the leaders are to be asked, which they are not while another sweep is under way.
    pub fn begin_sweep(&mut self, id: NodeId, leaders: &[NodeId], shards: u16) -> bool {
        if leaders.is_empty() || self.sweep.is_some() {
            return false;
        }
        self.sweeps += 1;
        self.sweep = Some(Sweep { unproved: (0..shards).collect(), unanswered: leaders.len(), has_found: false });
        self.sources.extend(leaders.iter().filter(|&&node| node != id).map(|&node| (node, Source::Asked)));
        true
    }

    /// Takes one leader's answer. Returns whether the sweep has ended with neither messages nor a proof.
    pub fn sweep_answered(&mut self, empty: &[GroupId], has_found: bool) -> bool {
        let Some(sweep) = &mut self.sweep else { return false };
        for shard in empty {
            sweep.unproved.remove(shard);
        }
        sweep.has_found |= has_found;
        sweep.unanswered -= 1;
        let Some(sweep) = self.sweep.take_if(|sweep| sweep.unanswered == 0) else { return false };
        if sweep.unproved.is_empty() {
            self.proved = self.sweeps;
        }
        !sweep.unproved.is_empty() && !sweep.has_found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOME: ReadyCount = ReadyCount { available: 5, oldest: 0, is_tenant_backlog: false };

    fn next(search: &mut Search, local: ReadyCount, hops: u8, has_list: bool) -> Step {
        let outlook = Outlook { id: 1, local, leaders: &[1, 2, 3, 4], owner: Some(3), own_list: &[] };
        search.next(&mut Progress { hops, has_list, swept: false }, &outlook, &mut fastrand::Rng::with_seed(1))
    }

    #[test]
    fn it_asks_itself_then_any_leader_then_the_lists_owner_then_a_holder_and_then_everyone() {
        let none = ReadyCount::default();
        let mut search = Search::default();
        assert_eq!(next(&mut search, SOME, 0, false), Step::Fetch(1, 5));
        assert!(matches!(next(&mut search, none, 0, false), Step::Fetch(2..=4, u64::MAX)));
        assert_eq!(next(&mut search, none, 1, false), Step::Fetch(3, u64::MAX));
        search.learn_holders(&[Holding { queue: 1, node: 4, version: 0, ready: SOME }], 1, &[4]);
        assert_eq!(next(&mut search, none, 2, true), Step::Fetch(4, 5));
        assert_eq!(next(&mut search, none, 3, true), Step::Sweep);
        [2, 3, 4].into_iter().for_each(|node| search.learn(node, none));
        assert_eq!(next(&mut search, none, 0, false), Step::Sleep);
    }

    #[test]
    fn only_a_sweep_that_covers_every_shard_proves_a_queue_empty() {
        let mut search = Search::default();
        assert!(search.begin_sweep(1, &[1, 2], 3) && !search.begin_sweep(1, &[1, 2], 3));
        assert!(!search.sweep_answered(&[0], false) && search.sweep_answered(&[1], false));
        assert_eq!(search.proved(), 0);
        assert!(search.begin_sweep(1, &[1, 2], 3));
        assert!(!search.sweep_answered(&[0, 2], false) && !search.sweep_answered(&[1], false));
        assert_eq!(search.proved(), 2);
    }
}
