//! The prefetch of a consumer that names none: about as many messages as it settles in a tenth of a second.
//!
//! A fast consumer thus never waits for a round trip, and a slow one keeps few messages from the others.

use std::time::Duration;

use tokio::time::Instant;

pub(crate) const PREFETCH_MIN: u32 = 256;
const PREFETCH_MAX: u32 = 16 << 10;
/// The prefetch does not grow past this much of messages like the last ones.
const PREFETCH_BYTES_MAX: usize = 32 << 20;
const PERIOD: Duration = Duration::from_millis(100);

pub(crate) struct Pace {
    period_began: Instant,
    settled: u32,
    /// What earlier periods ask for. It shrinks by a quarter with each, so that a short pause costs nothing.
    carried: u32,
    /// Of the latest leases. Each counts an eighth less than the next, so one large message changes little.
    received_messages: usize,
    received_bytes: usize,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { period_began: now, settled: 0, carried: 0, received_messages: 0, received_bytes: 0 }
    }

    pub fn received(&mut self, messages: u32, bytes: usize) {
        self.received_messages = self.received_messages * 7 / 8 + messages as usize;
        self.received_bytes = self.received_bytes * 7 / 8 + bytes;
    }

    /// Counts the messages that were settled since the last call.
    pub fn settled(&mut self, messages: u32, now: Instant) {
        self.settled = self.settled.saturating_add(messages);
        let elapsed = now - self.period_began;
        if elapsed >= PERIOD {
            let periods = elapsed.div_duration_f64(PERIOD);
            let shrunk = f64::from(self.carried) * 0.75_f64.powf(periods);
            self.carried = (shrunk.max(f64::from(self.settled) / periods) as u32).min(PREFETCH_MAX);
            self.period_began = now;
            self.settled = 0;
        }
    }

    pub fn prefetch(&self) -> u32 {
        let message_bytes = self.received_bytes / self.received_messages.max(1);
        let fitting = (PREFETCH_BYTES_MAX / message_bytes.max(1)) as u32;
        self.carried.max(self.settled).min(PREFETCH_MAX).min(fitting).max(PREFETCH_MIN)
    }

    /// When the prefetch may shrink without anything else happening.
    pub fn next_review(&self) -> Option<Instant> {
        (self.prefetch() > PREFETCH_MIN).then(|| self.period_began + PERIOD)
    }
}

#[test]
fn the_prefetch_grows_at_once_shrinks_slowly_and_keeps_to_its_bytes() {
    let start = Instant::now();
    let mut pace = Pace::new(start);
    let mut after = |messages, millis| {
        pace.settled(messages, start + Duration::from_millis(millis));
        pace.prefetch()
    };
    assert_eq!([after(200, 10), after(800, 20), after(99_000, 100)], [256, 1000, 16_384]);
    assert_eq!([after(0, 200), after(0, 2000), after(99_000, 2010)], [12_288, 256, 16_384]);
    pace.received(2, 128 << 10);
    assert_eq!(pace.prefetch(), 512);
    pace.received(2000, 400_000);
    pace.received(1, 200_000);
    assert_eq!(pace.prefetch(), 16_384, "one large message among small ones");
}
