//! The bodies that operators have given to messages. The entry keeps the old one, since it gives the message its id.

use bytes::Bytes;
use fabriq_protocol::{archived, codec::Shared, records};

use super::run::Run;
use crate::store::{Space, Table, keys::TableId};

records! { 125 => Correction }

archived! {
    pub struct Correction {
        #[rkyv(with = Shared)]
        body: Bytes,
    }
}

/// By entry, offset and copy. Each queue that has the message may have a correction of its own.
pub(crate) struct Corrections(Table<3, Correction>);

fn key(run: &Run) -> [u64; 3] {
    [run.entry, run.offset.into(), run.copy.into()]
}

impl Corrections {
    pub fn open(space: &Space) -> Self {
        Self(space.table(TableId::Corrections, &[], 1))
    }

    pub async fn get(&mut self, run: &Run) -> Option<&Bytes> {
        if run.is_corrected { self.0.get(key(run)).await.map(|correction| &correction.body) } else { None }
    }

    /// Stores a body for a numbered run's one message, in place of any that it had.
    pub(super) fn correct(&mut self, run: &Run, body: Bytes) {
        self.0.insert(key(run), Correction { body });
    }

    pub(super) fn release(&mut self, run: &Run) {
        if run.is_corrected {
            self.0.discard(key(run));
        }
    }

    pub fn checkpoint(&mut self) {
        self.0.checkpoint();
    }
}
