//! The open leases of a shard.

use std::{collections::BTreeSet, ops::Range};

use fabriq_protocol::{Micros, archived, records, search::ClientInfo};

use super::{
    run::Run,
    sighting::{Sighting, Spot},
};
use crate::{
    QueueId,
    metadata::Serial,
    store::{ResidentTable, Space, keys::TableId},
};

records! { 142 => Lease, 126 => Lessee }

archived! {
    /// Who has a lease.
    pub struct Lessee {
        pub key: Serial,
        pub client: ClientInfo,
    }
    #[derive(Default)]
    pub struct Lease {
        pub queue: QueueId,
        pub holder: u64,
        pub tag: u64,
        pub granted_at: Micros,
        /// What is still held, by position.
        pub parts: Vec<Part>,
        /// The ranges of positions that went back. What is neither held nor here was acked.
        pub returned: Vec<(u32, u32)>,
    }

    pub struct Part {
        pub position: u32,
        pub deadline: Micros,
        /// A last attempt that waits in a consumer's buffer. If it expires there, it does not count.
        pub unstarted: bool,
        pub run: Run,
    }
}

impl Lease {
    fn deadline(&self) -> Option<Micros> {
        self.parts.iter().map(|part| part.deadline).min()
    }

    /// Splits parts at the ends of `positions`, and returns the indices of those inside.
    pub(super) fn isolate(&mut self, positions: &Range<u32>) -> Range<usize> {
        let mut cut = |position: u32| {
            let at = self.parts.partition_point(|part| part.position + part.run.count <= position);
            match self.parts.get_mut(at) {
                Some(part) if part.position < position => {
                    let run = part.run.split_front(position - part.position);
                    let front = Part { run, ..*part };
                    part.position = position;
                    self.parts.insert(at, front);
                    at + 1
                }
                _ => at,
            }
        };
        cut(positions.start)..cut(positions.end)
    }

    /// Takes out parts that go back to the queue.
    pub(super) fn give_up(&mut self, parts: Range<usize>, which: impl Fn(&Part) -> bool) -> Vec<Part> {
        let parts: Vec<Part> = self.parts.extract_if(parts, |part| which(part)).collect();
        for part in &parts {
            match self.returned.last_mut() {
                Some((_, end)) if *end == part.position => *end += part.run.count,
                _ => self.returned.push((part.position, part.position + part.run.count)),
            }
        }
        parts
    }
}

/// The open leases, which are all in memory.
pub(crate) struct Leases {
    table: ResidentTable<1, Lease>,
    lessees: ResidentTable<1, Lessee>,
    deadlines: BTreeSet<(Micros, u64)>,
    tags: BTreeSet<(u64, u64)>,
}

impl Leases {
    pub async fn open(space: &Space) -> Self {
        let table: ResidentTable<1, Lease> = ResidentTable::open(space, TableId::Leases, &[]).await;
        let deadlines = table.rows().iter().filter_map(|(&[number], lease)| Some((lease.deadline()?, number)));
        let tags = table.rows().iter().map(|(&[number], lease)| (lease.tag, number)).filter(|(tag, _)| *tag != 0);
        Self {
            deadlines: deadlines.collect(),
            tags: tags.collect(),
            table,
            lessees: ResidentTable::open(space, TableId::Holders, &[]).await,
        }
    }

    pub fn tagged(&self, tag: u64) -> impl Iterator<Item = (u64, &Lease)> {
        self.tags.range((tag, 0)..=(tag, u64::MAX)).map(|&(_, number)| (number, &self.table.rows()[&[number]]))
    }

    pub fn count(&self) -> usize {
        self.deadlines.len()
    }

    pub fn queue_of(&self, number: u64) -> Option<QueueId> {
        self.table.get([number]).map(|lease| lease.queue)
    }

    /// The queue of a lease that holds messages with keys.
    pub fn keyed_queue_of(&self, number: u64) -> Option<QueueId> {
        let lease = self.table.get([number])?;
        lease.parts.first()?.run.has_keys().then_some(lease.queue)
    }

    /// How many messages a lease still holds.
    pub fn held(&self, number: u64) -> u32 {
        self.table.get([number]).into_iter().flat_map(|lease| &lease.parts).map(|part| part.run.count).sum()
    }

    pub fn overdue(&self, now: Micros) -> impl Iterator<Item = u64> {
        self.deadlines.range(..=(now, u64::MAX)).map(|&(_, number)| number)
    }

    /// A queue's leased messages.
    pub fn runs(&self, queue: QueueId) -> impl Iterator<Item = &Run> {
        let leases = self.table.rows().values().filter(move |lease| lease.queue == queue);
        leases.flat_map(|lease| &lease.parts).map(|part| &part.run)
    }

    pub(super) fn sightings(&self, queue: QueueId) -> impl Iterator<Item = Sighting> {
        let leases = self.table.rows().iter().filter(move |(_, lease)| lease.queue == queue);
        leases.flat_map(|(&[number], &Lease { granted_at, ref parts, .. })| {
            parts.iter().map(move |&Part { position, deadline, ref run, .. }| Sighting {
                spot: Spot::Leased { lease: number, position, granted_at, deadline },
                run: run.clone(),
            })
        })
    }

    pub fn lessee(&self, number: u64) -> Option<&Lessee> {
        self.lessees.get([number])
    }

    pub(super) fn set_lessee(&mut self, number: u64, lessee: Lessee) {
        self.lessees.insert([number], lessee);
    }

    pub(super) fn matching(&self, wanted: impl Fn(u64, &Lease) -> bool) -> Vec<u64> {
        let leases = self.table.rows().iter();
        leases.filter(|&(&[number], lease)| wanted(number, lease)).map(|(&[number], _)| number).collect()
    }

    /// Takes a lease out to change it. It must be [put](Self::put) back.
    pub(super) fn take(&mut self, number: u64) -> Option<Lease> {
        let lease = self.table.remove([number])?;
        self.tags.remove(&(lease.tag, number));
        self.deadlines.remove(&(lease.deadline()?, number));
        Some(lease)
    }

    /// Keeps a lease that still holds messages, and gives any other back.
    pub(super) fn put(&mut self, number: u64, lease: Lease) -> Option<Lease> {
        let Some(deadline) = lease.deadline() else {
            self.lessees.remove([number]);
            return Some(lease);
        };
        self.deadlines.insert((deadline, number));
        if lease.tag != 0 {
            self.tags.insert((lease.tag, number));
        }
        self.table.insert([number], lease);
        None
    }

    pub fn next_deadline(&self) -> Option<Micros> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    pub fn checkpoint(&mut self) {
        self.table.checkpoint();
        self.lessees.checkpoint();
    }
}
