//! What fabriq's programs share: settings, finding the cluster, signals, logs, metrics, progress and HTTP. This crate
//! is internal to them.

pub mod api;
pub mod body;
pub mod connection;
pub mod error;
pub mod http;
pub mod observe;
pub mod openapi;
pub mod room;
pub mod settings;
pub mod text;
pub mod tls;

use std::{fmt::Display, io::IsTerminal, process::ExitCode, time::Duration};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use rustix::process::{Resource, Rlimit};
use tokio::signal::unix::{SignalKind, signal};

pub fn duration(text: &str) -> Result<Duration, String> {
    let refuse = |why: &dyn Display| {
        format!("{} is not a duration such as 500ms, 30s, 5m, 2h or 7d ({why})", error::excerpt(text))
    };
    // The library panics on some sums near 2^64 seconds, which these bounds keep out of reach. It skips spaces in numbers.
    let mut numbers = text.split(char::is_alphabetic);
    if text.len() > 64 || numbers.any(|number| number.bytes().filter(u8::is_ascii_digit).count() > 11) {
        return Err(refuse(&"it is too long"));
    }
    humantime::parse_duration(text).map_err(|error| refuse(&error))
}

/// Reports how a program ended. A reader of its output that has gone away is no failure.
pub fn exit(program: &str, result: Result<()>) -> ExitCode {
    let is_broken_pipe = |error: &std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe;
    match result {
        Err(error) if !error.downcast_ref().is_some_and(is_broken_pipe) => {
            eprintln!("{program}: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Resolves at SIGTERM or SIGINT, from the moment of this call.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// A broken invariant must end a whole server, not just its task. `is_caught` says whether the thread that panics is
/// about to deal with it.
pub fn abort_on_panic(is_caught: fn() -> bool) {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        if !is_caught() {
            std::process::abort()
        }
    }));
}

/// Lets the process open as many files as it is allowed to ask for.
pub fn raise_file_limit() -> Result<()> {
    let files = rustix::process::getrlimit(Resource::Nofile).maximum;
    Ok(rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files })?)
}

/// One part in `parts` of the files that the process may open, and at most `max`. Whatever clients can make many of
/// takes such a share, so that they can never leave the rest of the process without.
pub fn file_share(parts: usize, max: usize) -> usize {
    let limit = rustix::process::getrlimit(Resource::Nofile).current;
    limit.map_or(max, |limit| (limit as usize / parts).min(max))
}

/// The flag of a command that destroys.
#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
}

impl Consent {
    /// Fails unless the user agrees. Only a person at a terminal is asked.
    pub async fn ask(&self, question: impl AsyncFnOnce() -> Result<String>) -> Result<()> {
        if self.yes || !std::io::stdin().is_terminal() {
            return Ok(());
        }
        eprint!("{} [y/N] ", question().await?);
        let answer = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?.transpose()?;
        let agrees = answer.is_some_and(|answer| ["y", "yes"].contains(&&*answer.trim().to_lowercase()));
        anyhow::ensure!(agrees, "nothing was changed");
        Ok(())
    }
}

/// A running count on standard error. It shows only on a terminal, and is gone when dropped.
pub fn counter(what: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {human_pos} {msg} ({per_sec:0})").expect("the template is valid");
    let progress = ProgressBar::new_spinner().with_style(style).with_message(what.to_owned());
    if !progress.is_hidden() {
        progress.enable_steady_tick(Duration::from_millis(120));
    }
    progress
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_duration_panics() {
        assert_eq!(duration("1m 30s"), Ok(Duration::from_secs(90)));
        assert!(duration(&"99999999999y".repeat(5)).is_ok());
        for text in
            ["18446744073709551615s 1000000000ns", "18446744073 709551615s 1000000000ns", &"99999999999y".repeat(6)]
        {
            assert!(duration(text).unwrap_err().contains("too long"), "{text}");
        }
    }
}
