//! The cluster's time: the median of the members' wall clocks, carried forward by this node's monotonic clock.
//!
//! So a minority of wrong clocks changes nothing, even on the nodes that have them.

use std::{cmp::Ordering, collections::BTreeMap};

use fabriq_protocol::{MILLISECOND, Micros, NodeId, SECOND};

/// Within this of the median, a node trusts its own clock, which has no network delay in it.
const AGREEMENT: u64 = SECOND;
/// A delayed frame makes a clock look slow, so lower readings count only when they have kept coming for this long.
const LOWER_FOR: Micros = 2 * SECOND;

/// A reading of a node's two clocks.
#[derive(Debug, Clone, Copy, Default)]
pub struct Now {
    pub monotonic: Micros,
    pub wall: Micros,
}

/// A peer's wall clock less our monotonic one.
#[derive(Clone, Copy)]
struct Reading {
    offset: i64,
    /// The highest of the lower readings since, and when those began.
    lower: Option<(i64, Micros)>,
}

pub(crate) struct Clock {
    pub now: Now,
    peers: BTreeMap<NodeId, Reading>,
    offset: i64,
    /// Two clocks have agreed on `offset`.
    confirmed: bool,
    /// The latest time in any shard of this node.
    logged: Micros,
}

impl Clock {
    pub fn new(now: Now) -> Self {
        Self { now, peers: BTreeMap::new(), offset: offset(now.wall, now), confirmed: false, logged: 0 }
    }

    pub fn cluster(&self) -> Micros {
        self.now.monotonic.saturating_add_signed(self.offset)
    }

    /// The cluster's time less the monotonic clock.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    pub fn observe(&mut self, peer: NodeId, wall: Micros) {
        let sample = offset(wall, self.now);
        let now = self.now.monotonic;
        let known = self.peers.get(&peer).copied();
        let mut reading = Reading { offset: sample, lower: None };
        if let Some(known) = known.filter(|known| sample < known.offset) {
            let (highest, since) = known.lower.map_or((sample, now), |(highest, since)| (highest.max(sample), since));
            reading.offset = highest;
            if now <= since + LOWER_FOR {
                reading = Reading { lower: Some((highest, since)), ..known };
            }
        }
        self.peers.insert(peer, reading);
        if known.is_none_or(|known| known.offset.abs_diff(reading.offset) > 100 * MILLISECOND) {
            self.settle();
        }
    }

    pub fn note_logged(&mut self, time: Micros) {
        self.logged = self.logged.max(time);
    }

    pub fn retain(&mut self, is_member: impl Fn(NodeId) -> bool) {
        self.peers.retain(|peer, _| is_member(*peer));
    }

    /// Takes the median again.
    pub fn settle(&mut self) {
        let own = offset(self.now.wall, self.now);
        let mut offsets: Vec<i64> = self.peers.values().map(|reading| reading.offset).chain([own]).collect();
        offsets.sort_unstable();
        let low = offsets[(offsets.len() - 1) / 2];
        let high = offsets[offsets.len() / 2];
        // A tie goes to the side where more agree, and else on as before. With nothing to go by, late is safer than
        // early, but not behind the log.
        let support = |side: i64| offsets.iter().filter(|offset| offset.abs_diff(side) <= AGREEMENT).count();
        let is_high = match support(high).cmp(&support(low)) {
            Ordering::Equal if self.confirmed => high.abs_diff(self.offset) < low.abs_diff(self.offset),
            Ordering::Equal => self.now.monotonic.saturating_add_signed(low) + AGREEMENT < self.logged,
            order => order.is_gt(),
        };
        let mut median = if is_high { high } else { low };
        // A reading that nothing agrees with may be a delayed one, which a wrong clock has pushed into the middle.
        if self.confirmed && support(median) == 1 {
            median = offsets.iter().copied().min_by_key(|offset| offset.abs_diff(self.offset)).unwrap_or(median);
        }
        let least_delayed = offsets.iter().copied().rfind(|offset| offset.abs_diff(median) <= AGREEMENT);
        self.offset = if own.abs_diff(median) <= AGREEMENT { own } else { least_delayed.unwrap_or(median) };
        self.confirmed |= support(median) > 1;
    }
}

