//! Counts what a pop or consumer holds, and works out the credit to give its home node.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use fabriq_calls::{CANCEL_WITHIN, lock};
use fabriq_protocol::{GroupId, limits};
use tokio::{sync::Notify, time::Instant};

/// What a pop or consumer holds, shared with its deliveries.
#[derive(Default)]
pub(crate) struct Prefetch {
    limit: AtomicU32,
    /// Received and not yet settled, and of those, not yet handed out.
    held: AtomicU32,
    buffered: AtomicU32,
    /// Settled or dropped since someone last took this.
    freed: AtomicU32,
    /// The home node's unspent credit.
    granted: AtomicU32,
    credit_due: Notify,
    /// The leases that a cancellation must spare. Those with a time were dropped, and have expired by then.
    leases: Mutex<BTreeMap<(GroupId, u64), Option<Instant>>>,
}

impl Prefetch {
    pub fn new(limit: u32) -> Self {
        Self { limit: limit.into(), ..Self::default() }
    }

    /// The credit for a new call to a home node. What an earlier one had not spent is void.
    pub fn grant_anew(&self) -> u32 {
        self.granted.store(0, SeqCst);
        self.grant()
    }

    /// Resolves when there may be credit to grant.
    pub async fn credit_due(&self) {
        self.credit_due.notified().await;
    }

    pub fn remember(&self, shard: GroupId, lease: u64, count: u32) {
        lock(&self.leases).insert((shard, lease), None);
        self.held.fetch_add(count, SeqCst);
        self.buffered.fetch_add(count, SeqCst);
        self.granted.store(self.granted.load(SeqCst).saturating_sub(count), SeqCst);
    }

    pub fn forget(&self, shard: GroupId, lease: u64, expires_in: Option<Duration>) {
        let mut leases = lock(&self.leases);
        let Some(expires_in) = expires_in else {
            leases.remove(&(shard, lease));
            return;
        };
        let now = Instant::now();
        leases.insert((shard, lease), Some(now + 2 * expires_in + CANCEL_WITHIN));
        if leases.len().is_power_of_two() {
            leases.retain(|_, until| until.is_none_or(|until| until > now));
        }
    }

    pub fn leases_on(&self, shard: GroupId) -> Vec<u64> {
        lock(&self.leases).range((shard, 0)..=(shard, u64::MAX)).map(|(&(_, lease), _)| lease).collect()
    }

    pub fn unbuffer(&self, count: u32) {
        if self.buffered.fetch_sub(count, SeqCst) == count {
            self.review();
        }
    }

    pub fn free(&self, count: u32) {
        self.held.fetch_sub(count, SeqCst);
        self.freed.fetch_add(count, SeqCst);
        self.review();
    }

    /// As [`Self::free`], for messages that were never handed out.
    pub fn give_back(&self, count: u32) {
        self.held.fetch_sub(count, SeqCst);
        self.unbuffer(count);
        self.review();
    }

    pub fn take_freed(&self) -> u32 {
        self.freed.swap(0, SeqCst)
    }

    /// Whether far more is buffered than the limit, which has then shrunk.
    pub fn has_surplus(&self) -> bool {
        self.buffered.load(SeqCst) > 2 * self.limit.load(SeqCst)
    }

    /// The same for the home node's credit.
    pub fn has_granted_surplus(&self) -> bool {
        self.granted.load(SeqCst) > 2 * self.limit.load(SeqCst)
    }

    pub fn set_prefetch(&self, prefetch: u32) {
        self.limit.store(prefetch.min(limits::PREFETCH_MAX), SeqCst);
        self.review();
    }

    fn review(&self) {
        if self.credit() > 0 {
            self.credit_due.notify_one();
        }
    }

    /// The credit to grant now. It goes in large steps while the buffer lasts, so that leases stay large.
    fn credit(&self) -> u32 {
        let prefetch = self.limit.load(SeqCst);
        let granted = self.granted.load(SeqCst);
        let spare = prefetch.saturating_sub(self.held.load(SeqCst) + granted);
        if spare >= prefetch / 4 || spare > granted && self.buffered.load(SeqCst) == 0 { spare } else { 0 }
    }

    pub fn grant(&self) -> u32 {
        let credit = self.credit();
        self.granted.fetch_add(credit, SeqCst);
        credit
    }
}
