//! Changes to the catalog, and lists of what it holds.

use fabriq_protocol::{
    CATALOG, Micros,
    codec::Record,
    fault::{Code, Fault},
    limits,
    reply::{Changed, Done, Listed, Listing},
    request::{Admin, Change, Fence, List},
    schedule::{ListSchedules, Schedule, Schedules},
    settings::Setting,
    topic::{HoldOutputs, PutTopic, Repartition},
};

use crate::{Caller, Failure, Leaders};

/// The first name that can come after this one.
fn after(listed: &Listed) -> String {
    format!("{}\0", listed.name)
}

impl<L: Leaders> Caller<L> {
    /// Makes a change, and returns once the catalog has it.
    pub async fn submit(&self, change: impl Into<Change>) -> Result<Changed, Failure> {
        let change = change.into();
        match (self.propose(&change).await, change) {
            (Err(failure), Change::PutTopic(put)) if failure.is(Code::NEEDS_HOLD) => self.repartition(put).await,
            (outcome, _) => outcome,
        }
    }

    async fn propose(&self, change: &Change) -> Result<Changed, Failure> {
        let admin = Admin { token: self.leaders().random(), change: change.encode() };
        self.call(CATALOG, self.leaders().deadline(), |_| admin.clone().into()).await
    }

    async fn repartition(&self, put: PutTopic) -> Result<Changed, Failure> {
        let hold = HoldOutputs { topic: put.name.clone() }.into();
        let fenced = self.propose(&hold).await.map_err(Failure::harmless)?.catalog_version;
        self.fence(fenced).await.map_err(Failure::harmless)?;
        self.propose(&Repartition { put, fenced }.into()).await
    }

    async fn fence(&self, catalog_version: u64) -> Result<(), Failure> {
        self.ask_every_shard::<Done>(Fence { catalog_version }.into()).await.map(drop)
    }

    /// Makes a change, and waits until no shard's leader can act on the catalog from before it.
    pub async fn change(&self, change: impl Into<Change>) -> Result<(), Failure> {
        let Changed { catalog_version } = self.submit(change).await?;
        self.fence(catalog_version).await.map_err(|failure| failure.in_doubt(true))
    }

    /// A page of queues and topics, from this name on.
    pub async fn list(&self, from: &str, max: u32) -> Result<Listing, Failure> {
        self.read(CATALOG, List { from: from.to_owned(), max }.into()).await
    }

    /// All queues and topics.
    pub async fn list_all(&self) -> Result<Vec<Listed>, Failure> {
        let mut all: Vec<Listed> = Vec::new();
        loop {
            let page = self.list(&all.last().map_or_else(String::new, after), u32::MAX).await?.entries;
            if page.is_empty() {
                return Ok(all);
            }
            all.extend(page);
        }
    }

    /// Up to `max` queues, from this name on. Only an empty page is the end.
    pub async fn list_queues(&self, from: &str, max: u32) -> Result<Vec<Listed>, Failure> {
        let mut from = from.to_owned();
        loop {
            let mut page = self.list(&from, max).await?.entries;
            let Some(last) = page.last() else { return Ok(page) };
            from = after(last);
            page.retain(|listed| !listed.is_topic);
            if !page.is_empty() {
                return Ok(page);
            }
        }
    }

    /// All schedules, each with its next tick.
    pub async fn list_schedules(&self) -> Result<Vec<(Schedule, Option<Micros>)>, Failure> {
        let mut all: Vec<(Schedule, _)> = Vec::new();
        loop {
            let from = all.last().map_or_else(String::new, |(last, _)| format!("{}\0", last.name));
            let page = self.read::<Schedules>(CATALOG, ListSchedules { from }.into()).await?.schedules;
            if page.is_empty() {
                return Ok(all);
            }
            all.extend(page);
        }
    }

    /// What signs the calls of a queue's webhook.
    pub async fn webhook_secret(&self, queue: &str) -> Result<String, Failure> {
        let settings = self.describe_queue(queue).await?.settings;
        let text = |key| settings.iter().find(|setting| setting.key == key).map(|setting| setting.text.clone());
        text(Setting::WEBHOOK)
            .ok_or_else(|| Failure::new(Code::NOT_FOUND, format!("queue `{queue}` has no webhook")))?;
        let refusal =
            || Failure::new(Code::FORBIDDEN, format!("a webhook's secret takes the scope admin on `{queue}`"));
        text(Setting::WEBHOOK_SECRET).ok_or_else(refusal)
    }

    /// A queue or topic, if there is one that the key may see.
    pub async fn describe(&self, name: &str) -> Result<Option<Listed>, Failure> {
        limits::check_name(name)?;
        Ok(self.list(name, 1).await?.entries.pop().filter(|listed| listed.name == name))
    }

    pub async fn describe_queue(&self, name: &str) -> Result<Listed, Failure> {
        self.describe(name).await?.filter(|listed| !listed.is_topic).ok_or_else(|| Fault::no_queue(name).into())
    }
}
