//! One producer's messages, of which none is queued once an earlier one has failed.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use fabriq_protocol::batch::MessageRef;

use crate::{
    Failure, Leaders,
    pusher::{PushOutcome, Pusher, Queued},
};

#[derive(Default)]
pub struct Sequence {
    /// Its stretches of the batches that it has not yet seen confirmed.
    unconfirmed: VecDeque<(Arc<PushOutcome>, Range<u32>)>,
    confirmed: u64,
    unknown: u64,
    failure: Option<Failure>,
    /// The pusher's count, when all of `unconfirmed` was last looked through.
    failures: u64,
}

impl Sequence {
    /// Queues a message that is within the limits, waiting only for room in the buffer.
    pub async fn push<L: Leaders>(
        &mut self,
        pusher: &Arc<Pusher<L>>,
        target: &str,
        message: MessageRef<'_>,
    ) -> Result<Queued, Failure> {
        let queued = pusher.push_if(target, message, |failures| self.check(failures)).await?;
        let position = queued.position;
        match self.unconfirmed.back_mut() {
            Some((outcome, run)) if Arc::ptr_eq(outcome, &queued.outcome) && run.end == position => run.end += 1,
            _ => self.unconfirmed.push_back((queued.outcome.clone(), position..position + 1)),
        }
        Ok(queued)
    }

    /// Waits for every message so far, and returns the first failure since the last flush. Cancel safe.
    pub async fn flush(&mut self) -> Result<(), Failure> {
        while let Some((outcome, _)) = self.unconfirmed.front() {
            outcome.wait().await;
            self.collect();
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    /// How many messages it has seen confirmed.
    pub fn confirmed(&self) -> u64 {
        self.confirmed
    }

    /// How many it has seen end with an unknown outcome.
    pub fn unknown(&self) -> u64 {
        self.unknown
    }

    /// Fails if an earlier message has. A slow batch must not hide the failure of a later one.
    fn check(&mut self, failures: u64) -> Result<(), Failure> {
        if std::mem::replace(&mut self.failures, failures) != failures {
            self.unconfirmed.make_contiguous().sort_by_cached_key(|(outcome, _)| outcome.get().is_none());
        }
        self.collect();
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn collect(&mut self) {
        while let Some((outcome, run)) = self.unconfirmed.pop_front_if(|(outcome, _)| outcome.get().is_some()) {
            let stored = outcome.get().expect("it is fulfilled");
            let accepted_until = stored.accepted.clamp(run.start, run.end);
            self.confirmed += u64::from(accepted_until - run.start);
            let Some(failure) = stored.error.as_ref().filter(|_| accepted_until < run.end) else { continue };
            if failure.is_outcome_unknown {
                self.unknown += u64::from(run.end - accepted_until);
            }
            // An unknown outcome is the more important news.
            if self.failure.is_none() || failure.is_outcome_unknown {
                self.failure = Some(failure.clone());
            }
        }
    }
}
