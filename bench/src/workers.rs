//! The SDK's worker loop: how many tasks it gets through, and how much of the time it has one.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::Result;
use fabriq_client::{Outputs, StoredMessage, WorkOptions};
use fabriq_launcher::Cluster;
use futures_util::future::try_join_all;

use crate::{
    flow::{self, Ledger, plain},
    report::{Report, Target},
};

/// More than the workers could finish in a run.
const NO_OP_RATE_MAX: f64 = 200_000.0;

struct Counters {
    ledger: Ledger,
    tasks: u64,
    busy: Duration,
}

pub async fn run(report: &mut Report) -> Result<()> {
    let cluster = Cluster::start(3).await?;
    let mut clients = Vec::new();
    for node in 0..3 {
        clients.push(cluster.client_at(node).await?);
    }
    clients[0].create_queue("tasks").await?;
    for (name, task, seconds) in [
        ("no-op", Duration::ZERO, 1.5),
        ("16 ms", Duration::from_millis(16), 3.0),
        ("1 s", Duration::from_secs(1), 3.0),
    ] {
        for workers in [1, 4, 16, 64, 256].map(|workers| report.amount(workers) as usize) {
            let warm_up = report.seconds(0.3);
            let window = report.seconds(seconds);
            let most_per_second = (workers as f64 / task.as_secs_f64()).min(NO_OP_RATE_MAX);
            let total = (most_per_second * (warm_up + window).as_secs_f64()) as u64 + 2 * workers as u64;
            clients[0].purge_queue("tasks").await?;
            flow::fill(&clients[0], "tasks", total, None, plain).await?;
            let counters =
                Arc::new(Mutex::new(Counters { ledger: Ledger::new(total), tasks: 0, busy: Duration::ZERO }));
            let from = Instant::now() + warm_up;
            let until = Instant::now() + warm_up + window;
            let handler = |message: StoredMessage| {
                let counters = counters.clone();
                async move {
                    let started = Instant::now();
                    if !task.is_zero() {
                        tokio::time::sleep(task).await;
                    }
                    let ended = Instant::now();
                    let mut counters = counters.lock().expect("nothing panics");
                    counters.busy += ended.min(until).saturating_duration_since(started.max(from));
                    counters.tasks += u64::from((from..until).contains(&ended));
                    counters.ledger.record(message.body()).map(|()| Outputs::new())
                }
            };
            // Each worker is a loop of its own that runs one task at a time.
            let work = |worker: usize| {
                clients[worker % 3].work("tasks", WorkOptions::new(), tokio::time::sleep_until(until.into()), handler)
            };
            let succeeded: u64 =
                try_join_all((0..workers).map(work)).await?.iter().map(|report| report.succeeded).sum();
            let acked = clients[0].queue_stats("tasks").await?.acked;
            let Counters { ledger, tasks, busy } = &*counters.lock().expect("nothing panics");
            anyhow::ensure!(
                ledger.repeated == 0 && ledger.distinct == succeeded && acked == succeeded,
                "the tasks do not add up"
            );
            report.figure(
                &format!("{workers} workers, {name} tasks"),
                *tasks as f64 / window.as_secs_f64(),
                "tasks/s",
                Target::None,
            );
            let target = if (workers, name) == (64, "16 ms") { Target::AtLeast(90.0) } else { Target::None };
            report.figure(
                &format!("{workers} workers, {name} tasks, busy"),
                100.0 * busy.div_duration_f64(window) / workers as f64,
                "%",
                target,
            );
        }
    }
    Ok(())
}
