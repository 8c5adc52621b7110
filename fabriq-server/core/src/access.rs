//! Who a client is, and whether its key allows a request.

use fabriq_protocol::{
    access::{KeyEntry, Scope},
    codec::Record,
    fault::{Code, Fault},
    limits::check_size,
    request::{Admin, Change, CreateQueue, DEDUP_PREFIX, Hello, Request, SetQueue},
    settings::Setting,
    table::{BRIDGE_PREFIX, TARGET_PREFIX},
    topic::{Layout, Repartition, SubscribeFrom},
};
use subtle::ConstantTimeEq;

use crate::{
    metadata::{Key, Metadata, NODE_SERIAL, Serial},
    schedule,
};

const CHANGE_BYTES_MAX: usize = 64 << 10;

pub(crate) fn revoked() -> Fault {
    Fault::new(Code::DENIED, "the access key has been revoked")
}

impl Metadata {
    pub(crate) fn authenticate(&self, hello: &Hello) -> Result<Serial, Fault> {
        if self.version() == 0 {
            return Err(Fault::elsewhere("the node is still joining its cluster"));
        }
        let fits =
            |key: &&Key| key.entry.id == hello.key && key.secret.as_bytes().ct_eq(hello.secret.as_bytes()).into();
        self.all_keys().find(fits).map(|key| key.serial).ok_or_else(|| {
            Fault::new(Code::DENIED, "the access key is wrong or revoked, or of another cluster; check the URL")
        })
    }

    pub(crate) fn rights(&self, serial: Serial) -> Result<Rights<'_>, Fault> {
        match self.key(serial) {
            Some(key) => Ok(Rights { key, metadata: self }),
            None if serial > self.row.last_key => Err(Fault::elsewhere("the leader has not heard of the key yet")),
            None => Err(revoked()),
        }
    }

    /// Tells whether the key with this id may know that a name exists.
    pub fn shows(&self, key: &str) -> impl Fn(&str) -> bool {
        let rights = self.all_keys().find(|known| known.entry.id == key).map(|key| Rights { key, metadata: self });
        move |name| rights.is_some_and(|rights| rights.allows(Scope::SEE, name))
    }
}

/// What one key may do with the names that a catalog has.
#[derive(Clone, Copy)]
pub(crate) struct Rights<'a> {
    key: &'a Key,
    metadata: &'a Metadata,
}

impl<'a> Rights<'a> {
    /// As the audit log names it.
    pub fn describe(&self) -> String {
        format!("the key {:?} ({})", self.entry().name, self.entry().id)
    }

    pub fn entry(self) -> &'a KeyEntry {
        &self.key.entry
    }

    /// Whoever takes from a table's internal queues, or writes to them, does so for everyone who follows the table. So
    /// those are for its admins alone.
    pub fn check(self, scope: Scope, name: &str) -> Result<(), Fault> {
        let key = self.entry();
        if key.allows(Scope::ADMIN, name) {
            return Ok(());
        }
        let owner = self.metadata.owner(name);
        let is_internal = owner.is_some() || name.starts_with(BRIDGE_PREFIX);
        let scope = if is_internal && scope != Scope::SEE { Scope::ADMIN } else { scope };
        if owner.is_some_and(|table| key.allows(scope, table)) { Ok(()) } else { key.check(scope, name) }
    }

    pub fn allows(self, scope: Scope, name: &str) -> bool {
        self.check(scope, name).is_ok()
    }

    /// Lists are filtered where they are made. Settlements, outputs, groups and redriven letters are checked one by one, where
    /// they are worked out.
    pub fn authorize(self, request: &Request) -> Result<(), Fault> {
        let (scope, name) = match request {
            Request::Push(push) => {
                let name = push.target.strip_prefix(TARGET_PREFIX).or(push.target.strip_prefix(DEDUP_PREFIX));
                let topic = || Layout::of_target(&push.target).map(|(name, ..)| name);
                (Scope::PUSH, name.or_else(topic).unwrap_or(&push.target))
            }
            Request::FindOriginal(find) => (Scope::PUSH, &*find.queue),
            Request::Pop(pop) => (Scope::POP, &*pop.queue),
            Request::Peek(peek) => (Scope::POP, &*peek.queue),
            Request::FindLeases(find) => (Scope::POP, &*find.queue),
            Request::GetRow(get) => (Scope::POP, &*get.table),
            Request::Scan(scan) => (Scope::POP, &*scan.table),
            Request::ListWatches(list) => (Scope::POP, &*list.table),
            Request::Count(count) => (Scope::SEE, &*count.queue),
            Request::GetBacklog(get) => (Scope::SEE, &*get.table),
            Request::CountRows(count) => (Scope::SEE, &*count.table),
            Request::Find(find) => (Scope::POP, &*find.queue),
            Request::Amend(amend) => (Scope::ADMIN, &*amend.queue),
            Request::FindWatches(find) => (Scope::POP, &*find.table),
            Request::ScanOutwards(scan) => (Scope::POP, &*scan.table),
            Request::ReadHistory(read) => (Scope::POP, &*read.table),
            Request::FetchRecords(fetch) => (Scope::POP, &*fetch.partition.name),
            Request::Seek(seek) => (Scope::SEE, &*seek.partition.name),
            Request::Append(append) => (Scope::PUSH, &*append.partition.name),
            Request::DeleteRecords(delete) => (Scope::ADMIN, &*delete.partition.name),
            Request::Attend(attend) => (Scope::POP, &*attend.topic),
            Request::Commit(commit) => {
                return commit.offsets.iter().try_for_each(|one| self.check(Scope::POP, &one.topic));
            }
            Request::PutGroupMetadata(_) => (Scope::ADMIN, ""),
            Request::ListKeys(_)
            | Request::ListLinks(_)
            | Request::Hold(_)
            | Request::Resume(_)
            | Request::ReadBackup(_) => (Scope::ADMIN, ""),
            Request::Admin(admin) => return authorize_change(self, admin),
            // A cancellation names a holder, which only its own client knows. A message that is leased again has none.
            Request::Cancel(cancel) if cancel.holder == 0 => (Scope::ADMIN, ""),
            Request::Hello(_)
            | Request::Ping(_)
            | Request::GetTopology(_)
            | Request::GetStatus(_)
            | Request::GetKey(_)
            | Request::Credit(_)
            | Request::Stop(_)
            | Request::Receiving(_)
            | Request::Settle(_)
            | Request::Open(_)
            | Request::Cancel(_)
            | Request::Fence(_)
            | Request::List(_)
            | Request::ListSchedules(_)
            | Request::ListGroups(_)
            | Request::DeleteGroup(_)
            | Request::ListTables(_) => return Ok(()),
        };
        self.check(scope, name)
    }
}

