//! Takes clients' requests, checks who sent them, and passes each to the part of the node that serves it.

use fabriq_protocol::{
    CATALOG, GroupId, NodeId,
    codec::Record,
    fault::{Code, Fault},
    frame::Envelope,
    limits::{self, check_size},
    reply::{Counts, Done, Messages, Recalled, Redriven, Regained, Reply},
    request::{Admin, Change, Cursor, Hello, Peek, Redrive, Request},
    table::Tables,
};

use super::{
    ClientId, NODE_KEY, Node, Output,
    lead::{Asker, describe},
};
use crate::{
    peer::{Relay, Relayed},
    shard::{
        Run,
        op::{Letter, OpenSession, Return, Revoke},
    },
    store::decode,
};

const PEEK_BYTES_MAX: u32 = 1 << 20;
const REDRIVE_RUNS_MAX: usize = 1024;
const CHANGE_BYTES_MAX: usize = 64 << 10;
const FENCES_MAX: usize = 100_000;

/// What a connection has proved.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Authority {
    Client,
    Node,
}

/// Where an answer goes. Client zero is the node itself, which wants none.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub node: NodeId,
    pub client: ClientId,
    pub call: u64,
}

impl Node {
    pub(super) fn answer(&mut self, Caller { node, client, call }: Caller, reply: impl Into<Reply>) {
        if node != self.config.id {
            self.send(node, Relayed { client, call, reply: reply.into().encode() });
        } else if client != 0 {
            self.reply(client, call, reply);
        }
    }

    pub(super) fn reply(&mut self, client: ClientId, call: u64, reply: impl Into<Reply>) {
        self.outputs.push_back(Output::Reply { client, call, reply: reply.into() });
    }

    pub(super) fn handle_request(&mut self, client: ClientId, envelope: Envelope, request: Request) {
        if let Err(fault) = self.dispatch(client, envelope, request) {
            self.reply(client, envelope.id, fault);
        }
    }

    fn dispatch(
        &mut self,
        client: ClientId,
        Envelope { id: call, group, relay }: Envelope,
        request: Request,
    ) -> Result<(), Fault> {
        if let Request::Hello(hello) = &request {
            self.clients.insert(client, self.authenticate(hello)?);
        }
        let authority = *self.clients.get(&client).ok_or_else(|| Fault::new(Code::DENIED, "say hello first"))?;
        match request {
            Request::Hello(_) | Request::GetTopology(_) => self.reply(client, call, self.topology()),
            Request::Ping(_) => self.reply(client, call, Done),
            Request::GetStatus(_) => self.reply(client, call, self.status()),
            Request::Pop(pop) => self.open_waiter((client, call), pop)?,
            Request::Credit(credit) => self.credit((client, call), &credit),
            Request::Stop(_) => self.stop_waiter((client, call)),
            request => {
                if let Request::Admin(admin) = &request {
                    check_change(admin, authority)?;
                }
                let caller = Caller { node: self.config.id, client, call };
                if relay { self.relay(caller, group, request) } else { self.serve(caller, group, request) }?;
            }
        }
        Ok(())
    }

    fn authenticate(&self, hello: &Hello) -> Result<Authority, Fault> {
        if self.catalog.roster.version == 0 {
            return Err(Fault::elsewhere("the node is still joining its cluster"));
        }
        let key = self.catalog.roster.keys.iter().find(|key| key.id == hello.key);
        let (secret, authority) = match key {
            _ if hello.key == NODE_KEY => (Some(&self.config.node_secret), Authority::Node),
            key => (key.map(|key| &key.secret), Authority::Client),
        };
        if secret.is_some_and(|secret| subtle::ConstantTimeEq::ct_eq(secret.as_bytes(), hello.secret.as_bytes()).into())
        {
            return Ok(authority);
        }
        Err(Fault::new(Code::DENIED, "the access key or its secret is wrong; check KEY:SECRET in the URL"))
    }

    /// Has the group's leader serve a request, wherever it is.
    pub(super) fn relay(&mut self, caller: Caller, group: GroupId, request: Request) -> Result<(), Fault> {
        match self.leader_of(group).filter(|&leader| leader != self.config.id) {
            Some(leader) => {
                self.send(leader, Relay { client: caller.client, call: caller.call, group, request: request.encode() })
            }
            None => self.serve(caller, group, request)?,
        }
        Ok(())
    }

