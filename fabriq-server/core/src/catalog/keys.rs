//! Changes to the access keys.

use fabriq_protocol::{
    access::{CREATED_PREFIX, CreateKey, END_OF_NAME, KeyEntry, Link, Scope},
    backup::ChunkRow,
    codec::Record,
    fault::{Code, Fault},
    limits::{self, check_size},
    request::{Change, CreateQueue, SetQueue, Subscribe},
    schedule::PutSchedule,
    settings::Setting,
    table::{AddWatches, NewWatch, PutWatches},
    topic::SubscribeFrom,
};

use super::{authors::Work, machine::Catalog};
use crate::{
    metadata::{Key, MetadataRow, Named, ROOT_SERIAL, SERIAL_BITS},
    secrets::AccessKey,
    store::{
        decode,
        keys::{STATE, TableId},
    },
};

/// Seals the keys' secrets among rows of the catalog that are to leave the cluster.
pub(crate) fn seal_secrets(rows: &mut [ChunkRow], node_key: &AccessKey) {
    for row in rows.iter_mut().filter(|row| row.space == STATE && row.key == [TableId::Meta as u8]) {
        let mut metadata: MetadataRow = decode(&row.value);
        for key in &mut metadata.keys {
            key.secret = node_key.seal(&key.entry.id, &key.secret);
        }
        row.value = metadata.encode();
    }
}

impl MetadataRow {
    pub(super) fn create_key(&mut self, CreateKey { id, secret, name, rights }: CreateKey) -> Result<(), Fault> {
        let is_token =
            |text: &str| (16..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if !(id.starts_with(CREATED_PREFIX) && is_token(&id) && is_token(&secret)) {
            return Err(Fault::invalid("the key's id or secret is malformed"));
        }
        limits::check_name(&name)?;
        check_size("the key", rights.len(), limits::RIGHTS_MAX, "rights")?;
        let scopes = [Scope::SEE, Scope::PUSH, Scope::POP, Scope::ADMIN];
        if rights.is_empty() || rights.iter().any(|right| !scopes.contains(&right.scope)) {
            return Err(Fault::invalid("a key needs one or more rights, each to push, pop, admin or see"));
        }
        for prefix in rights.iter().map(|right| &right.prefix).filter(|prefix| !prefix.is_empty()) {
            let advice = |fault| Fault::invalid(format!("a right is on a name, or on its start and then `*`; {fault}"));
            limits::check_name(prefix.strip_suffix(END_OF_NAME).unwrap_or(prefix)).map_err(advice)?;
        }
        if self.has_key(&id) {
            return Err(Fault::new(Code::CONFLICT, "a key with this id exists"));
        }
        let serial = self.last_key.max(ROOT_SERIAL) + 1;
        check_size("the number of keys", self.keys.len() + 1, limits::KEYS_MAX, "keys")?;
        check_size("the number of keys ever made", serial as usize, (1 << SERIAL_BITS) - 1, "keys")?;
        self.last_key = serial;
        self.keys.push(Key { serial, secret, entry: KeyEntry { id, name, rights, created_at: self.now } });
        Ok(())
    }

    fn has_key(&self, id: &str) -> bool {
        self.keys.iter().any(|key| key.entry.id == id)
    }
}

impl Catalog {
    pub(super) fn revoke_key(&mut self, id: &str) -> Result<(), Fault> {
        if !self.metadata.row.has_key(id) {
            let detail =
                format!("no key with the id {id:.64?} was created; a root key goes when the secret is rotated");
            return Err(Fault::new(Code::NOT_FOUND, detail));
        }
        let descendants = self.authors.absorb_descendants(id);
        self.metadata.row.keys.retain(|key| key.entry.id != id && !descendants.contains(&key.entry.id));
        Ok(())
    }

    pub fn descendants_of(&self, key: &str) -> Vec<String> {
        self.authors.descendants(key).into_iter().filter(|id| self.metadata.row.has_key(id)).collect()
    }

    pub fn links_of(&self, key: &str) -> Vec<Link> {
        let standing = self.authors.works_of(key).filter(|work| self.stands(work));
        standing.filter_map(|work| if let Work::Link(link) = work { Some(link.clone()) } else { None }).collect()
    }

    pub(super) fn stands(&self, work: &Work) -> bool {
        match work {
            Work::Key(id) => self.metadata.row.has_key(id),
            Work::Link(Link::Subscription { topic, queue }) => match self.metadata.names.get(topic) {
                Some(&Named::Topic(id)) => {
                    self.metadata.topics[&id].subscriptions.iter().any(|one| one.queue == *queue)
                }
                _ => false,
            },
            Work::Link(Link::DeadLetter { queue, dead_letter }) => {
                self.metadata.queue(queue).is_ok_and(|(_, info)| info.settings.dead_letter == *dead_letter)
            }
            Work::Link(Link::Webhook { queue, url }) => {
                self.metadata.queue(queue).is_ok_and(|(_, info)| info.settings.webhook == *url)
            }
            Work::Link(Link::Schedule { name, .. }) => self.metadata.schedules.contains_key(name),
            Work::Link(Link::Watch { table, name, .. }) => {
                self.metadata.table(table).is_ok_and(|table| self.watches.live(table.id, name).is_some())
            }
        }
    }

    /// What a change would make, that its author is to answer for.
    pub(super) fn works(&self, change: &Change) -> Vec<Work> {
        let works = match change {
            Change::CreateKey(create) => vec![Work::Key(create.id.clone())],
            Change::Subscribe(Subscribe { topic, subscription })
            | Change::SubscribeFrom(SubscribeFrom { subscribe: Subscribe { topic, subscription }, .. }) => {
                // A new filter may widen what the queue gets, so it makes the subscription anew.
                return vec![Work::Link(Link::Subscription {
                    topic: topic.clone(),
                    queue: subscription.queue.clone(),
                })];
            }
            Change::CreateQueue(CreateQueue { name, settings }) | Change::SetQueue(SetQueue { name, settings }) => {
                let link = |setting: &Setting| match setting.key {
                    _ if setting.text.is_empty() => None,
                    Setting::DEAD_LETTER => {
                        Some(Link::DeadLetter { queue: name.clone(), dead_letter: setting.text.clone() })
                    }
                    Setting::WEBHOOK => Some(Link::Webhook { queue: name.clone(), url: setting.text.clone() }),
                    _ => None,
                };
                settings.iter().filter_map(link).map(Work::Link).collect()
            }
            Change::PutSchedule(PutSchedule { schedule, .. }) => {
                let is_new = self.metadata.schedules.get(&schedule.name).is_none_or(|old| old.schedule != *schedule);
                let link = Link::Schedule { name: schedule.name.clone(), target: schedule.target.clone() };
                return Vec::from_iter(is_new.then_some(Work::Link(link)));
            }
            Change::AddWatches(add) | Change::PutWatches(PutWatches { add, .. }) => {
                let AddWatches { table, watches } = add;
                let id = self.metadata.table(table).map(|table| table.id).ok();
                let is_new = |watch: &&NewWatch| {
                    let live = id.and_then(|id| self.watches.live(id, &watch.name));
                    !watch.target.is_empty() && live.is_none_or(|live| live.watch.definition != watch.definition)
                };
                let link = |watch: &NewWatch| Link::Watch {
                    table: table.clone(),
                    name: watch.name.clone(),
                    target: watch.target.clone(),
                };
                return watches.iter().filter(is_new).map(link).map(Work::Link).collect();
            }
            _ => Vec::new(),
        };
        works.into_iter().filter(|work| !self.stands(work)).collect()
    }
}
