//! Runs move tasks, on whichever node leads the catalog. Each message moves by `ack_and_push`, so it moves once even
//! where two nodes run a task for a moment.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fabriq_client::{Client, Delivery, ErrorKind, Message, PopOptions};
use futures_util::future::join_all;
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Sqs,
    error::{self, Result},
    tasks::{Status, Task},
};

const LOOK_EVERY: Duration = Duration::from_millis(200);
const REPORT_EVERY: Duration = Duration::from_millis(500);
/// How soon the messages of a runner that has died come back.
const LEASE: Duration = Duration::from_secs(3);
const STEP_MAX: u32 = 1000;
const STEPS_PER_SECOND: u32 = 10;

/// Never returns.
pub async fn supervise(sqs: Arc<Sqs>) {
    let mut versions = sqs.gateways.node.metadata_changes();
    let mut runners = BTreeMap::<String, JoinHandle<()>>::new();
    loop {
        let metadata = versions.borrow_and_update().clone();
        let sources = metadata.queues_where(|settings| Task::active(settings).is_some());
        let leads = sqs.gateways.node.inspect(|node| node.leads_catalog()).await.unwrap_or_default();
        runners.retain(|_, runner| !runner.is_finished());
        for source in sources.iter().filter(|_| leads) {
            let (sqs, source) = (sqs.clone(), source.clone());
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
    while sqs.gateways.node.inspect(|node| node.leads_catalog()).await == Some(true)
        && let Some(keys) = sqs.gateways.keys()
        && let cluster = sqs.cluster(sqs.gateways.root_key()).await?
        && let Some(task) = Task::active(&cluster.current(source).await?.settings)
    {
        let (end, moved) = match keys.get(&task.key) {
            _ if task.status == Status::Cancelling => (Ok(Some(Status::Cancelled)), 0),
            Some(key) => {
                let mut stint = Stint { client: sqs.gateways.of(key).await?.0, source, task: &task, moved: 0 };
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
                Err(error) => (stored.status, stored.failure) = (Status::Failed, Some(error.message.clone())),
            }
            Ok(())
        };
        cluster.edit_tasks(source, report).await?;
    }
    Ok(())
}

/// The work between two reports.
struct Stint<'a> {
    client: Client,
    source: &'a str,
    task: &'a Task,
    moved: u64,
}

impl Stint<'_> {
    /// Returns the task's new status, if it has ended.
    async fn work(&mut self) -> Result<Option<Status>> {
        let (client, started, rate) = (&self.client, Instant::now(), self.task.rate);
        while started.elapsed() < REPORT_EVERY {
            let left = self.task.to_move.saturating_sub(self.task.moved + self.moved);
            let max = left.min(rate.map_or(STEP_MAX, |rate| rate.div_ceil(STEPS_PER_SECOND)).into()) as u32;
            let options = PopOptions::new().max(max).lease(LEASE);
            let mut letters = if max == 0 { Vec::new() } else { client.pop_with(self.source, options.clone()).await? };
            if max > 0 && letters.is_empty() && client.queue_stats(self.source).await?.leased > 0 {
                letters = client.pop_with(self.source, options.wait(2 * LEASE)).await?;
            }
            if letters.is_empty() {
                // Some may wait behind one of their group that is in flight.
                let is_done = max == 0 || client.queue_stats(self.source).await?.ready == 0;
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

    /// The message is a new one at its destination, with a new id and time. Returns whether it moved.
    async fn forward(&self, letter: Delivery) -> Result<bool> {
        let Some(destination) = self.task.destination.clone().or_else(|| Some(letter.origin()?.queue)) else {
            letter.release().await?;
            return Err(error::BAD_VALUE.with("CouldNotDetermineMessageSource"));
        };
        let plain = Message::new(letter.body()).priority(letter.priority());
        let message = letter.headers().fold(plain, |message, (name, value)| message.header(name, value));
        let message = letter.key().into_iter().fold(message, Message::key);
        let message = letter.tenant().into_iter().fold(message, Message::tenant);
        match letter.ack_and_push([(destination, message)]).await {
            Err(error) if error.kind() == ErrorKind::LeaseLost => Ok(false),
            moved => Ok(moved.map(|()| true)?),
        }
    }
}
