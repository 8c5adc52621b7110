//! `fabriq push`.

use std::{
    ffi::OsString,
    io::{BufRead, Read},
    os::unix::ffi::OsStringExt,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use std::collections::VecDeque;

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs::Encoding;
use fabriq_client::{Client, Confirmation, Producer};
use fabriq_protocol::limits;
use fabriq_support::duration;
use futures_util::FutureExt;
use tokio::sync::mpsc;

use super::output;
use crate::{
    fields::{self, Fields, name_and_value},
    values,
};

/// JSON can spell each byte of a body and its headers with six.
const JSON_LINE_BYTES_MAX: usize = 6 * (limits::BODY_BYTES_MAX + limits::HEADER_BYTES_MAX);

#[derive(clap::Args)]
pub struct Push {
    /// The queue or topic
    #[arg(value_name = "QUEUE_OR_TOPIC")]
    target: String,
    /// A message each. With none, each line of standard input is a message
    #[arg(value_name = "BODY", allow_negative_numbers = true)]
    bodies: Vec<OsString>,
    /// Push this whole file as one message, or with --lines or --jsonl, each of its lines. `-` is standard input
    #[arg(long, value_name = "F")]
    file: Option<PathBuf>,
    /// Take a message from each line of --file
    #[arg(long, conflicts_with_all = ["jsonl", "bodies"])]
    lines: bool,
    /// Each line is {"body", "key"?, "delay"?, "at"?, "dedup_id"?, "priority"?, "tenant"?, "headers"?}, and flags fill the rest
    #[arg(long, conflicts_with = "bodies")]
    jsonl: bool,
    /// The encoding of the lines, such as windows-1252, where it is neither UTF-8 nor named by a byte-order mark. They are pushed as UTF-8
    #[arg(long, value_name = "NAME", value_parser = fabriq_support::text::encoding, conflicts_with = "bodies")]
    encoding: Option<&'static Encoding>,
    /// Messages with one key are delivered in order, one at a time
    #[arg(long, value_name = "K")]
    key: Option<String>,
    /// Tenants share the queue fairly: one with a backlog does not hold up the others
    #[arg(long, value_name = "T")]
    tenant: Option<String>,
    /// Hold the messages back for this long, such as 5s
    #[arg(long, value_name = "TIME", value_parser = duration)]
    delay: Option<Duration>,
    /// Hold them back until this time, such as 2027-03-01T09:00Z or 2027-03-01T09:00[Europe/Paris]
    #[arg(long, value_name = "TIME", value_parser = values::parse_time, conflicts_with = "delay")]
    at: Option<SystemTime>,
    /// Store the message only if none with this id was pushed within the queue's window
    #[arg(long, value_name = "ID")]
    dedup_id: Option<String>,
    /// From 0, the default, to 255. Higher goes first
    #[arg(long, value_name = "N")]
    priority: Option<u8>,
    /// Add a header. May be repeated
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = name_and_value)]
    headers: Vec<(String, String)>,
    /// Print each message's id on a line once it is confirmed, in the order of the input
    #[arg(long)]
    print_ids: bool,
}

struct Sender<'a> {
    flags: &'a Push,
    producer: Producer,
    progress: indicatif::ProgressBar,
    sent: u64,
    has_used_dedup_id: bool,
    /// The messages whose ids are still to be printed.
    unprinted: VecDeque<Confirmation>,
}

impl Push {
    pub async fn run(self, client: &Client) -> Result<()> {
        let producer = client.producer(&self.target);
        let progress = fabriq_support::counter("pushed");
        let mut sender =
            Sender { flags: &self, producer, progress, sent: 0, has_used_dedup_id: false, unprinted: VecDeque::new() };
        let sent = self.send_all(&mut sender).await;
        // A refusal by the cluster is the cause, where reading merely stopped at it.
        let flushed = sender.producer.flush().await;
        let which = if flushed.is_err() { ", not necessarily the first" } else { "" };
        let printed = sender.print_confirmed();
        let result = flushed.map_err(anyhow::Error::from).and(sent).and(printed);
        if result.is_ok()
            && sender.sent == 0
            && !client.list_topics().await?.iter().any(|topic| topic.name == self.target)
        {
            client.queue_info(&self.target).await?;
        }
        let confirmed = sender.producer.confirmed();
        let unknown = sender.producer.unknown();
        result.map_err(|error| match (confirmed, unknown) {
            (0, 0) => anyhow!("{error:#}; nothing was pushed"),
            (1, 0) => anyhow!("{error:#}; 1 message was pushed{which}"),
            (_, 0) => anyhow!("{error:#}; {confirmed} messages were pushed{which}"),
            _ => anyhow!("{error:#}; {confirmed} confirmed{which}, and {unknown} that may or may not be stored"),
        })
    }

