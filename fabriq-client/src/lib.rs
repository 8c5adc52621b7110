//! The client of fabriq, a replicated work queue.
//!
//! ```no_run
//! # async fn first(url: &str) -> Result<(), fabriq_client::Error> {
//! let client = fabriq_client::connect(url).await?;
//! client.create_queue("orders").await?;
//! client.push("orders", "paid").await?;
//! let delivery = client.pop("orders").await?.expect("a confirmed push is found");
//! delivery.ack().await?;
//! # Ok(()) }
//! ```
//!
//! A [`Client`] is a cheap handle to clone and share. It finds leaders, reconnects, batches whatever piles up, and
//! retries so that each push and ack takes effect once. It runs on tokio.
//!
//! | To | Use |
//! |---|---|
//! | push one message and wait for it | [`Client::push`] |
//! | push many, pipelined | [`Client::producer`] |
//! | take what is there, or wait a while | [`Client::pop`], [`Client::pop_with`] |
//! | take a stream of messages | [`Client::consume`] |
//! | run a function for each message | [`Client::work`] |
//! | give a program a key of its own | [`Client::create_key`] |
//! | keep rows, and hear of their changes | [`Client::create_table`] |
//!
//! Every [`Error`] says whether the operation failed or [its outcome is unknown](Error::is_outcome_unknown).

#![warn(missing_docs)]

mod admin;
#[cfg(feature = "internals")]
mod backup;
mod calls;
mod client;
mod consumer;
mod delivery;
mod error;
mod fetcher;
#[cfg(feature = "internals")]
mod gateway;
mod keys;
mod message;
mod options;
mod producer;
mod promise;
mod pusher;
mod router;
mod row;
mod settler;
mod spread;
mod status;
mod table;
mod transport;
mod url;
mod watch;
mod worker;

pub use crate::{
    admin::{QueueInfo, QueueStats, Subscription, TopicInfo},
    client::{Client, connect, connect_with},
    consumer::Consumer,
    delivery::{Delivery, Settlement},
    error::{Error, ErrorKind},
    keys::{KeyInfo, Link, NewKey, Right, Scope},
    message::{Message, MessageId, Origin, StoredMessage},
    options::{ConnectOptions, ConsumeOptions, PopOptions, QueueOptions, WorkOptions},
    producer::{Confirmation, Producer},
    row::{Cause, Row, RowChange, RowWrite, WriteOutcome},
    status::{ClusterStatus, NodeStatus, ShardStatus},
    table::{PendingWrite, RowPage, Table, TableInfo, TableStats},
    watch::{Watch, WatchInfo, WatchList},
    worker::{Outputs, WorkReport},
};

/// What fabriq's own server and simulator share with this crate. It may change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::{
        backup::Backup,
        calls::join,
        client::connect_through,
        gateway::{Gateway, Receive, Received, Ticket},
        transport::{
            BoxFuture, Dialer, Inbox, Outbox,
            names::resolve,
            quic::{QuicDialer, read_frame, read_record, read_until, transport_config},
            socket::{SOCKET_BUFFER_BYTES, bind, endpoint},
            tls::{client_config, fingerprint, provider, server_name},
        },
    };
}

/// A poisoned lock here guards nothing that a panic could have left half done.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    let filled = ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut bytes);
    filled.map(|()| bytes).map_err(|_| Error::unavailable("the system gives no random numbers"))
}

fn micros(duration: std::time::Duration) -> fabriq_protocol::Micros {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}
