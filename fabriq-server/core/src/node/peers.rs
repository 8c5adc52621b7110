//! Frames to and from other nodes, and what their reports say about who leads what.

use std::collections::{BTreeMap, BTreeSet};

use fabriq_protocol::{
    CATALOG, GroupId, MILLISECOND, Micros, NodeId, SECOND,
    reply::{Copies, DiskLevel, Health, Leader, Member, Status, Topology},
};

use super::{Node, Output};
use crate::{
    QueueId,
    peer::{Frame, FrameHead, Lane, Led, Missed, PeerMessage, Report, Retired, Usage},
};

const REPORT_TICKS: u64 = 10;
/// A node that holds no shard has little to say.
const QUIET_REPORT_TICKS: u64 = 50;
const REPORT_LIFE: Micros = 2500 * MILLISECOND;
const SILENCE_MAX: Micros = 3 * SECOND / 2;
/// A turn with more than this for one peer is cut into several frames.
const FRAME_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Peer {
    /// The boot and number of its last data frame.
    received: (u64, u64),
    sent: u64,
    heard_at: Option<Micros>,
    report: Option<(Report, Micros)>,
}

#[derive(Default)]
pub(super) struct Peers {
    peers: BTreeMap<NodeId, Peer>,
    outgoing: BTreeMap<(NodeId, Lane), Vec<PeerMessage>>,
    /// The latest claim on each group, and whether its leader still makes it.
    claims: BTreeMap<GroupId, (NodeId, Led, bool)>,
    /// The nodes that lead a shard.
    pub shard_leaders: Vec<NodeId>,
    /// As last told to the driver.
    pub members: Vec<Member>,
    pub health: BTreeMap<NodeId, Health>,
    pub report_due: bool,
    /// See [`Report::unaffordable`].
    pub unaffordable: BTreeSet<GroupId>,
    last_report: Report,
    /// The queues that have a limit, and the catalog version that said so.
    limited: (u64, Vec<QueueId>),
}

impl Peers {
    pub fn enqueue(&mut self, to: NodeId, lane: Lane, message: PeerMessage) {
        self.outgoing.entry((to, lane)).or_default().push(message);
    }

    /// A peer's report, while it is fresh.
    pub fn report(&self, node: NodeId) -> Option<&Report> {
        self.peers.get(&node)?.report.as_ref().map(|(report, _)| report)
    }

    /// Each peer's share of a queue that has a limit.
    pub fn usage(&self, queue: QueueId) -> impl Iterator<Item = Usage> {
        self.peers.values().filter_map(move |peer| {
            let usage = &peer.report.as_ref()?.0.usage;
            Some(usage[usage.binary_search_by_key(&queue, |usage| usage.queue).ok()?])
        })
    }

    pub fn heard_since(&self, node: NodeId, since: Micros) -> bool {
        self.peers.get(&node).and_then(|peer| peer.heard_at).is_some_and(|heard_at| heard_at >= since)
    }

    /// Replaces a node's claims, and returns whether a leader changed.
    fn claim(&mut self, node: NodeId, groups: &[Led]) -> bool {
        let mut changed = false;
        for (group, (_, _, stands)) in
            self.claims.iter_mut().filter(|(_, (leader, _, stands))| *leader == node && *stands)
        {
            *stands = groups.iter().any(|led| led.group == *group);
            changed |= !*stands;
        }
        for led in groups {
            let known = self.claims.get(&led.group);
            if known.is_none_or(|(_, known, _)| known.term <= led.term) {
                changed |= known.is_none_or(|(leader, _, stands)| *leader != node || !stands);
                self.claims.insert(led.group, (node, led.clone(), true));
            }
        }
        if changed {
            let standing = self.claims.range(..CATALOG).filter(|(_, (_, _, stands))| *stands);
            self.shard_leaders = standing.map(|(_, (node, ..))| *node).collect();
            self.shard_leaders.sort_unstable();
            self.shard_leaders.dedup();
        }
        changed
    }
}

