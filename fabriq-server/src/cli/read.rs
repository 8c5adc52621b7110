//! `fabriq topic read`.

use std::{
    io::Write,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use fabriq_client::{Client, ErrorKind, Position, ReadOptions, Reader, Record};
use fabriq_support::stop_signal;
use futures_util::FutureExt;

use super::sink::Sink;
use crate::{values::parse_position, views};

/// If this is killed, the group's other readers get its partitions after so long.
const ABSENCE: Duration = Duration::from_secs(5);
/// A group's offsets are stored after each read of so many.
const GROUP_RECORDS: u32 = 1024;
/// A signal lets a write finish, unless its reader has stalled.
const LAST_WRITE_WITHIN: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Read {
    /// The topic
    name: String,
    /// Begin at `earliest`, `latest`, a time, or so long ago as `2h`. A group that has offsets goes on from those
    #[arg(long, value_name = "POINT", default_value = "earliest", value_parser = parse_position)]
    from: Position,
    /// End before this time [default: what is the end now]
    #[arg(long, value_name = "POINT", value_parser = parse_position, conflicts_with = "follow")]
    to: Option<Position>,
    /// Share the partitions with this group's other readers, and store its offsets as records are printed
    #[arg(long, value_name = "NAME", conflicts_with_all = ["partition", "key"])]
    group: Option<String>,
    /// Read only this partition
    #[arg(long, value_name = "N")]
    partition: Option<u16>,
    /// Begin at this offset there
    #[arg(long, value_name = "N", requires = "partition", conflicts_with = "from")]
    offset: Option<u64>,
    /// Print only the records with this key
    #[arg(long)]
    key: Option<String>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    /// Go on until stopped
    #[arg(long)]
    follow: bool,
    /// Print each record as JSON, with its partition, offset, time, key and headers
    #[arg(long)]
    json: bool,
}

impl Read {
    fn options(&self) -> ReadOptions {
        let mut options = ReadOptions::new().from(self.from);
        if !self.follow {
            options = options.to(self.to.unwrap_or(Position::Latest));
        }
        if let Some(group) = &self.group {
            options = options.group(group).absence(ABSENCE).max(GROUP_RECORDS);
        }
        if let Some(partition) = self.partition {
            options =
                self.offset.into_iter().fold(options.partition(partition), |options, at| options.offset(partition, at));
        }
        self.key.as_deref().into_iter().fold(options, ReadOptions::key)
    }

    fn line(&self, record: &Record) -> Vec<u8> {
        let mut line = if self.json {
            serde_json::json!(views::topics::record(record)).to_string().into()
        } else {
            record.body().to_vec()
        };
        line.push(b'\n');
        line
    }

    pub async fn run(self, client: &Client) -> Result<()> {
        let mut reader = client.read(&self.name, self.options()).await?;
        let printed = self.print_all(&mut reader).await;
        printed.and(reader.close().await.map_err(Into::into))
    }

    async fn print_all(&self, reader: &mut Reader) -> Result<()> {
        let stop = stop_signal()?.shared();
        let sink = self.group.as_ref().map(|_| Sink::stdout()).transpose()?.map(|sink| Arc::new(Mutex::new(sink)));
        // So the group exists, and begins here, even if nothing comes.
        if sink.is_some() {
            reader.commit().await?;
        }
        let mut left = self.count.unwrap_or(usize::MAX);
        while left > 0 {
            let next = tokio::select! {
                biased;
                () = stop.clone() => None,
                next = reader.next() => next?,
            };
            let Some(mut records) = next else { break };
            records.truncate(left);
            left -= records.len();
            let lines: Vec<Vec<u8>> = records.iter().map(|record| self.line(record)).collect();
            let taken = Arc::new(AtomicUsize::new(0));
            let printed = tokio::select! {
                biased;
                printed = print(lines, sink.clone(), taken.clone()) => printed,
                () = stop.clone().then(|()| tokio::time::sleep(LAST_WRITE_WITHIN)) => Ok(()),
            };
            if sink.is_some() {
                match reader.commit_through(&records[..taken.load(Relaxed)]).await {
                    Err(error) if error.kind() == ErrorKind::LeaseLost => {
                        eprintln!("some records will be read again: {error}")
                    }
                    committed => committed?,
                }
            }
            printed?;
        }
        Ok(())
    }
}

/// With a sink, it counts the lines that are safe with their reader.
async fn print(lines: Vec<Vec<u8>>, sink: Option<Arc<Mutex<Sink>>>, taken: Arc<AtomicUsize>) -> std::io::Result<()> {
    let write = move || match sink {
        Some(sink) => sink.lock().expect("nothing panics while it holds this").write(&lines, |count| {
            taken.fetch_add(count, Relaxed);
        }),
        None => std::io::stdout().write_all(&lines.concat()),
    };
    tokio::task::spawn_blocking(write).await?
}
