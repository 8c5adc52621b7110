//! What has become of a batch, and of each of its messages.

use fabriq_protocol::{GroupId, page::MessageId, reply::Pushed};

use crate::Failure;

/// A leader may take a batch in several parts.
#[derive(Default)]
pub(crate) struct Stored {
    pub shard: GroupId,
    partition: Option<u16>,
    /// Each with the position of its first message.
    parts: Vec<(u32, Pushed)>,
    /// The last of the accepted messages, if they went by another layout.
    rerouted: Vec<Placed>,
    /// How many messages are stored, from the first on.
    pub accepted: u32,
    /// Why the others are not stored, or may not be.
    pub error: Option<Failure>,
}

/// What has become of one message. The id of a record is its partition, its offset and zero.
#[derive(Clone, Copy)]
pub enum Placed {
    Stored(MessageId),
    /// With what the shard gave in its place, such as the message that it repeats.
    PassedOver(MessageId),
}

impl Placed {
    pub fn id(self) -> MessageId {
        let (Self::Stored(id) | Self::PassedOver(id)) = self;
        id
    }
}

impl Stored {
    pub fn on(shard: GroupId, partition: Option<u16>) -> Self {
        Self { shard, partition, ..Self::default() }
    }

    pub fn failed(error: Failure) -> Self {
        Self { error: Some(error), ..Self::default() }
    }

    /// Takes the answer to the next part. Returns how many messages to send after it, at most: the leader will take about as
    /// many again, so much more would be sent in vain.
    pub fn add(&mut self, pushed: Pushed) -> u32 {
        let taken = pushed.accepted;
        self.error = pushed.refusal.clone().map(Failure::from);
        self.parts.push((self.accepted, pushed));
        self.accepted += taken;
        2 * taken + 1
    }

    /// Takes the results of all the remaining messages. Any that succeeded behind a failure have an unknown outcome.
    pub fn add_rerouted(&mut self, results: Vec<Result<Placed, Failure>>) {
        self.rerouted = results.iter().map_while(|result| result.as_ref().ok().copied()).collect();
        self.accepted += self.rerouted.len() as u32;
        let rest = &results[self.rerouted.len()..];
        let is_in_doubt =
            rest.iter().any(|result| result.as_ref().err().is_none_or(|failure| failure.is_outcome_unknown));
        self.error = rest.first().and_then(|first| first.clone().err()).map(|failure| failure.in_doubt(is_in_doubt));
    }

    pub fn placed(&self, position: u32) -> Result<Placed, Failure> {
        if let Some(error) = self.error.as_ref().filter(|_| position >= self.accepted) {
            return Err(error.clone());
        }
        if let Some(at) = (position as usize + self.rerouted.len()).checked_sub(self.accepted as usize) {
            return Ok(self.rerouted[at]);
        }
        let (first, Pushed { entry, duplicates, .. }) =
            &self.parts[self.parts.partition_point(|(first, _)| *first <= position) - 1];
        let offset = position - first;
        let shard = self.partition.unwrap_or(self.shard);
        Ok(match duplicates.binary_search_by_key(&offset, |duplicate| duplicate.position) {
            Ok(at) => {
                Placed::PassedOver(MessageId { shard, entry: duplicates[at].entry, offset: duplicates[at].offset })
            }
            Err(skipped) if self.partition.is_some() => {
                Placed::Stored(MessageId { shard, entry: entry + u64::from(offset) - skipped as u64, offset: 0 })
            }
            Err(_) => Placed::Stored(MessageId { shard, entry: *entry, offset }),
        })
    }
}
