//! The route that moves messages from an SQS queue.
//!
//! Each request works for a moment, and the caller repeats it. So a node keeps no task, and never stores the source's key.

use std::{sync::Arc, time::Duration};

use aws_credential_types::Credentials;
use axum::http::Method;
use fabriq_broker::Broker;
use fabriq_client::FoundMessage;
use fabriq_protocol::access::Scope;
use fabriq_support::{
    api::{Body, Json},
    error::{Code, Error, Result},
    openapi::{Api, Operation, absent_unless_given},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::call::{Call, Scoped};
use crate::{
    fields::Fields,
    import::{CONCURRENCY, COPIES_LEFT, Destination, Import},
    sqs::source::{Source, Unavailable},
};

const WORK_FOR: Duration = Duration::from_secs(2);

/// Each has a thread for each of its batches, so further ones wait.
static TURNS: Semaphore = Semaphore::const_new(4);

/// `sources` are the endpoints that may be read, besides those of AWS.
pub fn routes(sources: Vec<String>) -> Api<Arc<Broker>> {
    let sources = Arc::new(sources);
    let about = Operation::new("importMessages", "Move messages from an SQS queue, for about 2 s")
        .scope("cluster")
        .details(
            "Repeat it until it is `done`. A failure loses and doubles nothing. The node calls only AWS's own endpoints, and \
             those of its `--import-from`. It does not store the source's key.",
        )
        .answers("How far the import has got.");
    let handler = move |call: Call, body: Body<NewImport>| async move { import(&sources, call, body).await };
    Api::default().route(Method::POST, "/v1/queues/{name}/import", handler, about)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = absent_unless_given)]
struct NewImport {
    /// The URL of the queue that has the messages.
    from_sqs: String,
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    /// For a host whose name does not have one. By default `us-east-1`.
    region: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Imported {
    /// By this request.
    moved: u64,
    /// About how many the source still has.
    left: u64,
    done: bool,
    /// The source has dead letters elsewhere, which need an import of their own.
    has_redrive_policy: bool,
}

impl Destination for Call {
    fn name(&self) -> &str {
        &self.name
    }

    async fn store(&self, messages: Vec<Fields>) -> anyhow::Result<()> {
        let messages: Vec<_> = messages.iter().map(Fields::as_message).collect();
        let results = self.session().push(&self.name, &messages).await;
        Ok(results.into_iter().try_for_each(|result| result.map(drop).map_err(Error::from))?)
    }

    async fn holder(&self, id: &str) -> Option<String> {
        FoundMessage::from(self.session().admin().get_message(&self.name, id.parse().ok()?).await.ok()?)
            .lease()?
            .client_name
    }
}

/// An error of the cluster keeps its code. Any other is the source's.
fn api_error(error: anyhow::Error) -> Error {
    let code = if error.is::<Unavailable>() { Code::Unavailable } else { Code::Invalid };
    error.downcast().unwrap_or_else(|error| Error::new(code, format!("{error:#}")))
}

async fn import(sources: &[String], call: Call, Body(asked): Body<NewImport>) -> Result<Json<Imported>> {
    call.key.entry.check(Scope::ADMIN, "").map_err(|fault| Error::new(Code::Forbidden, fault))?;
    let credentials =
        Credentials::new(asked.access_key_id, asked.secret_access_key, asked.session_token, None, "a request");
    let source = Source::new(&asked.from_sqs, credentials, asked.region).map_err(api_error)?;
    if !source.is_of_aws() && !sources.iter().any(|allowed| allowed.eq_ignore_ascii_case(source.authority())) {
        let host = source.authority();
        let advice = format!(
            "this node may not call {host}; start it with `--import-from {host}`, or use `fabriq queue import`"
        );
        return Err(Error::new(Code::Forbidden, advice));
    }
    call.session().admin().describe_queue(&call.name).await?;
    let _turn = TURNS.acquire().await;
    let key = &call.key.entry;
    tracing::info!(
        "audit: the key {:?} ({}) imports from {} into `{}`",
        key.name,
        key.id,
        source.authority(),
        call.name
    );
    let import = Import::new(source, call);
    let work = async {
        let has_redrive_policy = import.ask(Source::has_redrive_policy).await?;
        let done = import.run(CONCURRENCY, tokio::time::sleep(WORK_FOR)).await?;
        let left = if done { 0 } else { import.ask(Source::count).await? };
        anyhow::Ok(Imported { moved: import.moved(), left, done, has_redrive_policy })
    };
    work.await.map(|imported| Json::of(&imported)).map_err(|error| {
        let mut error = api_error(error);
        if import.has_left_copies() {
            error.message += &format!("; {COPIES_LEFT}");
            error.outcome_unknown = true;
        }
        if let moved @ 1.. = import.moved() {
            error.message += &format!("; {moved} were moved before that");
        }
        error
    })
}
