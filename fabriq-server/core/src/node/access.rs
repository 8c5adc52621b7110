//! Who a client is, and whether its key allows a request.

use fabriq_protocol::{
    GroupId,
    access::{KeyEntry, Right, Scope},
    codec::Record,
    fault::{Code, Fault},
    limits::check_size,
    request::{Action, Admin, CLAIM_PREFIX, Change, CreateQueue, Hello, Request, SetQueue, Settle},
    settings::Setting,
    table::{BRIDGE_PREFIX, TARGET_PREFIX},
};
use subtle::ConstantTimeEq;

use super::{Node, Output};
use crate::{
    AccessKey, NODE_KEY,
    catalog::{
        Catalog,
        keys::{Key, NODE_SERIAL, ROOT_SERIAL, Serial},
    },
};

const CHANGE_BYTES_MAX: usize = 64 << 10;

/// What one key may do with the names that a catalog has.
#[derive(Clone, Copy)]
pub(super) struct Rights<'a> {
    key: &'a KeyEntry,
    catalog: &'a Catalog,
}

impl Rights<'_> {
    /// Whoever takes from a table's internal queues, or writes to them, does so for everyone who follows the table. So
    /// those are for its admins alone.
    pub fn check(self, scope: Scope, name: &str) -> Result<(), Fault> {
        if self.key.allows(Scope::ADMIN, name) {
            return Ok(());
        }
        let owner = self.catalog.owner(name);
        let is_internal = owner.is_some() || name.starts_with(BRIDGE_PREFIX);
        let scope = if is_internal && scope != Scope::SEE { Scope::ADMIN } else { scope };
        if owner.is_some_and(|table| self.key.allows(scope, table)) { Ok(()) } else { self.key.check(scope, name) }
    }

    pub fn allows(self, scope: Scope, name: &str) -> bool {
        self.check(scope, name).is_ok()
    }
}

fn revoked() -> Fault {
    Fault::new(Code::DENIED, "the access key has been revoked")
}

impl Node {
    /// Works out the keys that are in no catalog. The root keys depend on which cluster this is.
    pub(super) fn derive_keys(&mut self) {
        let cluster = self.catalog.cluster;
        let derive = |base: &AccessKey| {
            let (serial, name, AccessKey { id, secret }) = match &*base.id {
                NODE_KEY => (NODE_SERIAL, NODE_KEY, base.clone()),
                _ if cluster.has_own_root => (ROOT_SERIAL, "root", base.of_lineage(cluster.lineage)),
                _ => (ROOT_SERIAL, "root", base.clone()),
            };
            let rights = vec![Right { scope: Scope::ADMIN, prefix: String::new() }];
            Key { serial, secret, entry: KeyEntry { id, name: name.to_owned(), rights, created_at: 0 } }
        };
        self.derived_keys = self.config.keys.iter().map(derive).collect();
    }

    /// That of the node's own secret.
    pub fn root_key(&self) -> AccessKey {
        let root = self.derived_keys.iter().find(|key| key.serial == ROOT_SERIAL).expect("a node has a secret");
        AccessKey { id: root.entry.id.clone(), secret: root.secret.clone() }
    }

    /// Tells whether the key with this id may know that a name exists.
    pub fn shows(&self, key: &str) -> impl Fn(&str) -> bool {
        let key = self.all_keys().find(|known| known.entry.id == key);
        move |name| key.is_some_and(|key| Rights { key: &key.entry, catalog: &self.catalog }.allows(Scope::SEE, name))
    }

