//! The half of an import that reads, on a thread of its own.

use std::{
    cell::RefCell,
    fs::File,
    io::{self, Read},
};

use anyhow::{Context, Result};
use tokio::sync::mpsc;

use super::{
    input::{Input, Live},
    report::Report,
    sorter::Sorter,
};
use crate::{
    Error,
    feature::NewFeature,
    read::{self, Columns},
};

const CHUNK: usize = 512;

/// Features, each with its line.
pub type Chunk = Vec<(u64, NewFeature)>;

/// The features that are read and not yet passed on.
struct Held<'a> {
    sorter: Option<Sorter>,
    chunk: Chunk,
    chunks: mpsc::Sender<Chunk>,
    report: &'a Report,
}

impl Held<'_> {
    fn add(&mut self, line: u64, new_feature: NewFeature) -> io::Result<()> {
        if let Some(sorter) = &mut self.sorter {
            return sorter.add(line, &new_feature);
        }
        self.chunk.push((line, new_feature));
        if self.chunk.len() == CHUNK { self.pass_on() } else { Ok(()) }
    }

    /// Nothing that comes after this is sorted.
    fn pass_on(&mut self) -> io::Result<()> {
        if let Some(sorter) = self.sorter.take() {
            let sorted = sorter.sorted()?;
            let progress = self.report.progress.clone();
            progress.reset();
            progress.set_length(sorted.len() as u64);
            progress
                .wrap_iter(sorted)
                .try_for_each(|row| row.and_then(|(line, new_feature)| self.add(line, new_feature)))?;
        }
        if self.chunk.is_empty() {
            return Ok(());
        }
        self.chunks.blocking_send(std::mem::take(&mut self.chunk)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

/// Passes on what is held before each wait for more.
struct Prompt<'a, 'b> {
    live: Live,
    held: &'a RefCell<Held<'b>>,
}

impl Read for Prompt<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.held.borrow_mut().pass_on()?;
        self.live.read(buffer)
    }
}

pub fn read_all(file: File, columns: &Columns, chunks: mpsc::Sender<Chunk>, report: &Report) -> Result<()> {
    let Input { start, rest } = Input::new(file, |start| read::can_begin(start, columns))?;
    let sorter = columns.time.as_ref().map(|_| Sorter::new()).transpose().context("cannot make a temporary file")?;
    if sorter.is_some() && rest.is_some() {
        report.remark("the input is live, so its rows apply as they come; only a file is sorted by time".to_owned());
    }
    let held = RefCell::new(Held { sorter, chunk: Vec::new(), chunks, report });
    let mut sink = |line, new_feature: crate::Result<NewFeature>| match new_feature {
        Ok(new_feature) => {
            held.borrow_mut().add(line, new_feature).map_err(|error| Error::invalid(error).at("cannot pass rows on"))
        }
        Err(error) => {
            report.bad_row(line, &error);
            Ok(())
        }
    };
    report.progress.set_length(start.metadata()?.len());
    let mut rest = rest.map(|live| Prompt { live, held: &held });
    let start = report.progress.wrap_read(start);
    let rest = rest.as_mut().map(|rest| rest as &mut dyn Read);
    let read = read::features(start, rest, columns, &mut sink, &|remark| report.remark(remark));
    let mut held = held.borrow_mut();
    if read.is_err() {
        held.sorter = None;
    }
    let passed_on = held.pass_on();
    read?;
    Ok(passed_on?)
}
