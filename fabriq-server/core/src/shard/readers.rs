//! Which reader of a group has which partition. Only a leader knows, and a new one learns it from the readers.
//!
//! A reader attends only when it has finished with what it has read. So a partition that is due to another is free from
//! that moment.

use std::collections::BTreeMap;

use fabriq_protocol::{
    Micros, SECOND,
    fault::{Code, Fault},
    group::Attend,
    limits::{self, check_size},
};

/// A new leader gives out no partition for this long, while the readers say what they have.
const GRACE: Micros = 3 * SECOND / 2;
const ABSENCE_MAX: Micros = 3600 * SECOND;

/// The readers of one group on one topic.
#[derive(Default)]
struct Team {
    /// Each with when it counts as gone.
    readers: BTreeMap<u64, Micros>,
    owners: BTreeMap<u16, u64>,
}

/// All times are on the monotonic clock.
#[derive(Default)]
pub(super) struct Readers {
    teams: BTreeMap<(String, u32), Team>,
    leading_since: Micros,
}

/// What the shard's log says of one reader's group.
#[derive(Clone, Copy, Default)]
pub(super) struct Standing {
    /// It has offsets, without which there is nothing to wait for.
    pub has_begun: bool,
    /// It has been reset since the reader got its positions.
    pub has_missed_reset: bool,
    /// No other reader has attended since a reset, so none can have a partition.
    pub is_alone: bool,
}

/// What a reader has now.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Share {
    /// Each with whether it has had it all along.
    pub partitions: Vec<(u16, bool)>,
    pub is_pending: bool,
}

impl Team {
    fn expire(&mut self, now: Micros) {
        self.readers.retain(|_, until| *until > now);
        self.owners.retain(|_, reader| self.readers.contains_key(reader));
    }
}

impl Readers {
    pub fn new(now: Micros) -> Self {
        Self { leading_since: now, ..Self::default() }
    }

    pub fn expire(&mut self, now: Micros) {
        self.teams.retain(|_, team| {
            team.expire(now);
            !team.readers.is_empty()
        });
    }

    pub fn count(&self, group: &str, now: Micros) -> u32 {
        let teams = self.teams.range((group.to_owned(), 0)..=(group.to_owned(), u32::MAX));
        teams.flat_map(|(_, team)| team.readers.values()).filter(|until| **until > now).count() as u32
    }

    pub fn attend(
        &mut self,
        attend: Attend,
        topic: u32,
        partitions: u16,
        Standing { has_begun, has_missed_reset, is_alone }: Standing,
        now: Micros,
    ) -> Result<Share, Fault> {
        let Attend { group, reader, holding, absence, .. } = attend;
        limits::check_span("the absence", absence, 0, ABSENCE_MAX)?;
        check_size(
            "the number of groups that are reading on one shard",
            self.teams.len(),
            limits::GROUPS_MAX,
            "groups",
        )?;
        let is_in_grace = now < self.leading_since + GRACE;
        let team = self.teams.entry((group, topic)).or_default();
        let others = team.readers.len() - usize::from(team.readers.contains_key(&reader));
        check_size("the group", others + 1, limits::GROUP_MEMBERS_MAX, "readers")?;
        team.readers.insert(reader, now + absence);
        team.expire(now);
        let Some(place) = team.readers.keys().position(|other| *other == reader) else { return Ok(Share::default()) };
        let mut share = Share::default();
        for partition in 0..partitions {
            if is_in_grace
                && !has_missed_reset
                && holding.binary_search_by_key(&partition, |(number, _)| *number).is_ok()
            {
                team.owners.entry(partition).or_insert(reader);
            }
            let is_due = usize::from(partition) % team.readers.len() == place;
            match team.owners.get(&partition) {
                Some(&owner) if owner == reader && is_due => share.partitions.push((partition, true)),
                Some(&owner) if owner == reader => drop(team.owners.remove(&partition)),
                None if is_due && (!is_in_grace || !has_begun || is_alone) => {
                    team.owners.insert(partition, reader);
                    share.partitions.push((partition, false));
                }
                _ => share.is_pending |= is_due,
            }
        }
        Ok(share)
    }

    /// Refuses the offset of a reader that has lost the partition to another, or to a reset.
    pub fn check_owner(
        &self,
        group: &str,
        (topic, partition): (u32, u16),
        reader: u64,
        has_missed_reset: bool,
        now: Micros,
    ) -> Result<(), Fault> {
        let team = self.teams.get(&(group.to_owned(), topic));
        let owner = team.and_then(|team| team.owners.get(&partition).filter(|owner| team.readers[owner] > now));
        if owner.map_or(has_missed_reset, |owner| *owner != reader) {
            let detail = format!("this reader stayed away too long, and partition {partition} is no longer its own");
            return Err(Fault::new(Code::LEASE_LOST, detail));
        }
        Ok(())
    }
}

#[test]
fn a_partition_changes_hands_only_when_its_reader_attends_or_stays_away() {
    let mut readers = Readers::new(0);
    let mut attend = |reader, holding: &[u16], second| {
        let attend = Attend {
            group: "g".into(),
            topic: "t".into(),
            reader,
            holding: holding.iter().map(|number| (*number, 0)).collect(),
            absence: 10 * SECOND,
        };
        let Share { partitions, is_pending } =
            readers.attend(attend, 1, 2, Standing { has_begun: true, ..Standing::default() }, second * SECOND).unwrap();
        (partitions, is_pending)
    };
    assert_eq!(attend(1, &[1], 0), (vec![(1, true)], true));
    assert_eq!(attend(1, &[1], 2), (vec![(0, false), (1, true)], false));
    assert_eq!(attend(2, &[], 3), (vec![], true));
    assert_eq!(attend(1, &[0, 1], 4), (vec![(0, true)], false));
    assert_eq!(attend(2, &[], 5), (vec![(1, false)], false));
    assert_eq!(attend(2, &[1], 14), (vec![(0, false), (1, true)], false));
    let may_commit =
        |has_missed_reset, second| readers.check_owner("g", (1, 0), 1, has_missed_reset, second * SECOND).is_ok();
    assert_eq!([may_commit(false, 14), may_commit(false, 40), may_commit(true, 40)], [false, true, false]);
}
