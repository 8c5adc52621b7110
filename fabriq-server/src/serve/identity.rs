//! How a node comes by its identity and its database: by opening them, founding a cluster, or joining one.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use fabriq_calls::{Caller, Failure};
use fabriq_core::{
    founding::{self, Origin},
    upgrade,
};
use fabriq_protocol::{NodeId, reply::Member, request::Join};
use fabriq_transport::{Router, Timeouts};

use super::{
    clocks, database,
    directory::{Contents, Directory, Identity},
    disk::NodeDisk,
    handle::Handle,
    listener::Listener,
    options::Serve,
    peers,
    rocks::{Opening, Rocks},
    secret::{self, Secret},
};

const JOIN_PAUSE: Duration = Duration::from_millis(200);
const REPORT_EVERY: Duration = Duration::from_secs(1);

fn mint() -> NodeId {
    u64::from_le_bytes(secret::random()).max(1)
}

impl Serve {
    /// Returns the identity for this start, already saved.
    pub(super) async fn establish(
        &mut self,
        directory: &Directory,
        secret: &Secret,
        listener: &mut Listener,
        address: &str,
    ) -> Result<(Identity, NodeDisk)> {
        let mut contents = directory.inspect()?;
        let mut may_be_marked = true;
        loop {
            contents = match contents {
                Contents::Node(identity) => match database::open(directory)? {
                    Ok(disk) => {
                        upgrade::index_messages(disk.storage.clone(), identity.shards, disk.loader());
                        if identity.boot == 0 {
                            let now = clocks::now().wall;
                            founding::resume(disk.storage.clone(), identity.node, identity.shards, now, disk.loader());
                        }
                        let identity = Identity { boot: identity.boot + 1, ..identity };
                        directory.save(identity)?;
                        directory.unmark_founder()?;
                        return Ok((identity, disk));
                    }
                    Err(why) => {
                        // Opening again could succeed, with the damaged part quietly gone.
                        crate::files::write_private(&directory.damage_mark(), &why)?;
                        Contents::Damaged(why, identity.node)
                    }
                },
                // `fabriq dev` knows by itself whether its cluster is new.
                Contents::Nothing
                    if self.found
                        && !self.supervised
                        && let Some(member) = peers::caller(listener, secret).await =>
                {
                    tracing::warn!(
                        "{member} is of a cluster that had a node here; joining that instead of founding another"
                    );
                    (self.found, self.join) = (false, vec![member]);
                    Contents::Nothing
                }
                Contents::Nothing if self.found => {
                    directory.unmark_founder()?;
                    let place = (address.to_owned(), self.zone.clone().unwrap_or_default());
                    let (identity, _) = found(directory, create(directory)?, self.shards, place, |cluster| {
                        Origin::New(cluster, self.copies)
                    })?;
                    tracing::info!("founded cluster {:016x} with {} shards", identity.cluster, identity.shards);
                    Contents::Node(identity)
                }
                Contents::Nothing => tokio::select! {
                    biased;
                    () = directory.founder_mark(), if may_be_marked => {
                        (self.found, may_be_marked) = (true, false);
                        Contents::Nothing
                    }
                    entered = self.enter(directory, secret, address, 0) => Contents::Node(entered?),
                },
                Contents::Damaged(why, node) => {
                    let shown = directory.path().display();
                    if self.others(directory, address).is_empty() {
                        bail!(
                            "the data in {shown} is damaged ({why}), and no other node is known to rebuild it from; name one with --join"
                        );
                    }
                    tracing::warn!("the data in {shown} is damaged ({why}); joining as a new member");
                    Contents::Node(self.enter(directory, secret, address, node).await?)
                }
            };
        }
    }

    pub(super) fn others(&self, directory: &Directory, address: &str) -> Vec<String> {
        let mut addresses: Vec<String> = self.join.iter().cloned().chain(directory.known_addresses()).collect();
        addresses.retain(|other| other != address);
        addresses.sort();
        addresses.dedup();
        addresses
    }

