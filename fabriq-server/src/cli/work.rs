//! `fabriq work`: runs a command for each message.

use std::{ffi::OsString, io, os::unix::ffi::OsStringExt, pin::pin, process::Stdio, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use fabriq_client::{Client, Message, Outputs, StoredMessage, WorkOptions};
use fabriq_protocol::{batch::TRACE_HEADERS, limits};
use fabriq_support::{duration, stop_signal};
use futures_util::future::{Either, select};
use rustix::process::{Pid, Signal};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::{sleep, timeout},
};

use crate::values::Headers;

/// Linux starts no program with a variable of over 128 KiB.
const VARIABLE_BYTES_MAX: usize = 120 << 10;
/// Leaves room in a dead letter's error for how the command ended.
const STDERR_TAIL_BYTES: usize = limits::ERROR_BYTES_MAX - 128;
/// How often a command may be missing or forbidden, as it is for a moment while it is replaced.
const MISSES_MAX: u8 = 3;
const SPAWN_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// A process that has left the command's group may hold its pipes open for ever.
const PIPES_CLOSE_WITHIN: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Work {
    /// The queue of tasks
    queue: String,
    /// How many commands run at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=4096))]
    concurrency: u32,
    /// Push each command's standard output, unless it is empty, to this queue or topic, in one step with finishing its task
    #[arg(long, value_name = "QUEUE")]
    results: Option<String>,
    /// Kill a command that runs longer, and count that as a failure
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration)]
    timeout: Duration,
    /// After SIGTERM, how long running commands get before they are killed and their tasks given back
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration)]
    grace: Duration,
    /// Give the command the cluster's URL, with its key, as FABRIQ_URL
    #[arg(long)]
    pass_url: bool,
    #[arg(skip)]
    url: Option<String>,
    /// Gets the body on standard input, and FABRIQ_MESSAGE_ID, FABRIQ_ATTEMPT, FABRIQ_KEY and FABRIQ_HEADERS in its environment.
    /// Exit status 0 finishes the task; any other is a failed attempt
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// Kills a command and all that it started, however its task ends.
struct ProcessGroup(Pid);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process_group(self.0, Signal::KILL);
    }
}

impl Work {
    pub async fn run(mut self, client: &Client, url: &str) -> Result<()> {
        self.url = self.pass_url.then(|| url.to_owned());
        // Either fault would fail every task in the queue, so they are caught before the first is taken.
        which::which(&self.command[0]).with_context(|| format!("cannot run {}", self.command[0].display()))?;
        if let Some(results) = &self.results {
            match client.list_topics().await?.iter().find(|topic| topic.name == *results) {
                Some(topic) if topic.subscriptions.is_empty() => {
                    eprintln!(
                        "topic `{results}` has no subscription; until it has, results are refused and their tasks run again"
                    );
                }
                Some(_) => {}
                None => drop(client.queue_info(results).await?),
            }
        }
        fabriq_support::raise_file_limit()?;
        // A task times itself, so that it can still say what the command wrote.
        let options = WorkOptions::new().concurrency(self.concurrency).timeout(Duration::MAX).grace(self.grace);
        let stop = stop_signal()?;
        let mut hangup = signal(SignalKind::hangup())?;
        let unrunnable = watch::Sender::new(None);
        let mut failure = unrunnable.subscribe();
        let stop = async move {
            tokio::select! {
                () = stop => {}
                _ = failure.changed() => {}
                _ = hangup.recv() => {}
            }
        };
        let work = Arc::new(self);
        let handler = |task: StoredMessage| {
            let work = work.clone();
            let unrunnable = unrunnable.clone();
            async move {
                match work.spawn(&task).await {
                    Ok(child) => work.perform(&task, child).await.map_err(|error| format!("{error:#}")),
                    // The worker stops, and gives the task back for one that can run it.
                    Err(error) => {
                        unrunnable.send_replace(Some(error));
                        std::future::pending().await
                    }
                }
            }
        };
        let report = client.work(&work.queue, options, stop, handler).await?;
        eprintln!(
            "{} succeeded, {} failed, {} given back, {} unconfirmed",
            report.succeeded, report.failed, report.released, report.unconfirmed
        );
        unrunnable.send_replace(None).map_or(Ok(()), Err).with_context(|| {
            format!("cannot run {}; if it is a script, check its first line", work.command[0].display())
        })
    }

