//! `fabriq recover`: a new cluster from what is left of one that has lost its majority for good.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use fabriq_core::founding::{self, Survivor};
use fabriq_protocol::{CATALOG, GroupId};

use crate::serve::{
    directory::{self, Contents, Directory, Identity},
    rocks::Rocks,
};

#[derive(clap::Args)]
pub struct Recover {
    /// The data directory of a stopped node that survives. Give every one: each shard is taken from the most advanced
    #[arg(long, value_name = "DIR", required = true)]
    from: Vec<PathBuf>,
    /// An empty directory, which becomes the first node of a new cluster
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Go on where no survivor has a copy of some shard. Its messages and rows are then lost
    #[arg(long)]
    allow_lost_shards: bool,
}

struct Source {
    identity: Identity,
    rocks: Rocks,
    _lock: Directory,
}

fn open(path: &Path) -> Result<Source> {
    ensure!(path.join(directory::IDENTITY_FILE).exists(), "{} holds no node", path.display());
    let directory = Directory::lock(path)?;
    let Contents::Node(identity) = directory.inspect()? else { bail!("{} is damaged; leave it out", path.display()) };
    let rocks = Rocks::open(&directory.database(), false, directory.damage_mark());
    Ok(Source { identity, rocks: rocks.with_context(|| format!("cannot open {}", path.display()))?, _lock: directory })
}

impl Recover {
    pub fn run(self) -> Result<()> {
        let sources: Vec<Source> = self.from.iter().map(|path| open(path)).collect::<Result<_>>()?;
        let Identity { cluster, shards, .. } = sources[0].identity;
        ensure!(
            sources.iter().all(|source| source.identity.cluster == cluster),
            "the directories are of different clusters"
        );
        let best = |group: GroupId| {
            let copies = sources
                .iter()
                .filter_map(|source| Survivor::open(Arc::new(source.rocks.clone()), source.identity.node, group));
            (group, copies.max_by_key(|survivor| survivor.rank))
        };
        let groups: Vec<_> = [CATALOG].into_iter().chain(0..shards).map(best).collect();
        let lost: Vec<GroupId> = groups.iter().filter(|(_, best)| best.is_none()).map(|(group, _)| *group).collect();
        ensure!(!lost.contains(&CATALOG), "no survivor had finished joining, so none knows the queues");
        ensure!(
            lost.is_empty() || self.allow_lost_shards,
            "no survivor has a copy of the shards {lost:?}; give more with --from, restore a backup, or pass --allow-lost-shards"
        );
        super::rebuild(&self.data_dir, |rocks| {
            let progress = super::progress("{wide_bar} {pos} of {len} shards", groups.len() as u64)?;
            for (group, best) in progress.wrap_iter(groups.into_iter()) {
                best.into_iter().flatten().for_each(|rows| rocks.write(&founding::fill(group, rows)));
            }
            progress.finish_and_clear();
            eprintln!(
                "recovered {} of {shards} shards; what only the lost nodes had confirmed is gone",
                usize::from(shards) - lost.len()
            );
            Ok(shards)
        })
    }
}
