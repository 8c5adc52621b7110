//! Lists and finds the messages of a queue, in whichever of its tables they are.
//!
//! A list goes by the messages' ids, which never change. So one that takes many steps meets each message once, whatever
//! happens to it meanwhile.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use super::{
    delays::Delays,
    keyed::KeyedBatches,
    leases::Leases,
    message_groups::MessageGroups,
    run::Run,
    sighting::{Sighting, Spot},
};
use crate::{QueueId, store::Table};

/// The messages that are leased, and those that wait for them. They are all in memory, but not by queue.
pub(crate) struct InFlight {
    /// By their ends.
    sightings: BTreeMap<u64, Sighting>,
}

impl InFlight {
    /// The parts of a run that are not among these.
    fn outside(&self, seen: &Sighting) -> Vec<Sighting> {
        let mut parts = Vec::new();
        let mut from = seen.run.sequence;
        let later = self.sightings.range(from + 1..).map(|(_, other)| &other.run);
        for other in later.take_while(|other| other.sequence < seen.run.end()) {
            parts.extend(seen.within(from..other.sequence));
            from = other.end();
        }
        parts.extend(seen.within(from..u64::MAX));
        parts
    }
}

pub(crate) struct Census<'a> {
    pub(super) ready: &'a mut BTreeMap<u16, Table<1, Run>>,
    pub(super) delays: &'a mut Delays,
    pub(super) groups: &'a mut MessageGroups,
    pub(super) keyed: &'a mut KeyedBatches,
}

impl Census<'_> {
    pub async fn in_flight(&mut self, queue: QueueId, leases: &Leases) -> InFlight {
        let mut sightings: Vec<Sighting> = leases.sightings(queue).collect();
        let keys: BTreeSet<u64> = sightings.iter().filter_map(|sighting| sighting.run.key).collect();
        for key in keys {
            sightings.extend(self.groups.returned(key).await);
        }
        InFlight { sightings: sightings.into_iter().map(|sighting| (sighting.run.end(), sighting)).collect() }
    }

    /// The last entry of a stretch from `from` on in which no table has over about `rows` rows. `None` if that is all.
    pub async fn stretch_end(&mut self, from: u64, rows: usize, in_flight: &InFlight) -> Option<u64> {
        let leased = in_flight.sightings.values().map(|sighting| sighting.run.entry);
        let mut leased: Vec<u64> = leased.filter(|&entry| entry >= from).collect();
        leased.sort_unstable();
        let mut ends = vec![
            leased.get(rows).copied(),
            self.keyed.nth_entry(from, rows).await,
            self.groups.nth_entry(from, rows).await,
            self.delays.nth_entry(from, rows).await,
        ];
        for table in self.ready.values() {
            ends.push(table.nth_secondary_key([from, 0], rows).await.map(|[entry, _]| entry));
        }
        ends.into_iter().flatten().min()
    }

    /// All messages of these entries, in the order of their ids. It looks only at their rows, and keeps none in memory.
    pub async fn of_entries(&mut self, entries: RangeInclusive<u64>, in_flight: &InFlight) -> Vec<Sighting> {
        let wanted = [*entries.start(), 0]..=[*entries.end(), u64::MAX];
        let leased = in_flight.sightings.values().filter(|sighting| entries.contains(&sighting.run.entry));
        let mut sightings: Vec<Sighting> = leased.cloned().collect();
        for batched in self.keyed.sightings(entries, self.groups).await {
            sightings.extend(in_flight.outside(&batched));
        }
        for table in self.ready.values_mut() {
            let runs = table.find(wanted.clone(), usize::MAX).await;
            sightings.extend(runs.into_iter().map(|(_, run)| Sighting { spot: Spot::Ready, run }));
        }
        sightings.extend(self.groups.sightings(wanted.clone(), usize::MAX).await);
        sightings.extend(self.delays.sightings(wanted, usize::MAX).await);
        in_order(sightings)
    }

    /// The message of this entry that has this place in the shard's order, with the neighbours that share its spot.
    pub async fn locate(&mut self, entry: u64, sequence: u64, in_flight: &InFlight) -> Option<Sighting> {
        self.at(entry, sequence, in_flight).await.filter(|sighting| sighting.run.entry == entry)
    }

    async fn at(&mut self, entry: u64, sequence: u64, in_flight: &InFlight) -> Option<Sighting> {
        let after = sequence.checked_add(1)?;
        let holds = |sighting: &Sighting| sighting.run.holds(sequence);
        for table in self.ready.values_mut() {
            if let Some((_, run)) = table.scan([after], 1).await.next().filter(|(_, run)| run.holds(sequence)) {
                return Some(Sighting { spot: Spot::Ready, run: run.clone() });
            }
        }
        if let Some(batched) = self.keyed.locate(sequence, self.groups).await {
            return Some(batched);
        }
        let wanted = [entry, after]..=[entry, u64::MAX];
        let mut others = self.groups.sightings(wanted.clone(), 1).await;
        others.extend(self.delays.sightings(wanted, 1).await);
        others.extend(in_flight.sightings.range(after..).next().map(|(_, sighting)| sighting.clone()));
        others.into_iter().find(holds)
    }

    /// Ends a look that has changed nothing.
    pub fn end(self) {
        self.keyed.end_look();
    }
}

/// A queue has an id twice if two others have sent it their copies. Where runs overlap so, each message goes by itself.
fn in_order(mut sightings: Vec<Sighting>) -> Vec<Sighting> {
    sightings.sort_unstable_by_key(Sighting::position);
    let overlap = |[one, next]: &[Sighting; 2]| {
        one.run.entry == next.run.entry && one.run.offset + one.run.count > next.run.offset
    };
    if sightings.array_windows().any(overlap) {
        let singles = sightings.iter().flat_map(|run| run.run.sequences().filter_map(|at| run.within(at..at + 1)));
        sightings = singles.collect();
        sightings.sort_unstable_by_key(Sighting::position);
    }
    sightings
}
