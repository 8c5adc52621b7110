//! The node's loop: takes whatever has arrived, runs the core once, and hands out what it produced.

use std::{collections::HashMap, sync::Arc, time::Duration};

use fabriq_broker::Port;
use fabriq_core::{ClientId, FIRST_BROKER_CLIENT, Input, Node, Now, Output, Sample, TICK};
use fabriq_protocol::frame::Envelope;
use metrics::{Histogram, describe_histogram, histogram};
use tokio::{sync::OwnedSemaphorePermit, time::MissedTickBehavior};

use super::{
    clocks,
    handle::{Event, Events, Handle},
    peers::Peers,
    replies::Replies,
    storage::Storage,
    workers::{Permits, WorkerThreads},
};

const EVENTS_PER_TURN: usize = 1024;

struct Histograms {
    commit: Histogram,
    apply: Histogram,
    follower_lag: Histogram,
}

impl Histograms {
    fn register() -> Self {
        let described = |name: &'static str, help: &'static str| {
            describe_histogram!(name, help);
            histogram!(name)
        };
        Self {
            commit: described("fabriq_commit_seconds", "From a leader's proposal until it had applied the entry."),
            apply: described("fabriq_apply_seconds", "How long a shard took over the entries of one turn."),
            follower_lag: described(
                "fabriq_follower_lag_entries",
                "What a follower lacked, at each tick of a busy group.",
            ),
        }
    }

    fn record(&self, sample: Sample) {
        match sample {
            Sample::Commit(micros) => self.commit.record(Duration::from_micros(micros)),
            Sample::Apply(micros) => self.apply.record(Duration::from_micros(micros)),
            Sample::FollowerLag(entries) => self.follower_lag.record(entries as f64),
        }
    }
}

pub struct Driver {
    node: Node,
    workers: WorkerThreads,
    storage: Storage,
    peers: Arc<Peers>,
    handle: Handle,
    events: Events,
    clients: HashMap<ClientId, Replies>,
    broker: Arc<Port>,
    histograms: Histograms,
}

impl Driver {
    pub fn new(
        node: Node,
        workers: WorkerThreads,
        storage: Storage,
        peers: Arc<Peers>,
        handle: Handle,
        events: Events,
        broker: Arc<Port>,
    ) -> Self {
        events.metadata.send_replace(node.metadata().clone());
        let histograms = Histograms::register();
        Self { node, workers, storage, peers, handle, events, clients: HashMap::new(), broker, histograms }
    }

    /// Returns when the node has been removed from its cluster.
    pub async fn run(mut self) {
        let mut ticks = tokio::time::interval(Duration::from_micros(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut events = Vec::with_capacity(EVENTS_PER_TURN);
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => events.push(Event::Input(Input::Tick, None)),
                _ = self.events.queue.recv_many(&mut events, EVENTS_PER_TURN) => {}
                () = std::future::ready(()), if self.node.is_busy() => {}
            }
            // Links that have something ready get it into this turn.
            tokio::task::yield_now().await;
            let room = EVENTS_PER_TURN - events.len();
            events.extend(std::iter::from_fn(|| self.events.queue.try_recv().ok()).take(room));
            let now = clocks::now();
            let permits: Permits = Arc::new(events.drain(..).filter_map(|event| self.take(now, event)).collect());
            self.node.flush();
            while let Some(output) = self.node.poll_output() {
                if let Output::Removed = output {
                    return;
                }
                self.carry_out(output, &permits);
            }
        }
    }

    fn take(&mut self, now: Now, event: Event) -> Option<OwnedSemaphorePermit> {
        match event {
            Event::Input(input, permit) => {
                if let Input::ClientClosed(client) = &input {
                    self.clients.remove(client);
                }
                self.node.handle(now, input);
                return permit;
            }
            Event::Connected(client, replies) => drop(self.clients.insert(client, replies)),
            Event::Inspect(look) => look(&mut self.node),
            Event::InspectWorkers(look) => match self.node.sole_worker() {
                Some(worker) => look(worker),
                None => self.workers.inspect(&look),
            },
        }
        None
    }

    fn carry_out(&mut self, output: Output, permits: &Permits) {
        match output {
            Output::Mail(worker, mail) => self.workers.send(worker, mail, permits.clone()),
            Output::WorkerStalled(worker) => self.workers.release_permits(worker),
            Output::Write(part, write) => {
                let node = self.handle.clone();
                self.storage.write(write, move || node.input(Input::Written(part)));
            }
            Output::Read(part, read) => {
                let node = self.handle.clone();
                self.storage.read(read, move |loaded| node.input(Input::Loaded(part, loaded)));
            }
            Output::Frame { to, lane, frame } => self.peers.send(to, lane, frame.encode().into_chunks()),
            Output::Reply { client: FIRST_BROKER_CLIENT.., call, reply } => self.broker.deliver(call, reply),
            Output::Reply { client, call, reply } => {
                if let Some(replies) = self.clients.get_mut(&client) {
                    replies.send(Envelope::call(call), &reply);
                }
            }
            Output::Disconnect(client) => drop(self.clients.remove(&client)),
            Output::Metadata(metadata) => {
                self.peers.set_members(metadata.members());
                self.events.metadata.send_replace(metadata);
            }
            Output::Log { is_warning: true, text } => tracing::warn!("{text}"),
            Output::Log { is_warning: false, text } => tracing::info!("{text}"),
            Output::Sample(sample) => self.histograms.record(sample),
            Output::Removed => {}
        }
    }
}
