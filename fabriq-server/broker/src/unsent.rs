//! Large replies that their clients have not yet read.

use std::collections::HashMap;

use bytes::Bytes;
use tokio::sync::watch;

use crate::Key;

/// With this much unsent, a key that has a large reply unsent itself waits for its next.
const BYTES_MAX: usize = 128 << 20;
const SMALL_REPLY_BYTES: usize = 32 << 10;

/// The bytes of each key that has any.
#[derive(Default)]
pub struct Unsent(watch::Sender<HashMap<String, usize>>);

/// A reply that is counted until it has been sent.
struct Counted {
    body: Vec<u8>,
    key: String,
    all: watch::Sender<HashMap<String, usize>>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.all.send_modify(|all| {
            all.entry(self.key.clone()).and_modify(|bytes| *bytes -= self.body.len());
            all.retain(|_, bytes| *bytes > 0);
        });
    }
}

impl Unsent {
    pub async fn room_for(&self, key: &Key) {
        let has_room =
            |all: &HashMap<String, usize>| !all.contains_key(&key.entry.id) || all.values().sum::<usize>() < BYTES_MAX;
        if !has_room(&self.0.borrow()) {
            let _ = self.0.subscribe().wait_for(has_room).await;
        }
    }

    /// A reply's body, which counts against that room.
    pub fn counted(&self, key: &Key, body: Vec<u8>) -> Bytes {
        if body.len() <= SMALL_REPLY_BYTES {
            return body.into();
        }
        self.0.send_modify(|all| *all.entry(key.entry.id.clone()).or_default() += body.len());
        Bytes::from_owner(Counted { body, key: key.entry.id.clone(), all: self.0.clone() })
    }
}
