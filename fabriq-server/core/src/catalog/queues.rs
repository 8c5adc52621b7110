//! Changes to queues.

use fabriq_protocol::{
    Micros, SECOND,
    fault::{Code, Fault},
    limits,
    request::{CreateQueue, SetQueue},
    settings::Settings,
};

use super::machine::Catalog;
use crate::{
    QueueId,
    metadata::{Named, QueueInfo, Topic},
};

const DELETIONS_KEPT_FOR: Micros = 60 * SECOND;

pub(super) fn conflict(detail: String) -> Result<(), Fault> {
    Err(Fault::new(Code::CONFLICT, detail))
}

impl Catalog {
    /// Takes a new id for a new name.
    pub(super) fn allocate_id(&mut self, name: &str) -> Result<u32, Fault> {
        limits::check_name(name)?;
        limits::check_size(
            "the number of queues and topics",
            self.metadata.names.size() + 1,
            limits::QUEUES_MAX,
            "names",
        )?;
        self.metadata.row.last_id += 1;
        Ok(self.metadata.row.last_id)
    }

    pub(super) fn add_queue(&mut self, id: QueueId, name: String, settings: Settings) {
        self.put_queue(id, QueueInfo { name, settings, created_at: self.metadata.row.now, purged_at: 0 });
    }

    fn check_dead_letter(&self, name: &str, settings: &Settings) -> Result<(), Fault> {
        let mut chain = vec![name];
        let mut next = settings.dead_letter.as_str();
        while !next.is_empty() {
            chain.push(next);
            if next == name {
                return Err(Fault::invalid(match chain.len() {
                    2 => format!("queue `{name}` cannot be its own dead-letter queue"),
                    _ => format!("the dead-letter queues would make a cycle: {}", chain.join(" -> ")),
                }));
            }
            let missing = |fault: Fault| Fault::new(fault.code, format!("dead-letter {}", fault.detail));
            next = match self.metadata.plain_queue(next) {
                Ok((_, info)) => &info.settings.dead_letter,
                // Further down a chain, one may have been deleted.
                Err(_) if chain.len() > 2 => break,
                Err(fault) => return Err(missing(fault)),
            };
        }
        Ok(())
    }

    pub(super) fn create_queue(&mut self, create: CreateQueue, defaults: &Settings) -> Result<(), Fault> {
        let name = create.name;
        let settings = defaults.changed(&create.settings)?;
        match self.metadata.names.get(&name) {
            Some(Named::Topic(_)) => conflict(format!("`{name}` is already a topic")),
            Some(Named::Queue(id)) => {
                let existing = &self.metadata.queues[id].settings;
                let asked = existing.changed(&create.settings).unwrap_or(settings);
                let names = Vec::from_iter(existing.differences(&asked)).join(", ");
                if names.is_empty() {
                    return Ok(());
                }
                conflict(format!(
                    "queue `{name}` exists with other settings ({names}); change them with `fabriq queue set`"
                ))
            }
            None => {
                self.check_dead_letter(&name, &settings)?;
                let id = self.allocate_id(&name)?;
                self.add_queue(id, name, settings);
                Ok(())
            }
        }
    }

    pub(super) fn set_queue(&mut self, set: SetQueue) -> Result<(), Fault> {
        let (id, info) = self.metadata.queue(&set.name)?;
        self.metadata.check_plain(id, Some(&set.settings))?;
        let settings = info.settings.changed(&set.settings)?;
        if settings.dead_letter != info.settings.dead_letter {
            self.check_dead_letter(&set.name, &settings)?;
        }
        self.put_queue(id, QueueInfo { name: set.name, settings, ..*info });
        Ok(())
    }

    /// The name moves to a new id at once, and each shard clears out the old one in its own time.
    pub(super) fn purge_queue(&mut self, name: &str) -> Result<(), Fault> {
        let info = self.take_queue(self.metadata.plain_queue(name)?.0);
        let id = self.allocate_id(name)?;
        self.put_queue(id, QueueInfo { purged_at: self.metadata.row.now, ..info });
        Ok(())
    }

    pub(super) fn check_takes_no_letters(&self, name: &str) -> Result<(), Fault> {
        self.metadata.plain_queue(name)?;
        let source = self.metadata.queues.values().find(|queue| queue.settings.dead_letter == name);
        let Some(QueueInfo { name: source, .. }) = source else { return Ok(()) };
        let detail = format!("`{name}` is the dead-letter queue of `{source}`; change or delete `{source}` first");
        Err(Fault { target: Some(source.clone()), ..Fault::new(Code::CONFLICT, detail) })
    }

    pub(super) fn delete_queue(&mut self, name: &str) -> Result<(), Fault> {
        let (id, _) = self.metadata.plain_queue(name)?;
        let feeds = |topic: &&Topic| topic.subscriptions.iter().any(|subscription| subscription.queue == name);
        if let Some(topic) = self.metadata.topics.values().find(feeds) {
            return conflict(format!("`{name}` subscribes to topic `{}`; unsubscribe it first", topic.name));
        }
        let name = self.take_queue(id).name;
        let now = self.metadata.row.now;
        self.metadata.row.deleted.retain(|(_, at)| at + DELETIONS_KEPT_FOR > now);
        self.metadata.row.deleted.push((name, now));
        Ok(())
    }
}
