//! `fabriq backup`, `restore` and `recover`.

mod file;
#[cfg(test)]
mod fixtures;
mod rebuild;
mod recover;

use std::{
    fs::File,
    io::{BufReader, IsTerminal, Read, Write},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use fabriq_calls::{Caller, Failure};
use fabriq_core::{AccessKey, founding};
use fabriq_protocol::{backup::BackupHead, fault::Code};

use fabriq_transport::Router;

use self::rebuild::{progress, rebuild};
pub use self::recover::Recover;
use crate::{
    files::Staged,
    serve::{disk::NodeDisk, secret::Secret},
};

const TRIES_MAX: u32 = 5;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Backup {
    /// The file to write, or `-` for standard output. It holds every message
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct Restore {
    /// The backup, or `-` for standard input
    file: PathBuf,
    /// An empty directory, which becomes the first node of a new cluster
    #[arg(long, value_name = "DIR", required_unless_present = "check")]
    data_dir: Option<PathBuf>,
    /// Only check that the backup is whole
    #[arg(long, conflicts_with = "data_dir")]
    check: bool,
    /// Bring back the created keys of that moment, even those that were revoked since
    #[arg(long, conflicts_with = "check")]
    with_keys: bool,
    /// The secret of the cluster that was backed up, which opens the secrets of those keys
    #[arg(long, value_name = "FILE", requires = "with_keys")]
    secret_file: Option<PathBuf>,
}

fn describe(head: &BackupHead) -> String {
    let at = humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_micros(head.at));
    format!("cluster {:016x} as it was at {at}", head.cluster)
}

/// Tries again where a leader has changed.
async fn persist<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    for _ in 1..TRIES_MAX {
        match attempt().await {
            Err(error) if error.downcast_ref().is_some_and(|failure: &Failure| failure.is(Code::CONFLICT)) => {
                eprintln!("starting again, since the backup {error}");
            }
            ended => return ended,
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    attempt().await
}

/// Returns what was written, in words.
async fn write(mut backup: fabriq_calls::Backup<Router>, out: impl Write) -> Result<String> {
    // A reader that has gone away is a failure here.
    let cannot_write = |error| anyhow::anyhow!("cannot write the backup: {error}");
    let progress = progress("{spinner} {bytes} ({bytes_per_sec}), {msg} shards to go", u64::MAX)?;
    let mut writer = file::Writer::new(out, &backup.head).map_err(cannot_write)?;
    while backup.groups_left() > 0 {
        progress.set_message(backup.groups_left().to_string());
        for page in backup.read().await? {
            progress.inc(writer.record(&page).map_err(cannot_write)? as u64);
        }
    }
    writer.finish().map_err(cannot_write)?;
    let size = ByteSize(progress.position());
    progress.finish_and_clear();
    Ok(format!("({size}) holds {}", describe(&backup.head)))
}

impl Backup {
    pub async fn take(self, caller: &Caller<Router>) -> Result<()> {
        let shown = self.file.display();
        let begin = async || Ok(fabriq_calls::Backup::begin(caller).await?);
        if self.file.as_os_str() == "-" {
            ensure!(!std::io::stdout().is_terminal(), "a backup is not for a terminal; redirect it");
            eprintln!("the backup {}", write(persist(begin).await?, std::io::stdout()).await?);
            return Ok(());
        }
        let is_replaceable = self.file.symlink_metadata().ok().is_none_or(|old| old.is_file());
        ensure!(is_replaceable, "{shown} is not a plain file; `-` writes to standard output");
        let take = async || {
            let mut staged = Staged::new(&self.file, &format!("{:08x}.partial", fastrand::u32(..)))?;
            let written = write(begin().await?, &mut staged.file).await?;
            staged.commit().map(|()| written)
        };
        let stop = fabriq_support::stop_signal()?;
        tokio::select! {
            written = persist(take) => eprintln!("{shown} {}", written?),
            () = stop => anyhow::bail!("stopped, and {shown} is as it was"),
        }
        Ok(())
    }
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let shown = self.file.display();
        let (input, progress): (Box<dyn Read>, _) = if self.file.as_os_str() == "-" {
            (Box::new(std::io::stdin()), progress("{spinner} {bytes} ({bytes_per_sec})", u64::MAX)?)
        } else {
            let file = File::open(&self.file).with_context(|| format!("cannot read {shown}"))?;
            let progress = progress("{wide_bar} {percent}% ({bytes_per_sec})", file.metadata()?.len())?;
            (Box::new(file), progress)
        };
        let read = |disk: Option<&NodeDisk>| {
            let mut load = disk.map(NodeDisk::loader);
            let head = file::read(BufReader::new(progress.wrap_read(input)), |page| {
                if let Some(load) = &mut load {
                    load(&founding::fill(page.group, page.rows));
                }
            });
            progress.finish_and_clear();
            let head = head.with_context(|| format!("{shown} is refused"))?;
            eprintln!("{shown} is whole, and holds {}", describe(&head));
            Ok(head)
        };
        let secret = self.secret_file.as_deref().map(|path| Secret::read(path, false)).transpose()?;
        let node_keys: Vec<AccessKey> = secret.iter().flat_map(Secret::accepted).map(Secret::node_key).collect();
        match &self.data_dir {
            Some(directory) => rebuild(directory, self.with_keys.then_some(&node_keys), |disk| read(Some(disk))),
            None => read(None).map(drop),
        }
    }
}
