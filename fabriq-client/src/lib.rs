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
//! | find a message, and delete, release or move it | [`Client::list_messages`], [`Client::delete_message`] |
//! | push a message at regular times | [`Client::create_schedule`] |
//! | keep a topic's messages, and read them again | [`Client::create_topic_with`], [`Client::read`] |
//! | give a program a key of its own | [`Client::create_key`] |
//! | keep rows, and hear of their changes | [`Client::create_table`] |
//!
//! Every [`Error`] says whether the operation failed or [its outcome is unknown](Error::is_outcome_unknown).

#![warn(missing_docs)]

mod admin;
mod amend;
mod client;
mod consumer;
mod delivery;
mod error;
mod fetcher;
mod group;
mod keys;
mod message;
mod options;
mod pace;
mod prefetch;
mod producer;
mod reader;
mod row;
mod schedule;
mod search;
mod status;
mod table;
mod topic;
mod watch;
mod worker;

pub use crate::{
    admin::{QueueInfo, QueueStats},
    amend::{BulkCounts, Selection},
    client::{Client, connect, connect_with},
    consumer::Consumer,
    delivery::{Delivery, Settlement},
    error::{Error, ErrorKind},
    group::{GroupInfo, GroupOffset},
    keys::{KeyInfo, Link, NewKey, Revocation, Right, Scope},
    message::{Message, MessageId, Origin, StoredMessage},
    options::{ConnectOptions, ConsumeOptions, PopOptions, QueueOptions, Rate, WorkOptions},
    producer::{Confirmation, Producer},
    reader::{Position, ReadOptions, Reader, Record},
    row::{Cause, PastRow, Row, RowChange, RowWrite, WriteOutcome},
    schedule::{Schedule, ScheduleInfo},
    search::{ErrorGroup, ErrorGroups, FoundMessage, LeaseInfo, MessageFilter, MessagePage, MessageState},
    status::{ClusterStatus, NodeStatus, ShardStatus},
    table::{HistoryPage, PendingWrite, RowPage, Table, TableInfo, TableStats},
    topic::{PartitionInfo, Retention, Subscription, TopicInfo, TopicOptions},
    watch::{Watch, WatchInfo, WatchList},
    worker::{Outputs, WorkReport},
};

use fabriq_protocol::{micros, micros_of, time_of};
