//! What a node needs to serve another protocol: leases that outlive the request and that any node can settle, and
//! deduplication across keys.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fabriq_protocol::{
    CATALOG, GroupId, Micros,
    batch::MessageRef,
    reply::{FoundLeases, FoundOriginal, Listing, Span},
    request::{self, Action, CLAIM_PREFIX, Change, FindLeases, FindOriginal, List, QueuePosition, Terms},
    ring,
};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Client, Confirmation, Error, ErrorKind, MessageId, PopOptions, Settlement, StoredMessage, delivery::Deliveries,
    message::Page,
};

/// A pop is served by one node, so others are asked for the rest, for this long at most.
const TOP_UP_WITHIN: Duration = Duration::from_millis(250);
/// How long a duplicate waits for the first message, which has claimed the id, to be stored.
const FIRST_WITHIN: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(10);

/// A client, with the operations that only gateways have.
#[derive(Clone)]
pub struct Gateway(pub Client);

/// What to lease.
#[allow(missing_docs)]
pub struct Receive {
    pub max: u32,
    pub wait: Duration,
    pub lease: Duration,
    pub terms: Terms,
}

/// All that it takes to settle one delivery.
#[derive(Debug, Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub struct Ticket {
    pub shard: GroupId,
    pub lease: u64,
    pub position: u32,
    pub queue_position: QueuePosition,
    pub granted_at: Micros,
}

/// A leased message that nothing renews.
#[allow(missing_docs)]
pub struct Received {
    pub message: StoredMessage,
    pub ticket: Ticket,
}

impl Received {
    /// What the shard knows of the message.
    pub fn span(&self) -> &Span {
        &self.message.span().1
    }
}

fn unpack((lease, granted_at, page): (u64, Micros, Arc<Page>)) -> impl Iterator<Item = Received> {
    (0..page.count()).map(move |position| {
        let message = StoredMessage { page: page.clone(), position };
        let (start, span) = message.span();
        let sequence = span.sequence + u64::from(position - start);
        let queue_position = QueuePosition { priority: span.priority, sequence, attempt: span.attempt };
        Received { ticket: Ticket { shard: message.id().shard, lease, position, queue_position, granted_at }, message }
    })
}

/// Oldest first, with each key's messages together.
fn in_order(leases: impl Iterator<Item = (u64, Micros, Arc<Page>)>) -> Vec<Received> {
    let (mut received, mut firsts) = (leases.flat_map(unpack).enumerate().collect::<Vec<_>>(), BTreeMap::new());
    for (_, Received { message, .. }) in &received {
        if let Some(key) = message.key() {
            firsts.entry(key.to_owned()).or_insert((message.stored_at(), message.id()));
        }
    }
    received.sort_by_cached_key(|(index, Received { message, .. })| {
        (message.key().map_or((message.stored_at(), message.id()), |key| firsts[key]), *index)
    });
    received.into_iter().map(|(_, received)| received).collect()
}

impl Gateway {
    /// Keeps to the client's present home node, and returns to it after any trouble.
    pub fn at_home(client: Client) -> Self {
        client.router.keep_home();
        Self(client)
    }

    /// The shard, entry and offset of a message. The last two rise with each message of a key.
    pub fn parts(id: MessageId) -> (GroupId, u64, u32) {
        (id.shard, id.entry, id.offset)
    }

    /// A page of the catalog, from its leader.
    pub async fn list(&self, from: &str, max: u32) -> Result<Listing, Error> {
        self.0.read(CATALOG, List { from: from.to_owned(), max }.into()).await
    }

    /// Changes the catalog.
    pub async fn change(&self, change: impl Into<Change>) -> Result<(), Error> {
        self.0.change(change).await
    }

