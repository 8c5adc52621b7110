//! The time on a shard that this node leads. It follows the cluster's clock, but never goes back or stands still.

use fabriq_protocol::{Micros, SECOND};

/// Consumers cannot renew while a shard is not served, so it then expires nothing for this long.
const RENEWAL_GRACE: Micros = 2 * SECOND;
/// From one renewal to the next, so many of a shard's jobs may have to wait their turn, as they do behind a slow disk.
const WAITS_PER_RENEWAL: u64 = 4;
/// Leases must expire at some time, since their holders may be dead.
const EXPIRY_LAG_MAX: Micros = 30 * SECOND;

#[derive(Default)]
pub(super) struct ShardTime {
    /// The shard's time, and the monotonic time at which it was read.
    reading: Option<(Micros, Micros)>,
    /// On the monotonic clock.
    expires_from: Micros,
    /// Leases expire as much later as this time on the monotonic clock is ahead.
    lags_until: Micros,
}

impl ShardTime {
    /// `logged` is the time of the shard's last entry.
    pub fn read(&mut self, monotonic: Micros, cluster: Micros, logged: Micros) -> Micros {
        let carried = self.reading.map(|(time, at)| time + (monotonic - at));
        if carried.is_none_or(|carried| cluster > carried + RENEWAL_GRACE) {
            self.give_grace(monotonic);
        }
        let time = cluster.max(carried.unwrap_or(logged));
        self.reading = Some((time, monotonic));
        time
    }

    pub fn give_grace(&mut self, monotonic: Micros) {
        self.expires_from = monotonic + RENEWAL_GRACE;
    }

    pub fn job_waited(&mut self, monotonic: Micros, waited: Micros) {
        self.lags_until = self.lags_until.max(monotonic + EXPIRY_LAG_MAX.min(WAITS_PER_RENEWAL * waited));
    }

    /// The latest deadline that a consumer has had the chance to renew, at the shard's time `now`.
    pub fn renewed_until(&self, monotonic: Micros, now: Micros) -> Option<Micros> {
        let lag = self.lags_until.saturating_sub(monotonic);
        (monotonic >= self.expires_from).then(|| now.saturating_sub(lag))
    }
}

#[test]
fn leases_expire_as_much_later_as_renewals_may_have_been_held_up() {
    const NOW: Micros = 100 * SECOND;
    let mut time = ShardTime::default();
    let mut lag_after = |second: u64, waited: Micros| {
        time.job_waited(second * SECOND, waited);
        NOW - time.renewed_until(second * SECOND, NOW).unwrap()
    };
    assert_eq!([lag_after(1, 1000), lag_after(2, SECOND), lag_after(3, 0)], [4000, 4 * SECOND, 3 * SECOND]);
    assert_eq!([lag_after(6, 0), lag_after(7, 60 * SECOND)], [0, EXPIRY_LAG_MAX]);
}

#[test]
fn the_time_runs_on_behind_a_late_log_and_a_jump_gives_leases_grace() {
    let mut time = ShardTime::default();
    assert_eq!(time.read(0, 10 * SECOND, 50 * SECOND), 50 * SECOND);
    assert_eq!(time.read(3 * SECOND, 13 * SECOND, 50 * SECOND), 53 * SECOND);
    assert_eq!(time.renewed_until(3 * SECOND, 53 * SECOND), Some(53 * SECOND));
    assert_eq!(time.read(4 * SECOND, 90 * SECOND, 53 * SECOND), 90 * SECOND);
    assert_eq!([5, 6].map(|second| time.renewed_until(second * SECOND, 0)), [None, Some(0)]);
}
