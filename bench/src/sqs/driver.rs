//! Runs a workload against any server of the SQS API.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::{TryFutureExt, future::try_join_all};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::connection::{Connection, Endpoint};
use crate::load::{Load, Outcome, Run};

const BATCH_BYTES: usize = 512 << 10;
/// With no more than this ahead, the queue stays short and every connection has work.
const WINDOW_MAX: u64 = 12_000;

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct Reply {
    queue_url: String,
    successful: Vec<IgnoredAny>,
    messages: Vec<Message>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Message {
    body: String,
    receipt_handle: String,
}

struct Flow {
    url: Value,
    run: Run,
    senders: u64,
    batch: usize,
}

impl Flow {
    async fn batch(&self, connection: &mut Connection, action: &str, entries: &[String]) -> Result<()> {
        let body = format!(r#"{{"QueueUrl":{},"Entries":[{}]}}"#, self.url, entries.join(","));
        ensure!(
            connection.call::<Reply>(action, body).await?.successful.len() == entries.len(),
            "an entry of {action} failed"
        );
        Ok(())
    }

    async fn send(&self, mut connection: Connection, sender: u64) -> Result<()> {
        let Load { body_bytes, clients, rate, keys, .. } = self.run.load;
        // Each sender has groups of its own, so that a group's order is that of its numbers.
        let mut groups = (sender..keys).step_by(self.senders as usize).cycle();
        let mut entry = |time: Duration| {
            let group = groups.next();
            let (number, body) = self.run.body(body_bytes / 2, time, group.unwrap_or(0));
            let fifo =
                group.map(|group| format!(r#","MessageGroupId":"{group}","MessageDeduplicationId":"m{number}""#));
            format!(r#"{{"Id":"{number}","MessageBody":"{}"{}}}"#, hex::encode(body), fifo.unwrap_or_default())
        };
        while let Some(time) = self.run.turn().await {
            let entries: Vec<String> =
                (0..if clients + rate > 0 { 1 } else { self.batch }).map(|_| entry(time)).collect();
            self.batch(&mut connection, "SendMessageBatch", &entries).await?;
        }
        Ok(())
    }

    /// Ends only with an error.
    async fn receive(&self, mut connection: Connection) -> Result<()> {
        let request =
            json!({ "QueueUrl": self.url, "MaxNumberOfMessages": self.batch, "WaitTimeSeconds": 5 }).to_string();
        loop {
            let entry = |Message { body, receipt_handle }| {
                ensure!(String::len(&body) == self.run.load.body_bytes, "a body came back with another length");
                let number = self.run.receive(&hex::decode(&body.as_bytes()[..48])?)?;
                Ok(format!(r#"{{"Id":"{number}","ReceiptHandle":{}}}"#, Value::String(receipt_handle)))
            };
            let messages = connection.call::<Reply>("ReceiveMessage", request.clone()).await?.messages;
            let entries: Vec<String> = messages.into_iter().map(entry).collect::<Result<_>>()?;
            if !entries.is_empty() {
                self.batch(&mut connection, "DeleteMessageBatch", &entries).await?;
                self.run.finish(entries.len() as u64);
            }
        }
    }
}

/// Uses a new queue, FIFO where the load has keys, with the connections spread over the endpoints. `by_group` gives it
/// what SQS calls high throughput.
pub async fn drive(endpoints: &[Endpoint], load: Load, by_group: bool) -> Result<Outcome> {
    let (suffix, attributes) = match (load.keys, by_group) {
        (0, _) => ("", json!({})),
        (_, false) => (".fifo", json!({ "FifoQueue": "true" })),
        (_, true) => (
            ".fifo",
            json!({ "FifoQueue": "true", "DeduplicationScope": "messageGroup", "FifoThroughputLimit": "perMessageGroupId" }),
        ),
    };
    let open = |count| try_join_all(endpoints.iter().cycle().take(count as usize).map(Connection::open));
    let create =
        json!({ "QueueName": format!("fabriq-bench-{}{suffix}", fastrand::u64(..)), "Attributes": attributes });
    let url = open(1).await?[0].call::<Reply>("CreateQueue", create.to_string()).await?.queue_url;
    let batch = (BATCH_BYTES / load.body_bytes).clamp(1, 10);
    let (count, receivers) = match load {
        _ if batch == 1 => (8, 16),
        Load { rate: 1.., .. } => (64, 32),
        Load { clients: 1.., .. } => (load.clients, 64),
        _ => (384, 192),
    };
    let senders = open(count).await?;
    let receivers = open(receivers).await?;
    let flow = Flow {
        url: json!(url),
        run: Run::new(Load { window: load.window.min(WINDOW_MAX), ..load }),
        senders: count,
        batch,
    };
    // A server may close a connection that has been silent since it was opened.
    let reopen =
        async |connection| anyhow::Ok(if load.backlog { Connection::again(connection).await? } else { connection });
    let sending = try_join_all(senders.into_iter().zip(0..).map(|(connection, sender)| flow.send(connection, sender)));
    let consuming =
        try_join_all(receivers.into_iter().map(async |connection| flow.receive(reopen(connection).await?).await));
    flow.run.play(sending.map_ok(drop), consuming.map_ok(drop)).await?;
    let outcome = flow.run.outcome()?;
    open(1).await?[0].call::<Value>("DeleteQueue", json!({ "QueueUrl": url }).to_string()).await?;
    Ok(outcome)
}
