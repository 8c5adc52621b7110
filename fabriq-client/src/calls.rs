//! The ways to ask the cluster something: a change to the catalog, a read of one group, or a request to many.

use fabriq_protocol::{
    CATALOG, GroupId,
    codec::Record,
    reply::{Changed, Done, Reply},
    request::{Admin, Change, Fence, Request},
};
use tokio::task::JoinSet;

use crate::{Client, Error};

/// Adds a node to the cluster, and returns the cluster as it was.
#[cfg(feature = "internals")]
pub async fn join(
    client: &Client,
    join: fabriq_protocol::request::Join,
) -> Result<fabriq_protocol::reply::Topology, Error> {
    client.submit(join.into()).await.map(|_| client.router.topology())
}

impl Client {
    pub(crate) async fn submit(&self, change: Change) -> Result<Changed, Error> {
        let admin = Admin { token: self.router.random(), change: change.encode() };
        self.router.call(CATALOG, self.router.deadline(), |_| admin.clone().into()).await
    }

    /// Makes a change, and waits until no shard's leader can act on the catalog from before it.
    pub(crate) async fn change(&self, change: impl Into<Change>) -> Result<(), Error> {
        let Changed { catalog_version } = self.submit(change.into()).await?;
        self.ask_every_shard::<Done>(Fence { catalog_version }.into())
            .await
            .map(drop)
            .map_err(|error| error.in_doubt(true))
    }

    /// Asks a group's leader something that changes nothing.
    pub(crate) async fn read<R: TryFrom<Reply, Error = Reply>>(
        &self,
        group: GroupId,
        request: Request,
    ) -> Result<R, Error> {
        self.router.call(group, self.router.deadline(), |_| request.clone()).await.map_err(Error::harmless)
    }

    pub(crate) async fn ask_every_shard<R>(&self, request: Request) -> Result<Vec<(GroupId, R)>, Error>
    where
        R: TryFrom<Reply, Error = Reply> + Send + 'static,
    {
        self.ask_each((0..self.shards).map(|shard| (shard, request.clone()))).await
    }

    pub(crate) async fn ask_each<R>(
        &self,
        requests: impl Iterator<Item = (GroupId, Request)>,
    ) -> Result<Vec<(GroupId, R)>, Error>
    where
        R: TryFrom<Reply, Error = Reply> + Send + 'static,
    {
        let mut calls = JoinSet::new();
        for (group, request) in requests {
            let router = self.router.clone();
            calls.spawn(async move { Ok((group, router.call(group, router.deadline(), |_| request.clone()).await?)) });
        }
        calls.join_all().await.into_iter().collect::<Result<_, _>>().map_err(Error::harmless)
    }
}