    pub(super) fn handle_relay(&mut self, node: NodeId, relay: &Relay) {
        let caller = Caller { node, client: relay.client, call: relay.call };
        let request = Request::decode(&relay.request).map_err(|error| Fault::invalid(error.to_string()));
        if let Err(fault) = request.and_then(|request| self.serve(caller, relay.group, request)) {
            self.answer(caller, fault);
        }
    }

    pub(super) fn handle_relayed(&mut self, relayed: &Relayed) {
        self.answer(
            Caller { node: self.config.id, client: relayed.client, call: relayed.call },
            decode::<Reply>(&relayed.reply),
        );
    }

    fn serve(&mut self, caller: Caller, group: GroupId, request: Request) -> Result<(), Fault> {
        let is_for_catalog =
            matches!(request, Request::Admin(_) | Request::List(_) | Request::ListTables(_) | Request::ListWatches(_));
        if if is_for_catalog { group != CATALOG } else { group >= self.config.shards } {
            return Err(Fault::invalid(format!("this request cannot go to group {group}")));
        }
        if !self.serves(group) {
            return Err(self.why_not_served(group));
        }
        let asker = Asker::Call(caller);
        match request {
            Request::Admin(admin) => {
                self.check_load(admin.change.len())?;
                self.propose(group, &admin, asker, Vec::new());
            }
            Request::List(list) => self.answer(caller, self.catalog.list(&list, self.clock.cluster())),
            Request::ListTables(_) => {
                self.answer(caller, Tables { tables: self.catalog.tables.all().cloned().collect() })
            }
            Request::ListWatches(list) => self.answer(caller, self.catalog.list_watches(&list)?),
            Request::GetRow(get) => {
                let rows = self.get_row(group, &get)?;
                self.answer(caller, rows);
            }
            Request::Scan(scan) => {
                let rows = self.scan_rows(group, scan)?;
                self.answer(caller, rows);
            }
            Request::CountRows(count) => {
                let table = self.catalog.table(&count.table)?.id;
                let counts = self.shards.get_mut(&group).expect("the node leads it").row_counts(table);
                self.answer(caller, counts);
            }
            Request::Open(_) => {
                self.check_load(0)?;
                self.propose(group, &OpenSession, asker, Vec::new());
            }
            Request::Push(push) => self.push(caller, group, push)?,
            Request::Settle(settle) => self.settle(caller, group, settle)?,
            Request::Cancel(cancel) => {
                self.check_load(size_of_val(cancel.keep.as_slice()))?;
                self.propose(group, &Revoke { holder: cancel.holder, keep: cancel.keep }, asker, Vec::new())
            }
            Request::Fence(fence) => {
                let fences = &mut self.lead(group).fences;
                if fences.len() >= FENCES_MAX {
                    return Err(Fault::elsewhere("too many changes are waiting for this shard"));
                }
                fences.push((fence.catalog_version, caller));
                self.pass_fences(group);
            }
            Request::Count(count) => {
                let counts = self.count(group, &count.queue)?;
                self.answer(caller, counts);
            }
            Request::Peek(peek) => {
                let messages = self.peek(group, &peek)?;
                self.answer(caller, messages);
            }
            Request::Regain(regain) => {
                let granted = self.shards[&group].regain(self.catalog.queue(&regain.queue)?.0, regain.tag);
                let leases = granted.into_iter().map(|granted| self.read_lease(group, granted)).collect();
                self.answer(caller, Regained { leases });
            }
            Request::Recall(recall) => {
                let queue = self.catalog.queue(&recall.queue)?.0;
                let seen = self.shards.get_mut(&group).and_then(|shard| shard.recall(queue, recall.key, &recall.id));
                self.answer(caller, Recalled { first: seen.map(|seen| (seen.entry, seen.offset)) });
            }
            Request::Redrive(redrive) => self.redrive(caller, group, &redrive)?,
            _ => return Err(Fault::invalid("this request is not for a leader")),
        }
        Ok(())
    }

