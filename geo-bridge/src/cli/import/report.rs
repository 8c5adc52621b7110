//! What an import tells its user.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use fabriq_client::WriteOutcome;
use indicatif::ProgressBar;

use crate::{Error, layer};

const BAD_ROWS_SHOWN: u64 = 50;

/// Both halves of an import write to this.
pub struct Report {
    pub progress: ProgressBar,
    bad: AtomicU64,
}

impl Report {
    pub fn new(progress: ProgressBar) -> Self {
        Self { progress, bad: 0.into() }
    }

    pub fn remark(&self, remark: String) {
        self.progress.suspend(|| eprintln!("{remark}"));
    }

    pub fn bad_row(&self, line: u64, error: &Error) {
        if self.bad.fetch_add(1, Relaxed) < BAD_ROWS_SHOWN {
            self.remark(format!("line {line}: {error}"));
        }
    }

    pub fn bad_rows(&self) -> u64 {
        self.bad.load(Relaxed)
    }
}

/// What became of the rows that were sent.
#[derive(Default)]
pub struct Counters {
    /// The hashes of the ids.
    stored: HashSet<u64>,
    replaced: u64,
    outdated: u64,
    unknown: u64,
    pub failure: Option<Error>,
}

impl Counters {
    pub fn count(&mut self, line: u64, id: u64, outcome: Result<WriteOutcome, Error>, report: &Report) {
        match outcome {
            Ok(WriteOutcome::Done(_)) => self.replaced += u64::from(!self.stored.insert(id)),
            Ok(WriteOutcome::Ahead) => report.bad_row(line, &layer::ahead()),
            Ok(_) => self.outdated += 1,
            Err(error) => {
                self.unknown += u64::from(error.outcome_unknown);
                self.failure.get_or_insert(error);
            }
        }
    }

    pub fn stored(&self) -> usize {
        self.stored.len()
    }

    pub fn summary(&self, table: &str, bad: u64) -> String {
        let left_out =
            if bad > BAD_ROWS_SHOWN { "bad and left out, of which the first are shown" } else { "bad and left out" };
        let mut summary = format!("{} stored in `{table}`", self.stored());
        for (count, what) in [
            (self.replaced, "replaced by a later row with the same id"),
            (self.outdated, "ignored as older than the stored feature"),
            (self.unknown, "that may or may not be stored"),
            (bad, left_out),
        ] {
            summary.extend((count > 0).then(|| format!(", {count} {what}")));
        }
        summary
    }
}
