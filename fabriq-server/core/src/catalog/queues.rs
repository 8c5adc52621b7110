//! Changes to queues and topics.

use fabriq_protocol::{
    Micros, SECOND,
    batch::MessageRef,
    fault::{Code, Fault},
    limits,
    reply::{Listed, Listing},
    request::{CreateQueue, List, SetQueue, Subscribe, Unsubscribe},
    settings::Settings,
};

use super::{Catalog, Named, QueueInfo, QueueRow, Topic};
use crate::QueueId;

const PAGE_MAX: usize = 1000;
const PAGE_BYTES: usize = 8 << 20;
const DELETIONS_KEPT_FOR: Micros = 60 * SECOND;
const FILTER_BYTES_MAX: usize = 4096;

fn conflict(detail: String) -> Result<(), Fault> {
    Err(Fault::new(Code::CONFLICT, detail))
}

impl Catalog {
    /// Takes a new id for a new name.
    pub(super) fn claim(&mut self, name: &str) -> Result<u32, Fault> {
        limits::check_name(name)?;
        limits::check_size("the number of queues and topics", self.names.len() + 1, limits::QUEUES_MAX, "names")?;
        self.roster.last_id += 1;
        Ok(self.roster.last_id)
    }

    pub(super) fn add_queue(&mut self, id: QueueId, name: String, settings: Settings) {
        self.put_queue(id, QueueInfo { name, settings, created_at: self.roster.now, purged_at: 0 });
    }

    fn put_queue(&mut self, id: QueueId, info: QueueInfo) {
        let QueueInfo { ref name, ref settings, created_at, purged_at } = info;
        self.queue_rows
            .insert([id.into()], QueueRow { name: name.clone(), settings: settings.to_list(), created_at, purged_at });
        self.names.insert(name.clone(), Named::Queue(id));
        self.queues.insert(id, info);
    }