    /// Names the missing nodes where that is the reason.
    pub(super) fn why_not_served(&self, group: GroupId) -> Fault {
        let voters = self.copies(group).voters;
        let address =
            |&node: &NodeId| self.catalog.roster.member(node).map_or("unknown", |member| member.address.as_str());
        let missing: Vec<&str> = voters.iter().filter(|&&node| !self.is_alive(node)).map(address).collect();
        let group = describe(group);
        Fault::elsewhere(if missing.len() * 2 >= voters.len().max(1) {
            format!(
                "{group} has no majority: {} of its {} nodes cannot be reached ({})",
                missing.len(),
                voters.len(),
                missing.join(", ")
            )
        } else {
            format!("{group} is changing its leader")
        })
    }

    fn count(&mut self, group: GroupId, name: &str) -> Result<Counts, Fault> {
        let (id, now) = (self.catalog.queue(name)?.0, self.shard_time(group));
        let queues = &mut self.shards.get_mut(&group).expect("the node leads it").queues;
        let oldest_age =
            queues.inspect(id).and_then(|queue| Some(now.saturating_sub(queue.oldest()?.ready_at))).unwrap_or(0);
        Ok(Counts { oldest_age, ..queues.tally(id).map(|tally| tally.counts()).unwrap_or_default() })
    }

    fn ready_runs(&mut self, group: GroupId, name: &str, cursor: (u16, u64), limit: usize) -> Result<Vec<Run>, Fault> {
        let id = self.catalog.queue(name)?.0;
        let queue = self.shards.get_mut(&group).and_then(|shard| shard.queues.inspect(id));
        Ok(queue.map(|queue| queue.ready_runs(cursor.0, cursor.1, limit)).unwrap_or_default())
    }

    fn peek(&mut self, group: GroupId, peek: &Peek) -> Result<Messages, Fault> {
        check_size("the peek", peek.max as usize, limits::PEEK_MAX as usize, "messages")?;
        let (mut runs, mut left, mut bytes) = (Vec::new(), peek.max, 0);
        for mut run in self.ready_runs(group, &peek.queue, (u16::MAX, 0), peek.max as usize)? {
            if left == 0 || bytes > PEEK_BYTES_MAX {
                break;
            }
            let run = if run.count > left { run.split_front(left) } else { run };
            left -= run.count;
            bytes += run.bytes;
            runs.push((run, false));
        }
        Ok(self.read_messages(group, runs))
    }

    fn redrive(&mut self, caller: Caller, group: GroupId, redrive: &Redrive) -> Result<(), Fault> {
        let start = Cursor { until: self.shard_time(group), rank: u16::MAX, sequence: 0 };
        let Cursor { until, rank, sequence } = redrive.cursor.unwrap_or(start);
        let runs = self.ready_runs(group, &redrive.queue, (rank, sequence), REDRIVE_RUNS_MAX)?;
        let cursor = runs.last().map(|run| Cursor { until, rank: run.rank, sequence: run.end() });
        let queue = self.catalog.queue(&redrive.queue)?.0;
        let letter = |run: &Run| {
            let origin = self.catalog.plain_queue(&run.origin.as_ref()?.queue).ok()?.0;
            (run.ready_at <= until && origin != queue).then_some(Letter { rank: run.rank, end: run.end(), origin })
        };
        let letters: Vec<Letter> = runs.iter().filter_map(letter).collect();
        if letters.is_empty() {
            self.answer(caller, Redriven { moved: 0, cursor });
        } else {
            self.propose(group, &Return { queue, until, letters }, Asker::Redrive(caller, cursor), Vec::new());
        }
        Ok(())
    }
}

/// Every replica will decode the change, so it must be sound before it enters the log.
fn check_change(admin: &Admin, authority: Authority) -> Result<(), Fault> {
    match Change::decode(&admin.change).map_err(|error| Fault::invalid(error.to_string()))? {
        Change::AddWatches(_) => Ok(()),
        _ if admin.change.len() > CHANGE_BYTES_MAX => {
            check_size("the change", admin.change.len(), CHANGE_BYTES_MAX, "bytes")
        }
        Change::Join(join) if authority == Authority::Node && join.node != 0 => Ok(()),
        Change::Join(_) | Change::Removed(_) | Change::Place(_) => {
            Err(Fault::new(Code::DENIED, "only the cluster may do that"))
        }
        _ => Ok(()),
    }
}
