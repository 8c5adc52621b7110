//! Carries a request to its group's leader, through elections and lost replies.

use std::{sync::Arc, time::Duration};

use fabriq_protocol::{GroupId, fault::Code, reply::Reply, request::Request};
use tokio::{
    task::JoinSet,
    time::{Instant, timeout},
};

use crate::{Attempt, Failure, Leaders, expect};

const PAUSE_FIRST: Duration = Duration::from_millis(1);
/// A request that could go elsewhere does so once its pause has grown to this.
const PAUSE_BEFORE_LEAVING: Duration = Duration::from_millis(8);
const PAUSE_MAX: Duration = Duration::from_millis(100);

pub struct Caller<L> {
    leaders: Arc<L>,
}

impl<L> Clone for Caller<L> {
    fn clone(&self) -> Self {
        Self { leaders: self.leaders.clone() }
    }
}

impl<L: Leaders> Caller<L> {
    pub fn new(leaders: Arc<L>) -> Self {
        Self { leaders }
    }

    pub fn leaders(&self) -> &Arc<L> {
        &self.leaders
    }

    /// Has the group's leader answer a request, which must be safe to repeat. `request` is told whether an earlier
    /// attempt went unanswered.
    pub async fn call<R: TryFrom<Reply, Error = Reply>>(
        &self,
        group: GroupId,
        deadline: Instant,
        request: impl Fn(bool) -> Request,
    ) -> Result<R, Failure> {
        self.call_or_leave(group, deadline, request, || false).await
    }

    /// The same, but while the group only turns it away, `leave` is asked whether to give up early.
    pub(crate) async fn call_or_leave<R: TryFrom<Reply, Error = Reply>>(
        &self,
        group: GroupId,
        deadline: Instant,
        request: impl Fn(bool) -> Request,
        mut leave: impl FnMut() -> bool,
    ) -> Result<R, Failure> {
        let mut in_doubt = false;
        let mut pause = PAUSE_FIRST;
        let mut reason = None;
        while self.leaders.now() < deadline {
            let attempt = self.leaders.attempt(group, request(in_doubt), deadline).await;
            let Attempt { leader, reply } = attempt.map_err(|failure| failure.in_doubt(in_doubt))?;
            match reply {
                None => in_doubt = true,
                Some(Reply::Fault(fault)) if fault.is_transient() => {
                    in_doubt |= fault.code == Code::INTERRUPTED;
                    reason = Some(fault.detail);
                }
                // These say nothing of an earlier attempt.
                Some(Reply::Fault(fault)) if [Code::FORGOTTEN, Code::DENIED].contains(&fault.code) => {
                    return Err(Failure::from(fault).in_doubt(in_doubt));
                }
                Some(reply) => return expect(reply),
            }
            if pause >= PAUSE_BEFORE_LEAVING && !in_doubt && leave() {
                break;
            }
            if pause >= PAUSE_MAX {
                self.leaders.mark_slow(leader);
            }
            let _ = timeout(pause, self.leaders.await_successor(group, leader)).await;
            pause = PAUSE_MAX.min(pause * 2);
        }
        let reason = reason.unwrap_or_else(|| "its leader did not answer".to_owned());
        let detail = format!("no confirmation within {:?}: {reason}", self.leaders.timeout());
        Err(Failure::unavailable(detail).in_doubt(in_doubt))
    }

    /// Asks a group's leader something that changes nothing.
    pub async fn read<R: TryFrom<Reply, Error = Reply>>(&self, group: GroupId, request: Request) -> Result<R, Failure> {
        self.call(group, self.leaders.deadline(), |_| request.clone()).await.map_err(Failure::harmless)
    }

    pub async fn ask_every_shard<R>(&self, request: Request) -> Result<Vec<(GroupId, R)>, Failure>
    where
        R: TryFrom<Reply, Error = Reply> + Send + 'static,
    {
        self.ask_each((0..self.leaders.shards()).map(|shard| (shard, request.clone()))).await
    }

    pub async fn ask_each<R>(
        &self,
        requests: impl Iterator<Item = (GroupId, Request)>,
    ) -> Result<Vec<(GroupId, R)>, Failure>
    where
        R: TryFrom<Reply, Error = Reply> + Send + 'static,
    {
        let mut calls = JoinSet::new();
        for (group, request) in requests {
            let caller = self.clone();
            calls.spawn(async move { Ok((group, caller.read(group, request).await?)) });
        }
        calls.join_all().await.into_iter().collect()
    }
}
