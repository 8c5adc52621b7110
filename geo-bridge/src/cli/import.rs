//! `geo-bridge import`.

use std::{
    collections::VecDeque,
    fs::File,
    io::{BufWriter, Read, Write},
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail};
use fabriq_client::{Client, PendingWrite, WriteOutcome};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::mpsc;

use crate::{
    Error, Layer,
    feature::{Content, Draft},
    read::{self, Columns},
};

const CHUNK: usize = 512;
const UNCONFIRMED_MAX: usize = 32 << 10;
const BAD_ROWS_SHOWN: u64 = 50;

#[derive(clap::Args)]
pub struct Import {
    /// The table. A missing one is made
    table: String,
    /// The file, or `-` for standard input. A bad row is reported and left out, and the exit status is then 1
    file: PathBuf,
    #[command(flatten)]
    columns: Columns,
    /// Each feature expires after this long, such as 30s
    #[arg(long, value_name = "TIME", value_parser = fabriq_support::duration)]
    ttl: Option<Duration>,
}

/// Holds features on disk until all are known, and then gives them in the order of their times.
struct Sorter {
    file: BufWriter<File>,
    /// Each feature's time, where it starts, and the lengths of its id and its value.
    places: Vec<(Option<u64>, u64, u16, u16)>,
    length: u64,
}

impl Sorter {
    fn add(&mut self, draft: &Draft) -> std::io::Result<()> {
        let value = draft.content().value(None);
        self.places.push((draft.time, self.length, draft.id.len() as u16, value.len() as u16));
        self.length += (draft.id.len() + value.len()) as u64;
        self.file.write_all(draft.id.as_bytes()).and_then(|()| self.file.write_all(&value))
    }

    fn sorted(mut self) -> Result<impl ExactSizeIterator<Item = Result<Draft>>> {
        let file = self.file.into_inner()?;
        self.places.sort_unstable();
        Ok(self.places.into_iter().map(move |(time, start, id_bytes, value_bytes)| {
            let mut bytes = vec![0; usize::from(id_bytes) + usize::from(value_bytes)];
            file.read_exact_at(&mut bytes, start)?;
            let (id, value) = bytes.split_at(id_bytes.into());
            let (Content { point, properties }, _) = Content::parse(value).context("the temporary file is damaged")?;
            Ok(Draft { id: str::from_utf8(id)?.to_owned(), point, properties: properties.to_owned(), time })
        }))
    }
}

/// Reads on a thread of its own, and counts the bad rows.
fn read_all(
    input: impl Read,
    columns: &Columns,
    progress: &ProgressBar,
    chunks: &mpsc::Sender<Vec<Draft>>,
    bad: &AtomicU64,
) -> Result<()> {
    let mut chunk = Vec::new();
    let mut pass_on = |draft: Option<Draft>| {
        let is_last = draft.is_none();
        chunk.extend(draft);
        if is_last || chunk.len() == CHUNK {
            chunks.blocking_send(std::mem::take(&mut chunk)).map_err(Error::invalid)
        } else {
            Ok(())
        }
    };
    let spill =
        columns.time.as_ref().map(|_| tempfile::tempfile()).transpose().context("cannot make a temporary file")?;
    let mut sorter = spill.map(|file| Sorter { file: BufWriter::new(file), places: Vec::new(), length: 0 });
    let read = read::features(progress.wrap_read(input), columns, &mut |line, draft| match (draft, &mut sorter) {
        (Ok(draft), Some(sorter)) => {
            sorter.add(&draft).map_err(|error| Error::invalid(format!("cannot write a temporary file: {error}")))
        }
        (Ok(draft), None) => pass_on(Some(draft)),
        (Err(error), _) => {
            if bad.fetch_add(1, Relaxed) < BAD_ROWS_SHOWN {
                progress.suspend(|| eprintln!("line {line}: {error}"));
            }
            Ok(())
        }
    });
    if let Some(sorter) = sorter.filter(|_| read.is_ok()) {
        let sorted = sorter.sorted()?;
        progress.reset();
        progress.set_length(sorted.len() as u64);
        progress.wrap_iter(sorted).try_for_each(|draft| anyhow::Ok(pass_on(Some(draft?))?))?;
    }
    Ok(read.and(pass_on(None))?)
}

#[derive(Default)]
struct Tally {
    pending: VecDeque<PendingWrite>,
    stored: u64,
    outdated: u64,
    unknown: u64,
    failure: Option<Error>,
}

impl Tally {
    /// Waits until at most `keep` writes are unconfirmed.
    async fn confirm(&mut self, keep: usize) {
        while self.pending.len() > keep
            && let Some(write) = self.pending.pop_front()
        {
            match write.await {
                Ok(WriteOutcome::Done(_)) => self.stored += 1,
                Ok(_) => self.outdated += 1,
                Err(error) => {
                    self.unknown += u64::from(error.is_outcome_unknown());
                    self.failure.get_or_insert(error.into());
                }
            }
        }
    }
}

impl Import {
    pub async fn run(self, client: &Client) -> Result<()> {
        let (input, length): (Box<dyn Read + Send>, _) = if self.file.as_os_str() == "-" {
            (Box::new(std::io::stdin()), None)
        } else {
            let file = File::open(&self.file).with_context(|| format!("cannot read {}", self.file.display()))?;
            let length = file.metadata()?.len();
            (Box::new(file), Some(length))
        };
        let template = if length.is_some() { "{wide_bar} {percent}% {msg}" } else { "{spinner} {bytes} {msg}" };
        let progress = ProgressBar::new(length.unwrap_or(u64::MAX)).with_style(ProgressStyle::with_template(template)?);
        let (layer, (sender, mut chunks)) = (Layer::create(client, &self.table).await?, mpsc::channel(4));
        let bad = Arc::<AtomicU64>::default();
        let (shown, counted) = (progress.clone(), bad.clone());
        let reading = tokio::task::spawn_blocking(move || read_all(input, &self.columns, &shown, &sender, &counted));
        let mut tally = Tally::default();
        while tally.failure.is_none()
            && let Some(chunk) = chunks.recv().await
        {
            for draft in chunk {
                match layer.send(&draft, None, self.ttl).await {
                    Ok(write) => tally.pending.push_back(write),
                    Err(error) => tally.failure = Some(error),
                }
            }
            tally.confirm(UNCONFIRMED_MAX).await;
            progress.set_message(format!("{} stored", tally.stored));
        }
        tally.confirm(0).await;
        let read = match tally.failure {
            Some(failure) => Err(failure.into()),
            None => reading.await?,
        };
        let bad = bad.load(Relaxed);
        progress.finish_and_clear();
        let mut summary = format!("{} stored in `{}`", tally.stored, self.table);
        for (count, what) in [
            (tally.outdated, "ignored as older than the stored feature"),
            (tally.unknown, "that may or may not be stored"),
            (
                bad,
                if bad > BAD_ROWS_SHOWN {
                    "bad and left out, of which the first are shown"
                } else {
                    "bad and left out"
                },
            ),
        ] {
            summary.extend((count > 0).then(|| format!(", {count} {what}")));
        }
        match read {
            Err(error) => bail!("{}: {error:#}; {summary}", self.file.display()),
            Ok(()) if bad > 0 => bail!("{summary}"),
            Ok(()) => eprintln!("{summary}"),
        }
        Ok(())
    }
}