impl Node {
    pub(super) fn send(&mut self, to: NodeId, message: impl Into<PeerMessage>) {
        if to == self.config.id {
            self.loopback.push_back(message.into());
        } else {
            self.peers.enqueue(to, Lane::Data, message.into());
        }
    }

    pub(super) fn flush_frames(&mut self) {
        for ((to, lane), messages) in std::mem::take(&mut self.peers.outgoing) {
            let mut messages = messages.into_iter().peekable();
            while messages.peek().is_some() {
                let mut bytes = 0;
                let fits = |message: &PeerMessage| {
                    let had_room = bytes < FRAME_BYTES;
                    bytes += bulk_bytes(message);
                    had_room
                };
                let messages = take_while(&mut messages, fits);
                let sent = &mut self.peers.peers.entry(to).or_default().sent;
                *sent += u64::from(lane == Lane::Data);
                let number = if lane == Lane::Data { *sent } else { 0 };
                let head = FrameHead { boot: self.config.boot, number, wall: self.clock.now.wall };
                self.outputs.push_back(Output::Frame { to, lane, frame: Frame { head, messages } });
            }
        }
    }

    pub(super) fn handle_frame(&mut self, from: NodeId, Frame { head, messages }: Frame) {
        if self.catalog.roster.retired.contains(&from) {
            return self.peers.enqueue(from, Lane::Control, Retired.into());
        }
        self.clock.observe(from, head.wall);
        let now = self.now();
        let peer = self.peers.peers.entry(from).or_default();
        peer.heard_at = Some(now);
        // Raft copes with any order. Everything else counts on frames that are in order, or known to be missing.
        let is_fresh = head.number > 0 && (head.boot, head.number) > peer.received;
        if is_fresh {
            let (boot, number) = std::mem::replace(&mut peer.received, (head.boot, head.number));
            let has_restarted = boot != head.boot && boot != 0;
            let has_gap = head.number != if boot == head.boot { number + 1 } else { 1 };
            if has_gap {
                self.send(from, Missed);
            }
            if has_gap || has_restarted {
                self.lost_touch(from);
            }
        }
        for message in messages {
            if is_fresh || matches!(message, PeerMessage::RaftMessage(_) | PeerMessage::Retired(_)) {
                self.handle_message(from, message);
            }
        }
    }

    pub(super) fn handle_message(&mut self, from: NodeId, message: PeerMessage) {
        match message {
            PeerMessage::RaftMessage(message) => self.handle_raft(from, message),
            PeerMessage::Report(report) => self.handle_report(from, report),
            PeerMessage::Missed(_) => self.lost_touch(from),
            PeerMessage::Retired(_) => self.outputs.push_back(Output::Removed),
            PeerMessage::Stray(stray) => self.handle_stray(from, stray.group),
            PeerMessage::Evict(evict) => self.handle_evict(&evict),
            PeerMessage::Chunk(chunk) => self.handle_chunk(from, chunk),
            PeerMessage::ChunkTaken(taken) => self.handle_chunk_taken(&taken),
            PeerMessage::Relay(relay) => self.handle_relay(from, &relay),
            PeerMessage::Relayed(relayed) => self.handle_relayed(&relayed),
            PeerMessage::Deliver(deliver) => self.handle_deliver(from, &deliver),
            PeerMessage::Delivered(delivered) => self.handle_delivered(delivered),
            PeerMessage::Abandon(abandon) => self.handle_abandon(&abandon),
            PeerMessage::Fetch(fetch) => self.handle_fetch(from, &fetch),
            PeerMessage::Fetched(fetched) => self.handle_fetched(fetched),
            PeerMessage::FetchDone(done) => self.handle_fetch_done(done),
            PeerMessage::Watch(watch) => self.handle_watch(from, watch),
            PeerMessage::Watched(watched) => self.handle_watched(&watched),
            PeerMessage::Wake(wake) => self.handle_wake(from, &wake),
            PeerMessage::Holding(holding) => self.handle_holding(holding),
            PeerMessage::Lookup(lookup) => self.handle_lookup(from, lookup.queue),
            PeerMessage::Holders(list) => self.learn_holders(list.queue, &list.holders),
        }
    }