    pub(super) fn take_queue(&mut self, id: QueueId) -> QueueInfo {
        let info = self.queues.remove(&id).expect("it was just looked up");
        self.queue_rows.remove([id.into()]);
        self.names.remove(&info.name);
        self.roster.drop_version = self.roster.version;
        info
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
            next = match self.plain_queue(next) {
                Ok((_, info)) => &info.settings.dead_letter,
                // Further down a chain, one may have been deleted.
                Err(_) if chain.len() > 2 => break,
                Err(fault) => return Err(missing(fault)),
            };
        }
        Ok(())
    }

    pub(super) fn create_queue(&mut self, create: CreateQueue, defaults: &Settings) -> Result<(), Fault> {
        let (name, settings) = (create.name, defaults.changed(&create.settings)?);
        match self.names.get(&name) {
            Some(Named::Topic(_)) => conflict(format!("`{name}` is already a topic")),
            Some(Named::Queue(id)) => {
                let existing = &self.queues[id].settings;
                if existing.changed(&create.settings).is_ok_and(|asked| asked == *existing) {
                    return Ok(());
                }
                conflict(format!("queue `{name}` exists with other settings; change them with `fabriq queue set`"))
            }
            None => {
                self.check_dead_letter(&name, &settings)?;
                let id = self.claim(&name)?;
                self.add_queue(id, name, settings);
                Ok(())
            }
        }
    }

    pub(super) fn set_queue(&mut self, set: SetQueue) -> Result<(), Fault> {
        let (id, info) = self.queue(&set.name)?;
        self.check_plain(id, Some(&set.settings))?;
        let settings = info.settings.changed(&set.settings)?;
        if settings.dead_letter != info.settings.dead_letter {
            self.check_dead_letter(&set.name, &settings)?;
        }
        self.put_queue(id, QueueInfo { name: set.name, settings, ..*info });
        Ok(())
    }

    /// The name moves to a new id at once, and each shard clears out the old one in its own time.
    pub(super) fn purge_queue(&mut self, name: &str) -> Result<(), Fault> {
        let info = self.take_queue(self.plain_queue(name)?.0);
        let id = self.claim(name)?;
        self.put_queue(id, QueueInfo { purged_at: self.roster.now, ..info });
        Ok(())
    }

    pub(super) fn check_takes_no_letters(&self, name: &str) -> Result<(), Fault> {
        self.plain_queue(name)?;
        let source = self.queues.values().find(|queue| queue.settings.dead_letter == name);
        let Some(QueueInfo { name: source, .. }) = source else { return Ok(()) };
        let detail = format!("`{name}` is the dead-letter queue of `{source}`; change or delete `{source}` first");
        Err(Fault { target: Some(source.clone()), ..Fault::new(Code::CONFLICT, detail) })
    }

    pub(super) fn delete_queue(&mut self, name: &str) -> Result<(), Fault> {
        let (id, _) = self.plain_queue(name)?;
        let feeds = |topic: &&Topic| topic.subscriptions.iter().any(|subscription| subscription.queue == name);
        if let Some(topic) = self.topics.resident().values().find(feeds) {
            return conflict(format!("`{name}` subscribes to topic `{}`; unsubscribe it first", topic.name));
        }
        let (name, now) = (self.take_queue(id).name, self.roster.now);
        self.roster.deleted.retain(|(_, at)| at + DELETIONS_KEPT_FOR > now);
        self.roster.deleted.push((name, now));
        Ok(())
    }

    pub(super) fn create_topic(&mut self, name: String) -> Result<(), Fault> {
        match self.names.get(&name) {
            Some(Named::Queue(_)) => return conflict(format!("`{name}` is already a queue")),
            Some(Named::Topic(_)) => {}
            None => {
                let id = self.claim(&name)?;
                self.names.insert(name.clone(), Named::Topic(id));
                self.topics.insert([id.into()], Topic { name, subscriptions: Vec::new() });
            }
        }
        Ok(())
    }

    fn topic_row(&self, name: &str) -> Result<[u64; 1], Fault> {
        limits::check_name(name)?;
        match self.names.get(name) {
            Some(&Named::Topic(id)) => Ok([id.into()]),
            Some(Named::Queue(_)) => Err(Fault::invalid(format!("`{name}` is a queue, not a topic"))),
            None => Err(Fault::new(
                Code::NOT_FOUND,
                format!("topic `{name}` does not exist; create it with `fabriq topic create {name}`"),
            )),
        }
    }

    pub(super) fn delete_topic(&mut self, name: &str) -> Result<(), Fault> {
        self.topics.remove(self.topic_row(name)?);
        self.names.remove(name);
        Ok(())
    }

    /// A queue that already subscribes gets the new filter.
    pub(super) fn subscribe(&mut self, Subscribe { topic, subscription }: Subscribe) -> Result<(), Fault> {
        let row = self.topic_row(&topic)?;
        self.plain_queue(&subscription.queue)?;
        let headers: Vec<_> =
            subscription.filter.iter().map(|(name, value)| (name.as_str(), value.as_slice())).collect();
        let bytes = headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        limits::check_size("the filter", bytes, FILTER_BYTES_MAX, "bytes")?;
        MessageRef { headers, ..MessageRef::default() }.check()?;
        let subscriptions = &mut self.topics.get_mut(row).expect("it has a name").subscriptions;
        match subscriptions.iter_mut().find(|existing| existing.queue == subscription.queue) {
            Some(existing) => *existing = subscription,
            None => {
                limits::check_size("the topic", subscriptions.len() + 1, limits::SUBSCRIPTIONS_MAX, "subscriptions")?;
                subscriptions.push(subscription);
            }
        }
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self, Unsubscribe { topic, queue }: &Unsubscribe) -> Result<(), Fault> {
        limits::check_name(queue)?;
        let subscriptions = &mut self.topics.get_mut(self.topic_row(topic)?).expect("it has a name").subscriptions;
        let at = subscriptions.iter().position(|subscription| subscription.queue == *queue);
        let missing = || Fault::new(Code::NOT_FOUND, format!("`{queue}` does not subscribe to `{topic}`"));
        subscriptions.remove(at.ok_or_else(missing)?);
        Ok(())
    }

    pub fn describe(&self, name: &str) -> Option<Listed> {
        let listed = Listed { name: name.to_owned(), ..Listed::default() };
        Some(match *self.names.get(name)? {
            Named::Queue(id) => {
                let &QueueInfo { ref settings, created_at, purged_at, .. } = &self.queues[&id];
                Listed { settings: settings.to_list(), created_at, purged_at, ..listed }
            }
            Named::Topic(id) => {
                Listed { is_topic: true, subscriptions: self.topic(id).subscriptions.clone(), ..listed }
            }
        })
    }

    /// A page ends early where subscriptions or notes make it large; only an empty one is the end.
    pub fn list(&self, list: &List, now: Micros, is_shown: impl Fn(&str) -> bool) -> Listing {
        let mut room = PAGE_BYTES;
        let fits = |entry: &Listed| {
            let notes: usize = entry.settings.iter().map(|setting| setting.text.len()).sum();
            room = room.saturating_sub(entry.subscriptions.len() * FILTER_BYTES_MAX + notes);
            room > 0
        };
        let page = self
            .names
            .range(list.from.clone()..)
            .filter(|(name, _)| is_shown(name))
            .take(PAGE_MAX.min(list.max as usize));
        let deleted_at = self.roster.deleted.iter().rfind(|(name, _)| *name == list.from).map_or(0, |(_, at)| *at);
        Listing {
            entries: page.filter_map(|(name, _)| self.describe(name)).take_while(fits).collect(),
            now,
            deleted_at,
        }
    }
}