    /// Pushes messages in order. With `across_keys`, a deduplication id counts for the whole queue: it is first claimed
    /// for the message's key on the id's own shard, and under any other key the message is a duplicate.
    pub async fn push(
        &self,
        queue: &str,
        messages: &[MessageRef<'_>],
        across_keys: bool,
    ) -> Vec<Result<MessageId, Error>> {
        let hash = |message: &MessageRef| ring::hash(message.key.unwrap_or_default().as_bytes());
        let (target, mut claims) = (format!("{CLAIM_PREFIX}{queue}"), Vec::new());
        for message in messages {
            let claim =
                MessageRef { body: &hash(message).to_le_bytes(), dedup_id: message.dedup_id, ..MessageRef::default() };
            claims.push(if across_keys { Some(self.0.pusher.push(&target, claim).await) } else { None });
        }
        let mut owners = Vec::new();
        for (message, claim) in messages.iter().zip(claims) {
            let owner = async {
                let Some(mut claim) = claim.transpose()? else { return Ok(None) };
                let (first, is_taken) = std::future::poll_fn(|context| claim.poll_place(context)).await?;
                Ok(Some(first.entry).filter(|&owner| is_taken && owner != hash(message)))
            };
            match owner.await {
                Ok(owner) => owners.push(owner),
                // Storing the others could leave a gap in a key's order.
                Err(error) => return vec![Err(Error::harmless(error)); messages.len()],
            }
        }
        let mut pushes: Vec<Result<Result<Confirmation, Error>, u64>> = Vec::new();
        for (message, owner) in messages.iter().zip(owners) {
            pushes.push(match owner {
                None => Ok(self.0.pusher.push(queue, message.clone()).await),
                Some(owner) => Err(owner),
            });
        }
        let mut results = Vec::new();
        for (message, push) in messages.iter().zip(pushes) {
            results.push(match push {
                Ok(confirmation) => async { confirmation?.await }.await,
                Err(owner) => self.first(queue, owner, message.dedup_id.unwrap_or_default()).await,
            });
        }
        results
    }

    /// A claim is no message, so a duplicate is confirmed only once the first is stored.
    async fn first(&self, queue: &str, key: u64, id: &str) -> Result<MessageId, Error> {
        let (shard, deadline) = (ring::shard_of(key, self.0.shards), Instant::now() + FIRST_WITHIN);
        while Instant::now() < deadline {
            let recall = FindOriginal { queue: queue.to_owned(), key, id: id.to_owned() };
            if let Some((entry, offset)) = self.0.read::<FoundOriginal>(shard, recall.into()).await?.first {
                return Ok(MessageId { shard, entry, offset });
            }
            sleep(FIRST_PAUSE).await;
        }
        Err(Error::unavailable("a send under another key has this deduplication id, and has not succeeded yet"))
    }

    /// Leases messages. Cancel safe: if this future is dropped, what it had taken goes back.
    pub async fn receive(&self, queue: &str, receive: Receive) -> Result<Vec<Received>, Error> {
        let options = PopOptions::new().max(receive.max).lease(receive.lease);
        let mut leases = self.0.lease(queue, options.clone().wait(receive.wait), receive.terms).await?;
        let top_up = async {
            while let held @ 1.. = leases.iter().map(Deliveries::count_left).sum::<u32>()
                && held < receive.max
                && let Ok(more) = self.0.lease(queue, options.clone().max(receive.max - held), receive.terms).await
                && !more.is_empty()
            {
                leases.extend(more);
            }
        };
        let _ = timeout(TOP_UP_WITHIN, top_up).await;
        Ok(in_order(leases.into_iter().map(Deliveries::detach)))
    }

    /// What a receive with this tag got, where that is still as it was leased.
    pub async fn find_leases(&self, queue: &str, tag: u64) -> Result<Vec<Received>, Error> {
        let mut leases = Vec::new();
        for (shard, found) in
            self.0.ask_every_shard::<FoundLeases>(FindLeases { queue: queue.to_owned(), tag }.into()).await?
        {
            for leased in found.leases {
                leases.push((leased.lease, leased.granted_at, Page::new(shard, leased.messages)?));
            }
        }
        Ok(in_order(leases.into_iter()))
    }

    fn submit(&self, Ticket { shard, lease, position, .. }: Ticket, action: Action) -> Settlement {
        let settlement = request::Settlement { lease, first: position, count: 1, action };
        Settlement::new(self.0.settler.submit(shard, None, settlement, &[], true), shard, lease, position)
    }

    /// Settles a delivery. It is on its way when this returns. With `late`, a gateway with all rights and the name of the
    /// ticket's queue, a message whose lease has ended is settled too, unless it has been leased again.
    pub fn settle(
        &self,
        ticket: Ticket,
        action: Action,
        late: Option<(&Self, &str)>,
    ) -> impl Future<Output = Result<(), Error>> {
        let first = self.submit(ticket, action.clone());
        async move {
            match (first.await, late) {
                (Err(error), Some((root, queue))) if error.kind() == ErrorKind::LeaseLost || error.is_forgotten() => {
                    root.submit(ticket, Action::LeaseAgain(queue.to_owned(), ticket.queue_position)).await?;
                    self.submit(ticket, action).await
                }
                (Err(error), None) if error.is_forgotten() => Err(Error::new(ErrorKind::LeaseLost, error.detail())),
                (result, _) => result,
            }
        }
    }
}
