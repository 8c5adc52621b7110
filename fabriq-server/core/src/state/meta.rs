//! A shard's clock and counters.

use fabriq_protocol::{Micros, archived, records};

use super::run::Run;

/// The most runs or records that one maintenance entry handles, which bounds the time to apply it.
pub(super) const MAINTENANCE_STEPS_MAX: usize = 2048;

records! { 135 => Meta }

archived! {
    #[derive(Default)]
    pub struct Meta {
        /// The time of the last entry. It never goes back.
        pub now: Micros,
        /// The newest catalog that a leader has acted on. A node with an older one may not serve the shard.
        pub catalog_version: u64,
        pub next_sequence: u64,
        pub last_lease: u64,
        /// Nothing is known of a lease up to this number that has no record.
        pub(super) forgotten_lease: u64,
    }
}

impl Meta {
    /// Gives a run the next places in the shard's order.
    pub(super) fn sequenced(&mut self, run: Run) -> Run {
        let run = Run { sequence: self.next_sequence, ..run };
        self.next_sequence = run.end();
        run
    }
}