    /// Frames between this node and that one were lost, and with them perhaps a wake-up, a lease or a list's line.
    fn lost_touch(&mut self, node: NodeId) {
        self.forget_source(node);
        self.lists.republish();
        self.peers.report_due = true;
    }

    fn handle_report(&mut self, from: NodeId, report: Report) {
        let changed = self.peers.claim(from, &report.groups);
        self.peers.peers.entry(from).or_default().report = Some((report, self.now()));
        if changed {
            self.leaders_changed();
        }
    }

    fn leaders_changed(&mut self) {
        self.lists.republish();
        self.review_sources();
    }

    pub(super) fn tick_peers(&mut self) {
        let now = self.now();
        self.peers.peers.retain(|node, _| !self.catalog.roster.retired.contains(node));
        for peer in self.peers.peers.values_mut() {
            peer.report.take_if(|(_, at)| now > *at + REPORT_LIFE);
        }
        let is_silent = |node: &NodeId| *node != self.config.id && self.peers.report(*node).is_none();
        let standing = self.peers.claims.values().filter(|(_, _, stands)| *stands);
        for node in standing.map(|(node, ..)| *node).filter(is_silent).collect::<Vec<_>>() {
            if self.peers.claim(node, &[]) {
                self.leaders_changed();
            }
        }
        if self.peers.limited.0 != self.catalog.roster.version {
            let limited =
                self.catalog.queues.iter().filter(|(_, info)| info.settings.max_messages | info.settings.max_bytes > 0);
            self.peers.limited = (self.catalog.roster.version, limited.map(|(&queue, _)| queue).collect());
        }
        let period = if self.shards.is_empty() && self.leads.is_empty() { QUIET_REPORT_TICKS } else { REPORT_TICKS };
        let has_caught_up = |led: &Led| led.behind.iter().any(|&node| !self.is_behind(led.group, node));
        let is_due = self.ticks % period == 1
            || self.limited_usage() != self.peers.last_report.usage
            || self.peers.last_report.groups.iter().any(has_caught_up);
        self.peers.report_due |= is_due;
    }

    /// On a group's leader, whether a member gets none of what is appended.
    pub(super) fn is_behind(&self, group: GroupId, node: NodeId) -> bool {
        self.replicas.get(&group).is_some_and(|replica| replica.needs_snapshot(node))
            || self.peers.report(node).is_some_and(|report| report.unaffordable.contains(&group))
    }

    fn limited_usage(&self) -> Vec<Usage> {
        self.peers.limited.1.iter().map(|&queue| self.local_usage(queue)).filter(|usage| usage.messages > 0).collect()
    }

    /// Tells every member what this node leads, if that is due.
    pub(super) fn report(&mut self) {
        if !std::mem::take(&mut self.peers.report_due) {
            return;
        }
        let led = |(&group, lead): (&GroupId, &super::Lead)| {
            let conf = self.replicas[&group].applied();
            let behind = conf.members().filter(|&node| self.is_behind(group, node)).collect();
            let mut voters: Vec<NodeId> = conf.voters.iter().chain(&conf.voters_outgoing).copied().collect();
            voters.sort_unstable();
            voters.dedup();
            lead.serving.then(|| Led { group, term: lead.term, voters, learners: conf.learners.clone(), behind })
        };
        let report = Report {
            draining: self.draining,
            disk: self.disk,
            is_disk_stalled: self.is_disk_stalled(),
            unaffordable: self.peers.unaffordable.iter().copied().collect(),
            catalog_version: self.catalog.roster.version,
            groups: self.leads.iter().filter_map(led).collect(),
            usage: self.limited_usage(),
        };
        for member in self.catalog.roster.members.iter().filter(|member| member.id != self.config.id) {
            self.peers.enqueue(member.id, Lane::Data, report.clone().into());
        }
        if self.peers.claim(self.config.id, &report.groups) {
            self.leaders_changed();
        }
        self.peers.last_report = report;
    }