    pub(super) fn rights(&self, serial: Serial) -> Result<Rights<'_>, Fault> {
        Ok(Rights { key: self.key(serial)?, catalog: &self.catalog })
    }

    fn all_keys(&self) -> impl Iterator<Item = &Key> {
        self.derived_keys.iter().chain(&self.catalog.roster.keys)
    }

    /// The keys that clients may use, each with its secret.
    pub fn access_keys(&self) -> impl Iterator<Item = (&KeyEntry, &str)> {
        self.all_keys().filter(|key| key.serial != NODE_SERIAL).map(|key| (&key.entry, key.secret.as_str()))
    }

    pub(super) fn authenticate(&self, hello: &Hello) -> Result<Serial, Fault> {
        if self.catalog.roster.version == 0 {
            return Err(Fault::elsewhere("the node is still joining its cluster"));
        }
        let fits =
            |key: &&Key| key.entry.id == hello.key && key.secret.as_bytes().ct_eq(hello.secret.as_bytes()).into();
        self.all_keys().find(fits).map(|key| key.serial).ok_or_else(|| {
            Fault::new(Code::DENIED, "the access key is wrong or revoked, or of another cluster; check the URL")
        })
    }

    pub(super) fn key(&self, serial: Serial) -> Result<&KeyEntry, Fault> {
        let roster = &self.catalog.roster;
        match self.derived_keys.iter().find(|key| key.serial == serial).or_else(|| roster.key(serial)) {
            Some(key) => Ok(&key.entry),
            None if serial > roster.last_key => Err(Fault::elsewhere("the leader has not heard of the key yet")),
            None => Err(revoked()),
        }
    }

    /// Ends the pops and the connections of keys that are gone.
    pub(super) fn dismiss_revoked(&mut self) {
        let is_revoked = |(&client, &key)| self.key(key).is_err().then_some(client);
        for client in self.clients.iter().filter_map(is_revoked).collect::<Vec<_>>() {
            self.clients.remove(&client);
            self.waiters.of(client).into_iter().for_each(|id| self.end_waiter(id, revoked()));
            self.drop_waiters_of(client);
            self.reply(client, 0, revoked());
            self.outputs.push_back(Output::Disconnect(client));
        }
    }

    /// Lists are filtered, and outputs and redriven letters are checked one by one, where they are worked out.
    pub(super) fn authorize(&self, serial: Serial, group: GroupId, request: &Request) -> Result<(), Fault> {
        let key = self.rights(serial)?;
        let (scope, name) = match request {
            Request::Push(push) => {
                let name = push.target.strip_prefix(TARGET_PREFIX).or(push.target.strip_prefix(CLAIM_PREFIX));
                (Scope::PUSH, name.unwrap_or(&push.target))
            }
            Request::Recall(recall) => (Scope::PUSH, &*recall.queue),
            Request::Pop(pop) => (Scope::POP, &*pop.queue),
            Request::Peek(peek) => (Scope::POP, &*peek.queue),
            Request::Regain(regain) => (Scope::POP, &*regain.queue),
            Request::GetRow(get) => (Scope::POP, &*get.table),
            Request::Scan(scan) => (Scope::POP, &*scan.table),
            Request::ListWatches(list) => (Scope::POP, &*list.table),
            Request::Count(count) => (Scope::SEE, &*count.queue),
            Request::CountRows(count) => (Scope::SEE, &*count.table),
            Request::Redrive(redrive) => (Scope::ADMIN, &*redrive.queue),
            Request::ListKeys(_)
            | Request::ListLinks(_)
            | Request::Hold(_)
            | Request::Resume(_)
            | Request::ReadBackup(_) => (Scope::ADMIN, ""),
            Request::Settle(settle) => return self.authorize_settle(key, group, settle),
            Request::Admin(admin) => return authorize_change(key, serial, admin),
            // A cancellation names a holder, which only its own client knows. Reclaimed leases have none.
            Request::Cancel(cancel) if cancel.holder == 0 => (Scope::ADMIN, ""),
            Request::Hello(_)
            | Request::Ping(_)
            | Request::GetTopology(_)
            | Request::GetStatus(_)
            | Request::GetKey(_)
            | Request::Credit(_)
            | Request::Stop(_)
            | Request::Open(_)
            | Request::Cancel(_)
            | Request::Fence(_)
            | Request::List(_)
            | Request::ListTables(_) => return Ok(()),
        };
        key.check(scope, name)
    }

    /// Lease numbers can be guessed, so each is held to its queue.
    fn authorize_settle(&self, key: Rights, group: GroupId, settle: &Settle) -> Result<(), Fault> {
        let Some(shard) = self.shards.get(&group).filter(|_| !key.allows(Scope::ADMIN, "")) else { return Ok(()) };
        for settlement in &settle.settlements {
            if settlement.lease > shard.meta.last_lease {
                return Err(Fault::new(Code::FORBIDDEN, "the lease has not been granted"));
            }
            // An ended lease no longer says whose it was.
            if let Action::Reclaim(..) = settlement.action {
                key.check(Scope::ADMIN, "")?;
            }
            if let Some(queue) = shard.leases.queue_of(settlement.lease).and_then(|id| self.catalog.queues.get(&id)) {
                key.check(Scope::POP, &queue.name)?;
            }
        }
        Ok(())
    }
}

/// Every replica will decode the change, so it must also be sound before it enters the log. A link between two names
/// takes a right on both.
fn authorize_change(key: Rights, serial: Serial, admin: &Admin) -> Result<(), Fault> {
    let change = Change::decode(&admin.change).map_err(|error| Fault::invalid(error.to_string()))?;
    if !matches!(change, Change::AddWatches(_)) {
        check_size("the change", admin.change.len(), CHANGE_BYTES_MAX, "bytes")?;
    }
    let manages = |name: &str| key.check(Scope::ADMIN, name);
    match change {
        Change::CreateQueue(CreateQueue { name, settings }) | Change::SetQueue(SetQueue { name, settings }) => {
            let mut notes = settings.iter().filter(|setting| setting.key == Setting::NOTE).filter_map(Setting::as_note);
            if notes.any(|(note, _)| note == Setting::TASKS_NOTE) {
                manages("")?;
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
        Change::Subscribe(subscribe) => manages(&subscribe.topic).and(manages(&subscribe.subscription.queue)),
        Change::Unsubscribe(unsubscribe) => manages(&unsubscribe.queue).or(manages(&unsubscribe.topic)),
        // A table's admins manage its internal names, so making one must bring no other name into their reach.
        Change::CreateTable(create) => {
            manages(&create.name).and_then(|()| key.catalog.names_internal_to(&create.name).try_for_each(manages))
        }
        Change::DeleteTable(delete) => manages(&delete.name),
        Change::AddWatches(add) => {
            let mut targets = add.watches.iter().map(|watch| &watch.target).filter(|target| !target.is_empty());
            manages(&add.table).and(targets.try_for_each(|target| key.check(Scope::PUSH, target)))
        }
        Change::EndWatches(end) => manages(&end.table),
        Change::ForgetWatches(forget) => manages(&forget.table),
        Change::Remove(_) | Change::Shrink(_) | Change::SetCopies(_) | Change::CreateKey(_) | Change::RevokeKey(_) => {
            manages("")
        }
        Change::Join(join) if serial == NODE_SERIAL && join.node != 0 => Ok(()),
        Change::Join(_) | Change::Removed(_) | Change::Place(_) => {
            Err(Fault::new(Code::DENIED, "only the cluster may do that"))
        }
    }
}
