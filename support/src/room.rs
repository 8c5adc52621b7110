//! The memory for large requests that are still arriving, shared so that one access key cannot hold up another.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A request of up to this size needs no room.
const SMALL_BYTES: usize = 32 << 10;
const SHARED_BYTES: usize = 128 << 20;

/// All keys share some bytes. When those are taken, each key can still have one request on its way.
pub struct Room {
    shared: Arc<Semaphore>,
    turns: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// One request's part of the room, until it is dropped.
pub struct Share<'a> {
    room: &'a Room,
    key: &'a str,
    shared: Option<OwnedSemaphorePermit>,
    turn: Option<OwnedSemaphorePermit>,
}

impl Default for Room {
    fn default() -> Self {
        Self { shared: Arc::new(Semaphore::new(SHARED_BYTES)), turns: Mutex::default() }
    }
}

impl Room {
    pub fn share<'a>(&'a self, key: &'a str) -> Share<'a> {
        Share { room: self, key, shared: None, turn: None }
    }

    fn turn_of(&self, key: &str) -> Arc<Semaphore> {
        let mut turns = self.turns.lock().expect("nothing panics while it holds this");
        turns.retain(|_, turn| turn.strong_count() > 0);
        turns.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turn = Arc::new(Semaphore::new(1));
            turns.insert(key.to_owned(), Arc::downgrade(&turn));
            turn
        })
    }
}

impl Share<'_> {
    /// Waits until the request may have this many bytes in all.
    pub async fn grow_to(&mut self, bytes: usize) {
        let held = SMALL_BYTES + self.shared.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        if bytes <= held || self.turn.is_some() {
            return;
        }
        let more = tokio::select! {
            biased;
            more = self.room.shared.clone().acquire_many_owned((bytes - held) as u32) => more,
            turn = async { self.room.turn_of(self.key).acquire_owned().await } => return self.turn = turn.ok(),
        };
        let more = more.expect("it is never closed");
        match &mut self.shared {
            Some(shared) => shared.merge(more),
            None => self.shared = Some(more),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_key_that_has_filled_the_room_holds_up_only_its_own_large_requests() {
        let room = Room::default();
        let admitted = |key, bytes| {
            let mut share = room.share(key);
            share.grow_to(bytes).now_or_never().map(|()| share)
        };
        let stalled: Vec<_> = (0..100).map_while(|_| admitted("hog", 8 << 20)).collect();
        assert_eq!(stalled.len(), 17);
        assert!(admitted("hog", SMALL_BYTES).is_some() && admitted("other", 8 << 20).is_some());
        drop(stalled);
        assert!(admitted("hog", 8 << 20).is_some());
    }
}
