//! Applies an entry of the catalog's log.

use bytes::Bytes;
use fabriq_protocol::{
    archived,
    codec::Record,
    fault::{Code, Fault},
    records,
    reply::{Changed, Reply},
    request::{Admin, Change, DeleteDeadLetterQueue, DeleteQueue, DeleteTopic, PurgeQueue},
    settings::Settings,
};

use super::machine::Catalog;
use crate::{
    metadata::{ROOT_SERIAL, Serial},
    stamp::Stamp,
    store::decode,
};

/// How many changes a retry may lag behind and still be recognised.
const TOKENS_MAX: usize = 4096;

records! { 155 => Command }

archived! {
    /// An entry of the catalog's log.
    pub struct Command {
        pub author: Serial,
        pub admin: Admin,
    }
}

impl Catalog {
    /// Applies the entry at `index`. One of format 1 is a bare [`Admin`], and must do just what it did then.
    pub fn apply(&mut self, index: u64, entry: &Bytes) -> Reply {
        let (stamp, record) = Stamp::strip(entry);
        let (author, admin) = match Command::decode(&record) {
            Ok(Command { author, admin }) => (Some(author), admin),
            Err(_) => (None, decode::<Admin>(&record)),
        };
        self.metadata.row.now = self.metadata.row.now.max(stamp.time);
        let earlier = self.metadata.row.tokens.iter().rfind(|(token, _)| *token == admin.token);
        let refusal = earlier.map(|(_, refusal)| refusal.clone()).unwrap_or_else(|| {
            let before = std::mem::replace(&mut self.metadata.row.version, index);
            let change = decode(&admin.change);
            let refusal = match author {
                Some(author) => self.command(author, change).err(),
                None => self.change(change, Settings::default()).err(),
            };
            if refusal.is_some() {
                self.metadata.row.version = before;
            }
            if self.metadata.row.tokens.len() == TOKENS_MAX {
                self.metadata.row.tokens.drain(..TOKENS_MAX / 4);
            }
            self.metadata.row.tokens.push((admin.token, refusal.clone()));
            refusal
        });
        refusal.map_or(Changed { catalog_version: self.metadata.version() }.into(), Reply::from)
    }

    fn command(&mut self, author: Serial, change: Change) -> Result<(), Fault> {
        let audit = self.metadata.rights(author).ok().zip(destruction(&change));
        let audit = audit.map(|(rights, deed)| format!("{} {deed}", rights.describe()));
        // Its revocation may have entered the log just ahead, and what it made now would outlive that unseen.
        let author = match self.metadata.key(author) {
            _ if author <= ROOT_SERIAL => None,
            Some(key) => Some(key.entry.id.clone()),
            None => return Err(Fault::new(Code::DENIED, "the access key has been revoked")),
        };
        match &change {
            Change::DeleteQueue(DeleteQueue { name })
            | Change::DeleteDeadLetterQueue(DeleteDeadLetterQueue { name })
            | Change::DeleteTopic(DeleteTopic { name }) => {
                self.check_unwatched(name)?;
                self.schedules.check_unused(name)?;
            }
            Change::Remove(remove) => self.check_copies(remove.node)?,
            _ => {}
        }
        let works = self.works(&change);
        self.change(change, Settings::of_new_queue())?;
        self.audit.extend(audit);
        works.into_iter().for_each(|work| self.authors.record(author.as_deref(), work));
        if let Some(fallen) = self.authors.fallen(|work| self.stands(work)) {
            self.authors.forget(fallen);
        }
        Ok(())
    }

    /// A refused change changes nothing.
    fn change(&mut self, change: Change, new_queue: Settings) -> Result<(), Fault> {
        match change {
            Change::CreateQueue(create) => self.create_queue(create, &new_queue),
            Change::SetQueue(set) => self.set_queue(set),
            Change::PurgeQueue(purge) => self.purge_queue(&purge.name),
            Change::DeleteQueue(delete) => {
                self.check_takes_no_letters(&delete.name).and_then(|()| self.delete_queue(&delete.name))
            }
            Change::DeleteDeadLetterQueue(delete) => self.delete_queue(&delete.name),
            Change::CreateTopic(create) => self.create_topic(create.name),
            Change::DeleteTopic(delete) => self.delete_topic(&delete.name),
            Change::PutTopic(put) => self.retain_topic(put, None),
            Change::HoldOutputs(hold) => self.hold_outputs(&hold.topic),
            Change::Repartition(change) => self.retain_topic(change.put, Some(change.fenced)),
            Change::EndHolds(end) => {
                self.metadata.cluster.holds.retain(|hold| hold.at >= end.before);
                Ok(())
            }
            Change::Subscribe(subscribe) => self.subscribe(subscribe, None),
            Change::SubscribeFrom(replay) => self.subscribe(replay.subscribe, Some(replay.from)),
            Change::Unsubscribe(unsubscribe) => self.unsubscribe(&unsubscribe),
            Change::PutSchedule(put) => self.schedules.put(put, &mut self.metadata),
            Change::DeleteSchedule(delete) => self.schedules.delete(&delete.name, &mut self.metadata),
            Change::CreateTable(create) => self.create_table(create),
            Change::DeleteTable(delete) => self.delete_table(&delete.name),
            Change::AddWatches(add) => self.add_watches(add, false),
            Change::PutWatches(put) => self.put_watches(put),
            Change::EndWatches(end) => self.end_watches(end),
            Change::EndUnlessShared(end) => self.end_unless_shared(end),
            Change::ForgetWatches(forget) => self.forget_watches(&forget),
            Change::CreateKey(create) => self.metadata.row.create_key(create),
            Change::RevokeKey(revoke) => self.revoke_key(&revoke.id),
            Change::Join(join) => self.metadata.row.join(join),
            Change::Remove(remove) => self.metadata.row.remove(remove.node),
            Change::SetCopies(set) => self.set_copies(set.copies),
            Change::Shrink(shrink) => self.shrink(shrink.node),
            Change::Removed(removed) => self.metadata.row.retire(removed.node),
            Change::Place(place) => self.metadata.row.place(place),
        }
    }
}

/// What a change does to messages, if it deletes any.
fn destruction(change: &Change) -> Option<String> {
    match change {
        Change::PurgeQueue(PurgeQueue { name }) => Some(format!("purged `{name}`")),
        Change::DeleteQueue(DeleteQueue { name }) | Change::DeleteDeadLetterQueue(DeleteDeadLetterQueue { name }) => {
            Some(format!("deleted the queue `{name}`"))
        }
        Change::DeleteTopic(DeleteTopic { name }) => Some(format!("deleted the topic `{name}`")),
        _ => None,
    }
}
