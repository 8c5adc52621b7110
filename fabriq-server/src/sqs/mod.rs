//! The SQS API. It translates: what is queued, leased and ordered is the cluster's doing.

mod attributes;
mod cluster;
mod content;
mod error;
mod handle;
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

use std::sync::Arc;

use fabriq_client::internals::Gateway;
use fabriq_protocol::Micros;
use serde_json::Value;
use tokio::sync::{OnceCell, Semaphore, watch};

use self::{
    attributes::Queue,
    cluster::Cluster,
    error::{Result, no_queue},
    handle::Handles,
    params::{Params, missing},
};
use crate::serve::{Handle, Inside};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "SQS")]
pub struct Options {
    /// The public address in queue URLs, such as https://sqs.example.com [default: each request's Host header]
    #[arg(long, env = "FABRIQ_SQS_URL", value_name = "URL", value_parser = base_url)]
    sqs_url: Option<String>,
    /// The account id in queue URLs and ARNs
    #[arg(long, env = "FABRIQ_SQS_ACCOUNT", value_name = "ID", default_value = "000000000000", value_parser = account)]
    sqs_account: String,
    /// The region in ARNs
    #[arg(long, env = "FABRIQ_SQS_REGION", value_name = "REGION", default_value = "us-east-1", value_parser = region)]
    sqs_region: String,
    /// For tests: let a queue be purged again, or made again after its deletion, within 60 s
    #[arg(long, env = "FABRIQ_SQS_NO_COOLDOWNS", value_parser = clap::builder::BoolishValueParser::new())]
    sqs_no_cooldowns: bool,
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
    node: Handle,
    inside: Inside,
    handle_secret: [u8; 32],
    /// Made for the first request.
    cluster: OnceCell<Arc<Cluster>>,
    large_bodies: Semaphore,
    unsent_bytes: watch::Sender<usize>,
    stopping: watch::Sender<bool>,
}

impl Sqs {
    pub fn start(
        options: Options,
        scheme: &'static str,
        node: Handle,
        inside: Inside,
        handle_secret: [u8; 32],
    ) -> Arc<Self> {
        let (cluster, unsent_bytes, stopping) = Default::default();
        let large_bodies = Semaphore::new(http::LARGE_BODIES_BYTES);
        let sqs = Arc::new(Self {
            options,
            scheme,
            node,
            inside,
            handle_secret,
            cluster,
            large_bodies,
            unsent_bytes,
            stopping,
        });
        tokio::spawn(mover::supervise(sqs.clone()));
        sqs
    }

    /// Takes every path, since a queue's URL is one.
    pub fn router(self: &Arc<Self>) -> axum::Router {
        axum::Router::new().fallback(http::serve).with_state(self.clone())
    }

    /// From now on polls are answered empty.
    pub fn stop(&self) {
        self.stopping.send_replace(true);
    }

    async fn cluster(&self) -> Result<&Arc<Cluster>> {
        let connect = async || {
            Ok(Arc::new(Cluster {
                gateway: Gateway::at_home(self.inside.connect().await?),
                node: self.node.clone(),
                handles: Handles::new(&self.handle_secret),
                id: self.inside.cluster,
                stopping: self.stopping.subscribe(),
                unsent_bytes: self.unsent_bytes.subscribe(),
                known: Default::default(),
            }))
        };
        self.cluster.get_or_try_init(connect).await
    }
}

/// One request whose signature is good.
struct Call<'a> {
    cluster: &'a Cluster,
    options: &'a Options,
    params: Params<'a>,
    scheme: &'a str,
    host: &'a str,
    path: &'a str,
}

impl Call<'_> {
    /// `None` for an action that does not exist.
    async fn perform(&self, action: &str) -> Option<Result<Value>> {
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
            Ok(name)
        } else {
            Err(no_queue())
        }
    }

    async fn queue(&self) -> Result<Arc<Queue>> {
        self.cluster.queue(self.queue_name()?).await
    }

    async fn current_queue(&self) -> Result<Queue> {
        self.cluster.current(self.queue_name()?).await
    }
}
