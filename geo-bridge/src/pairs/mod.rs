//! Which pairs of features meet and part, as a table's `near` watches see it. This does no I/O.
//!
//! The moves of both tables come in one order, and the pairs follow from the last position of each feature. So whoever
//! takes the same moves finds the same events.

mod moves;
mod sequencer;
mod space;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fabriq_client::{Cause, Row, WatchInfo};
use foldhash::HashMap;
use serde_json::Value;

use self::space::{Party, Space, Tracked};
pub use self::{
    moves::{Move, Relayed, encode_watermark},
    sequencer::Sequencer,
};
use crate::{
    matcher::Entry,
    watch::{Event, Fence, Near},
};

/// One `near` watch, with the features of both sides by place.
pub struct Pairing {
    pub watch: WatchInfo,
    pub fence: Fence,
    near: Near,
    /// Those that pass the filter, whether or not the watch covers them.
    own: Space,
    others: Space,
}

impl Pairing {
    fn covers(&self, feature: &Tracked) -> bool {
        (self.watch.added..self.watch.ended.unwrap_or(u64::MAX)).contains(&feature.row.stamp())
    }

    /// `None` for a feature that lacks the property. A number equals the text that spells it, as in filters.
    fn party(&self, feature: &Tracked) -> Option<Party> {
        let Some(name) = &self.near.pair_by else { return Some(0) };
        let text = match serde_json::from_str::<Value>(feature.properties()).ok()?.get_mut(name)?.take() {
            Value::Null => return None,
            Value::String(text) => text,
            Value::Number(number) if number.is_f64() => number.as_f64()?.to_string(),
            other => other.to_string(),
        };
        Some(xxhash_rust::xxh3::xxh3_128(text.as_bytes()))
    }

    /// The feature's party on the watch's own side, and on the other.
    fn sides(&self, (own_table, table): (&str, &str), feature: &Tracked) -> [Option<Party>; 2] {
        let is_own =
            table == own_table && (self.fence.filter.is_empty() || self.fence.filter.passes(feature.properties()));
        let is_other = table == self.near.table;
        let party = (is_own || is_other).then(|| self.party(feature)).flatten();
        [party.filter(|_| is_own), party.filter(|_| is_other)]
    }

    fn change(&mut self, tables: (&str, &str), feature: &Arc<Tracked>, change: fn(&mut Space, Party, &Arc<Tracked>)) {
        let [own, other] = self.sides(tables, feature);
        own.into_iter().for_each(|party| change(&mut self.own, party, feature));
        other.into_iter().for_each(|party| change(&mut self.others, party, feature));
    }
}

/// Two features that are near, of which one is the mover.
#[derive(Clone, Copy)]
struct Pair<'a> {
    pairing: &'a Pairing,
    partner: &'a Arc<Tracked>,
    is_mover_own: bool,
}

/// Tells a pair from others, and is the same across the replacement of its watch.
type PairKey<'a> = (&'a str, &'a str, &'a str, bool, &'a str);

impl<'a> Pair<'a> {
    fn key(self) -> PairKey<'a> {
        let Pairing { watch, near, .. } = self.pairing;
        (&watch.name, &watch.target, &near.table, self.is_mover_own, self.partner.row.key())
    }
}

/// A meeting or a parting.
pub struct Crossing<'a> {
    pub pairing: &'a Pairing,
    pub event: Event,
    pub reason: &'static str,
    /// The feature of the watch's own table, with its version and its rows before and after.
    pub id: &'a str,
    pub version: u64,
    pub rows: [Option<&'a Row>; 2],
    /// As it last was.
    pub other: &'a Row,
    /// Unless one of them is gone.
    pub distance: Option<f64>,
    key: PairKey<'a>,
}

impl Crossing<'_> {
    /// Rises along the crossings of one move.
    pub fn place(&self) -> Vec<String> {
        let (name, queue, table, is_mover_own, partner) = self.key;
        let flag = |is_set: bool| if is_set { "1" } else { "0" };
        [flag(self.event == Event::Enter), name, queue, table, flag(is_mover_own), partner].map(str::to_owned).into()
    }
}

/// A move, with its feature before and after.
pub struct Step<'a> {
    pub moved: Move<'a>,
    old: Option<Arc<Tracked>>,
    new: Option<Arc<Tracked>>,
}