fn offset(wall: Micros, now: Now) -> i64 {
    wall.wrapping_sub(now.monotonic) as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: Micros = 1_800_000_000 * SECOND;
    const HOUR: Micros = 3600 * SECOND;

    #[test]
    fn of_two_clocks_after_a_restart_one_behind_the_log_is_wrong() {
        for (own, other) in [(NOON, NOON - HOUR), (NOON - HOUR, NOON), (NOON, NOON + HOUR), (NOON + HOUR, NOON)] {
            let mut clock = Clock::new(Now { monotonic: 0, wall: own });
            clock.note_logged(NOON - 5 * SECOND);
            clock.observe(2, other);
            assert_eq!(clock.cluster(), NOON);
        }
    }

    #[test]
    fn delayed_readings_and_a_wrong_clock_do_not_outvote_as_many_that_agree() {
        let mut clock = Clock::new(Now { monotonic: 0, wall: NOON });
        for (peer, behind) in [(2, HOUR), (3, 2 * SECOND), (4, 2 * SECOND), (5, 0), (6, 0)] {
            clock.observe(peer, NOON - behind);
        }
        assert_eq!(clock.cluster(), NOON);
    }

    #[test]
    fn frames_that_waited_out_a_pause_do_not_set_the_time_back_but_clocks_that_stay_behind_do() {
        let mut clock = Clock::new(Now { monotonic: 0, wall: NOON });
        let mut behind_at = |second: u64, behind: Micros| {
            clock.now = Now { monotonic: second * SECOND, wall: NOON + second * SECOND };
            [2, 3].into_iter().for_each(|peer| clock.observe(peer, clock.now.wall - behind));
            clock.now.wall - clock.cluster()
        };
        assert_eq!([behind_at(0, 0), behind_at(5, 4 * SECOND), behind_at(6, 0)], [0; 3]);
        assert_eq!([7, 8, 9, 10].map(|second| behind_at(second, HOUR)), [0, 0, 0, HOUR]);
    }

    #[test]
    fn a_node_with_a_wrong_clock_is_not_set_back_by_one_peer_whose_frames_are_delayed() {
        for delay in [700 * MILLISECOND, 5 * SECOND] {
            let own = NOON - 3600 * SECOND;
            let mut clock = Clock::new(Now { monotonic: 0, wall: own });
            for second in 0..10 {
                let elapsed = second * SECOND;
                clock.now = Now { monotonic: elapsed, wall: own + elapsed };
                clock.observe(2, NOON + elapsed);
                clock.observe(3, NOON + elapsed - if second == 0 { 0 } else { delay });
                assert_eq!(clock.cluster(), NOON + elapsed);
            }
        }
    }

    #[test]
    fn one_wrong_clock_of_three_is_outvoted() {
        for wrong in [NOON + HOUR, NOON - HOUR] {
            for walls in [[wrong, NOON, NOON], [NOON, wrong, NOON], [NOON, NOON, wrong]] {
                let mut clock = Clock::new(Now { monotonic: 5, wall: walls[0] });
                clock.observe(1, walls[1]);
                clock.observe(2, walls[2]);
                assert_eq!(clock.cluster(), NOON);
            }
        }
    }

    #[test]
    fn a_jump_in_a_tie_changes_nothing() {
        for wrong in [NOON + HOUR, NOON - HOUR] {
            let mut clock = Clock::new(Now { monotonic: 5, wall: NOON });
            clock.observe(1, NOON);
            clock.now = Now { monotonic: 15, wall: wrong };
            clock.settle();
            assert_eq!(clock.cluster(), NOON + 10);
        }
    }
}