/// Every replica will decode the change, so it must also be sound before it enters the log. A link between two names
/// takes a right on both.
fn authorize_change(key: Rights, admin: &Admin) -> Result<(), Fault> {
    let change = Change::decode(&admin.change).map_err(|error| Fault::invalid(error.to_string()))?;
    if !matches!(change, Change::AddWatches(_) | Change::PutWatches(_)) {
        check_size("the change", admin.change.len(), CHANGE_BYTES_MAX, "bytes")?;
    }
    let manages = |name: &str| key.check(Scope::ADMIN, name);
    let manages_schedule =
        |name: &str| key.metadata.schedules.get(name).map_or(Ok(()), |old| manages(&old.schedule.target));
    match change {
        Change::CreateQueue(CreateQueue { name, settings }) | Change::SetQueue(SetQueue { name, settings }) => {
            let mut notes = settings.iter().filter(|setting| setting.key == Setting::NOTE).filter_map(Setting::as_note);
            if notes.any(|(note, _)| key.metadata.guarded_notes.iter().any(|guarded| guarded == note)) {
                manages("")?;
            }
            // What an operator has stopped allowing is not called, and may stay while other settings change.
            let has_url = |url: &str| url.is_empty() || key.metadata.webhook(&name).is_some_and(|old| old.url == url);
            for webhook in settings.iter().filter(|setting| setting.key == Setting::WEBHOOK) {
                manages(&name)?;
                if !has_url(&webhook.text) {
                    crate::webhook::check_url(&webhook.text, &key.metadata.webhook_hosts)?;
                }
            }
            let mut linked =
                settings.iter().filter(|setting| setting.key == Setting::DEAD_LETTER && !setting.text.is_empty());
            manages(&name).and(linked.try_for_each(|setting| manages(&setting.text)))
        }
        Change::PurgeQueue(purge) => manages(&purge.name),
        Change::DeleteQueue(delete) => manages(&delete.name),
        Change::DeleteDeadLetterQueue(delete) => manages(&delete.name),
        Change::CreateTopic(create) => manages(&create.name),
        Change::DeleteTopic(delete) => manages(&delete.name),
        Change::PutTopic(put) | Change::Repartition(Repartition { put, .. }) => manages(&put.name),
        Change::HoldOutputs(hold) => manages(&hold.topic),
        Change::Subscribe(subscribe) | Change::SubscribeFrom(SubscribeFrom { subscribe, .. }) => {
            manages(&subscribe.topic).and(manages(&subscribe.subscription.queue))
        }
        Change::Unsubscribe(unsubscribe) => manages(&unsubscribe.queue).or(manages(&unsubscribe.topic)),
        // A table's admins manage its internal names, so making one must bring no other name into their reach.
        Change::CreateTable(create) => {
            manages(&create.name).and_then(|()| key.metadata.names_internal_to(&create.name).try_for_each(manages))
        }
        Change::PutSchedule(put) => {
            manages(&put.schedule.target)?;
            manages_schedule(&put.schedule.name)?;
            schedule::check(&put.schedule, key.metadata.row.now)
        }
        Change::DeleteSchedule(delete) => manages_schedule(&delete.name),
        Change::DeleteTable(delete) => manages(&delete.name),
        Change::AddWatches(add) | Change::PutWatches(fabriq_protocol::table::PutWatches { add, .. }) => {
            let mut targets = add.watches.iter().map(|watch| &watch.target).filter(|target| !target.is_empty());
            manages(&add.table).and(targets.try_for_each(|target| key.check(Scope::PUSH, target)))
        }
        Change::EndWatches(end) => manages(&end.table),
        Change::EndUnlessShared(end) => manages(&end.table),
        Change::ForgetWatches(forget) => manages(&forget.table),
        Change::Remove(_) | Change::Shrink(_) | Change::SetCopies(_) | Change::CreateKey(_) | Change::RevokeKey(_) => {
            manages("")
        }
        Change::Join(join) if key.key.serial == NODE_SERIAL && join.node != 0 => Ok(()),
        Change::Join(_) | Change::Removed(_) | Change::Place(_) | Change::EndHolds(_) => {
            Err(Fault::new(Code::DENIED, "only the cluster may do that"))
        }
    }
}