    pub(super) fn leader_of(&self, group: GroupId) -> Option<NodeId> {
        self.peers.claims.get(&group).filter(|(_, _, stands)| *stands).map(|(node, ..)| *node)
    }

    pub(super) fn disk_of(&self, node: NodeId) -> DiskLevel {
        if node == self.config.id {
            return self.disk;
        }
        self.peers.report(node).map_or(DiskLevel::Ample, |report| report.disk)
    }

    pub(super) fn is_alive(&self, node: NodeId) -> bool {
        node == self.config.id
            || self.peers.heard_since(node, self.now().saturating_sub(SILENCE_MAX))
            || self.peers.health.get(&node).is_some_and(|health| health.alive)
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = GroupId> + use<> {
        (0..self.config.shards).chain([CATALOG])
    }

    pub(super) fn topology(&self) -> Topology {
        let leader = |group| Leader {
            node: self.leader_of(group).unwrap_or(0),
            term: self.peers.claims.get(&group).map_or(0, |(_, led, _)| led.term),
        };
        let (cluster, members) = (self.config.cluster, self.catalog.roster.members.clone());
        Topology { cluster, node: self.config.id, members, leaders: self.groups().map(leader).collect() }
    }

    /// A group's members as its leader last gave them, else as this node's replica has them, else as planned.
    pub(super) fn copies(&self, group: GroupId) -> Copies {
        let target = self.catalog.placement(group).to_vec();
        let (voters, learners) = match (self.peers.claims.get(&group), self.replicas.get(&group)) {
            (Some((_, led, _)), _) => (led.voters.clone(), led.learners.clone()),
            (None, Some(replica)) => (replica.applied().voters.clone(), replica.applied().learners.clone()),
            (None, None) => (target.clone(), Vec::new()),
        };
        let behind = self.peers.claims.get(&group).map(|(_, led, _)| led.behind.clone()).unwrap_or_default();
        Copies { voters, learners, behind, target }
    }

    pub fn status(&self) -> Status {
        let roster = &self.catalog.roster;
        let health = |member: &Member| Health {
            alive: self.is_alive(member.id),
            is_disk_stalled: match self.peers.report(member.id) {
                _ if member.id == self.config.id => self.is_disk_stalled(),
                report => report.is_some_and(|report| report.is_disk_stalled),
            },
            ..self.peers.health.get(&member.id).cloned().unwrap_or_default()
        };
        // Until the placement has caught up with the members, no group is where it belongs.
        let is_planned = roster.planned_for == roster.members_version;
        let copies =
            |group| if is_planned { self.copies(group) } else { Copies { target: Vec::new(), ..self.copies(group) } };
        Status {
            topology: self.topology(),
            health: roster.members.iter().map(health).collect(),
            groups: self.groups().map(copies).collect(),
            copies: self.catalog.copies(),
        }
    }
}

fn take_while<T>(
    items: &mut std::iter::Peekable<impl Iterator<Item = T>>,
    mut wanted: impl FnMut(&T) -> bool,
) -> Vec<T> {
    std::iter::from_fn(|| items.next_if(&mut wanted)).collect()
}

/// About how large a message is.
fn bulk_bytes(message: &PeerMessage) -> usize {
    128 + match message {
        PeerMessage::RaftMessage(message) => message.entries.iter().map(|entry| entry.data.len()).sum(),
        PeerMessage::Chunk(chunk) => chunk.rows.iter().map(|row| row.value.len()).sum(),
        PeerMessage::Relay(relay) => relay.request.len(),
        PeerMessage::Relayed(relayed) => relayed.reply.len(),
        PeerMessage::Deliver(deliver) => deliver.arrive.len(),
        PeerMessage::Fetched(fetched) => fetched.leased.messages.batch.len(),
        _ => 0,
    }
}
