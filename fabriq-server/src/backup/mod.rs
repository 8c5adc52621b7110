//! `fabriq backup`, `restore` and `recover`.

mod file;
#[cfg(test)]
mod fixtures;
mod recover;

use std::{
    fs::File,
    io::BufReader,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use fabriq_client::{Client, ErrorKind, internals};
use fabriq_core::founding;
use fabriq_protocol::backup::BackupHead;
use indicatif::{ProgressBar, ProgressStyle};

pub use self::recover::Recover;
use crate::{
    files::Staged,
    serve::{
        directory::{Contents, Directory},
        identity,
        rocks::Rocks,
    },
};

const TRIES_MAX: u32 = 5;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Backup {
    /// The file to write. It holds every message, and the secrets of the access keys
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct Restore {
    /// The backup
    file: PathBuf,
    /// An empty directory, which becomes the first node of a new cluster
    #[arg(long, value_name = "DIR", required_unless_present = "check")]
    data_dir: Option<PathBuf>,
    /// Only check that the backup is whole
    #[arg(long, conflicts_with = "data_dir")]
    check: bool,
}

fn describe(head: &BackupHead) -> String {
    let at = humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_micros(head.at));
    format!("cluster {:016x} as it was at {at}", head.cluster)
}

fn progress(template: &str, length: u64) -> Result<ProgressBar> {
    Ok(ProgressBar::new(length).with_style(ProgressStyle::with_template(template)?))
}

impl Backup {
    pub async fn run(self, client: &Client) -> Result<()> {
        for _ in 1..TRIES_MAX {
            match self.take(client).await {
                Err(error) if error.downcast_ref().map(fabriq_client::Error::kind) == Some(ErrorKind::Conflict) => {
                    eprintln!("starting again, since the backup {error}");
                }
                taken => return taken,
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        self.take(client).await
    }

    async fn take(&self, client: &Client) -> Result<()> {
        let (mut staged, cannot_write) = (Staged::new(&self.file)?, || format!("cannot write {}", self.file.display()));
        let mut backup = internals::Backup::begin(client).await?;
        let progress = progress("{spinner} {bytes} ({bytes_per_sec}), {msg} shards to go", u64::MAX)?;
        let mut writer = file::Writer::new(&mut staged.file, &backup.head).with_context(cannot_write)?;
        while backup.groups_left() > 0 {
            progress.set_message(backup.groups_left().to_string());
            for page in backup.read().await? {
                progress.inc(writer.record(&page).with_context(cannot_write)? as u64);
            }
        }
        writer.finish().with_context(cannot_write)?;
        let size = ByteSize(progress.position());
        progress.finish_and_clear();
        staged.commit()?;
        eprintln!("{} ({size}) holds {}", self.file.display(), describe(&backup.head));
        Ok(())
    }
}

/// Has `fill` put rows in a new database and give the number of shards, and then founds a cluster on it.
fn rebuild(path: &Path, fill: impl FnOnce(&Rocks) -> Result<u16>) -> Result<()> {
    let directory = Directory::lock(path)?;
    ensure!(
        matches!(directory.inspect()?, Contents::Nothing),
        "{} holds a node; give an empty directory",
        path.display()
    );
    let rocks = identity::create(&directory)?;
    match fill(&rocks) {
        // The node gives its address and zone when it starts.
        Ok(shards) => identity::found(&directory, rocks, shards, Default::default())?,
        Err(error) => {
            drop(rocks);
            return directory.clear().and(Err(error));
        }
    };
    eprintln!(
        "start `fabriq serve --data-dir {}`, and let the other nodes join it with empty directories",
        path.display()
    );
    Ok(())
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let (shown, input) = (self.file.display(), File::open(&self.file));
        let input = input.with_context(|| format!("cannot read {shown}"))?;
        let progress = progress("{wide_bar} {percent}% ({bytes_per_sec})", input.metadata()?.len())?;
        let read = |rocks: Option<&Rocks>| {
            let head = file::read(BufReader::new(progress.wrap_read(&input)), |page| {
                rocks.inspect(|rocks| rocks.write(&founding::fill(page.group, page.rows)));
            });
            progress.finish_and_clear();
            let head = head.with_context(|| format!("{shown} is refused"))?;
            eprintln!("{shown} is whole, and holds {}", describe(&head));
            Ok(head.shards)
        };
        match &self.data_dir {
            Some(directory) => rebuild(directory, |rocks| read(Some(rocks))),
            None => read(None).map(drop),
        }
    }
}
