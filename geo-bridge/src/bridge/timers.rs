//! Timers for dwell and silence. Each is a delayed message, and touches its feature when it is due. The change that follows
//! is judged like any other, so a timer that comes twice does no harm.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use fabriq_client::{ConsumeOptions, Delivery, Message, RowWrite};
use fabriq_protocol::{Micros, micros_of, table::TIMERS_SUFFIX};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::mirror::Mirror;
use crate::{Result, matcher::Timer};

const AT_ONCE: usize = 2048;

#[derive(Serialize, Deserialize)]
struct Body {
    id: String,
    timer: Timer,
    delay: Micros,
}

fn delayed(id: &str, timer: Timer, delay: Micros) -> Message {
    let body = serde_json::to_vec(&Body { id: id.to_owned(), timer, delay }).expect("it is plain data");
    Message::new(body).delay(Duration::from_micros(delay))
}

/// For a change that happened `at` this time. This machine's clock only shortens the delay by how long ago that was.
pub(super) fn message(id: &str, timer: Timer, at: Micros) -> Message {
    delayed(id, timer, timer.due.saturating_sub(at.max(micros_of(SystemTime::now()))))
}

pub(super) async fn run(mirror: Arc<Mirror>) -> Result<()> {
    if !mirror.read().has_timed {
        return Ok(());
    }
    let queue = mirror.layer.name_with(TIMERS_SUFFIX);
    let mut timers = mirror.layer.client.consume_with(&queue, ConsumeOptions::new().prefetch(AT_ONCE as u32)).await?;
    let mut tasks = JoinSet::new();
    while let Some(delivery) = timers.receive().await? {
        while tasks.try_join_next().is_some() {}
        if tasks.len() >= AT_ONCE {
            tasks.join_next().await;
        }
        let mirror = mirror.clone();
        tasks.spawn(async move { mirror.note(fire(&mirror, delivery).await) });
    }
    Ok(())
}

async fn fire(mirror: &Mirror, delivery: Delivery) -> Result<()> {
    let Ok(Body { id, mut timer, delay }) = serde_json::from_slice(delivery.body()) else {
        return Ok(delivery.ack().await?);
    };
    let table = &mirror.layer.table;
    let now = micros_of(delivery.stored_at()) + delay;
    if let Some(period) = timer.period.filter(|_| now >= timer.due) {
        let reported = table.get(&id).await?.and_then(|row| row.written_at()).map(micros_of);
        // A report of a later period has set a timer of its own.
        match reported.filter(|reported| (reported + period).checked_div(period) == timer.due.checked_div(period)) {
            Some(reported) => timer.due = reported + period,
            None => return Ok(delivery.ack().await?),
        }
    }
    if now < timer.due {
        let again = delayed(&id, timer, timer.due - now);
        return Ok(delivery.ack_and_push([(mirror.layer.name_with(TIMERS_SUFFIX), again)]).await?);
    }
    table.write(RowWrite::touch(&id)).await?;
    Ok(delivery.ack().await?)
}
