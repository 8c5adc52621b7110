//! `fabriq recover`: a new cluster from what is left of one that has lost its majority for good.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fabriq_core::founding::{self, Survivor};
use fabriq_protocol::{CATALOG, GroupId, backup::BackupHead};

use super::rebuild::{progress, rebuild};
use crate::serve::{
    database,
    directory::{self, Contents, Directory, Identity},
    disk::NodeDisk,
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
    /// Also use a directory that has lost synced writes. One that cannot be read still fails
    #[arg(long)]
    allow_damaged: bool,
    /// Keep the created keys. A survivor that was behind may have some that were revoked
    #[arg(long)]
    with_keys: bool,
}

struct Source {
    identity: Identity,
    disk: NodeDisk,
    _lock: Directory,
}

fn open(path: &Path, allow_damaged: bool) -> Result<Source> {
    let shown = path.display();
    let identity = Directory::identity_in(path);
    let identity =
        identity.with_context(|| format!("{shown} holds no node, or its {} is damaged", directory::IDENTITY_FILE))?;
    let directory = Directory::lock(path)?;
    let opened = match directory.inspect()? {
        Contents::Damaged(why, _) => Err(why),
        _ => database::open(&directory)?,
    };
    let disk = opened.or_else(|why| {
        ensure!(
            allow_damaged,
            "{shown} is damaged ({why}); leave it out, or pass --allow-damaged to take what it still has"
        );
        eprintln!("{shown} is damaged ({why}), so confirmed writes may be missing");
        database::open_damaged(&directory).with_context(|| format!("cannot open {shown}"))
    })?;
    Ok(Source { identity, disk, _lock: directory })
}

impl Recover {
    pub fn run(self) -> Result<()> {
        let sources: Vec<Source> =
            self.from.iter().map(|path| open(path, self.allow_damaged)).collect::<Result<_>>()?;
        let Identity { cluster, shards, .. } = sources[0].identity;
        ensure!(
            sources.iter().all(|source| source.identity.cluster == cluster),
            "the directories are of different clusters"
        );
        let best = |group: GroupId| {
            let copies = sources
                .iter()
                .filter_map(|source| Survivor::open(source.disk.storage.clone(), source.identity.node, group));
            (group, copies.max_by_key(|survivor| survivor.log_end))
        };
        let groups: Vec<_> = [CATALOG].into_iter().chain(0..shards).map(best).collect();
        let lost: Vec<GroupId> = groups.iter().filter(|(_, best)| best.is_none()).map(|(group, _)| *group).collect();
        ensure!(!lost.contains(&CATALOG), "no survivor had finished joining, so none knows the queues");
        ensure!(
            lost.is_empty() || self.allow_lost_shards,
            "no survivor has a copy of the shards {lost:?}; give more with --from, restore a backup, or pass --allow-lost-shards"
        );
        rebuild(&self.data_dir, self.with_keys.then_some(&[]), |disk| {
            let mut load = disk.loader();
            let progress = progress("{wide_bar} {pos} of {len} shards", groups.len() as u64)?;
            for (group, best) in progress.wrap_iter(groups.into_iter()) {
                best.into_iter().flatten().for_each(|rows| load(&founding::fill(group, rows)));
            }
            progress.finish_and_clear();
            eprintln!(
                "recovered {} of {shards} shards; what only the lost nodes had confirmed is gone",
                usize::from(shards) - lost.len()
            );
            Ok(BackupHead { cluster, shards, at: 0 })
        })
    }
}
