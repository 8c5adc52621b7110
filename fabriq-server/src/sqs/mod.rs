//! The SQS API. It translates: what is queued, leased and ordered is the cluster's doing.

mod attributes;
mod cluster;
mod content;
mod error;
mod http;
mod labels;
mod mover;
mod params;
mod query;
mod queues;
mod receive;
mod send;
mod settle;
mod signature;
mod tasks;

use std::sync::{Arc, Mutex};

use fabriq_broker::{Broker, Key, Keys};
use fabriq_protocol::{Micros, access::Scope};
use serde_json::Value;

pub use self::tasks::note as tasks_note;
use self::{
    attributes::Queue,
    cluster::{Cluster, Known},
    error::{Result, no_queue},
    params::{Params, missing},
};
use crate::serve::Handle;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "SQS")]
pub struct Options {
    /// The public address in queue URLs, such as https://sqs.example.com [default: each request's Host header]
    #[arg(long, value_name = "URL", value_parser = base_url)]
    sqs_url: Option<String>,
    /// The account id in queue URLs and ARNs
    #[arg(long, value_name = "ID", default_value = "000000000000", value_parser = account)]
    sqs_account: String,
    /// The region in ARNs
    #[arg(long, value_name = "REGION", default_value = "us-east-1", value_parser = region)]
    sqs_region: String,
    /// For tests: let a queue be purged again, or made again after its deletion, within 60 s
    #[arg(long, value_parser = clap::builder::BoolishValueParser::new())]
    sqs_no_cooldowns: bool,
    #[command(flatten)]
    disks: Disks,
}

#[derive(Clone, clap::Args)]
pub struct Disks {
    /// State that every node's volume is encrypted. SQS clients may then ask for encryption at rest
    #[arg(long, env = "FABRIQ_DISKS_ENCRYPTED", value_parser = clap::builder::BoolishValueParser::new())]
    pub disks_encrypted: bool,
}

fn base_url(text: &str) -> Result<String, &'static str> {
    let is_base = |url: axum::http::Uri| {
        matches!(url.scheme_str(), Some("http" | "https")) && url.path() == "/" && url.query().is_none()
    };
    text.parse()
        .is_ok_and(is_base)
        .then(|| text.trim_end_matches('/').to_owned())
        .ok_or("expected http(s)://host[:port], with no path")
}

fn account(text: &str) -> Result<String, &'static str> {
    (text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_digit()))
        .then(|| text.to_owned())
        .ok_or("expected 12 digits")
}

fn region(text: &str) -> Result<String, &'static str> {
    params::is_identifier(text).then(|| text.to_owned()).ok_or("expected a name such as eu-west-1")
}

impl Options {
    fn arn(&self, queue: &str) -> String {
        format!("arn:aws:sqs:{}:{}:{queue}", self.sqs_region, self.sqs_account)
    }

    fn name_in_arn<'a>(&self, arn: &'a str) -> Option<&'a str> {
        match arn.splitn(6, ':').collect::<Vec<_>>()[..] {
            ["arn", _, "sqs", region, account, name]
                if region == self.sqs_region && account == self.sqs_account && !name.is_empty() =>
            {
                Some(name)
            }
            _ => None,
        }
    }
}

fn now() -> Micros {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

pub struct Sqs {
    options: Options,
    scheme: &'static str,
    broker: Arc<Broker>,
    known: Mutex<Arc<Known>>,
}

impl Sqs {
    pub fn start(options: Options, scheme: &'static str, broker: Arc<Broker>, node: Handle) -> Arc<Self> {
        let sqs = Arc::new(Self { options, scheme, broker, known: Mutex::default() });
        tokio::spawn(mover::supervise(sqs.clone(), node));
        sqs
    }

    /// Takes every other path, since a queue's URL is one.
    pub fn router(self: Arc<Self>) -> axum::Router {
        axum::Router::new().fallback(http::serve).with_state(self)
    }

    /// `key` is one of `keys`.
    fn cluster<'a>(&'a self, keys: &'a Keys, key: &'a Key) -> Cluster<'a> {
        Cluster { broker: &self.broker, key, root: keys.root(), known: &self.known }
    }
}

