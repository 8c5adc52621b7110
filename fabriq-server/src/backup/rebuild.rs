//! What `restore` and `recover` share: the first node of a new cluster, made from the rows of an earlier one.

use std::path::Path;

use anyhow::{Result, ensure};
use fabriq_core::{AccessKey, founding::Origin};
use fabriq_protocol::backup::BackupHead;
use indicatif::{ProgressBar, ProgressStyle};

use crate::serve::{
    directory::{Contents, Directory},
    disk::NodeDisk,
    identity,
};

pub fn progress(template: &str, length: u64) -> Result<ProgressBar> {
    Ok(ProgressBar::new(length).with_style(ProgressStyle::with_template(template)?))
}

/// Has `fill` put rows in a new database and say whose they are, and then founds a cluster on it. The created keys are
/// kept if `keys` are given to open them with.
pub fn rebuild(
    path: &Path,
    keys: Option<&[AccessKey]>,
    fill: impl FnOnce(&NodeDisk) -> Result<BackupHead>,
) -> Result<()> {
    let directory = Directory::lock(path)?;
    ensure!(
        matches!(directory.inspect()?, Contents::Nothing),
        "{} holds a node; give an empty directory",
        path.display()
    );
    let disk = identity::create(&directory)?;
    let founded = fill(&disk).and_then(|BackupHead { cluster, shards, at }| {
        // The node gives its address and zone when it starts.
        identity::found(&directory, disk, shards, Default::default(), |_| Origin::Earlier { cluster, at, keys })
    });
    match founded {
        Err(error) => return directory.clear().and(Err(error)),
        Ok(_) if keys.is_some() => {
            eprintln!("the created keys of that moment work again, even if revoked since: see `fabriq key list`")
        }
        Ok((_, 0)) => {}
        Ok((_, dropped)) => eprintln!(
            "created keys are left out ({dropped}), since some may have been revoked; make new ones, or start again with --with-keys"
        ),
    }
    eprintln!(
        "start `fabriq serve --data-dir {}`, and let the other nodes join it with empty directories",
        path.display()
    );
    Ok(())
}
