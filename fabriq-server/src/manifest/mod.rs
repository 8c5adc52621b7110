//! A manifest: a cluster's queues, topics, schedules, tables and watches, as one TOML file.

mod file;
mod live;
mod plan;

use std::collections::BTreeMap;

use fabriq_calls::{Caller, Leaders};
use fabriq_protocol::{
    Micros,
    schedule::Schedule,
    settings::{Settings, Subscription},
    topic::PutTopic,
};
use fabriq_support::error::{Error, Result};
use serde_json::{Map, Value};

pub use self::plan::Plan;

/// Twice what a cluster's watches may have.
pub const BYTES_MAX: usize = 256 << 20;

struct Topic {
    /// In the order of their queues' names.
    subscriptions: Vec<Subscription>,
    /// The settings that a file names, or all that a live topic has. One that is left out stays, so that no record goes unasked.
    retained: Option<PutTopic>,
}

/// Each kind by name.
#[derive(Default)]
struct Manifest {
    queues: BTreeMap<String, Settings>,
    topics: BTreeMap<String, Topic>,
    schedules: BTreeMap<String, Schedule>,
    /// By table of features, how long it keeps its changes. One that is left out stays.
    histories: BTreeMap<String, Micros>,
    /// By table and name, as the bridge's API has them.
    watches: BTreeMap<(String, String), Map<String, Value>>,
}

/// A large manifest takes a while, and a node's thread must not wait for that.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::invalid)?
}

/// All that the caller's key may see.
pub async fn export(caller: &Caller<impl Leaders>) -> Result<String> {
    let manifest = live::read(caller).await?.manifest;
    off_thread(move || file::write(&manifest)).await
}
