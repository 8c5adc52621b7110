//! Who a client is, and whether its key allows a request.

use fabriq_protocol::{
    GroupId,
    access::{KeyEntry, Right, Scope},
    codec::Record,
    fault::{Code, Fault},
    limits::check_size,
    request::{Action, Admin, CLAIM_PREFIX, Change, CreateQueue, Hello, Request, SetQueue, Settle},
    settings::Setting,
    table::TARGET_PREFIX,
};
use subtle::ConstantTimeEq;

use super::{Node, Output};
use crate::catalog::keys::{Key, NODE_SERIAL, ROOT_SERIAL, Serial};

/// The id of the access key with which a node asks to join.
pub const NODE_KEY: &str = "node";

const CHANGE_BYTES_MAX: usize = 64 << 10;

/// A key that derives from the cluster's secret, and may do everything.
#[derive(Debug, Clone)]
pub struct AccessKey {
    pub id: String,
    pub secret: String,
}

impl From<AccessKey> for Key {
    fn from(AccessKey { id, secret }: AccessKey) -> Self {
        let (serial, name) = if id == NODE_KEY { (NODE_SERIAL, NODE_KEY) } else { (ROOT_SERIAL, "root") };
        let rights = vec![Right { scope: Scope::ADMIN, prefix: String::new() }];
        Self { serial, secret, entry: KeyEntry { id, name: name.to_owned(), rights, created_at: 0 } }
    }
}

fn revoked() -> Fault {
    Fault::new(Code::DENIED, "the access key has been revoked")
}

impl Node {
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
        self.all_keys()
            .find(fits)
            .map(|key| key.serial)
            .ok_or_else(|| Fault::new(Code::DENIED, "the access key is wrong or revoked; check KEY:SECRET in the URL"))
    }

    pub(super) fn key(&self, serial: Serial) -> Result<&KeyEntry, Fault> {
        let roster = &self.catalog.roster;
        let created = || Some(&roster.keys[roster.keys.binary_search_by_key(&serial, |key| key.serial).ok()?]);
        match self.derived_keys.iter().find(|key| key.serial == serial).or_else(created) {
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
        let key = self.key(serial)?;
        let (scope, name) = match request {
            Request::Push(push) => {
                let name = push.target.strip_prefix(TARGET_PREFIX).or(push.target.strip_prefix(CLAIM_PREFIX));
                (Scope::PUSH, name.unwrap_or(&push.target))
            }
            Request::Recall(recall) => (Scope::PUSH, &*recall.queue),
            Request::Pop(pop) => (self.scope_to_take(&pop.queue), &*pop.queue),
            Request::Peek(peek) => (Scope::POP, &*peek.queue),
            Request::Regain(regain) => (self.scope_to_take(&regain.queue), &*regain.queue),
            Request::GetRow(get) => (Scope::POP, &*get.table),
            Request::Scan(scan) => (Scope::POP, &*scan.table),
            Request::ListWatches(list) => (Scope::POP, &*list.table),
            Request::Count(count) => (Scope::SEE, &*count.queue),
            Request::CountRows(count) => (Scope::SEE, &*count.table),
            Request::Redrive(redrive) => (Scope::ADMIN, &*redrive.queue),
            Request::ListKeys(_) | Request::Hold(_) | Request::Resume(_) | Request::ReadBackup(_) => (Scope::ADMIN, ""),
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

    /// Whoever takes a table's changes takes them from every watch, which is more than a reader of the table may do.
    fn scope_to_take(&self, queue: &str) -> Scope {
        let holds_changes = self.catalog.queue(queue).is_ok_and(|(id, _)| self.catalog.tables.get(id).is_some());
        if holds_changes { Scope::ADMIN } else { Scope::POP }
    }

    /// Lease numbers can be guessed, so each is held to its queue.
    fn authorize_settle(&self, key: &KeyEntry, group: GroupId, settle: &Settle) -> Result<(), Fault> {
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
                key.check(self.scope_to_take(&queue.name), &queue.name)?;
            }
        }
        Ok(())
    }
}

/// Every replica will decode the change, so it must also be sound before it enters the log. A link between two names
/// takes a right on both.
fn authorize_change(key: &KeyEntry, serial: Serial, admin: &Admin) -> Result<(), Fault> {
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
        Change::CreateTopic(create) => manages(&create.name),
        Change::DeleteTopic(delete) => manages(&delete.name),
        Change::Subscribe(subscribe) => manages(&subscribe.topic).and(manages(&subscribe.subscription.queue)),
        Change::Unsubscribe(unsubscribe) => manages(&unsubscribe.queue).or(manages(&unsubscribe.topic)),
        Change::CreateTable(create) => manages(&create.name),
        Change::DeleteTable(delete) => manages(&delete.name),
        Change::AddWatches(add) => {
            let mut targets = add.watches.iter().map(|watch| &watch.target).filter(|target| !target.is_empty());
            manages(&add.table).and(targets.try_for_each(|target| key.check(Scope::PUSH, target)))
        }
        Change::EndWatches(end) => manages(&end.table),
        Change::ForgetWatches(forget) => manages(&forget.table),
        Change::Remove(_) | Change::CreateKey(_) | Change::RevokeKey(_) => manages(""),
        Change::Join(join) if serial == NODE_SERIAL && join.node != 0 => Ok(()),
        Change::Join(_) | Change::Removed(_) | Change::Place(_) => {
            Err(Fault::new(Code::DENIED, "only the cluster may do that"))
        }
    }
}
