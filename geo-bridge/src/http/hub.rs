//! Shares one feed of a table's changes among all of this bridge's sockets on that table.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use fabriq_client::{Client, Delivery, RowChange};
use tokio::{
    sync::{broadcast, watch},
    time::{Instant, MissedTickBehavior, interval, timeout},
};

use crate::{
    Code, Error, Layer, Result,
    bridge::feeds::{FENCES_HEADER, Feed, PAIR_HEADER},
    earth::Point,
    feature::{Feature, OrNull, Quoted},
    lock,
};

/// Changes go out together this often, so that a socket costs a write per round and not per change.
const ROUND: Duration = Duration::from_millis(50);
/// A socket that is this many rounds behind is cut off.
const ROUNDS_BEHIND_MAX: usize = 128;
/// A feed outlasts its last socket by this long, for the page that is merely reloading.
const LINGER: Duration = Duration::from_secs(2);
/// How long the closing of a feed is waited for, also by a bridge that stops.
const CLOSE_WITHIN: Duration = Duration::from_secs(10);

pub(super) struct Item {
    pub id: String,
    pub change: RowChange,
    /// Where it was, and where it is.
    pub points: [Option<Point>; 2],
    /// It only tells of a meeting or a parting.
    pub is_of_pair: bool,
    fences: String,
    /// For a viewport that it is not in, and for one that it is in.
    json: [OnceLock<String>; 2],
}

impl Item {
    fn new(delivery: &Delivery) -> Option<Self> {
        let change = RowChange::of(delivery)?;
        let points = [&change.old, &change.new].map(|row| Some(Feature::of(row.as_ref()?)?.content.point));
        let fences = String::from_utf8_lossy(delivery.header(FENCES_HEADER)?).into_owned();
        Some(Self {
            id: delivery.key()?.to_owned(),
            change,
            points,
            is_of_pair: delivery.header(PAIR_HEADER).is_some(),
            fences,
            json: Default::default(),
        })
    }

    pub fn has_crossed(&self) -> bool {
        self.fences != "[]"
    }

    pub fn crossing(&self) -> String {
        format!(r#"{{"id":{},"fences":{}}}"#, Quoted(&self.id), self.fences)
    }

    pub fn json(&self, is_in_view: bool) -> &str {
        self.json[usize::from(is_in_view)].get_or_init(|| {
            let feature = OrNull(self.change.new.as_ref().filter(|_| is_in_view).and_then(Feature::of));
            let id = Quoted(&self.id);
            let version = self.change.version;
            let fences = &self.fences;
            format!(r#"{{"id":{id},"version":{version},"feature":{feature},"fences":{fences}}}"#)
        })
    }
}

pub(super) type Rounds = broadcast::Receiver<Arc<[Item]>>;

#[derive(Clone)]
struct Hub {
    rounds: broadcast::Sender<Arc<[Item]>>,
    opened: watch::Receiver<Option<Result<()>>>,
}

#[derive(Clone)]
pub(crate) struct Hubs {
    client: Client,
    tables: Arc<Mutex<HashMap<String, Hub>>>,
    /// Each feed holds a receiver until it is closed.
    stop: watch::Sender<bool>,
}

impl Hubs {
    pub fn new(client: Client) -> Self {
        Self { client, tables: Arc::default(), stop: watch::Sender::default() }
    }

    /// Closes every feed, so that no table goes on making changes for a bridge that is gone.
    pub async fn close(&self) {
        self.stop.send_replace(true);
        // Where this fails, another bridge closes them.
        let _ = timeout(CLOSE_WITHIN, self.stop.closed()).await;
    }

    /// Every change of a write that begins after this returns comes in a round, until the receiver fails.
    pub(super) async fn subscribe(&self, table: &str) -> Result<Rounds> {
        let layer = Layer::new(&self.client, table)?;
        let (rounds, mut opened) = {
            let mut tables = lock(&self.tables);
            let hub = tables.entry(table.to_owned()).or_insert_with(|| {
                let (rounds, _) = broadcast::channel(ROUNDS_BEHIND_MAX);
                let (opening, opened) = watch::channel(None);
                tokio::spawn(run(layer, self.tables.clone(), rounds.clone(), opening, self.stop.subscribe()));
                Hub { rounds, opened }
            });
            (hub.rounds.subscribe(), hub.opened.clone())
        };
        let opened = opened.wait_for(Option::is_some).await.ok().and_then(|opened| opened.clone());
        opened.unwrap_or_else(|| Err(Error::new(Code::Unavailable, "the feed has ended"))).map(|()| rounds)
    }
}

async fn run(
    layer: Layer,
    tables: Arc<Mutex<HashMap<String, Hub>>>,
    rounds: broadcast::Sender<Arc<[Item]>>,
    opening: watch::Sender<Option<Result<()>>>,
    mut stop: watch::Receiver<bool>,
) {
    let table = layer.table.name().to_owned();
    let feed = Feed::new(layer);
    let relay = async {
        let mut changes = feed.open().await?;
        opening.send_replace(Some(Ok(())));
        let mut items = Vec::new();
        let mut ticks = interval(ROUND);
        let mut wanted_at = Instant::now();
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut alive = std::pin::pin!(feed.keep_alive());
        loop {
            tokio::select! {
                biased;
                _ = stop.wait_for(|stop| *stop) => return Err(Error::new(Code::Unavailable, "the bridge is stopping")),
                Err(error) = &mut alive => return Err(error),
                now = ticks.tick() => {
                    if !items.is_empty() {
                        let _ = rounds.send(std::mem::take(&mut items).into());
                    }
                    // Under the lock, so that no socket subscribes to a hub that is ending.
                    let mut tables = lock(&tables);
                    if rounds.receiver_count() > 0 {
                        wanted_at = now;
                    } else if now > wanted_at + LINGER {
                        tables.remove(&table);
                        return Ok(());
                    }
                }
                delivery = changes.receive() => {
                    let delivery = delivery?.ok_or_else(|| Error::new(Code::Unavailable, "the feed has ended"))?;
                    items.extend(Item::new(&delivery));
                    drop(delivery.ack());
                }
            }
        }
    };
    if let Err(error) = relay.await {
        lock(&tables).remove(&table);
        opening.send_replace(Some(Err(error)));
    }
    drop(rounds);
    // Where this fails, the feed's heartbeat lapses and any bridge closes it.
    let _ = timeout(CLOSE_WITHIN, feed.close_for_good()).await;
}
