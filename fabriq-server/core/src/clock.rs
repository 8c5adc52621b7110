//! The cluster's time: the median of the members' wall clocks, carried forward by this node's monotonic clock.
//!
//! So a minority of wrong clocks changes nothing, even on the nodes that have them.

use std::{cmp::Ordering, collections::BTreeMap};

use fabriq_protocol::{MILLISECOND, Micros, NodeId, SECOND};

use crate::peer::Times;

/// Within this of the median, a node trusts its own clock, which has no network delay in it.
const AGREEMENT: u64 = SECOND;

/// A reading of a node's two clocks.
#[derive(Debug, Clone, Copy, Default)]
pub struct Now {
    pub monotonic: Micros,
    pub wall: Micros,
}

/// A peer's two clocks, each less our monotonic one.
#[derive(Clone, Copy)]
struct Reading {
    offset: i64,
    /// As its last frame had it, and so too low by that frame's delay.
    monotonic_offset: i64,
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

    pub fn times_for(&self, peer: NodeId) -> Times {
        let Now { wall, monotonic } = self.now;
        let echo = self.peers.get(&peer).map_or(0, |known| monotonic.saturating_add_signed(known.monotonic_offset));
        Times { wall, monotonic, echo }
    }

    /// The frame was sent between its echo and now, which bounds its sender's clock. A reading moves no further than
    /// into those bounds, so a delay, which only widens them, is never taken for a clock that has gone back.
    pub fn observe(&mut self, peer: NodeId, Times { wall, monotonic, echo }: Times) {
        let least = offset(wall, self.now);
        let most = wall.wrapping_sub(echo) as i64;
        let known = self.peers.get(&peer).copied();
        let reading = Reading {
            offset: known.map_or(least, |known| known.offset.min(most).max(least)),
            monotonic_offset: offset(monotonic, self.now),
        };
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

    impl Clock {
        /// Takes a frame that was sent this long ago, by a peer whose clock now shows `wall`.
        fn hear(&mut self, peer: NodeId, wall: Micros, delay: Micros) {
            let echo = self.now.monotonic.saturating_sub(delay);
            self.observe(peer, Times { wall: wall - delay, monotonic: 0, echo });
        }
    }

    #[test]
    fn of_two_clocks_after_a_restart_one_behind_the_log_is_wrong() {
        for (own, other) in [(NOON, NOON - HOUR), (NOON - HOUR, NOON), (NOON, NOON + HOUR), (NOON + HOUR, NOON)] {
            let mut clock = Clock::new(Now { monotonic: 0, wall: own });
            clock.note_logged(NOON - 5 * SECOND);
            clock.hear(2, other, 0);
            assert_eq!(clock.cluster(), NOON);
        }
    }

    #[test]
    fn delayed_readings_and_a_wrong_clock_do_not_outvote_as_many_that_agree() {
        let mut clock = Clock::new(Now { monotonic: 0, wall: NOON });
        for (peer, behind) in [(2, HOUR), (3, 2 * SECOND), (4, 2 * SECOND), (5, 0), (6, 0)] {
            clock.hear(peer, NOON - behind, 0);
        }
        assert_eq!(clock.cluster(), NOON);
    }

    #[test]
    fn late_frames_never_set_the_time_back_but_clocks_that_go_back_do() {
        for own in [NOON, NOON - 2 * HOUR, NOON + HOUR] {
            let mut clock = Clock::new(Now { monotonic: 0, wall: own });
            let mut behind_at = |second: u64, behind: Micros, delay: Micros| {
                let elapsed = second * SECOND;
                clock.now = Now { monotonic: elapsed, wall: own + elapsed };
                [2, 3].into_iter().for_each(|peer| clock.hear(peer, NOON + elapsed - behind, delay));
                NOON + elapsed - clock.cluster()
            };
            assert_eq!(behind_at(0, 0, 0), 0);
            assert!((10..100).all(|second| behind_at(second, 0, 5 * SECOND) == 0));
            assert_eq!(behind_at(100, HOUR, 0), HOUR);
        }
    }

    #[test]
    fn late_frames_from_clocks_that_drift_set_the_time_back_only_by_the_drift() {
        let mut clock = Clock::new(Now { monotonic: 0, wall: NOON + HOUR });
        [2, 3].into_iter().for_each(|peer| clock.hear(peer, NOON, 0));
        clock.now.monotonic = 10 * SECOND;
        for peer in [2, 3] {
            clock.observe(peer, Times { wall: NOON + 5 * SECOND - 1, monotonic: 0, echo: 5 * SECOND });
        }
        clock.settle();
        assert_eq!(clock.cluster(), NOON + 10 * SECOND - 1);
    }

    #[test]
    fn an_echo_is_never_ahead_of_the_clock_that_it_tells_of() {
        let mut peer = Clock::new(Now { monotonic: 900, wall: NOON });
        assert_eq!(peer.times_for(1).echo, 0);
        peer.observe(1, Times { wall: NOON, monotonic: 40, echo: 0 });
        peer.now.monotonic += 7;
        assert_eq!(peer.times_for(1).echo, 47);
    }

    #[test]
    fn one_wrong_clock_of_three_is_outvoted() {
        for wrong in [NOON + HOUR, NOON - HOUR] {
            for walls in [[wrong, NOON, NOON], [NOON, wrong, NOON], [NOON, NOON, wrong]] {
                let mut clock = Clock::new(Now { monotonic: 5, wall: walls[0] });
                clock.hear(1, walls[1], 0);
                clock.hear(2, walls[2], 0);
                assert_eq!(clock.cluster(), NOON);
            }
        }
    }

    #[test]
    fn a_jump_in_a_tie_changes_nothing() {
        for wrong in [NOON + HOUR, NOON - HOUR] {
            let mut clock = Clock::new(Now { monotonic: 5, wall: NOON });
            clock.hear(1, NOON, 0);
            clock.now = Now { monotonic: 15, wall: wrong };
            clock.settle();
            assert_eq!(clock.cluster(), NOON + 10);
        }
    }
}
