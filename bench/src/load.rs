//! A timed workload as any system's driver gets it, and the bookkeeping that the drivers here share.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use fabriq_launcher::{Signal, signal};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify};

use crate::{flow::Ledger, latency::Schedule, report::quantile};

/// A body starts with its number, its time and its key.
const STAMP_BYTES: usize = 24;
const SILENCE_MAX: Duration = Duration::from_secs(60);
pub const TIMELINE_STEP: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Serialize)]
pub struct Load {
    /// Sending goes on for this long.
    pub seconds: f64,
    pub body_bytes: usize,
    /// So many senders with one message in flight each, or with zero, as much batching as the system likes.
    pub clients: u64,
    /// Messages a second, or zero for as many as go.
    pub rate: u64,
    pub keys: u64,
    /// Nothing is consumed until sending has ended.
    pub backlog: bool,
    /// For so many seconds more, in which the servers' files leave the page cache.
    pub pause: f64,
    /// How far sends may run ahead of consumers, or zero for no limit.
    pub window: u64,
    pub kill: Option<Kill>,
}

/// A server, and the seconds after the first send at which the driver kills it.
#[derive(Clone, Copy, Serialize)]
pub struct Kill {
    pub pid: u32,
    pub after: f64,
}

impl Load {
    pub fn batched(seconds: f64) -> Self {
        Self {
            seconds,
            body_bytes: 200,
            clients: 0,
            rate: 0,
            keys: 0,
            backlog: false,
            pause: 0.0,
            window: 48 << 10,
            kill: None,
        }
    }

    pub fn unbatched(seconds: f64) -> Self {
        Self { body_bytes: 50, clients: 64, ..Self::batched(seconds) }
    }
}

#[derive(Clone, Deserialize)]
pub struct Outcome {
    pub messages: u64,
    /// From the first send to the last ack.
    pub seconds: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub p999_ms: f64,
    pub repeated: u64,
    pub ordered: bool,
    /// The messages received in each step.
    pub timeline: Vec<u64>,
}

impl Outcome {
    pub fn rate(&self) -> f64 {
        self.messages as f64 / self.seconds
    }
}

struct Book {
    ledger: Ledger,
    rng: fastrand::Rng,
    latencies: Vec<f64>,
    last_of_key: Vec<u64>,
    timeline: Vec<u64>,
}

/// One run, shared by its senders and receivers on one thread.
pub struct Run {
    pub load: Load,
    started: Instant,
    schedule: Option<Mutex<Schedule>>,
    book: RefCell<Book>,
    sent: Cell<u64>,
    finished: Cell<u64>,
    is_filled: Cell<bool>,
    is_awaited: Cell<bool>,
    changed: Notify,
}

impl Run {
    pub fn new(load: Load) -> Self {
        let total = (load.rate as f64 * load.seconds) as u64;
        let schedule = (load.rate > 0).then(|| Schedule::new(Duration::from_secs(1) / load.rate as u32, total));
        let rng = fastrand::Rng::with_seed(1);
        let last_of_key = vec![0; load.keys as usize];
        let book = Book { ledger: Ledger::new(0), rng, latencies: Vec::new(), last_of_key, timeline: Vec::new() };
        let started = schedule.as_ref().map_or_else(Instant::now, |schedule| schedule.due_at()(0));
        Self {
            load,
            started,
            schedule: schedule.map(Mutex::new),
            book: book.into(),
            sent: Default::default(),
            finished: Default::default(),
            is_filled: Default::default(),
            is_awaited: Default::default(),
            changed: Default::default(),
        }
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        while !holds() {
            self.is_awaited.set(true);
            self.changed.notified().await;
        }
    }

    /// Waits for the next send's turn, and returns the time that its latency counts from. `None` ends the sending.
    pub async fn turn(&self) -> Option<Duration> {
        self.until(|| self.load.window == 0 || self.sent.get() < self.finished.get() + self.load.window).await;
        let Some(schedule) = &self.schedule else {
            return Some(self.started.elapsed()).filter(|time| time.as_secs_f64() < self.load.seconds);
        };
        let mut schedule = schedule.lock().await;
        Some(schedule.due_at()(schedule.next().await?) - self.started)
    }