impl Step<'_> {
    pub fn stamp(&self) -> u64 {
        self.new.as_ref().map_or(0, |new| new.row.stamp())
    }

    fn tracked(&self) -> Option<&Arc<Tracked>> {
        self.new.as_ref().filter(|_| self.moved.is_tracked)
    }
}

pub struct Pairs {
    table: String,
    /// By table and id.
    features: BTreeMap<String, HashMap<Box<str>, Arc<Tracked>>>,
    /// The ids of the tables that they have been of.
    table_ids: BTreeSet<u64>,
    pairings: Vec<Pairing>,
}

impl Pairs {
    pub fn new(table: &str) -> Self {
        Self { table: table.to_owned(), features: BTreeMap::new(), table_ids: BTreeSet::new(), pairings: Vec::new() }
    }

    pub fn count(&self) -> usize {
        self.features.values().map(HashMap::len).sum()
    }

    /// Takes the table's `near` watches as they are now. One that was cut off hears of nothing more.
    pub fn follow<'a>(&mut self, watches: impl Iterator<Item = &'a Entry>) {
        let mut known = std::mem::take(&mut self.pairings);
        for Entry { info, fence, .. } in watches.filter(|entry| entry.info.note.is_empty()) {
            let Some((fence, near)) = fence.as_ref().and_then(|fence| Some((fence, fence.near.as_ref()?))) else {
                continue;
            };
            let pairing = known.extract_if(.., |pairing| pairing.watch.id == info.id).next();
            let pairing = pairing.unwrap_or_else(|| self.index(info, fence, near));
            self.pairings.push(Pairing { watch: info.clone(), ..pairing });
        }
    }

    fn index(&self, watch: &WatchInfo, fence: &Fence, near: &Near) -> Pairing {
        let [own, others] = [near.metres; 2].map(Space::new);
        let mut pairing = Pairing { watch: watch.clone(), fence: fence.clone(), near: near.clone(), own, others };
        for (table, features) in &self.features {
            features.values().for_each(|feature| pairing.change((&self.table, table), feature, Space::insert));
        }
        pairing
    }

    /// The ended watches that cover no feature any more.
    pub fn parted(&self) -> impl Iterator<Item = &WatchInfo> {
        let own = || self.features.get(&self.table).into_iter().flat_map(HashMap::values);
        let has_parted =
            move |pairing: &&Pairing| pairing.watch.ended.is_some() && !own().any(|one| pairing.covers(one));
        self.pairings.iter().filter(has_parted).map(|pairing| &pairing.watch)
    }

    /// The moves that would bring a new one to this state.
    pub fn as_moves(&self) -> impl Iterator<Item = Move<'_>> {
        self.features.iter().flat_map(|(table, features)| {
            features.iter().map(move |(id, feature)| {
                let Tracked { row, table_id, .. } = &**feature;
                Move {
                    table,
                    table_id: *table_id,
                    id,
                    cause: Cause::Restamped,
                    time: 0,
                    version: row.version(),
                    is_tracked: true,
                    row: row.stored(),
                }
            })
        })
    }

    /// The tables that it has had features of, and that are gone. It names each once.
    pub fn take_dead_tables(&mut self, is_live: impl Fn(u64) -> bool) -> Vec<u64> {
        self.table_ids.extract_if(.., |id| !is_live(*id)).collect()
    }

    /// `None` for the end of a feature that has since come anew, in another table of the name.
    pub fn step<'a>(&self, moved: Move<'a>) -> Option<Step<'a>> {
        let old = self.features.get(moved.table).and_then(|features| features.get(moved.id)).cloned();
        let new = Row::from_stored(moved.id, moved.row).and_then(|row| Tracked::new(row, moved.table_id));
        old.as_ref().is_none_or(|old| old.table_id <= moved.table_id).then_some(Step { moved, old, new })
    }

    fn pairs_of<'a>(&'a self, table: &str, mover: &Tracked) -> Vec<Pair<'a>> {
        let mut pairs = Vec::new();
        for pairing in &self.pairings {
            let [own, other] = pairing.sides((&self.table, table), mover);
            let is_itself =
                |partner: &Tracked| pairing.near.table == self.table && partner.row.key() == mover.row.key();
            if let Some(party) = own.filter(|_| pairing.covers(mover)) {
                pairing.others.around(party, mover, |partner| {
                    pairs.extend((!is_itself(partner)).then_some(Pair { pairing, partner, is_mover_own: true }));
                });
            }
            if let Some(party) = other {
                pairing.own.around(party, mover, |partner| {
                    let counts = pairing.covers(partner) && !is_itself(partner);
                    pairs.extend(counts.then_some(Pair { pairing, partner, is_mover_own: false }));
                });
            }
        }
        pairs.sort_unstable_by_key(|pair| pair.key());
        pairs
    }

    /// What a step brings about, by [place](Crossing::place). It must not be applied yet.
    pub fn crossings<'a>(&'a self, step: &'a Step) -> Vec<Crossing<'a>> {
        let pairs =
            |mover: Option<&Arc<Tracked>>| mover.map_or_else(Vec::new, |mover| self.pairs_of(step.moved.table, mover));
        let before = pairs(step.old.as_ref());
        let after = pairs(step.tracked());
        let lacks = |pairs: &[Pair], pair: &Pair| pairs.binary_search_by_key(&pair.key(), |pair| pair.key()).is_err();
        let exits =
            before.iter().filter(|pair| lacks(&after, pair)).map(|&pair| self.crossing(step, pair, Event::Exit));
        let enters =
            after.iter().filter(|pair| lacks(&before, pair)).map(|&pair| self.crossing(step, pair, Event::Enter));
        exits.chain(enters).collect()
    }

    fn crossing<'a>(&self, step: &'a Step, pair: Pair<'a>, event: Event) -> Crossing<'a> {
        let Pair { pairing, partner, is_mover_own } = pair;
        let [old, new] = [&step.old, &step.new].map(|feature| feature.as_ref().map(|feature| &feature.row));
        let (id, version, rows, other) = match is_mover_own {
            true => (step.moved.id, step.moved.version, [old, new], &partner.row),
            false => {
                (partner.row.key(), partner.row.version(), [Some(&partner.row); 2], new.or(old).expect("it has a pair"))
            }
        };
        let distance = step.new.as_ref().map(|new| new.distance(partner));
        Crossing {
            pairing,
            event,
            reason: self.reason(step, pair, event),
            id,
            version,
            rows,
            other,
            distance,
            key: pair.key(),
        }
    }

    fn reason(&self, step: &Step, Pair { pairing, partner, is_mover_own }: Pair, event: Event) -> &'static str {
        let is_entering = event == Event::Enter;
        // The mover as it is when the two are no pair.
        let Some(apart) = (if is_entering { &step.old } else { &step.new }) else {
            return match (step.moved.cause, step.new.as_ref()) {
                (Cause::Restamped, _) => "snapshot",
                (_, Some(_)) => "created",
                (Cause::Expired, None) => "expired",
                (_, None) => "deleted",
            };
        };
        if !is_entering && !step.moved.is_tracked {
            return "unwatched";
        }
        if is_mover_own && !pairing.covers(apart) {
            let is_twin = |other: &Pairing| {
                (&other.watch.name, &other.watch.target) == (&pairing.watch.name, &pairing.watch.target)
            };
            return match self.pairings.iter().any(|other| is_twin(other) && other.covers(apart)) {
                true => "reshaped",
                false if is_entering => "snapshot",
                false => "unwatched",
            };
        }
        if apart.distance(partner) > pairing.near.metres { "moved" } else { "filter" }
    }

    /// Takes a move whose events have been sent.
    pub fn pass(&mut self, record: &[u8]) {
        Move::parse(record).and_then(|moved| self.step(moved)).inspect(|step| self.apply(step));
    }

    pub fn apply(&mut self, step: &Step) {
        let Move { table, id, table_id, .. } = step.moved;
        for pairing in &mut self.pairings {
            step.old.iter().for_each(|old| pairing.change((&self.table, table), old, Space::remove));
            step.tracked().into_iter().for_each(|new| pairing.change((&self.table, table), new, Space::insert));
        }
        if !self.features.contains_key(table) {
            self.features.insert(table.to_owned(), HashMap::default());
        }
        let features = self.features.get_mut(table).expect("it is there now");
        match (step.tracked(), features.get_mut(id)) {
            (Some(new), Some(known)) => *known = new.clone(),
            (Some(new), None) => {
                features.insert(id.into(), new.clone());
            }
            (None, _) => drop(features.remove(id)),
        }
        if step.moved.is_tracked {
            self.table_ids.insert(table_id);
        }
    }
}
