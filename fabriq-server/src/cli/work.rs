//! `fabriq work`: runs a command for each message.

use std::{ffi::OsString, process::Stdio, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use fabriq_client::{Client, Message, Outputs, StoredMessage, WorkOptions};
use fabriq_protocol::limits;
use rustix::process::{Pid, Signal};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
};

use super::{duration, stop_signal};

/// Leaves room in a dead letter's error for how the command ended.
const STDERR_TAIL_BYTES: usize = limits::ERROR_BYTES_MAX - 128;

#[derive(clap::Args)]
pub struct Work {
    /// The queue of tasks
    queue: String,
    /// How many commands run at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=4096))]
    concurrency: u32,
    /// Push each command's standard output to this queue or topic, in one step with finishing its task
    #[arg(long, value_name = "QUEUE")]
    results: Option<String>,
    /// Kill a command that runs longer, and count that as a failure
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration)]
    timeout: Duration,
    /// After SIGTERM, how long running commands get before they are killed and their tasks given back
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration)]
    grace: Duration,
    /// Gets the body on standard input, and FABRIQ_MESSAGE_ID and FABRIQ_ATTEMPT in its environment.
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
    pub async fn run(self, client: &Client) -> Result<()> {
        // Either fault would fail every task in the queue, so they are caught before the first is taken.
        which::which(&self.command[0]).with_context(|| format!("cannot run {}", self.command[0].display()))?;
        if let Some(results) = &self.results
            && !client.list_topics().await?.iter().any(|topic| topic.name == *results)
        {
            client.queue_info(results).await?;
        }
        let options = WorkOptions::new().concurrency(self.concurrency).timeout(self.timeout).grace(self.grace);
        let work = Arc::new(self);
        let handler = |task: StoredMessage| {
            let work = work.clone();
            async move { work.perform(&task).await.map_err(|error| format!("{error:#}")) }
        };
        let report = client.work(&work.queue, options, stop_signal()?, handler).await?;
        eprintln!(
            "{} succeeded, {} failed, {} given back, {} unconfirmed",
            report.succeeded, report.failed, report.released, report.unconfirmed
        );
        Ok(())
    }

    fn command_for(&self, task: &StoredMessage) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).process_group(0).stdin(Stdio::piped()).stderr(Stdio::piped());
        command.stdout(if self.results.is_some() { Stdio::piped() } else { Stdio::inherit() });
        command.env("FABRIQ_MESSAGE_ID", task.id().to_string()).env("FABRIQ_ATTEMPT", task.attempt().to_string());
        #[allow(unsafe_code)]
        // SAFETY: the closure makes one system call and allocates nothing, which is allowed between fork and exec.
        unsafe {
            command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?));
        }
        command
    }

    async fn perform(&self, task: &StoredMessage) -> Result<Outputs> {
        let mut child = self.command_for(task).spawn().context("cannot start the command")?;
        let group =
            ProcessGroup(child.id().and_then(|id| Pid::from_raw(id as i32)).context("the command has no process id")?);
        let (mut stdin, stdout, stderr) =
            (child.stdin.take().context("no pipe")?, child.stdout.take(), child.stderr.take());
        // A command need not read its input.
        let feeding = async move { stdin.write_all(task.body()).await.or(Ok(())) };
        let running = async {
            let status = child.wait().await;
            // What it left running would keep the pipes open.
            drop(group);
            status.context("cannot wait for the command")
        };
        let capturing = async {
            let mut output = Vec::new();
            if let Some(stdout) = stdout {
                stdout.take(limits::BODY_BYTES_MAX as u64 + 1).read_to_end(&mut output).await?;
            }
            ensure!(
                output.len() <= limits::BODY_BYTES_MAX,
                "its output is too large: the limit is {} bytes",
                limits::BODY_BYTES_MAX
            );
            Ok(output)
        };

        let ((), status, output, tail) =
            tokio::try_join!(feeding, running, capturing, relay(stderr.context("no pipe")?))?;
        if !status.success() {
            eprintln!("task {} failed on attempt {}: {status}", task.id(), task.attempt());
            bail!("{status}: {}", String::from_utf8_lossy(tail.trim_ascii_end()));
        }
        let mut result = Message::new(output).header("task-id", task.id().to_string());
        if let Some(key) = task.key() {
            result = result.key(key);
        }
        Ok(self.results.iter().map(|results| (results.clone(), result.clone())).collect())
    }
}

/// Passes a command's standard error on, and returns its end.
async fn relay(mut pipe: impl AsyncRead + Unpin) -> Result<Vec<u8>> {
    let (mut tail, mut stderr) = (Vec::with_capacity(4 * STDERR_TAIL_BYTES), tokio::io::stderr());
    while let read @ 1.. = pipe.read_buf(&mut tail).await? {
        let _ = stderr.write_all(&tail[tail.len() - read..]).await;
        tail.drain(..tail.len().saturating_sub(STDERR_TAIL_BYTES));
    }
    let _ = stderr.flush().await;
    Ok(tail)
}
