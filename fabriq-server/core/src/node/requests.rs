//! Takes clients' requests, checks who sent them, and passes each to the part of the node that serves it.

use fabriq_protocol::{
    CATALOG, GroupId, NodeId,
    access::{Keys, Links, Scope},
    codec::Record,
    fault::{Code, Fault},
    frame::Envelope,
    limits::{self, check_size},
    reply::{Counts, Done, Leased, Messages, Recalled, Redriven, Regained, Reply},
    request::{Cursor, Peek, Push, Redrive, Request},
    table::Tables,
};

use super::{
    ClientId, Node, Output,
    lead::{Asker, describe},
};
use crate::{
    catalog::{Command, keys::Serial},
    peer::{Relay, Relayed},
    shard::{
        Run,
        memory::session_of,
        op::{Letter, OpenSession, Return, Revoke},
    },
};

const PEEK_BYTES_MAX: u32 = 1 << 20;
const REDRIVE_RUNS_MAX: usize = 1024;
const FENCES_MAX: usize = 100_000;
/// A read waits in memory. The largest, a scan, has a name, a key and 64 ranges.
const READ_BYTES_MAX: usize = 8 << 10;

/// Where an answer goes. Client zero is the node itself, which wants none.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub node: NodeId,
    pub client: ClientId,
    pub call: u64,
    pub key: Serial,
}

impl Node {
    pub(super) fn answer(&mut self, Caller { node, client, call, .. }: Caller, reply: impl Into<Reply>) {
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
        let key = *self.clients.get(&client).ok_or_else(|| Fault::new(Code::DENIED, "say hello first"))?;
        if let Request::Pop(_) = request {
            self.authorize(key, group, &request)?;
        }
        match request {
            Request::Hello(_) | Request::GetTopology(_) => self.reply(client, call, self.topology()),
            Request::Ping(_) => self.reply(client, call, Done),
            Request::GetStatus(_) => self.reply(client, call, self.status()),
            Request::GetKey(_) => self.reply(client, call, Keys { keys: vec![self.key(key)?.clone()] }),
            Request::Pop(pop) => self.open_waiter((client, call), key, pop)?,
            Request::Credit(credit) => self.credit((client, call), &credit),
            Request::Stop(_) => self.stop_waiter((client, call)),
            request => {
                let caller = Caller { node: self.config.id, client, call, key };
                if relay { self.relay(caller, group, request) } else { self.serve(caller, group, request) }?;
            }
        }
        Ok(())
    }

    /// Has the group's leader serve a request, wherever it is. One that is down would never say why it does not.
    pub(super) fn relay(&mut self, caller: Caller, group: GroupId, request: Request) -> Result<(), Fault> {
        match self.leader_of(group).filter(|&leader| leader != self.config.id && self.is_alive(leader)) {
            Some(leader) => self.send(
                leader,
                Relay { client: caller.client, call: caller.call, key: caller.key, group, request: request.encode() },
            ),
            None => self.serve(caller, group, request)?,
        }
        Ok(())
    }

    pub(super) fn handle_relay(&mut self, node: NodeId, relay: &Relay) {
        let caller = Caller { node, client: relay.client, call: relay.call, key: relay.key };
        let request = Request::decode(&relay.request).map_err(|error| Fault::invalid(error.to_string()));
        if let Err(fault) = request.and_then(|request| self.serve(caller, relay.group, request)) {
            self.answer(caller, fault);
        }
    }

    pub(super) fn handle_relayed(&mut self, relayed: &Relayed) {
        if relayed.client != 0 {
            // The request may have taken effect.
            let unreadable = |error| Fault::interrupted(format!("a leader's reply cannot be read: {error}")).into();
            self.reply(relayed.client, relayed.call, Reply::decode(&relayed.reply).unwrap_or_else(unreadable));
        }
    }

