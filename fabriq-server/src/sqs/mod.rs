//! The SQS API. It translates: what is queued, leased and ordered is the cluster's doing.

mod actions;
mod attributes;
mod call;
mod cluster;
mod content;
mod error;
mod http;
mod labels;
mod mover;
mod options;
mod params;
mod query;
mod queues;
mod receive;
mod send;
mod service;
mod settle;
mod signature;
pub mod source;
mod tasks;

use std::sync::Arc;

use fabriq_broker::Broker;

use self::service::Sqs;
pub use self::{
    options::{Disks, Options},
    tasks::note as tasks_note,
};

/// Starts the move tasks, and returns the routes. They take every other path, since a queue's URL is one.
pub fn start(options: Options, scheme: &'static str, broker: Arc<Broker>) -> axum::Router {
    let sqs = Arc::new(Sqs::new(options, scheme, broker));
    tokio::spawn(mover::supervise(sqs.clone()));
    axum::Router::new().fallback(http::serve).with_state(sqs)
}

/// Whether a queue's note is one that this layer keeps up by itself, and so no setting.
pub fn is_bookkeeping(note: &str) -> bool {
    note == tasks_note() || note == attributes::note_of("LastModifiedTimestamp")
}
