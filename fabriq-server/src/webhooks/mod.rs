//! Delivers the messages of queues that have a webhook.
//!
//! Every node is an ordinary consumer of each such queue. So the queue's retries, rate and key order apply, and when a node
//! dies the others go on.

mod courier;
mod request;

use std::{collections::BTreeMap, sync::Arc};

use fabriq_broker::Broker;
use fabriq_core::webhook::{Webhook, check_url};
use tokio::{sync::watch, task::JoinHandle};

use self::courier::{Courier, Route};

/// Keeps a consumer for each queue whose webhook is at one of these hosts. Once `stop` is true, it takes no more messages,
/// and returns when each call has ended or been given up.
pub async fn deliver(broker: Arc<Broker>, allowed_hosts: Vec<String>, stop: watch::Sender<bool>) {
    let courier = Courier::new(broker.clone(), stop.clone());
    let mut versions = broker.metadata_changes();
    let mut stopping = stop.subscribe();
    let mut consumers = BTreeMap::<String, (Webhook, Option<JoinHandle<()>>)>::new();
    loop {
        let metadata = versions.borrow_and_update().clone();
        let outdated = consumers.extract_if(.., |queue, (webhook, consumer)| {
            metadata.webhook(queue).as_ref() != Some(webhook) || consumer.as_ref().is_some_and(JoinHandle::is_finished)
        });
        outdated.filter_map(|(_, (_, consumer))| consumer).for_each(|consumer| consumer.abort());
        for queue in metadata.queues_where(|settings| !settings.webhook.is_empty()) {
            let Some(webhook) = metadata.webhook(&queue).filter(|_| !consumers.contains_key(&queue)) else { continue };
            let uri = check_url(&webhook.url, &allowed_hosts)
                .inspect_err(|fault| tracing::warn!("this node does not deliver the messages of `{queue}`: {fault}"));
            let route = uri.map(|uri| Route { queue: queue.clone(), uri, webhook: webhook.clone() });
            let consumer = route.ok().map(|route| tokio::spawn(courier.clone().consume(route)));
            consumers.insert(queue, (webhook, consumer));
        }
        // The catalog may change many times a second, and looking through it takes longer the more queues it has.
        let changed = async { (tokio::time::sleep(courier::PAUSE).await, versions.changed().await).1 };
        tokio::select! {
            Ok(()) = changed => {}
            _ = stopping.wait_for(|stop| *stop) => break,
        }
    }
    consumers.into_values().filter_map(|(_, consumer)| consumer).for_each(|consumer| consumer.abort());
    drop(stopping);
    stop.closed().await;
}
