//! Lists and finds the messages of a queue, in whichever of its tables they are.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    delays::Delays,
    keyed::KeyedBatches,
    leases::Leases,
    message_groups::MessageGroups,
    run::Run,
    sighting::{self, Page, Position, Sighting, Spot},
};
use crate::{QueueId, store::Table};

const PAGE_ROWS: usize = 1024;

/// The messages that are leased, and those that wait for them. They are all in memory, but not by queue.
pub(crate) struct InFlight {
    /// By their ends.
    sightings: BTreeMap<u64, Sighting>,
}

pub(crate) struct Census<'a> {
    pub(super) ready: &'a mut BTreeMap<u16, Table<1, Run>>,
    pub(super) delays: &'a mut Delays,
    pub(super) groups: &'a mut MessageGroups,
    pub(super) keyed: &'a mut KeyedBatches,
}

fn ready(run: &Run) -> Sighting {
    Sighting { spot: Spot::Ready, run: run.clone() }
}

impl Census<'_> {
    pub fn in_flight(&mut self, queue: QueueId, leases: &Leases) -> InFlight {
        let mut sightings: Vec<Sighting> = leases.sightings(queue).collect();
        let keys: BTreeSet<u64> = sightings.iter().filter_map(|sighting| sighting.run.key).collect();
        for key in keys {
            sightings.extend(self.groups.returned(key));
        }
        InFlight { sightings: sightings.into_iter().map(|sighting| (sighting.run.end(), sighting)).collect() }
    }

    /// The next messages from `from` on that have places in the shard's order before `end`, and where more may follow.
    pub fn list(
        &mut self,
        mut from: Position,
        end: u64,
        leases: (QueueId, &Leases),
    ) -> (Vec<Sighting>, Option<Position>) {
        loop {
            let Page { sightings, has_more } = match from[0] {
                sighting::IN_FLIGHT => {
                    let in_flight = self.in_flight(leases.0, leases.1).sightings;
                    Page::of_rows(in_flight.range(from[3].saturating_add(1)..).map(|(_, one)| [one.clone()]), PAGE_ROWS)
                }
                sighting::DELAYED => self.delays.list_runs(from, PAGE_ROWS),
                sighting::DELAYED_BATCHES => self.delays.list_batches(from, PAGE_ROWS),
                sighting::READY => self.list_ready(from, end),
                sighting::SUCCESSORS => self.groups.list(from, PAGE_ROWS),
                sighting::CHAINED => self.keyed.list_chained(from[3], PAGE_ROWS),
                sighting::UNOPENED => self.keyed.list_unopened(from[3], end, self.groups),
                _ => return (Vec::new(), None),
            };
            let next = match sightings.last() {
                Some(last) if has_more => last.position(last.run.end()),
                _ => [from[0] + 1, 0, 0, 0],
            };
            let unseen = |sighting: Sighting| {
                let is_begun = sighting.position(from[3]) == from;
                sighting.within(if is_begun { from[3] } else { 0 }..end)
            };
            let sightings: Vec<Sighting> = sightings.into_iter().filter_map(unseen).collect();
            if has_more || !sightings.is_empty() {
                return (sightings, Some(next));
            }
            from = next;
        }
    }

    fn list_ready(&mut self, [_, lowness, _, sequence]: Position, end: u64) -> Page {
        let first_priority = !u16::try_from(lowness).unwrap_or(u16::MAX);
        let runs = self.ready.range_mut(..=first_priority).rev().flat_map(|(&priority, table)| {
            let from = if priority == first_priority { sequence.saturating_add(1) } else { 0 };
            table.scan([from], PAGE_ROWS).map(|(_, run)| run).take_while(|run| run.sequence < end)
        });
        Page::of_rows(runs.map(|run| [ready(run)]), PAGE_ROWS)
    }

    /// The message of this entry that has this place in the shard's order, with the neighbours that share its spot.
    pub fn locate(&mut self, entry: u64, sequence: u64, in_flight: &InFlight) -> Option<Sighting> {
        let after = sequence.checked_add(1)?;
        let holds = |sighting: &Sighting| sighting.run.holds(sequence);
        let mut ready_runs = self.ready.values_mut().filter_map(|table| table.scan([after], 1).next());
        let found = ready_runs.find(|(_, run)| run.holds(sequence)).map(|(_, run)| ready(run));
        let found = found
            .or_else(|| self.keyed.locate(sequence, self.groups))
            .or_else(|| self.groups.of_entry([entry, after], 1).into_iter().find(holds))
            .or_else(|| self.delays.of_entry([entry, after], 1).into_iter().find(holds))
            .or_else(|| in_flight.sightings.range(after..).next().map(|(_, sighting)| sighting.clone()).filter(holds));
        found.filter(|sighting| sighting.run.entry == entry)
    }

    /// Each message with this id. It looks only at the rows of its entry.
    pub fn get(&mut self, entry: u64, offset: u32, in_flight: &InFlight) -> Vec<Sighting> {
        let from = [entry, 0];
        let mut runs = self.keyed.of_entry(entry);
        for table in self.ready.values_mut() {
            runs.extend(table.find(from, usize::MAX).into_iter().filter_map(|end| table.get(end).cloned()));
        }
        let others = self.groups.of_entry(from, usize::MAX).into_iter().chain(self.delays.of_entry(from, usize::MAX));
        runs.extend(others.map(|sighting| sighting.run));
        let runs = runs.iter().chain(in_flight.sightings.values().map(|sighting| &sighting.run));
        let sequences: BTreeSet<u64> = runs.filter_map(|run| run.sequence_of(entry, offset)).collect();
        let locate = |sequence| self.locate(entry, sequence, in_flight)?.within(sequence..sequence + 1);
        sequences.into_iter().filter_map(locate).collect()
    }
}
