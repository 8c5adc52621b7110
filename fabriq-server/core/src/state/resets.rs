//! The groups that an operator has reset or deleted. A reader that has not attended since knows offsets from before that.

use fabriq_protocol::{Micros, archived, limits, records};

use super::groups::key;
use crate::store::{ResidentTable, Space, keys::TableId};

records! { 242 => Reset }

archived! {
    pub struct Reset {
        at: Micros,
        /// The last that have attended since.
        pub readers: Vec<Admitted>,
    }

    #[derive(Copy)]
    pub struct Admitted {
        pub reader: u64,
        /// The hash of the positions that it came with. It may bring them again, if the answer did not reach it.
        pub stale: u64,
    }
}

/// By group. Past their limit, the oldest is forgotten.
pub(crate) struct Resets(ResidentTable<2, Reset>);

impl Resets {
    pub async fn open(space: &Space) -> Self {
        Self(ResidentTable::open(space, TableId::Resets, &[]).await)
    }

    pub fn get(&self, group: &str) -> Option<&Reset> {
        self.0.get(key(group))
    }

    pub(super) fn add(&mut self, group: &str, at: Micros) {
        self.0.insert(key(group), Reset { at, readers: Vec::new() });
        if self.0.rows().len() > limits::GROUPS_MAX
            && let Some((&oldest, _)) = self.0.rows().iter().min_by_key(|(_, reset)| reset.at)
        {
            self.0.remove(oldest);
        }
    }

    pub(super) fn admit(&mut self, group: &str, admitted: Admitted) {
        if let Some(Reset { readers, .. }) = self.0.get_mut(key(group)) {
            readers.drain(..(readers.len() + 1).saturating_sub(limits::GROUP_MEMBERS_MAX));
            readers.push(admitted);
        }
    }

    pub fn checkpoint(&mut self) {
        self.0.checkpoint();
    }
}
