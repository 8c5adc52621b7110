//! Adds to the rows of format 1 what format 2 finds messages by.

use std::sync::Arc;

use fabriq_protocol::codec::Record;

use crate::{
    replica::Replica,
    state::{State, memory::Present},
    store::{Disk, Space, Store, Write, keys::TableId, wait_for},
};

/// Smaller pages share a write.
const WRITE_BYTES: usize = 1 << 20;

/// Gives their secondary keys to the rows of each shard that lacks them. If this is cut off, it can be run again.
///
/// `write` must carry out each write before it returns.
pub fn index_messages(disk: Arc<dyn Disk>, shards: u16, mut write: impl FnMut(&Write)) {
    let store = Store::new(disk);
    let mut flush_past = |bytes: usize| {
        if store.unwritten_bytes() > bytes {
            write(&store.start_write().expect("something is unwritten"));
            store.finish_write();
        }
    };
    for home in (0..shards).filter_map(|shard| Replica::home(&store, shard)) {
        let mark = home.single(TableId::Upgraded);
        if wait_for(&store, store.get(&mark)).is_some() {
            continue;
        }
        let mut state = wait_for(&store, State::open(Space { store: store.clone(), home }, shards));
        for id in state.queues.holding().collect::<Vec<_>>() {
            let queue = state.queues.inspect(id).expect("it holds messages");
            wait_for(&store, queue.index_rows(|| flush_past(WRITE_BYTES)));
        }
        store.put(mark, Present.encode());
    }
    flush_past(0);
}
