//! The pushes, and the settlements with outputs, that a worker's shards could not take yet.

use std::collections::VecDeque;

use fabriq_protocol::{GroupId, MILLISECOND, Micros, request::Request};

use super::{admission::Wait, runner::request_bytes};
use crate::{
    context::Context,
    mail::{Caller, Order},
};

const BYTES_MAX: usize = 16 << 20;
/// A slow follower has a backlog for as long as the other leaders are fed, and its own shards must move meanwhile.
const HELD_BACK_MAX: Micros = 250 * MILLISECOND;

struct Waiting {
    caller: Caller,
    shard: GroupId,
    request: Request,
    wait: Wait,
    since: Micros,
}

#[derive(Default)]
pub(crate) struct Deferred {
    requests: VecDeque<Waiting>,
    bytes: usize,
    /// Other workers have heard of this one's pushes: since the round began, and before that.
    has_quota_news: bool,
    had_quota_news: bool,
    /// How many the round has not looked at.
    left: usize,
    /// The request that was last tried again, and since when it has waited.
    retried: Option<(Caller, Micros)>,
    /// When a backlog last held nothing back.
    free_at: Micros,
}

impl Deferred {
    /// Returns whether there was room for it.
    pub fn add(&mut self, caller: Caller, shard: GroupId, request: Request, wait: Wait, now: Micros) -> bool {
        if self.bytes > BYTES_MAX {
            return false;
        }
        let since = self.retried.filter(|(retried, _)| *retried == caller).map_or(now, |(_, since)| since);
        self.bytes += request_bytes(&request);
        self.requests.push_back(Waiting { caller, shard, request, wait, since });
        true
    }

    pub fn note_quota_news(&mut self) {
        self.has_quota_news = true;
    }

    /// Whether large requests are to wait for the worker to apply its backlog, if it has one.
    pub fn holds_back(&mut self, is_backlogged: bool, now: Micros) -> bool {
        let holds_back = is_backlogged && now < self.free_at + HELD_BACK_MAX;
        if !holds_back {
            self.free_at = now;
        }
        holds_back
    }

    /// A round looks at each request once, the oldest first.
    pub fn begin_round(&mut self) {
        self.had_quota_news = std::mem::take(&mut self.has_quota_news);
        self.left = self.requests.len();
    }

    /// The round's next request whose wait may be over. One whose shard is occupied keeps its place: by the time that the
    /// shard got to it, those behind would have taken the room, and it would be last again.
    pub fn next_due(&mut self, context: &Context, is_occupied: impl Fn(GroupId) -> bool) -> Option<Order> {
        while self.left > 0 {
            self.left -= 1;
            let waiting = self.requests.pop_front()?;
            let is_worth_trying = match waiting.wait {
                Wait::Load(_) | Wait::Catalog(_) => !is_occupied(waiting.shard),
                Wait::Quota => self.had_quota_news,
            };
            if is_worth_trying && waiting.wait.may_be_over(context) {
                self.bytes -= request_bytes(&waiting.request);
                self.retried = Some((waiting.caller, waiting.since));
                return Some(Order::Request(waiting.caller, waiting.shard, waiting.request));
            }
            self.requests.push_back(waiting);
        }
        None
    }

    /// The shard of each request that renewals may be in or behind, and how long it has waited.
    pub fn settlements(&self, now: Micros) -> impl Iterator<Item = (GroupId, Micros)> {
        let settlements = self.requests.iter().filter(|waiting| matches!(waiting.request, Request::Settle(_)));
        settlements.map(move |waiting| (waiting.shard, now - waiting.since))
    }
}
