//! The places for a listener's connections. When all are taken, the connection that has been idle longest makes way.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

/// One place in this many serves only health checks, so that those pass however many requests are waiting.
const HEALTH_SHARE: usize = 16;
const MAKE_WAY_WITHIN: Duration = Duration::from_millis(100);

pub(super) struct Places {
    free: Arc<Semaphore>,
    requests: Arc<Semaphore>,
    /// How to end each idle connection, by the order in which they fell idle.
    idle: Mutex<BTreeMap<u64, Arc<Notify>>>,
    last_turn: AtomicU64,
}

pub(super) struct Place {
    occupant: Arc<Occupant>,
    _permit: OwnedSemaphorePermit,
}

struct Occupant {
    places: Arc<Places>,
    /// Its key among the idle ones.
    turn: AtomicU64,
    lost: Arc<Notify>,
}

/// Keeps a connection from making way while it is being answered.
pub(super) struct Busy {
    occupant: Arc<Occupant>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Places {
    pub fn new(count: usize) -> Arc<Self> {
        Arc::new(Self {
            free: Arc::new(Semaphore::new(count)),
            requests: Arc::new(Semaphore::new(count - count.div_ceil(HEALTH_SHARE))),
            idle: Mutex::default(),
            last_turn: AtomicU64::new(0),
        })
    }

    fn idle(&self) -> MutexGuard<'_, BTreeMap<u64, Arc<Notify>>> {
        self.idle.lock().expect("nothing panics while it holds this")
    }

    pub async fn take(self: &Arc<Self>) -> Place {
        let permit = loop {
            if self.free.available_permits() == 0
                && let Some((_, lost)) = self.idle().pop_first()
            {
                lost.notify_one();
            }
            if let Ok(permit) = timeout(MAKE_WAY_WITHIN, self.free.clone().acquire_owned()).await {
                break permit.expect("it is never closed");
            }
        };
        let occupant = Arc::new(Occupant { places: self.clone(), turn: AtomicU64::new(0), lost: Arc::default() });
        occupant.fall_idle();
        Place { occupant, _permit: permit }
    }
}

impl Place {
    /// `None` if there is no room for another request.
    pub fn begin_request(&self, is_health_check: bool) -> Option<Busy> {
        let permit =
            if is_health_check { None } else { Some(self.occupant.places.requests.clone().try_acquire_owned().ok()?) };
        self.occupant.leave_idle();
        Some(Busy { occupant: self.occupant.clone(), _permit: permit })
    }

    /// Resolves when the connection has to make way.
    pub async fn lost(&self) {
        self.occupant.lost.notified().await;
    }
}

impl Occupant {
    fn fall_idle(&self) {
        let turn = self.places.last_turn.fetch_add(1, Relaxed) + 1;
        self.turn.store(turn, Relaxed);
        self.places.idle().insert(turn, self.lost.clone());
    }

    fn leave_idle(&self) {
        self.places.idle().remove(&self.turn.load(Relaxed));
    }
}

impl Drop for Occupant {
    fn drop(&mut self) {
        self.leave_idle();
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.occupant.fall_idle();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn the_longest_idle_makes_way_and_requests_leave_room_for_health_checks() {
        let places = Places::new(3);
        let [first, second, third] = [places.take().await, places.take().await, places.take().await];
        let _busy = [first.begin_request(false).unwrap(), third.begin_request(false).unwrap()];
        assert!(second.begin_request(false).is_none() && second.begin_request(true).is_some());
        let mut newcomer = std::pin::pin!(places.take());
        assert!(newcomer.as_mut().now_or_never().is_none());
        assert_eq!([&first, &second, &third].map(|place| place.lost().now_or_never().is_some()), [false, true, false]);
        drop(second);
        newcomer.await;
    }
}