/// What an action takes on its queue. The cluster checks again, but some answers come from this node's catalog.
fn scope_of(action: &str) -> Scope {
    match action.trim_end_matches("Batch") {
        "SendMessage" => Scope::PUSH,
        "ReceiveMessage" | "DeleteMessage" | "ChangeMessageVisibility" => Scope::POP,
        _ if action.starts_with("Get") || action.starts_with("List") => Scope::SEE,
        _ => Scope::ADMIN,
    }
}

/// The parameters of the actions that destroy or move messages. AWS passes over others, but one such as `DryRun` was
/// meant to hold the action back.
fn parameters_of(action: &str) -> Option<&[&str]> {
    match action {
        "PurgeQueue" | "DeleteQueue" => Some(&["QueueUrl"]),
        "StartMessageMoveTask" => Some(&["SourceArn", "DestinationArn", "MaxNumberOfMessagesPerSecond"]),
        _ => None,
    }
}

/// One request whose signature is good.
struct Call<'a> {
    cluster: &'a Cluster<'a>,
    scope: Scope,
    options: &'a Options,
    params: Params<'a>,
    scheme: &'a str,
    host: &'a str,
    path: &'a str,
}

impl Call<'_> {
    /// `None` for an action that does not exist.
    async fn perform(&self, action: &str) -> Option<Result<Value>> {
        if let Some(Err(error)) = parameters_of(action).map(|known| self.params.check_known(known)) {
            return Some(Err(error));
        }
        Some(match action {
            "SendMessage" => self.send_message().await,
            "SendMessageBatch" => self.send_message_batch().await,
            "ReceiveMessage" => self.receive_message().await,
            "DeleteMessage" => self.delete_message().await,
            "DeleteMessageBatch" => self.delete_message_batch().await,
            "ChangeMessageVisibility" => self.change_message_visibility().await,
            "ChangeMessageVisibilityBatch" => self.change_message_visibility_batch().await,
            "CreateQueue" => self.create_queue().await,
            "GetQueueUrl" => self.get_queue_url().await,
            "ListQueues" => self.list_queues().await,
            "ListDeadLetterSourceQueues" => self.list_dead_letter_source_queues().await,
            "DeleteQueue" => self.delete_queue().await,
            "PurgeQueue" => self.purge_queue().await,
            "GetQueueAttributes" => self.get_queue_attributes().await,
            "SetQueueAttributes" => self.set_queue_attributes().await,
            "TagQueue" => self.tag_queue().await,
            "UntagQueue" => self.untag_queue().await,
            "ListQueueTags" => self.list_queue_tags().await,
            "AddPermission" => self.add_permission().await,
            "RemovePermission" => self.remove_permission().await,
            "StartMessageMoveTask" => self.start_message_move_task().await,
            "ListMessageMoveTasks" => self.list_message_move_tasks().await,
            "CancelMessageMoveTask" => self.cancel_message_move_task().await,
            _ => return None,
        })
    }

    fn url(&self, queue: &str) -> String {
        let base = self.options.sqs_url.clone().unwrap_or_else(|| format!("{}://{}", self.scheme, self.host));
        format!("{base}/{}/{queue}", self.options.sqs_account)
    }

    /// From the parameter QueueUrl, which may be a bare name, or else from the path.
    fn queue_name(&self) -> Result<&str> {
        let url = self.params.text("QueueUrl")?.filter(|url| !url.is_empty()).unwrap_or(self.path);
        let mut segments = url.trim_end_matches('/').rsplit('/');
        let name = segments.next().filter(|name| !name.is_empty()).ok_or_else(|| missing("QueueUrl"))?;
        if segments.next().is_none_or(|account| account == self.options.sqs_account) {
            self.allowed(name)
        } else {
            Err(no_queue())
        }
    }

    fn allowed<'a>(&self, name: &'a str) -> Result<&'a str> {
        self.cluster.check(self.scope, name).map(|()| name)
    }

    async fn queue(&self) -> Result<Arc<Queue>> {
        self.cluster.queue(self.queue_name()?).await
    }

    async fn current_queue(&self) -> Result<Queue> {
        self.cluster.current(self.queue_name()?).await
    }
}
