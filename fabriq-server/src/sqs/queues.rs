//! The actions on queues themselves.

use fabriq_protocol::{
    Micros, SECOND,
    fault::Code,
    request::{CreateQueue, DeleteDeadLetterQueue, PurgeQueue, SetQueue},
    settings::Setting,
};
use serde_json::{Value, json};

use super::{
    attributes::{COUNTS, FIFO_SUFFIX, NEW_QUEUE, Queue, set_note},
    call::{Call, now},
    error::{self, Result, no_queue, shown},
    labels,
    params::{fields, is_identifier, missing},
};

/// Between purges, and between deleting a queue and making it again.
const COOLDOWN: Micros = 60 * SECOND;
const PAGE_MAX: u32 = 1000;

pub fn modified_now() -> Setting {
    set_note("LastModifiedTimestamp", &(now() / SECOND).to_string())
}

impl Call<'_> {
    fn is_cooling(&self, since: Micros, now: Micros) -> bool {
        !self.options.sqs_no_cooldowns && since + COOLDOWN > now
    }

    fn url_reply(&self, name: &str) -> Value {
        json!({ "QueueUrl": self.url(name) })
    }

    fn named_queue(&self) -> Result<&str> {
        let name = self.params.text("QueueName")?.ok_or_else(|| missing("QueueName"))?;
        error::BAD_VALUE.unless(!name.is_empty(), || "Queue name cannot be empty.".into())?;
        self.allowed(name)
    }

    pub async fn create_queue(&self) -> Result<Value> {
        let name = self.named_queue()?;
        let asked = self.params.text_map("Attributes")?;
        let says_no_fifo =
            asked.iter().any(|(name, value)| *name == "FifoQueue" && value.eq_ignore_ascii_case("false"));
        error::BAD_ATTRIBUTE_NAME
            .unless(!says_no_fifo, || "Unknown Attribute FifoQueue. Leave it out for a standard queue.".into())?;
        let stem = if asked.iter().any(|(name, _)| *name == "FifoQueue") {
            name.strip_suffix(FIFO_SUFFIX)
        } else {
            Some(name)
        };
        error::BAD_VALUE.unless(name.len() <= 80 && stem.is_some_and(is_identifier), || {
            "A queue's name is 1 to 80 alphanumeric characters, hyphens or underscores, ending with .fifo if and only if FifoQueue is true.".into()
        })?;
        let blank = Queue { name: name.to_owned(), ..Queue::default() };
        let (mut settings, new) = blank.with(&[&NEW_QUEUE[..], &asked].concat(), self.options)?;
        settings.extend(labels::tag(&blank, &[self.params.text_map("tags")?, self.params.text_map("Tags")?].concat())?);
        // A message whose visibility has ended is there again at once.
        settings.push(Setting::number(Setting::BACKOFF_MIN, 0));
        let (mut existing, listing) = self.cluster.look_up(name).await?;
        if existing.is_none() {
            error::DELETED_RECENTLY.unless(!self.is_cooling(listing.deleted_at, listing.now), || {
                "You must wait 60 seconds after deleting a queue before you can create another with the same name."
                    .into()
            })?;
            self.check_dead_letter(&new).await?;
            match self.cluster.session().admin().change(CreateQueue { name: name.to_owned(), settings }).await {
                Err(error) if error.is(Code::CONFLICT) => existing = self.cluster.look_up(name).await?.0,
                created => return Ok(created.map(|()| self.url_reply(name))?),
            }
        }
        let has = existing.ok_or_else(|| error::QUEUE_EXISTS.with("A topic has this name."))?.attributes(self.options);
        let wants = new.attributes(self.options);
        let meaning =
            |text: Option<&String>| text.map(|text| serde_json::from_str(text).unwrap_or_else(|_| json!(text)));
        match asked.iter().find(|(name, _)| meaning(has.get(name)) != meaning(wants.get(name))) {
            Some((attribute, _)) => Err(error::QUEUE_EXISTS.with(format!(
                "A queue already exists with the same name and a different value for attribute {attribute}"
            ))),
            None => Ok(self.url_reply(name)),
        }
    }

    async fn check_dead_letter(&self, queue: &Queue) -> Result<()> {
        if queue.settings.dead_letter.is_empty() {
            return Ok(());
        }
        self.allowed(&queue.settings.dead_letter)?;
        let reason = match self.cluster.look_up(&queue.settings.dead_letter).await?.0 {
            None => "Dead letter target does not exist.",
            Some(target) if target.is_fifo() != queue.is_fifo() => {
                "Dead-letter queue must be same type of queue as the source."
            }
            Some(target) if !target.allows_source(&self.options.arn(&queue.name)) => {
                "The target's RedriveAllowPolicy does not allow this queue."
            }
            Some(_) => return Ok(()),
        };
        Err(error::BAD_VALUE.with(format!("Value for parameter RedrivePolicy is invalid. Reason: {reason}")))
    }

    pub async fn get_queue_url(&self) -> Result<Value> {
        let queue = self.cluster.current(self.named_queue()?).await?;
        let owner = self.params.text("QueueOwnerAWSAccountId")?;
        if owner.is_some_and(|owner| owner != self.options.sqs_account) {
            Err(no_queue())
        } else {
            Ok(self.url_reply(&queue.name))
        }
    }

    /// The URLs of the first of these names, which rise, and where asked for, the token of the next page.
    fn page(&self, field: &str, mut names: Vec<String>) -> Result<Value> {
        let max = self.params.number("MaxResults", 1..=PAGE_MAX)?;
        let token = self.next_token()?;
        names.retain(|name| *name >= token && self.allowed(name).is_ok());
        let rest = names.split_off(names.len().min(max.unwrap_or(PAGE_MAX) as usize));
        let next = rest.first().filter(|_| max.is_some()).map(hex::encode);
        Ok(fields([(field, names.iter().map(|name| self.url(name)).collect()), ("NextToken", next.into())]))
    }

    fn next_token(&self) -> Result<String> {
        let token = self.params.text("NextToken")?.unwrap_or_default();
        let name = hex::decode(token).ok().and_then(|name| String::from_utf8(name).ok());
        name.filter(|name| name.len() <= 128)
            .ok_or_else(|| error::BAD_VALUE.with(format!("Invalid NextToken value {}.", shown(token))))
    }

    pub async fn list_queues(&self) -> Result<Value> {
        let prefix = shown(self.params.text("QueueNamePrefix")?.unwrap_or_default());
        let mut from = self.next_token()?.max(prefix.to_owned());
        let mut names = Vec::new();
        while names.len() <= PAGE_MAX as usize && from.starts_with(prefix) {
            let entries = self.cluster.session().admin().list(&from, PAGE_MAX).await?.entries;
            let Some(last) = entries.last() else { break };
            from = format!("{}\0", last.name);
            names.extend(
                entries
                    .into_iter()
                    .filter(|entry| !entry.is_topic && entry.name.starts_with(prefix))
                    .map(|entry| entry.name),
            );
        }
        self.page("QueueUrls", names)
    }

    pub async fn list_dead_letter_source_queues(&self) -> Result<Value> {
        self.page("queueUrls", self.cluster.sources_of(&self.current_queue().await?.name))
    }

    /// SQS lets a dead-letter queue go while others point to it. Those then hold what would go there.
    pub async fn delete_queue(&self) -> Result<Value> {
        let name = self.current_queue().await?.name;
        self.cluster.session().admin().change(DeleteDeadLetterQueue { name }).await?;
        Ok(Value::Null)
    }

    pub async fn purge_queue(&self) -> Result<Value> {
        let (queue, listing) = self.cluster.look_up(self.queue_name()?).await?;
        let Queue { name, purged_at, .. } = queue.ok_or_else(no_queue)?;
        error::PURGE_IN_PROGRESS.unless(!self.is_cooling(purged_at, listing.now), || {
            format!("Only one PurgeQueue operation on {name} is allowed every 60 seconds.")
        })?;
        self.cluster.session().admin().change(PurgeQueue { name }).await?;
        Ok(Value::Null)
    }

    pub async fn get_queue_attributes(&self) -> Result<Value> {
        let queue = self.current_queue().await?;
        let names = self.params.texts("AttributeNames")?;
        names.iter().try_for_each(|name| queue.check_readable(name))?;
        let mut attributes = queue.attributes(self.options);
        let is_wanted = |name: &str| names.contains(&name) || names.contains(&"All");
        if COUNTS.into_iter().any(is_wanted) {
            let counts = self.cluster.session().admin().count(&queue.name).await?;
            attributes.extend(
                COUNTS
                    .into_iter()
                    .zip([counts.waiting(), counts.leased, counts.delayed].map(|count| count.to_string())),
            );
        }
        Ok(fields([("Attributes", attributes.into_iter().filter(|(name, _)| is_wanted(name)).collect())]))
    }

    pub async fn set_queue_attributes(&self) -> Result<Value> {
        let queue = self.current_queue().await?;
        let asked = self.params.text_map("Attributes")?;
        if asked.is_empty() {
            return Err(missing("Attribute.Name"));
        }
        let (mut settings, changed) = queue.with(&asked, self.options)?;
        if changed.settings.dead_letter != queue.settings.dead_letter {
            self.check_dead_letter(&changed).await?;
        }
        settings.push(modified_now());
        self.cluster.session().admin().change(SetQueue { name: queue.name, settings }).await?;
        Ok(Value::Null)
    }
}