    async fn send_all(&self, sender: &mut Sender<'_>) -> Result<()> {
        let count = self.bodies.len() + usize::from(self.file.is_some());
        ensure!(self.dedup_id.is_none() || count <= 1, SAME_DEDUP_ID);
        for body in &self.bodies {
            sender.send(Fields { body: body.clone().into_vec(), ..Fields::default() }).await?;
        }
        let input: Box<dyn Read + Send> = match &self.file {
            Some(path) if path.as_os_str() != "-" => {
                Box::new(std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?)
            }
            None if count > 0 => return Ok(()),
            _ => Box::new(std::io::stdin()),
        };
        if self.file.is_some() && !self.lines && !self.jsonl {
            ensure!(
                self.encoding.is_none(),
                "a whole file is pushed byte for byte; --encoding is for --lines and --jsonl"
            );
            let body = tokio::task::spawn_blocking(|| read_whole(input)).await??;
            return sender.send(Fields { body, ..Fields::default() }).await;
        }
        let encoding = self.encoding;
        let limit = if self.jsonl { JSON_LINE_BYTES_MAX } else { limits::BODY_BYTES_MAX };
        let (chunks, mut read) = mpsc::channel(2);
        std::thread::spawn(move || {
            if let Err(error) = read_lines(input, encoding, limit, &chunks) {
                drop(chunks.blocking_send(Err(error)));
            }
        });
        let mut number = 0u64;
        while let Some(lines) = sender.print_until(read.recv()).await? {
            for line in lines.context("cannot read the input")? {
                number += 1;
                ensure!(line.len() <= limit, "line {number} is too large: the limit is {limit} bytes");
                let fields = if self.jsonl {
                    fields::parse(&line)
                } else {
                    Ok(Some(Fields { body: line, ..Fields::default() }))
                };
                if let Some(fields) = fields.with_context(|| format!("line {number}"))? {
                    sender.send(fields).await.with_context(|| format!("line {number}"))?;
                }
            }
        }
        Ok(())
    }
}

pub fn read_whole(input: impl Read) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    let limit = limits::BODY_BYTES_MAX;
    input.take(limit as u64 + 1).read_to_end(&mut body).context("cannot read the file")?;
    ensure!(
        body.len() <= limit,
        "the file is too large for one message: the limit is {limit} bytes; --lines pushes a message per line"
    );
    Ok(body)
}

/// Sends lines without their ends, as many at a time as have come. One that is over the limit is cut just past it.
fn read_lines(
    input: impl Read,
    encoding: Option<&'static Encoding>,
    limit: usize,
    chunks: &mpsc::Sender<std::io::Result<Vec<Vec<u8>>>>,
) -> std::io::Result<()> {
    let mut input = fabriq_support::text::decode(input, encoding)?;
    let mut lines = Vec::new();
    loop {
        let mut line = Vec::new();
        if (&mut input).take((limit + "\r\n".len()) as u64).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        if line.pop_if(|last| *last == b'\n').is_some() {
            line.pop_if(|last| *last == b'\r');
        }
        lines.push(line);
        if !input.buffer().contains(&b'\n') && chunks.blocking_send(Ok(std::mem::take(&mut lines))).is_err() {
            return Ok(());
        }
    }
}

const SAME_DEDUP_ID: &str =
    "--dedup-id is for one message, since all after the first would be dropped; give each its own with --jsonl";

impl Sender<'_> {
    /// Prints the ids that have come. A message that has failed gets an empty line, so that the lines still match.
    fn print_confirmed(&mut self) -> Result<()> {
        while let Some(confirmed) = self.unprinted.front_mut().and_then(FutureExt::now_or_never) {
            self.print_first(confirmed)?;
        }
        Ok(())
    }

    fn print_first(&mut self, confirmed: Result<fabriq_client::MessageId, fabriq_client::Error>) -> Result<()> {
        self.unprinted.pop_front();
        let line = confirmed.map(|id| id.to_string()).unwrap_or_default();
        // As text, since a reader that has gone away is a failure here: not all may be pushed yet.
        output::print(line).map_err(|error| anyhow!("cannot print the ids: {error}"))
    }

    /// Prints ids as they come, while it waits for more input.
    async fn print_until<T>(&mut self, input: impl Future<Output = T>) -> Result<T> {
        let mut input = std::pin::pin!(input);
        while let Some(first) = self.unprinted.front_mut() {
            tokio::select! {
                biased;
                confirmed = first => self.print_first(confirmed)?,
                input = &mut input => return Ok(input),
            }
        }
        Ok(input.await)
    }
    async fn send(&mut self, mut fields: Fields) -> Result<()> {
        let flags = self.flags;
        if fields.dedup_id.is_none() && flags.dedup_id.is_some() {
            ensure!(!std::mem::replace(&mut self.has_used_dedup_id, true), SAME_DEDUP_ID);
        }
        let inherited = flags.headers.iter().filter(|(name, _)| fields.headers.iter().all(|(own, _)| own != name));
        let inherited: Vec<_> = inherited.map(|(name, value)| (name.clone(), value.clone().into_bytes())).collect();
        fields.headers.extend(inherited);
        let fields = Fields {
            key: fields.key.or_else(|| flags.key.clone()),
            tenant: fields.tenant.or_else(|| flags.tenant.clone()),
            dedup_id: fields.dedup_id.or_else(|| flags.dedup_id.clone()),
            delay: fields.delay.or(flags.delay).or(flags.at.map(fields::delay_until)),
            priority: fields.priority.or(flags.priority),
            ..fields
        };
        let confirmation = self.producer.send(fields).await?;
        self.unprinted.extend(flags.print_ids.then_some(confirmation));
        self.sent += 1;
        if self.sent.is_multiple_of(256) {
            self.progress.set_position(self.producer.confirmed());
        }
        Ok(())
    }
}