    /// The next body, with its number. It does not compress.
    pub fn body(&self, bytes: usize, time: Duration, key: u64) -> (u64, Vec<u8>) {
        let number = self.sent.replace(self.sent.get() + 1);
        let book = &mut *self.book.borrow_mut();
        let mut body = vec![0; bytes];
        book.ledger.expect_one();
        book.rng.fill(&mut body[STAMP_BYTES..]);
        body[..STAMP_BYTES].copy_from_slice([number, time.as_nanos() as u64, key].map(u64::to_le_bytes).as_flattened());
        (number, body)
    }

    /// Returns the message's number.
    pub fn receive(&self, body: &[u8]) -> Result<u64> {
        let [number, time, key] =
            body.as_chunks().0.first_chunk().context("a body is cut short")?.map(u64::from_le_bytes);
        let now = self.started.elapsed();
        let book = &mut *self.book.borrow_mut();
        book.ledger.note(number)?;
        book.latencies.push(now.saturating_sub(Duration::from_nanos(time)).as_secs_f64() * 1e3);
        if let Some(last) = book.last_of_key.get_mut(key as usize) {
            ensure!(std::mem::replace(last, number) <= number, "message {number} came after a later one of its key");
        }
        let step = now.div_duration_f64(TIMELINE_STEP) as usize;
        book.timeline.resize(book.timeline.len().max(step + 1), 0);
        book.timeline[step] += 1;
        Ok(number)
    }

    /// Notes that consumers are done with so many more.
    pub fn finish(&self, count: u64) {
        self.finished.set(self.finished.get() + count);
        if self.is_awaited.take() {
            self.changed.notify_waiters();
        }
    }

    /// Runs the two sides until all that was sent is finished. `consuming` ends only with an error.
    pub async fn play(
        &self,
        sending: impl Future<Output = Result<()>>,
        consuming: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let sending = async {
            sending.await?;
            self.is_filled.set(true);
            self.changed.notify_waiters();
            self.until(|| self.finished.get() >= self.sent.get() + self.book.borrow().ledger.repeated).await;
            Ok(())
        };
        let consuming = async {
            self.until(|| self.is_filled.get() || !self.load.backlog).await;
            if self.load.pause > 0.0 {
                tokio::time::sleep(Duration::from_secs_f64(self.load.pause)).await;
            }
            consuming.await
        };
        let watching = async {
            if let Some(Kill { pid, after }) = self.load.kill {
                tokio::time::sleep_until((self.started + Duration::from_secs_f64(after)).into()).await;
                signal(pid, Signal::KILL);
            }
            loop {
                let before = (self.sent.get(), self.finished.get());
                tokio::time::sleep(SILENCE_MAX).await;
                if before == (self.sent.get(), self.finished.get()) {
                    bail!("{} messages were lost", self.book.borrow().ledger.lost());
                }
            }
        };
        tokio::select! {
            ended = sending => ended,
            failed = consuming => failed,
            failed = watching => failed,
        }
    }

    pub fn outcome(self) -> Result<Outcome> {
        let seconds = self.started.elapsed().as_secs_f64();
        let Book { ledger, mut latencies, timeline, .. } = self.book.into_inner();
        ensure!(ledger.lost() == 0, "{} messages were lost", ledger.lost());
        let [p50_ms, p99_ms, p999_ms] = [0.5, 0.99, 0.999].map(|share| quantile(&mut latencies, share));
        Ok(Outcome {
            messages: ledger.distinct,
            seconds,
            p50_ms,
            p99_ms,
            p999_ms,
            repeated: ledger.repeated,
            ordered: self.load.keys > 0,
            timeline,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_catches_a_loss_a_repeat_and_a_key_out_of_order() {
        let check = |order: &[usize]| {
            let run = Run::new(Load { keys: 2, ..Load::batched(1.0) });
            let bodies = [0, 1, 0].map(|key| run.body(50, Duration::ZERO, key).1);
            order.iter().try_for_each(|&at| run.receive(&bodies[at]).map(drop))?;
            run.outcome().map(|outcome| outcome.repeated)
        };
        assert_eq!((check(&[1, 0, 2]).unwrap(), check(&[0, 1, 1, 2]).unwrap()), (0, 1));
        assert!(check(&[0, 1]).unwrap_err().to_string().contains("1 messages were lost"));
        assert!(check(&[2, 0, 1]).unwrap_err().to_string().contains("after a later one"));
    }
}
