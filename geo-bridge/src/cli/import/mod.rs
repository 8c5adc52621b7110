//! `geo-bridge import`.

mod input;
mod reading;
mod report;
mod sorter;

use std::{fs::File, os::fd::AsFd, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use fabriq_client::{Client, PendingWrite, WriteOutcome};
use futures_util::future::{MaybeDone, maybe_done};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::mpsc;
use xxhash_rust::xxh3::xxh3_64;

use self::{
    reading::Chunk,
    report::{Counters, Report},
};
use crate::{Layer, read::Columns};

const UNCONFIRMED_CHUNKS_MAX: usize = 64;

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

/// A row's line, the hash of its id, and its write.
type Sent = (u64, u64, crate::Result<MaybeDone<PendingWrite>>);

async fn await_all(writes: &mut [Sent]) {
    for write in writes.iter_mut().flat_map(|(.., write)| write) {
        write.await;
    }
}

/// Until the rows end, or no more are wanted. Pairs are judged in the order of the writes, so where there are any, a row goes
/// only once those of other times before it are stored.
async fn send(layer: Layer, ttl: Option<Duration>, mut chunks: mpsc::Receiver<Chunk>, sent: mpsc::Sender<Vec<Sent>>) {
    let mut is_paired = None;
    loop {
        let chunk = tokio::select! {
            chunk = chunks.recv() => chunk,
            () = sent.closed() => None,
        };
        let (Some(chunk), Ok(place)) = (chunk, sent.reserve().await) else { return };
        let mut writes = Vec::with_capacity(chunk.len());
        if is_paired.is_none() && chunk.iter().any(|(_, new_feature)| new_feature.time.is_some()) {
            // A key that may only write cannot tell.
            is_paired = Some(layer.is_paired().await.unwrap_or(false));
        }
        for wave in chunk.chunk_by(|(_, one), (_, next)| is_paired != Some(true) || one.time == next.time) {
            let first = writes.len();
            for (line, new_feature) in wave {
                writes.push((
                    *line,
                    xxh3_64(new_feature.id.as_bytes()),
                    layer.send(new_feature, None, ttl).await.map(maybe_done),
                ));
            }
            if is_paired == Some(true) {
                await_all(&mut writes[first..]).await;
            }
        }
        place.send(writes);
    }
}

async fn outcome(write: crate::Result<MaybeDone<PendingWrite>>) -> crate::Result<WriteOutcome> {
    match write? {
        MaybeDone::Future(pending) => Ok(pending.await?),
        MaybeDone::Done(outcome) => Ok(outcome?),
        MaybeDone::Gone => unreachable!("nothing takes its output"),
    }
}

/// After a failure it takes only what is already sent.
async fn confirm(mut sent: mpsc::Receiver<Vec<Sent>>, report: &Report) -> Counters {
    let mut counters = Counters::default();
    while let Some(writes) = sent.recv().await {
        for (line, id, write) in writes {
            counters.count(line, id, outcome(write).await, report);
        }
        report.progress.set_message(format!("{} stored", counters.stored()));
        if counters.failure.is_some() {
            sent.close();
        }
    }
    counters
}

impl Import {
    fn open(&self) -> std::io::Result<File> {
        if self.file.as_os_str() == "-" {
            return std::io::stdin().as_fd().try_clone_to_owned().map(File::from);
        }
        File::open(&self.file)
    }

    pub async fn run(self, client: &Client) -> Result<()> {
        let file = self.open().with_context(|| format!("cannot read {}", self.file.display()))?;
        let template = if file.metadata()?.is_file() { "{wide_bar} {percent}% {msg}" } else { "{spinner} {msg}" };
        let progress = ProgressBar::no_length().with_style(ProgressStyle::with_template(template)?);
        let layer = Layer::create(client, &self.table).await?;
        let report = Arc::new(Report::new(progress));

        let (read, to_send) = mpsc::channel(4);
        let (sent, to_confirm) = mpsc::channel(UNCONFIRMED_CHUNKS_MAX);
        let shared = report.clone();
        let reading = tokio::task::spawn_blocking(move || reading::read_all(file, &self.columns, read, &shared));
        let ((), mut counters) = tokio::join!(send(layer, self.ttl, to_send, sent), confirm(to_confirm, &report));
        let read = match counters.failure.take() {
            Some(failure) => Err(failure.into()),
            None => reading.await?,
        };

        report.progress.finish_and_clear();
        let summary = counters.summary(&self.table, report.bad_rows());
        match read {
            Err(error) => bail!("{}: {error:#}; {summary}", self.file.display()),
            Ok(()) if report.bad_rows() > 0 => bail!("{summary}"),
            Ok(()) => eprintln!("{summary}"),
        }
        Ok(())
    }
}
