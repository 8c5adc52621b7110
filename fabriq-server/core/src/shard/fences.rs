//! The callers that wait for a shard to reach a version of the catalog.

use fabriq_protocol::{GroupId, Micros, SECOND, fault::Fault, reply::Done};

use super::parts::Parts;
use crate::{context::Context, mail::Caller};

const FENCES_MAX: usize = 100_000;
/// A fence for a version that never comes must not stay for ever. A caller that is still there asks again.
const FENCE_WITHIN: Micros = 2 * SECOND;

struct Fence {
    version: u64,
    caller: Caller,
    until: Micros,
    /// The last entry that was applied when the version was found in the log.
    reached_by: Option<u64>,
}

#[derive(Default)]
pub(super) struct Fences(Vec<Fence>);

impl Fences {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, caller: Caller, version: u64, now: Micros) -> Result<(), Fault> {
        if self.0.len() >= FENCES_MAX {
            return Err(Fault::elsewhere("too many changes are waiting for this shard"));
        }
        self.0.push(Fence { version, caller, until: now + FENCE_WITHIN, reached_by: None });
        Ok(())
    }

    /// Answers those that are reached, and returns the lowest version that is not. While a topic's outputs are held, the
    /// earlier ones must have left the outbox too.
    pub async fn pass(&mut self, parts: &mut Parts, context: &mut Context) -> Option<u64> {
        let logged = parts.state.meta.catalog_version;
        let applied = parts.group.replica().applied().index;
        let first_hold = context.metadata.cluster.holds.iter().map(|hold| hold.version).min().unwrap_or(u64::MAX);
        let entries = if first_hold <= logged { parts.state.outbox.entries().await } else { None };
        let first_unsent = entries.map_or(u64::MAX, |(first, _)| first);
        let has_passed = |fence: &mut Fence| {
            fence.version <= logged
                && (fence.version < first_hold || *fence.reached_by.get_or_insert(applied) < first_unsent)
        };
        self.0.extract_if(.., has_passed).for_each(|fence| context.answer(fence.caller, Done));
        self.0.iter().map(|fence| fence.version).filter(|version| *version > logged).min()
    }

    pub fn expire(&mut self, shard: GroupId, context: &mut Context) {
        let now = context.now;
        for fence in self.0.extract_if(.., |fence| now > fence.until) {
            let cause =
                if fence.reached_by.is_some() { "has outputs under way" } else { "has not heard of the change yet" };
            context.answer(fence.caller, Fault::elsewhere(format!("shard {shard} {cause}")));
        }
    }

    pub fn into_callers(self) -> impl Iterator<Item = Caller> {
        self.0.into_iter().map(|fence| fence.caller)
    }
}
