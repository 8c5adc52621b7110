//! Runs move tasks, on whichever node leads the catalog. Each message moves by `ack_and_push`, so it moves once even
//! where two nodes run a task for a moment.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fabriq_broker::{Receive, Received, Session};
use fabriq_protocol::{batch::MessageRef, fault::Code, request::Action, search::ClientInfo};
use futures_util::future::join_all;
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep, sleep_until},
};

use super::{
    error::{self, Result},
    service::Sqs,
    tasks::{Status, Task},
};

const LOOK_EVERY: Duration = Duration::from_millis(200);
const REPORT_EVERY: Duration = Duration::from_millis(500);
/// How soon the messages of a runner that has died come back.
const LEASE: Duration = Duration::from_secs(3);
const STEP_MAX: u32 = 1000;
const STEPS_PER_SECOND: u32 = 10;

/// Never returns.
pub(super) async fn supervise(sqs: Arc<Sqs>) {
    let mut versions = sqs.broker.metadata_changes();
    let mut runners = BTreeMap::<String, JoinHandle<()>>::new();
    loop {
        let metadata = versions.borrow_and_update().clone();
        let sources = metadata.queues_where(|settings| Task::active(settings).is_some());
        let leads = !sources.is_empty() && sqs.broker.leads_catalog().await;
        runners.retain(|_, runner| !runner.is_finished());
        for source in sources.iter().filter(|_| leads) {
            let sqs = sqs.clone();
            let source = source.clone();
            runners.entry(source.clone()).or_insert_with(|| {
                tokio::spawn(async move {
                    if let Err(error) = run(&sqs, &source).await {
                        tracing::info!("the move task of `{source}` was interrupted: {}", error.message);
                    }
                })
            });
        }
        if sources.is_empty() {
            let _ = versions.changed().await;
        }
        sleep(LOOK_EVERY).await;
    }
}

/// The root key keeps the books, and the key that started a task moves its messages.
async fn run(sqs: &Sqs, source: &str) -> Result<()> {
    while sqs.broker.leads_catalog().await
        && let Some(keys) = sqs.broker.keys()
        && let cluster = sqs.cluster(&keys, keys.root())
        && let Some(task) = Task::active(&cluster.current(source).await?.settings)
    {
        let (end, moved) = match keys.get(&task.key) {
            _ if task.status == Status::Cancelling => (Ok(Some(Status::Cancelled)), 0),
            Some(key) => {
                let mut stint = Stint { session: sqs.broker.session(key), source, task: &task, moved: 0 };
                (stint.work().await, stint.moved)
            }
            None => (Err(error::FORBIDDEN.with("The access key that started the task has been revoked.")), 0),
        };
        let report = |tasks: &mut Vec<Task>| {
            let Some(stored) = tasks.iter_mut().find(|stored| stored.id == task.id) else { return Ok(()) };
            stored.moved += moved;
            match &end {
                Ok(end) => stored.status = end.unwrap_or(stored.status),
                Err(error) if error.kind == error::UNAVAILABLE => {}
                Err(error) => {
                    tracing::warn!("the move task of `{source}` has failed: {}", error.message);
                    stored.status = Status::Failed;
                    stored.failure = Some(error.kind.code.to_owned());
                }
            }
            Ok(())
        };
        cluster.edit_tasks(source, report).await?;
    }
    Ok(())
}

/// The work between two reports.
struct Stint<'a> {
    session: &'a Session,
    source: &'a str,
    task: &'a Task,
    moved: u64,
}

impl Stint<'_> {
    /// Returns the task's new status, if it has ended.
    async fn work(&mut self) -> Result<Option<Status>> {
        let started = Instant::now();
        let rate = self.task.rate;
        while started.elapsed() < REPORT_EVERY {
            let left = self.task.to_move.saturating_sub(self.task.moved + self.moved);
            let max = left.min(rate.map_or(STEP_MAX, |rate| rate.div_ceil(STEPS_PER_SECOND)).into()) as u32;
            if max == 0 {
                return Ok(Some(Status::Completed));
            }
            let letters = self.take(max).await?;
            if letters.is_empty() {
                // Some may wait behind one of their group that is in flight.
                let is_done = self.session.admin().count(self.source).await?.waiting() == 0;
                if !is_done {
                    sleep_until(started + REPORT_EVERY).await;
                }
                return Ok(is_done.then_some(Status::Completed));
            }
            let results = join_all(letters.into_iter().map(|letter| self.forward(letter))).await;
            self.moved += results.iter().flatten().filter(|has_moved| **has_moved).count() as u64;
            results.into_iter().try_for_each(|result| result.map(drop))?;
            if let Some(rate) = rate {
                sleep_until(started + Duration::from_secs(self.moved) / rate).await;
            }
        }
        Ok(None)
    }

    /// Waits only if letters are leased, as by a runner that has died.
    async fn take(&self, max: u32) -> Result<Vec<Received>> {
        let receive = Receive { max, lease: LEASE, ..Receive::default() };
        let client = ClientInfo::new(String::new(), "a message move task");
        let letters = self.session.receive(self.source, receive, &client).await?;
        if !letters.is_empty() || self.session.admin().count(self.source).await?.leased == 0 {
            return Ok(letters);
        }
        Ok(self.session.receive(self.source, Receive { wait: 2 * LEASE, ..receive }, &client).await?)
    }

    /// The message is a new one at its destination, with a new id and time. Returns whether it moved.
    async fn forward(&self, Received { message, ticket, .. }: Received) -> Result<bool> {
        let origin = message.span().origin.as_ref().map(|origin| &origin.queue);
        let Some(destination) = self.task.destination.as_ref().or(origin) else {
            self.session.settle(ticket, Action::Release).await?;
            return Err(error::NO_SOURCE.with("A message is no dead letter, and the task names no destination."));
        };
        let output = MessageRef { dedup_id: None, delay: None, ..message.content() };
        match self.session.ack_and_push(ticket, destination, output).await {
            Err(failure) if failure.is(Code::LEASE_LOST) => Ok(false),
            moved => Ok(moved.map(|()| true)?),
        }
    }
}
