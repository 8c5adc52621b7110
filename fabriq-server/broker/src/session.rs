//! What one access key does through the broker. All of its callers share batches.

use std::{sync::Arc, time::SystemTime};

use fabriq_calls::{Caller, Failure, Leaders, Outputs, Placed, Pusher, RequestId, Settler, expect, verdict};
use fabriq_protocol::{
    batch::MessageRef,
    fault::Code,
    page::MessageId,
    reply::{Done, Status},
    request::{Action, Cancel, GetStatus, Hello, Settlement},
    search::ClientInfo,
    topic::Layout,
};
use tokio::sync::watch;

use crate::{
    Port, Receive, Received, Ticket, push,
    receive::{self, Taken},
    relay::Relay,
};

const BATCH_MESSAGES: u32 = 1024;

pub struct Session {
    caller: Caller<Relay>,
    pusher: Arc<Pusher<Relay>>,
    settler: Arc<Settler<Relay, ()>>,
    stopping: watch::Receiver<bool>,
}

impl Session {
    pub(crate) fn open(port: Arc<Port>, hello: Hello, now: SystemTime, stopping: watch::Receiver<bool>) -> Self {
        let caller = Caller::new(Arc::new(Relay::connect(port, hello)));
        Self {
            pusher: Pusher::new(caller.clone(), BATCH_MESSAGES, now),
            settler: Settler::new(caller.clone()),
            caller,
            stopping,
        }
    }

    /// Reads of queues, and all that is about the catalog.
    pub fn admin(&self) -> &Caller<impl Leaders + use<>> {
        &self.caller
    }

    /// The cluster as this node sees it. This needs no majority.
    pub async fn status(&self) -> Result<Status, Failure> {
        expect(self.caller.leaders().call_home(GetStatus).next().await)
    }

    /// Pushes messages to a queue or topic. Those with one key are stored in order, and none after one that failed.
    pub async fn push(&self, target: &str, messages: &[MessageRef<'_>]) -> Vec<Result<MessageId, Failure>> {
        push::in_order(&self.pusher, target, messages).await
    }

    /// The same for a request that may be repeated at any node, and then stores nothing again. The target may be a table's.
    pub async fn push_once(
        &self,
        request: RequestId,
        target: &str,
        layout: Layout,
        messages: &[MessageRef<'_>],
    ) -> Vec<Result<Placed, Failure>> {
        self.caller.push_once(request, target, layout, messages).await
    }

    /// As [`Self::push`] to a queue, with each deduplication id counting under every key, and not only under its message's.
    pub async fn push_once_across_keys(
        &self,
        queue: &str,
        messages: &[MessageRef<'_>],
    ) -> Vec<Result<MessageId, Failure>> {
        push::once_across_keys(&self.caller, &self.pusher, queue, messages).await
    }

    /// Leases messages, which nothing renews. Cancel safe: if this future is dropped, what it had taken goes back.
    pub async fn receive(&self, queue: &str, receive: Receive, client: &ClientInfo) -> Result<Vec<Received>, Failure> {
        let mut stopping = self.stopping.clone();
        let taken = Taken::new(self.caller.clone(), self.settler.clone());
        tokio::select! {
            biased;
            _ = stopping.wait_for(|stopping| *stopping) => Err(Failure::unavailable("the node is stopping; ask another")),
            received = taken.receive(queue, receive, client) => received,
        }
    }

    /// Gives back all that the receive with this [holder](Receive::holder) has leased or yet would, with no attempt spent.
    pub async fn cancel(&self, holder: u64) -> Result<(), Failure> {
        self.caller.ask_every_shard::<Done>(Cancel { holder, keep: Vec::new() }.into()).await.map(drop)
    }

    /// What a receive with this tag got, where that is still as it was leased.
    pub async fn find_leases(&self, queue: &str, tag: u64) -> Result<Vec<Received>, Failure> {
        receive::find_leases(&self.caller, queue, tag).await
    }

    /// It is on its way when this returns. `outputs` are the encoded messages that it pushes.
    pub fn submit(
        &self,
        ticket: Ticket,
        action: Action,
        outputs: &[u8],
    ) -> impl Future<Output = Result<(), Failure>> + use<> {
        let Ticket { shard, lease, position, .. } = ticket;
        // Callers share requests, so a refusal of this position may be another's. These are never the action's own.
        let foreign = match action {
            Action::Nack { .. } | Action::Release => Some(Code::LEASE_LOST),
            Action::Ack => Some(Code::NOT_FOUND),
            _ => None,
        };
        let outcome =
            self.settler.submit(shard, None, Settlement { lease, first: position, count: 1, action }, outputs, true);
        async move { verdict(outcome.wait().await, lease, position, foreign) }
    }

    /// Settles a delivery, whichever node made it. That too is on its way when this returns.
    pub fn settle(&self, ticket: Ticket, action: Action) -> impl Future<Output = Result<(), Failure>> + use<> {
        let submitted = self.submit(ticket, action, &[]);
        async {
            match submitted.await {
                Err(failure) if failure.is(Code::FORGOTTEN) => {
                    Err(Failure::new(Code::LEASE_LOST, failure.fault.detail))
                }
                settled => settled,
            }
        }
    }

    /// The same, even if its lease has ended, unless the message has been leased again. `queue` is the ticket's, and
    /// `root` a session with all rights.
    pub async fn settle_late(&self, ticket: Ticket, action: Action, queue: &str, root: &Self) -> Result<(), Failure> {
        match self.submit(ticket, action.clone(), &[]).await {
            Err(failure) if failure.is(Code::LEASE_LOST) || failure.is(Code::FORGOTTEN) => {
                root.submit(ticket, Action::LeaseAgain(queue.to_owned(), ticket.queue_position), &[]).await?;
                self.submit(ticket, action, &[]).await
            }
            settled => settled,
        }
    }

    /// Finishes a delivery and pushes an output, in one step.
    pub async fn ack_and_push(&self, ticket: Ticket, target: &str, output: MessageRef<'_>) -> Result<(), Failure> {
        let mut outputs = Outputs::default();
        outputs.add(target.to_owned(), &output)?;
        self.submit(ticket, Action::ack_with(outputs.targets), &outputs.bytes).await
    }
}
