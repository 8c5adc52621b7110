//! The clock that the client's time-outs run on. It runs slow while a link is congested, because a call that waits behind
//! bytes that still move has not been ignored, and sending it again would only add to them.

use std::{sync::Mutex, time::Duration};

use fabriq_calls::lock;
use tokio::time::{Instant, sleep};

/// How much slower it runs then. It never stops, so every call ends.
const SLOWDOWN: u32 = 10;

pub(crate) struct Patience {
    /// How far it has fallen behind, and the time up to which congestion has been counted.
    lag: Mutex<(Duration, Instant)>,
}

impl Patience {
    pub fn new() -> Self {
        Self { lag: Mutex::new((Duration::ZERO, Instant::now())) }
    }

    pub fn now(&self) -> Instant {
        let lag = lock(&self.lag).0;
        Instant::now() - lag
    }

    /// Notes that a link has been congested for the last `span`. Time that another link has noted counts once.
    pub fn congested(&self, span: Duration) {
        let (lag, counted_until) = &mut *lock(&self.lag);
        let span = span.min(counted_until.elapsed());
        *lag += span - span / SLOWDOWN;
        *counted_until = Instant::now();
    }

    /// Returns once [`Self::now`] has reached the deadline.
    pub async fn until(&self, deadline: Instant) {
        while self.now() < deadline {
            sleep(deadline - self.now()).await;
        }
    }
}
