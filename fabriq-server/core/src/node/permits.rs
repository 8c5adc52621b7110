//! A leading node's side of a queue's rate and cap: it leases only what it has permits for.
//!
//! It tells the queue's [allotter](super::allotter) what it holds and what it wants, at each change and once a second.

use std::{collections::BTreeMap, sync::Arc};

use fabriq_protocol::{GroupId, Micros, NodeId, SECOND};

use super::{cluster::Cluster, outbox::Outbox};
use crate::{
    QueueId,
    metadata::Metadata,
    peer::{Allotment, PermitRequest, Wanted},
};

pub(super) const CLAIM_EVERY: Micros = SECOND;

#[derive(Default)]
struct Account {
    unused: u64,
    /// Those of leases that have been ordered.
    ordered: u64,
    leased: BTreeMap<GroupId, u64>,
    allotter: Option<NodeId>,
    seen: u64,
    told: PermitRequest,
    /// `None` if the allotter may have missed it.
    told_at: Option<Micros>,
}

#[derive(Default)]
pub(super) struct Permits {
    metadata: Arc<Metadata>,
    accounts: BTreeMap<QueueId, Account>,
}

impl Permits {
    /// Permits that were given under other settings are void.
    pub fn set_metadata(&mut self, metadata: Arc<Metadata>) {
        self.accounts.retain(|&queue, _| metadata.pace(queue).is_limited());
        for (&queue, account) in &mut self.accounts {
            if metadata.pace(queue) != self.metadata.pace(queue) {
                account.unused = 0;
            }
        }
        self.metadata = metadata;
    }

    pub fn are_needed(&self, queue: QueueId) -> bool {
        self.metadata.pace(queue).is_limited()
    }

    fn account(&mut self, queue: QueueId) -> Option<&mut Account> {
        self.are_needed(queue).then(|| self.accounts.entry(queue).or_default())
    }

    /// How many more messages this node may lease.
    pub fn left(&self, queue: QueueId) -> u64 {
        if self.are_needed(queue) { self.accounts.get(&queue).map_or(0, |account| account.unused) } else { u64::MAX }
    }

    /// Sets permits aside for a fetch of up to so many messages. Returns how many it has taken.
    pub fn order(&mut self, queue: QueueId, messages: u64) -> u64 {
        let Some(account) = self.account(queue) else { return 0 };
        account.unused -= messages;
        account.ordered += messages;
        messages
    }

    /// Ends a fetch that has taken `ordered` permits, and has certainly not used `spare` of them.
    pub fn settle(&mut self, queue: QueueId, ordered: u64, spare: u64) {
        if let Some(account) = self.accounts.get_mut(&queue) {
            account.ordered = account.ordered.saturating_sub(ordered);
            account.unused += spare;
        }
    }

    pub fn set_leased(&mut self, queue: QueueId, shard: GroupId, messages: u64) {
        if let Some(account) = self.account(queue) {
            account.leased.insert(shard, messages);
        }
    }

    /// One that comes when the account is closed opens it again, so that a request gives the permits back.
    pub fn take_allotment(&mut self, from: NodeId, allotment: &Allotment, cluster: &Cluster) {
        let are_good = allotment.pace == self.metadata.pace(allotment.queue);
        let Some(account) = self.account(allotment.queue) else { return };
        account.follow(cluster.list_owner(allotment.queue));
        if account.allotter == Some(from) {
            account.unused += if are_good { allotment.permits } else { 0 };
            account.seen = allotment.number;
        }
    }

    /// Has every request made again, since an allotter has changed or may have missed something.
    pub fn repeat(&mut self) -> impl Iterator<Item = QueueId> {
        self.accounts.values_mut().for_each(|account| account.told_at = None);
        self.accounts.keys().copied()
    }

    /// The queues whose requests must be made again.
    pub fn due(&self, now: Micros) -> impl Iterator<Item = QueueId> {
        self.accounts.iter().filter(move |(_, account)| account.is_due(now)).map(|(&queue, _)| queue)
    }

    /// Gives up the permits that `ready` does not need, and tells the allotter if there is news. The leases of a shard count
    /// only if it `is_running`, since another node may have taken it over.
    pub fn request(
        &mut self,
        queue: QueueId,
        ready: Wanted,
        is_running: impl Fn(GroupId) -> bool,
        cluster: &Cluster,
        outbox: &mut Outbox,
    ) {
        let Some(account) = self.account(queue) else { return };
        let allotter = cluster.list_owner(queue);
        account.follow(allotter);
        let returned = account.unused.saturating_sub(ready.messages);
        account.unused -= returned;
        let wanted = ready.messages - account.unused;
        let request = PermitRequest {
            queue,
            seen: account.seen,
            leased: account.leased.iter().filter(|(shard, _)| is_running(**shard)).map(|(_, leased)| leased).sum(),
            permits: account.unused + account.ordered,
            returned,
            wanted: if wanted > 0 { Wanted { messages: wanted, ..ready } } else { Wanted::default() },
        };
        if let Some(allotter) = allotter.filter(|_| request != account.told || account.is_due(cluster.now())) {
            outbox.send(allotter, request);
            account.told = PermitRequest { returned: 0, ..request };
            account.told_at = Some(cluster.now());
        }
        if request.permits == 0 && wanted == 0 && account.leased.values().all(|leased| *leased == 0) {
            self.accounts.remove(&queue);
        }
    }
}

impl Account {
    /// The permits of an earlier allotter are void.
    fn follow(&mut self, allotter: Option<NodeId>) {
        if self.allotter != allotter {
            *self =
                Self { allotter, ordered: self.ordered, leased: std::mem::take(&mut self.leased), ..Self::default() };
        }
    }
    fn is_due(&self, now: Micros) -> bool {
        self.told_at.is_none_or(|at| now >= at + CLAIM_EVERY)
    }
}

#[test]
fn permits_that_come_when_the_demand_has_gone_are_given_back() {
    use fabriq_protocol::{request::SetQueue, settings::Setting};

    use crate::testing::{self, NODE};

    let (cluster, _, mut outbox) = super::testing::node_parts();
    let cap = SetQueue { name: "q".into(), settings: vec![Setting::number(Setting::MAX_LEASED, 1)] };
    let mut permits = Permits::default();
    permits.set_metadata(testing::metadata([cap.into()]));
    for messages in [1, 0] {
        permits.request(1, Wanted { messages, ..Wanted::default() }, |_| true, &cluster, &mut outbox);
    }
    let allotment = Allotment { queue: 1, number: 7, permits: 1, pace: permits.metadata.pace(1) };
    permits.take_allotment(NODE, &allotment, &cluster);
    permits.request(1, Wanted::default(), |_| true, &cluster, &mut outbox);
    assert_eq!(
        outbox.loopback.pop_back(),
        Some(PermitRequest { queue: 1, seen: 7, returned: 1, ..PermitRequest::default() }.into())
    );
    assert!(permits.accounts.is_empty());
}