    fn serve(&mut self, caller: Caller, group: GroupId, request: Request) -> Result<(), Fault> {
        let fits = match request {
            Request::Admin(_)
            | Request::List(_)
            | Request::ListTables(_)
            | Request::ListWatches(_)
            | Request::ListKeys(_)
            | Request::ListLinks(_) => group == CATALOG,
            Request::Hold(_) | Request::Resume(_) | Request::ReadBackup(_) if group == CATALOG => true,
            _ => group < self.config.shards,
        };
        if !fits {
            return Err(Fault::invalid(format!("this request cannot go to group {group}")));
        }
        let may_be_held = matches!(request, Request::Resume(_) | Request::ReadBackup(_));
        if !(self.serves(group) || may_be_held && self.leads.contains_key(&group)) {
            return Err(self.why_not_served(group));
        }
        self.authorize(caller.key, group, &request)?;
        let asker = Asker::Call(caller);
        match request {
            Request::Admin(admin) => {
                self.check_load(admin.change.len())?;
                self.propose(group, &Command { author: caller.key, admin }, asker, Vec::new());
            }
            Request::List(_)
            | Request::ListTables(_)
            | Request::ListKeys(_)
            | Request::ListLinks(_)
            | Request::ListWatches(_)
            | Request::GetRow(_)
            | Request::Scan(_)
            | Request::CountRows(_)
            | Request::Count(_)
            | Request::Peek(_) => {
                check_size("the request", request.encode().len(), READ_BYTES_MAX, "bytes")?;
                let round = self.replicas[&group].next_round();
                self.lead(group).reads.add(round, caller, request)?;
            }
            Request::Hold(hold) => self.hold(caller, group, hold.backup),
            Request::Resume(resume) => self.resume(caller, group, resume.backup)?,
            Request::ReadBackup(read) => {
                let page = self.read_backup(group, &read)?;
                self.answer(caller, page);
            }
            Request::Open(_) => {
                self.check_load(0)?;
                self.propose(group, &OpenSession { key: caller.key }, asker, Vec::new());
            }
            Request::Push(push) => {
                self.push(caller, group, Push { session: session_of(caller.key, push.session), ..push })?
            }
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
            Request::Regain(regain) => {
                let granted = self.shards[&group].regain(self.catalog.queue(&regain.queue)?.0, regain.tag);
                let mut leases: Vec<_> = granted.into_iter().map(|granted| granted.into_lease(group)).collect();
                for Leased { messages, .. } in &mut leases {
                    messages.batch = self.read_bodies(group, &messages.spans);
                }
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

    /// Answers the reads for which the group's leader has been confirmed.
    pub(super) fn answer_reads(&mut self, group: GroupId) {
        let round = self.replicas[&group].confirmed_round();
        while let Some((caller, request)) = self.leads.get_mut(&group).and_then(|lead| lead.reads.pop_through(round)) {
            let reply = self.read(caller.key, group, request).unwrap_or_else(Reply::from);
            self.answer(caller, reply);
        }
    }

    fn read(&mut self, key: Serial, group: GroupId, request: Request) -> Result<Reply, Fault> {
        self.authorize(key, group, &request)?;
        let rights = self.rights(key)?;
        let is_shown = |name: &str| rights.allows(Scope::SEE, name);
        Ok(match request {
            Request::List(list) => self.catalog.list(&list, self.clock.cluster(), is_shown).into(),
            Request::ListTables(_) => {
                Tables { tables: self.catalog.tables.all().filter(|table| is_shown(&table.name)).cloned().collect() }
                    .into()
            }
            Request::ListKeys(_) => Keys { keys: self.access_keys().map(|(key, _)| key.clone()).collect() }.into(),
            Request::ListLinks(list) => {
                Links { links: self.catalog.links_of(&list.key), descendants: self.catalog.descendants_of(&list.key) }
                    .into()
            }
            Request::ListWatches(list) => self.catalog.list_watches(&list)?.into(),
            Request::GetRow(get) => self.get_row(group, &get)?.into(),
            Request::Scan(scan) => self.scan_rows(group, scan)?.into(),
            Request::CountRows(count) => {
                let table = self.catalog.table(&count.table)?.id;
                self.shards.get_mut(&group).expect("the node leads it").row_counts(table).into()
            }
            Request::Count(count) => self.count(group, &count.queue)?.into(),
            Request::Peek(peek) => self.peek(group, &peek)?.into(),
            _ => return Err(Fault::invalid("this request is no read")),
        })
    }

    /// Names the missing nodes where that is the reason.
    pub(super) fn why_not_served(&self, group: GroupId) -> Fault {
        let voters = self.copies(group).voters;
        let address =
            |&node: &NodeId| self.catalog.roster.member(node).map_or("unknown", |member| member.address.as_str());
        let missing: Vec<&str> = voters.iter().filter(|&&node| !self.is_alive(node)).map(address).collect();
        let (is_held, group) = (self.leads.get(&group).is_some_and(|lead| lead.hold.is_some()), describe(group));
        Fault::elsewhere(if missing.len() * 2 >= voters.len().max(1) {
            format!(
                "{group} has no majority: {} of its {} nodes cannot be reached ({})",
                missing.len(),
                voters.len(),
                missing.join(", ")
            )
        } else if is_held {
            format!("{group} stands still for a backup")
        } else {
            format!("{group} is changing its leader")
        })
    }

    fn count(&mut self, group: GroupId, name: &str) -> Result<Counts, Fault> {
        let (id, now) = (self.catalog.queue(name)?.0, self.shard_time(group));
        let queues = &mut self.shards.get_mut(&group).expect("the node leads it").queues;
        let oldest_age = queues.oldest_age(id, now);
        Ok(Counts { oldest_age, ..queues.tally(id).map(|tally| tally.counts()).unwrap_or_default() })
    }

    fn ready_runs(&mut self, group: GroupId, name: &str, cursor: (u16, u64), limit: usize) -> Result<Vec<Run>, Fault> {
        let id = self.catalog.queue(name)?.0;
        let queue = self.shards.get_mut(&group).and_then(|shard| shard.queues.inspect(id));
        Ok(queue.map(|queue| queue.ready_runs(cursor.0, cursor.1, limit)).unwrap_or_default())
    }

    fn peek(&mut self, group: GroupId, peek: &Peek) -> Result<Messages, Fault> {
        check_size("the peek", peek.max as usize, limits::PEEK_MAX as usize, "messages")?;
        let (mut spans, mut left, mut bytes) = (Vec::new(), peek.max, 0);
        let id = self.catalog.queue(&peek.queue)?.0;
        let queue = self.shards.get_mut(&group).and_then(|shard| shard.queues.inspect(id));
        for mut run in queue.map(|queue| queue.waiting_runs(peek.max as usize)).unwrap_or_default() {
            if left == 0 || bytes > PEEK_BYTES_MAX {
                break;
            }
            let run = if run.count > left { run.split_front(left) } else { run };
            left -= run.count;
            bytes += run.bytes;
            spans.push(run.into_span(false));
        }
        Ok(Messages { batch: self.read_bodies(group, &spans), spans })
    }

    fn redrive(&mut self, caller: Caller, group: GroupId, redrive: &Redrive) -> Result<(), Fault> {
        let start = Cursor { until: self.shard_time(group), rank: u16::MAX, sequence: 0 };
        let Cursor { until, rank, sequence } = redrive.cursor.unwrap_or(start);
        let runs = self.ready_runs(group, &redrive.queue, (rank, sequence), REDRIVE_RUNS_MAX)?;
        let cursor = runs.last().map(|run| Cursor { until, rank: run.rank, sequence: run.end() });
        let queue = self.catalog.queue(&redrive.queue)?.0;
        let key = self.rights(caller.key)?;
        let letter = |run: &Run| {
            let name = &run.origin.as_ref().filter(|origin| key.allows(Scope::PUSH, &origin.queue))?.queue;
            let origin = self.catalog.plain_queue(name).ok()?.0;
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