    /// Joins as a new member. It keeps trying while the cluster is away, since nodes start in any order.
    async fn enter(&self, directory: &Directory, secret: &Secret, address: &str, replaces: NodeId) -> Result<Identity> {
        let others = self.others(directory, address);
        if others.is_empty() {
            anyhow::ensure!(!self.join.is_empty(), "the directory is empty; give --found or --join");
            tracing::warn!(
                "cannot join yet: --join names no other node; make the file `found` in {} to found a cluster",
                directory.path().display()
            );
            std::future::pending::<()>().await;
        }
        let url = secret.url(&secret.node_key(), &others);
        let join =
            Join { node: mint(), address: address.to_owned(), zone: self.zone.clone().unwrap_or_default(), replaces };
        let topology = loop {
            let attempt = async {
                let router = Router::connect(&url, Timeouts::default()).await?;
                Caller::new(router.clone()).submit(join.clone()).await?;
                Ok::<_, Failure>(router.topology())
            };
            match attempt.await {
                Ok(topology) => break topology,
                Err(error) if error.is_unavailable() => tracing::warn!("cannot join yet: {error}"),
                Err(error) if error.is(fabriq_protocol::fault::Code::DENIED) => {
                    bail!(
                        "cannot join {}: the secret in {} is not that cluster's",
                        others.join(","),
                        self.secret_file.display()
                    )
                }
                Err(error) => return Err(error).context("cannot join"),
            }
            tokio::time::sleep(JOIN_PAUSE).await;
        };
        let identity = Identity { node: join.node, cluster: topology.cluster, shards: topology.shards(), boot: 0 };
        drop(create(directory)?);
        directory.adopt(identity)?;
        tracing::info!("joined cluster {:016x}", identity.cluster);
        Ok(identity)
    }
}

/// Logs how many of its copies a new member has, until it has them all.
pub(super) async fn report_joining(node: Handle, id: NodeId) {
    let mut told = None;
    while let Some(status) = node.inspect(|node| node.status()).await {
        let shards = &status.groups[..status.topology.shards().into()];
        let is_planned = status.topology.members.iter().any(|member| member.id == id)
            && shards.iter().all(|shard| !shard.target.is_empty());
        let due = shards.iter().filter(|shard| shard.target.contains(&id));
        let held = due.clone().filter(|shard| shard.voters.contains(&id)).count();
        let due = due.count();
        let hint = if status.topology.members.len() == 2 { "; they count once a third node has joined" } else { "" };
        if is_planned && told.replace((held, hint)) != Some((held, hint)) {
            tracing::info!("this node has {held} of the {due} copies of shards that it is to hold{hint}");
        }
        if is_planned && held == due {
            return;
        }
        tokio::time::sleep(REPORT_EVERY).await;
    }
}

/// Makes the new database, with whatever it was filled with, that of the first node of a new cluster. Also
/// returns how many created keys were left out. `origin` is given the new cluster's id.
pub(crate) fn found<'a>(
    directory: &Directory,
    disk: NodeDisk,
    shards: u16,
    (address, zone): (String, String),
    origin: impl FnOnce(u64) -> Origin<'a>,
) -> Result<(Identity, usize)> {
    let identity = Identity { node: mint(), cluster: mint(), shards, boot: 0 };
    let founder = Member { id: identity.node, address, zone, leaving: false };
    let origin = origin(identity.cluster);
    let Ok(founded) = founding::found(disk.storage.clone(), founder, shards, origin) else {
        bail!("the access keys are sealed with the old cluster's secret; name its file with --secret-file")
    };
    disk.loader()(&founded.write);
    drop(disk);
    directory.adopt(identity).map(|()| (identity, founded.keys_dropped))
}

pub(crate) fn create(directory: &Directory) -> Result<NodeDisk> {
    directory.clear()?;
    let rocks = Rocks::open(&directory.new_database(), Opening::Create, directory.damage_mark());
    rocks.and_then(|rocks| Ok(NodeDisk::create(rocks)?)).context("cannot create the database")
}
