//! The time on a shard that this node leads. It follows the cluster's clock, but never goes back or stands still.

use fabriq_protocol::{Micros, SECOND};

/// Consumers cannot renew while a shard is not served, so it then expires nothing for this long.
const RENEWAL_GRACE: Micros = 2 * SECOND;

#[derive(Default)]
pub(super) struct ShardTime {
    /// The shard's time, and the monotonic time at which it was read.
    reading: Option<(Micros, Micros)>,
    /// On the monotonic clock.
    expires_from: Micros,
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

    pub fn may_expire(&self, monotonic: Micros) -> bool {
        monotonic >= self.expires_from
    }
}

#[test]
fn the_time_runs_on_behind_a_late_log_and_a_jump_gives_leases_grace() {
    let mut time = ShardTime::default();
    assert_eq!(time.read(0, 10 * SECOND, 50 * SECOND), 50 * SECOND);
    assert_eq!(time.read(3 * SECOND, 13 * SECOND, 50 * SECOND), 53 * SECOND);
    assert!(time.may_expire(3 * SECOND));
    assert_eq!(time.read(4 * SECOND, 90 * SECOND, 53 * SECOND), 90 * SECOND);
    assert!(!time.may_expire(5 * SECOND) && time.may_expire(6 * SECOND));
}
