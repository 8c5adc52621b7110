//! How a bridge with open sockets gets every change of a table: a watch and a queue of its own, however many sockets
//! it has. Both go when it is done, and if it dies, another bridge clears them out.

use std::{convert::Infallible, time::Duration};

use fabriq_client::{Client, ConsumeOptions, Consumer, ErrorKind, QueueOptions, RowWrite, Watch};
use fabriq_protocol::table::{FEED_DIGITS, FEED_INFIX};
use tokio::time::sleep;

use crate::{Layer, OWN_KIND, Result, layer::unless_gone, watch::FEED_DEFINITION};

/// On a feed's message: the JSON list of the fences that the change crossed. The body is the change itself.
pub(crate) const FENCES_HEADER: &str = "fences";
/// On one that only tells of a meeting or a parting. Its feature may have changed since.
pub(crate) const PAIR_HEADER: &str = "pair";
/// A row for each feed, which names its table, and one that expires unless its bridge lives.
const REGISTER: &str = "_geo-bridge.feeds";
const HEARTBEAT_EVERY: Duration = Duration::from_secs(2);
const HEARTBEAT_LIFE: Duration = Duration::from_secs(10);
const BACKLOG_MAX: u64 = 500_000;

/// A feed holds a table's rows, so its queue is named under the table, where only the table's admins reach it.
fn queue_prefix(layer: &Layer) -> String {
    format!("{}{FEED_INFIX}", layer.table.name())
}

fn heartbeat(queue: &str) -> String {
    format!("{queue} lives")
}

pub(crate) struct Feed {
    layer: Layer,
    queue: String,
}

impl Feed {
    pub fn new(layer: Layer) -> Self {
        let id = fastrand::u64(..1 << (4 * FEED_DIGITS));
        Self { queue: format!("{}{id:0FEED_DIGITS$x}", queue_prefix(&layer)), layer }
    }

    /// Every change of a write that begins after this returns comes through the consumer.
    pub async fn open(&self) -> Result<Consumer> {
        let client = &self.layer.client;
        let queue = &self.queue;
        let register = client.create_table(REGISTER, OWN_KIND).await?;
        self.beat().await?;
        register.write(RowWrite::put(queue, self.layer.table.name().as_bytes()).index(0)).await?;
        client.create_queue_with(queue, QueueOptions::new().max_messages(BACKLOG_MAX)).await?;
        self.layer.table.add_watches([Watch::new(queue, FEED_DEFINITION, &[]).target(queue)]).await?;
        Ok(client.consume_with(queue, ConsumeOptions::new().prefetch(4096)).await?)
    }

    async fn beat(&self) -> Result<()> {
        let register = self.layer.client.table(REGISTER)?;
        Ok(register.write(RowWrite::put(&heartbeat(&self.queue), b"").ttl(HEARTBEAT_LIFE)).await.map(drop)?)
    }

    /// Ends with an error once the feed's table is gone.
    pub async fn keep_alive(&self) -> Result<Infallible> {
        loop {
            sleep(HEARTBEAT_EVERY).await;
            self.beat().await?;
            self.layer.table.watches(u64::MAX).await?;
        }
    }

    /// Ends the watch. The queue goes when that is forgotten, so that no output is ever refused for the lack of it.
    pub async fn close(&self) -> Result<()> {
        match self.layer.table.remove_watch(&self.queue).await {
            Err(error) if error.kind() == ErrorKind::NotFound => erase(&self.layer, &self.queue).await,
            ended => Ok(ended?),
        }
    }

    /// Closes it, and waits until a bridge has forgotten the watch. Till then the table makes changes for it.
    pub async fn close_for_good(&self) -> Result<()> {
        let before = self.layer.table.watches(u64::MAX).await.map_or(0, |list| list.version);
        self.close().await?;
        while self.layer.table.watches(before).await?.watches.iter().any(|watch| watch.name == self.queue) {
            sleep(super::mirror::RETRY_AFTER / 4).await;
        }
        Ok(())
    }
}

pub(super) async fn erase(layer: &Layer, queue: &str) -> Result<()> {
    // A watch that merely looks like a feed must not have the bridge delete a queue for it.
    if !queue.starts_with(&queue_prefix(layer)) {
        return Ok(());
    }
    unless_gone(layer.client.delete_queue(queue).await)?;
    let register = layer.client.table(REGISTER)?;
    for key in [queue, &heartbeat(queue)] {
        register.write(RowWrite::delete(key)).await?;
    }
    Ok(())
}

/// Waits a while, and then closes the feeds whose bridge has died.
pub(super) async fn sweep(client: Client) -> Result<()> {
    sleep(HEARTBEAT_LIFE / 2).await;
    let register = client.table(REGISTER)?;
    let mut from = None;
    loop {
        let page = register.scan(&[0..=0], from, 1000).await?;
        for row in &page.rows {
            if register.get(&heartbeat(row.key())).await?.is_none() {
                let layer = Layer::new(&client, &String::from_utf8_lossy(row.value()))?;
                if row.key().starts_with(&queue_prefix(&layer)) {
                    Feed { layer, queue: row.key().to_owned() }.close().await?;
                }
            }
        }
        from = page.next;
        if from.is_none() {
            return Ok(());
        }
    }
}