    fn command_for(&self, task: &StoredMessage) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).process_group(0).stdin(Stdio::piped()).stderr(Stdio::piped());
        command.stdout(if self.results.is_some() { Stdio::piped() } else { Stdio::inherit() });
        for (name, value) in variables(task) {
            match value {
                Some(value) if value.len() <= VARIABLE_BYTES_MAX && !value.contains(&0) => {
                    command.env(name, OsString::from_vec(value));
                    continue;
                }
                Some(_) => eprintln!("task {} runs without {name}, which is too long or has a zero byte", task.id()),
                None => {}
            }
            command.env_remove(name);
        }
        command
            .env_remove("FABRIQ_URL")
            .env_remove("FABRIQ_URL_FILE")
            .envs(self.url.iter().map(|url| ("FABRIQ_URL", url)));
        #[allow(unsafe_code)]
        // SAFETY: the closure makes one system call and allocates nothing, which is allowed between fork and exec.
        unsafe {
            command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?));
        }
        command
    }

    /// A failure here is the worker's, such as a lack of processes, so it must not cost the task an attempt.
    async fn spawn(&self, task: &StoredMessage) -> io::Result<Child> {
        let mut misses = 0;
        loop {
            let error = match self.command_for(task).spawn() {
                Ok(child) => return Ok(child),
                Err(error) => error,
            };
            misses += u8::from(matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied));
            if misses == MISSES_MAX {
                return Err(error);
            }
            eprintln!("cannot start the command, and will try again: {error}");
            sleep(SPAWN_AGAIN_AFTER).await;
        }
    }

    async fn perform(&self, task: &StoredMessage, mut child: Child) -> Result<Outputs> {
        let group =
            ProcessGroup(child.id().and_then(|id| Pid::from_raw(id as i32)).context("the command has no process id")?);
        let mut stdin = child.stdin.take().context("no pipe")?;
        let stdout = child.stdout.take();
        let stderr = child.stderr.take();
        // A command need not read its input.
        let feeding = async move { stdin.write_all(task.body()).await.or(Ok(())) };
        let running = async {
            let ended = timeout(self.timeout, child.wait()).await;
            // What it left running would keep the pipes open.
            drop(group);
            match ended {
                Ok(status) => status
                    .map(|status| (!status.success()).then(|| status.to_string()))
                    .context("cannot wait for the command"),
                Err(_) => Ok(Some(format!("the task timed out after {:?}", self.timeout))),
            }
        };
        let mut output = Vec::new();
        let mut tail = Vec::with_capacity(4 * STDERR_TAIL_BYTES);
        let failure = {
            let mut piping = pin!(async {
                tokio::try_join!(feeding, capture(stdout, &mut output), relay(stderr.context("no pipe")?, &mut tail))
            });
            match select(pin!(running), &mut piping).await {
                Either::Left((failure, piping)) => {
                    timeout(PIPES_CLOSE_WITHIN, piping).await.ok().transpose()?;
                    failure?
                }
                Either::Right((piped, running)) => {
                    piped?;
                    running.await?
                }
            }
        };
        if let Some(failure) = failure {
            eprintln!("task {} failed on attempt {}: {failure}", task.id(), task.attempt());
            bail!("{failure}: {}", String::from_utf8_lossy(tail.trim_ascii_end()));
        }
        let results = self.results.clone().filter(|_| !output.is_empty());
        let mut result = Message::new(output).header("task-id", task.id().to_string());
        if let Some(key) = task.key() {
            result = result.key(key);
        }
        Ok(Vec::from_iter(results.map(|results| (results, result))))
    }
}

/// What a command is told of its task. The last two are where OpenTelemetry looks for a trace to go on with.
fn variables(task: &StoredMessage) -> [(&'static str, Option<Vec<u8>>); 6] {
    let headers = Headers(task.headers().map(|(name, value)| (name.to_owned(), value.to_vec())).collect());
    let [parent, state] = TRACE_HEADERS.map(|name| task.header(name).map(Vec::from));
    [
        ("FABRIQ_MESSAGE_ID", Some(task.id().to_string().into())),
        ("FABRIQ_ATTEMPT", Some(task.attempt().to_string().into())),
        ("FABRIQ_KEY", task.key().map(Vec::from)),
        ("FABRIQ_HEADERS", serde_json::to_vec(&headers).ok()),
        ("TRACEPARENT", parent),
        ("TRACESTATE", state),
    ]
}

async fn capture(pipe: Option<impl AsyncRead + Unpin>, output: &mut Vec<u8>) -> Result<()> {
    let limit = limits::BODY_BYTES_MAX;
    if let Some(pipe) = pipe {
        pipe.take(limit as u64 + 1).read_to_end(output).await?;
    }
    ensure!(output.len() <= limit, "its output is too large: the limit is {limit} bytes");
    Ok(())
}

/// Passes a command's standard error on, and keeps its end.
async fn relay(mut pipe: impl AsyncRead + Unpin, tail: &mut Vec<u8>) -> Result<()> {
    let mut stderr = tokio::io::stderr();
    while let read @ 1.. = pipe.read_buf(tail).await? {
        let _ = stderr.write_all(&tail[tail.len() - read..]).await;
        tail.drain(..tail.len().saturating_sub(STDERR_TAIL_BYTES));
    }
    let _ = stderr.flush().await;
    Ok(())
}
