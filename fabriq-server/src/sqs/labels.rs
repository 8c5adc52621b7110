//! Tags and permissions. Both are stored and given back, and neither has any effect.

use std::collections::BTreeSet;

use fabriq_protocol::{request::SetQueue, settings::Setting};
use serde_json::{Value, json};

use super::{
    attributes::Queue,
    call::Call,
    error::{self, Result, shown},
    params::{fields, is_identifier, missing},
};

const TAG: &str = "tag:";
const TAGS_MAX: usize = 50;
const ACTIONS_MAX: usize = 7;
const SHARED_ACTIONS: [&str; 9] = [
    "*",
    "SendMessage",
    "ReceiveMessage",
    "DeleteMessage",
    "ChangeMessageVisibility",
    "GetQueueAttributes",
    "GetQueueUrl",
    "ListDeadLetterSourceQueues",
    "PurgeQueue",
];

fn tags(queue: &Queue) -> impl Iterator<Item = (&str, &str)> {
    queue.settings.notes.iter().filter_map(|(name, value)| Some((name.strip_prefix(TAG)?, value.as_str())))
}

/// The settings that add these tags.
pub fn tag(queue: &Queue, new: &[(&str, &str)]) -> Result<Vec<Setting>> {
    let keys: BTreeSet<&str> = tags(queue).chain(new.iter().copied()).map(|(key, _)| key).collect();
    let fits = |(key, value): &(&str, &str)| (1..=128).contains(&key.chars().count()) && value.chars().count() <= 256;
    error::BAD_VALUE.unless(keys.len() <= TAGS_MAX && new.iter().all(fits), || {
        format!("A queue can have {TAGS_MAX} tags, with keys of 1 to 128 characters and values of up to 256.")
    })?;
    Ok(new.iter().map(|(key, value)| Setting::note(Setting::NOTE, &[TAG, key].concat(), value)).collect())
}

/// As a policy has it, where a lone item needs no list.
fn one_or_many(mut items: Vec<String>) -> Value {
    if items.len() == 1 { items.remove(0).into() } else { items.into() }
}

impl Call<'_> {
    async fn set(&self, queue: Queue, settings: Vec<Setting>, parameter: &str) -> Result<Value> {
        if settings.is_empty() {
            return Err(missing(parameter));
        }
        self.cluster.session().admin().change(SetQueue { name: queue.name, settings }).await?;
        Ok(Value::Null)
    }

    pub async fn tag_queue(&self) -> Result<Value> {
        let queue = self.current_queue().await?;
        let settings = tag(&queue, &self.params.text_map("Tags")?)?;
        self.set(queue, settings, "Tags").await
    }

    pub async fn untag_queue(&self) -> Result<Value> {
        let untag = |key: &str| Setting::note(Setting::NO_NOTE, &[TAG, key].concat(), "");
        self.set(self.current_queue().await?, self.params.texts("TagKeys")?.into_iter().map(untag).collect(), "TagKeys")
            .await
    }

    pub async fn list_queue_tags(&self) -> Result<Value> {
        Ok(fields([("Tags", tags(&self.current_queue().await?).collect())]))
    }

    /// Adds a statement with the request's label, or with none, removes the one that has it.
    async fn edit_policy(&self, statement: Option<Value>) -> Result<Value> {
        let name = self.queue_name()?;
        let label = self.params.required("Label")?;
        let invalid = |why: &str| {
            error::BAD_VALUE.with(format!("Value {} for parameter Label is invalid. Reason: {why}", shown(label)))
        };
        if !is_identifier(label) {
            return Err(invalid("Use up to 80 alphanumeric characters, hyphens and underscores."));
        }
        let edit = |text: &str| {
            let blank =
                || json!({ "Version": "2012-10-17", "Id": format!("{}/SQSDefaultPolicy", self.options.arn(name)) });
            let mut policy = serde_json::from_str(text).ok().filter(Value::is_object).unwrap_or_else(blank);
            let mut statements = match policy["Statement"].take() {
                Value::Array(statements) => statements,
                lone => Vec::from_iter(lone.is_object().then_some(lone)),
            };
            match (statements.iter().position(|statement| statement["Sid"] == label), &statement) {
                (None, Some(new)) => statements.push(new.clone()),
                (Some(at), None) => drop(statements.remove(at)),
                (Some(_), Some(_)) => return Err(invalid("Already exists.")),
                (None, None) => return Err(invalid("can't find label on existing policy.")),
            }
            let is_empty = statements.is_empty();
            policy["Statement"] = statements.into();
            Ok((if is_empty { String::new() } else { policy.to_string() }, Value::Null))
        };
        self.cluster.edit_note(name, "Policy", edit).await
    }

    pub async fn add_permission(&self) -> Result<Value> {
        let accounts = self.params.texts("AWSAccountIds")?;
        let actions = self.params.texts("Actions")?;
        if accounts.is_empty() || actions.is_empty() {
            return Err(missing(if accounts.is_empty() { "AWSAccountIds" } else { "Actions" }));
        }
        error::OVER_LIMIT.unless(actions.len() <= ACTIONS_MAX, || {
            format!("{} Actions were found, maximum allowed is {ACTIONS_MAX}.", actions.len())
        })?;
        error::BAD_VALUE.unless(actions.iter().all(|action| SHARED_ACTIONS.contains(action)), || {
            format!("The actions that can be shared are {}.", SHARED_ACTIONS.join(", "))
        })?;
        let statement = json!({
            "Sid": self.params.required("Label")?,
            "Effect": "Allow",
            "Principal": { "AWS": one_or_many(accounts.iter().map(|account| format!("arn:aws:iam::{account}:root")).collect()) },
            "Action": one_or_many(actions.iter().map(|action| format!("SQS:{action}")).collect()),
            "Resource": self.options.arn(self.queue_name()?),
        });
        self.edit_policy(Some(statement)).await
    }

    pub async fn remove_permission(&self) -> Result<Value> {
        self.edit_policy(None).await
    }
}
