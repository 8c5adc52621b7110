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

/// By entry, offset and number. Each queue that has the message may have a correction of its own.
pub(crate) struct Corrections(Table<3, Correction>);

fn key(run: &Run) -> [u64; 3] {
    [run.entry, run.offset.into(), run.correction.into()]
}

impl Corrections {
    pub fn open(space: &Space) -> Self {
        Self(space.table(TableId::Corrections, &[], 1))
    }

    pub async fn get(&mut self, run: &Run) -> Option<&Bytes> {
        if run.correction == 0 { None } else { self.0.get(key(run)).await.map(|correction| &correction.body) }
    }

    /// Stores a body for a run's one message, in place of any that it had. The run is to have the number that this returns.
    pub(super) async fn correct(&mut self, run: &Run, body: Bytes) -> u16 {
        self.release(run);
        let mut run = Run { correction: 1, ..run.clone() };
        while self.get(&run).await.is_some() {
            run.correction += 1;
        }
        self.0.add(key(&run), Correction { body });
        run.correction
    }

    pub(super) fn release(&mut self, run: &Run) {
        if run.correction > 0 {
            self.0.discard(key(run));
        }
    }

    pub fn checkpoint(&mut self) {
        self.0.checkpoint();
    }
}
