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

    pub fn get(&mut self, run: &Run) -> Option<&Bytes> {
        if run.correction == 0 { None } else { self.0.get(key(run)).map(|correction| &correction.body) }
    }

    /// Gives a run's one message this body.
    pub(super) fn correct(&mut self, mut run: Run, body: Bytes) -> Run {
        self.release(&run);
        run.correction = 1;
        while self.get(&run).is_some() {
            run.correction += 1;
        }
        self.0.add(key(&run), Correction { body });
        run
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
