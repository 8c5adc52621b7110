//! The actions on move tasks. A queue's tasks are a note in the catalog, the newest first.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use fabriq_protocol::{MILLISECOND, access::Scope, settings::Settings};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    attributes::{Queue, note_of},
    call::{Call, now},
    cluster::Cluster,
    error::{self, Result},
    params::fields,
};

const NOTE: &str = "MoveTasks";
const TASKS_KEPT: usize = 10;

/// A task names the key that it runs under, so only a key with all rights may write this note.
pub fn note() -> String {
    note_of(NOTE)
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Status {
    Running,
    Completed,
    Cancelling,
    Cancelled,
    Failed,
}

/// Its fields are part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub id: u64,
    pub status: Status,
    pub destination: Option<String>,
    pub rate: Option<u32>,
    pub moved: u64,
    pub to_move: u64,
    pub failure: Option<String>,
    started_ms: u64,
    /// The access key that started it, and that it runs under.
    pub key: String,
}

fn parse(note: &str) -> Vec<Task> {
    serde_json::from_str(note).unwrap_or_default()
}

impl Task {
    fn is_active(&self) -> bool {
        matches!(self.status, Status::Running | Status::Cancelling)
    }

    pub fn active(settings: &Settings) -> Option<Self> {
        parse(settings.notes.get(&note_of(NOTE))?).into_iter().find(Self::is_active)
    }

    fn handle(&self, source: &str) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(format!("{}:{source}", self.id))
    }
}

impl Cluster<'_> {
    pub async fn edit_tasks<T>(&self, source: &str, edit: impl Fn(&mut Vec<Task>) -> Result<T>) -> Result<T> {
        let edit = |note: &str| {
            let mut tasks = parse(note);
            edit(&mut tasks).map(|result| (json!(tasks).to_string(), result))
        };
        self.check(Scope::ADMIN, source)?;
        self.as_root().edit_note(source, NOTE, edit).await
    }
}

impl Call<'_> {
    async fn resource(&self, parameter: &str, scope: Scope) -> Result<Queue> {
        let arn = self.params.required(parameter)?;
        error::BAD_VALUE.unless(arn.starts_with("arn:"), || format!("The parameter {parameter} is not an ARN."))?;
        let name = self.options.name_in_arn(arn).unwrap_or_default();
        self.cluster.check(scope, name)?;
        let found = self.cluster.look_up(name).await?.0;
        found.ok_or_else(|| {
            error::NO_RESOURCE
                .with(format!("The resource that you specified for the {parameter} parameter doesn't exist."))
        })
    }

    pub async fn start_message_move_task(&self) -> Result<Value> {
        let source = self.resource("SourceArn", self.scope).await?;
        let rate = self.params.number("MaxNumberOfMessagesPerSecond", 1..=500)?;
        let is_dead_letter_queue = !self.cluster.sources_of(&source.name).is_empty();
        error::BAD_VALUE
            .unless(is_dead_letter_queue, || "Source queue must be configured as a Dead Letter Queue.".into())?;
        let mut destination = None;
        if self.params.text("DestinationArn")?.is_some_and(|arn| !arn.is_empty()) {
            let queue = self.resource("DestinationArn", Scope::PUSH).await?;
            error::BAD_VALUE.unless(queue.is_fifo() == source.is_fifo() && queue.name != source.name, || {
                "The destination must be another queue of the same type as the source.".into()
            })?;
            destination = Some(queue.name);
        }
        let to_move = self.cluster.session().admin().count(&source.name).await?.waiting();
        let task = Task {
            id: fastrand::u64(..),
            status: Status::Running,
            destination,
            rate,
            moved: 0,
            to_move,
            failure: None,
            started_ms: now() / MILLISECOND,
            key: self.cluster.key.entry.id.clone(),
        };
        let start = |tasks: &mut Vec<Task>| {
            error::BAD_VALUE.unless(!tasks.iter().any(Task::is_active), || {
                "There is already a task running. Only one active task is allowed for a source queue arn at a given time.".into()
            })?;
            tasks.insert(0, task.clone());
            tasks.truncate(TASKS_KEPT);
            Ok(json!({ "TaskHandle": task.handle(&source.name) }))
        };
        let started = self.cluster.edit_tasks(&source.name, start).await?;
        let key = &self.cluster.key.entry;
        let to = task.destination.map_or_else(|| "their origins".to_owned(), |name| format!("`{name}`"));
        tracing::info!(
            "audit: the key {:?} ({}) began to move messages of `{}` to {to}",
            key.name,
            key.id,
            source.name
        );
        Ok(started)
    }

    pub async fn list_message_move_tasks(&self) -> Result<Value> {
        let source = self.resource("SourceArn", self.scope).await?;
        let max = self.params.number("MaxResults", 1..=TASKS_KEPT as u32)?;
        let entry = |task: Task| {
            fields([
                ("TaskHandle", (task.status == Status::Running).then(|| task.handle(&source.name)).into()),
                ("Status", json!(task.status)),
                ("SourceArn", self.options.arn(&source.name).into()),
                ("DestinationArn", task.destination.map(|name| self.options.arn(&name)).into()),
                ("MaxNumberOfMessagesPerSecond", task.rate.into()),
                ("ApproximateNumberOfMessagesMoved", task.moved.into()),
                ("ApproximateNumberOfMessagesToMove", task.to_move.into()),
                ("FailureReason", task.failure.into()),
                ("StartedTimestamp", task.started_ms.into()),
            ])
        };
        Ok(fields([(
            "Results",
            parse(source.noted(NOTE)).into_iter().take(max.unwrap_or(1) as usize).map(entry).collect(),
        )]))
    }

    pub async fn cancel_message_move_task(&self) -> Result<Value> {
        let handle = self.params.required("TaskHandle")?;
        let text = BASE64_URL_SAFE_NO_PAD
            .decode(handle)
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .unwrap_or_default();
        let missing = || error::NO_RESOURCE.with("Task does not exist, or is not running.");
        let (_, source) =
            text.split_once(':').ok_or_else(|| error::BAD_VALUE.with("Value for parameter TaskHandle is invalid."))?;
        self.allowed(source)?;
        let cancel = |tasks: &mut Vec<Task>| {
            let task = tasks
                .iter_mut()
                .find(|task| task.status == Status::Running && task.handle(source) == handle)
                .ok_or_else(missing)?;
            task.status = Status::Cancelling;
            Ok(json!({ "ApproximateNumberOfMessagesMoved": task.moved }))
        };
        self.cluster
            .edit_tasks(source, cancel)
            .await
            .map_err(|error| if error.kind == error::NO_QUEUE { missing() } else { error })
    }
}
