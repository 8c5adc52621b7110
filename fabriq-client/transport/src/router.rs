//! Finds nodes and leaders, and keeps links to them.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use fabriq_calls::{Attempt, Failure, Leaders, expect, lock, random};
use fabriq_protocol::{
    GroupId, NodeId,
    fault::Code,
    frame::Envelope,
    limits,
    reply::{News, Reply, Topology},
    request::{GetTopology, Hello, Request},
};
use tokio::{
    runtime::Handle,
    sync::{Notify, mpsc},
    time::{Instant, timeout, timeout_at},
};

use crate::{
    dialer::NetworkDialer,
    link::{Dialer, Link},
    patience::Patience,
    url::Url,
};

/// Longer than this, a retry could outlive what the shards remember of it. On a congested link it still may, and then
/// fails with an unknown outcome.
const TIMEOUT_MAX: Duration = Duration::from_micros(limits::MEMORY / 2);
/// The next address is tried when one has not answered in this time, so a dead node costs no more.
const DIAL_STAGGER: Duration = Duration::from_millis(50);
pub(crate) const DIAL_WITHIN: Duration = Duration::from_secs(2);
const REDIAL_AFTER: Duration = Duration::from_millis(200);
/// A leader that has not connected in this time is reached through another node.
const RELAY_AFTER: Duration = Duration::from_millis(300);
/// A call that takes longer makes sure of links to other nodes, which will tell if its leader changes.
const UNEASY: Duration = Duration::from_millis(100);
/// One that takes longer still marks its leader as slow.
const SLOW: Duration = Duration::from_millis(300);
const REFRESH_EVERY: Duration = Duration::from_millis(40);
const ATTEMPT_WITHIN: Duration = Duration::from_secs(5);
/// How long batches that may go anywhere avoid a node that was slow.
const AVOID_FOR: Duration = Duration::from_secs(1);
const ADVISERS: usize = 3;

#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    /// How long each call goes on retrying.
    pub call: Duration,
    /// How long connecting waits for any node to answer.
    pub connect: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { call: Duration::from_secs(15), connect: Duration::from_secs(4) }
    }
}

#[derive(Default)]
struct Dial {
    started: Option<Instant>,
    failed: Option<(Instant, Failure)>,
}

struct State {
    topology: Topology,
    links: BTreeMap<NodeId, Arc<Link>>,
    dials: BTreeMap<String, Dial>,
    home: NodeId,
    slow: BTreeMap<NodeId, Instant>,
    refreshed_at: Option<Instant>,
    /// A pop or consumer has waited, so the client keeps a second link, over which to hear of the loss of its home.
    keeps_adviser: bool,
    rng: fastrand::Rng,
}

impl State {
    fn link(&self, node: NodeId) -> Option<Arc<Link>> {
        self.links.get(&node).filter(|link| link.is_open()).cloned()
    }

    fn address(&self, node: NodeId) -> Option<&str> {
        self.topology.members.iter().find(|member| member.id == node).map(|member| member.address.as_str())
    }

    fn is_slow(&self, node: NodeId) -> bool {
        self.slow.get(&node).is_some_and(|since| since.elapsed() < AVOID_FOR)
    }

    /// Any node may be behind, so of two leaders of a group the one with the later term stands.
    fn learn(&mut self, mut news: Topology) {
        for (new, old) in news.leaders.iter_mut().zip(&self.topology.leaders) {
            if (old.term, old.node != 0) > (new.term, new.node != 0) {
                *new = *old;
            }
        }
        // It may not have heard of those that have joined, either.
        let is_missed = |node| {
            news.leaders.iter().any(|leader| leader.node == node) && news.members.iter().all(|member| member.id != node)
        };
        let missed: Vec<_> = self.topology.members.iter().filter(|member| is_missed(member.id)).cloned().collect();
        news.members.extend(missed);
        self.topology = news;
    }

    /// Whether a node leads that has joined since the members were last asked for.
    fn has_unknown_leader(&self) -> bool {
        self.topology.leaders.iter().any(|leader| leader.node != 0 && self.address(leader.node).is_none())
    }
}

pub struct Router {
    dialer: Box<dyn Dialer>,
    hello: Hello,
    seeds: Vec<String>,
    timeout: Duration,
    /// Known from the first link on.
    shards: OnceLock<u16>,
    /// Every deadline is on this clock.
    patience: Arc<Patience>,
    state: Mutex<State>,
    /// A link was made or failed, the topology has changed, or the client began to close.
    changed: Notify,
    runtime: Handle,
    tasks: AtomicUsize,
    tasks_done: Notify,
    closing: AtomicBool,
    closed: AtomicBool,
}

impl Router {
    /// Connects to the cluster that a URL names.
    pub async fn connect(url: &str, timeouts: Timeouts) -> Result<Arc<Self>, Failure> {
        let Url { hello, addresses, fingerprint } = Url::parse(url)?;
        let seed = u64::from_le_bytes(random()?);
        Self::connect_through(Box::new(NetworkDialer::new(fingerprint)), hello, addresses, timeouts, seed).await
    }

    /// Connects through any dialer. All of the router's randomness comes from `seed`.
    pub async fn connect_through(
        dialer: Box<dyn Dialer>,
        hello: Hello,
        addresses: Vec<String>,
        timeouts: Timeouts,
        seed: u64,
    ) -> Result<Arc<Self>, Failure> {
        if timeouts.call.is_zero() || timeouts.call.max(timeouts.connect) > TIMEOUT_MAX {
            return Err(Failure::new(
                Code::INVALID,
                format!("a time-out must be above zero and at most {TIMEOUT_MAX:?}"),
            ));
        }
        let router = Self::new(dialer, hello, addresses, timeouts.call, seed);
        router.home(0, router.now() + timeouts.connect).await?;
        router.shards.get_or_init(|| lock(&router.state).topology.shards());
        Ok(router)
    }

    fn new(dialer: Box<dyn Dialer>, hello: Hello, mut seeds: Vec<String>, timeout: Duration, seed: u64) -> Arc<Self> {
        let mut rng = fastrand::Rng::with_seed(seed);
        // Clients that share a URL then spread over its nodes.
        rng.shuffle(&mut seeds);
        let topology = Topology { cluster: 0, node: 0, members: Vec::new(), leaders: Vec::new() };
        let state = State {
            topology,
            links: BTreeMap::new(),
            dials: BTreeMap::new(),
            home: 0,
            slow: BTreeMap::new(),
            refreshed_at: None,
            keeps_adviser: false,
            rng,
        };
        Arc::new(Self {
            dialer,
            hello,
            seeds,
            timeout,
            shards: OnceLock::new(),
            patience: Arc::new(Patience::new()),
            state: Mutex::new(state),
            changed: Notify::new(),
            runtime: Handle::current(),
            tasks: AtomicUsize::new(0),
            tasks_done: Notify::new(),
            closing: AtomicBool::new(false),
            closed: AtomicBool::new(false),
        })
    }

    pub fn topology(&self) -> Topology {
        lock(&self.state).topology.clone()
    }

    /// The id of the access key that it uses.
    pub fn key(&self) -> &str {
        &self.hello.key
    }

    pub fn runtime(&self) -> &Handle {
        &self.runtime
    }

    /// Returns once [`Leaders::now`] has reached the deadline.
    pub async fn until(&self, deadline: Instant) {
        self.patience.until(deadline).await;
    }

    /// Starts to connect, unless that is under way or has just failed.
    fn dial(self: &Arc<Self>, state: &mut State, address: &str) {
        let dial = state.dials.entry(address.to_owned()).or_default();
        if dial.started.is_some() || dial.failed.as_ref().is_some_and(|(at, _)| at.elapsed() < REDIAL_AFTER) {
            return;
        }
        dial.started = Some(Instant::now());
        let router = self.clone();
        let address = address.to_owned();
        self.runtime.spawn(async move {
            let (listener, news) = mpsc::unbounded_channel();
            let greeted = timeout(DIAL_WITHIN, router.greet(&address, listener)).await;
            let mut state = lock(&router.state);
            match greeted.unwrap_or_else(|_| Err(Failure::unavailable("no answer"))) {
                Ok((link, topology)) if !router.closed.load(Ordering::SeqCst) => {
                    let node = topology.node;
                    state.learn(topology);
                    state.dials.remove(&address);
                    if state.link(node).is_none() {
                        state.links.insert(node, link);
                        router.listen(news);
                    }
                }
                Ok(_) => {}
                Err(error) => {
                    drop(state.dials.insert(address, Dial { started: None, failed: Some((Instant::now(), error)) }))
                }
            }
            router.changed.notify_waiters();
        });
    }

    /// Takes a node's news for as long as its link is open.
    fn listen(self: &Arc<Self>, mut news: mpsc::UnboundedReceiver<News>) {
        let router = Arc::downgrade(self);
        self.runtime.spawn(async move {
            while let Some(news) = news.recv().await
                && let Some(router) = router.upgrade()
            {
                router.take_news(news);
            }
        });
    }

    fn take_news(self: &Arc<Self>, News { leaders, lost }: News) {
        let mut state = lock(&self.state);
        for (group, leader) in leaders {
            state.topology.set_leader(group, leader);
        }
        for &node in &lost {
            state.slow.insert(node, Instant::now());
            state.link(node).inspect(|link| link.suspect());
        }
        if state.keeps_adviser && !lost.is_empty() {
            self.dial_advisers(&mut state, 2);
        }
        self.changed.notify_waiters();
        drop(state);
        self.look_for_newcomers();
    }

    /// Relays would serve as well, but only until the nodes that the client knows have been replaced.
    fn look_for_newcomers(self: &Arc<Self>) {
        if lock(&self.state).has_unknown_leader() {
            self.refresh();
        }
    }

    /// From now on, keeps a link to a node beside the home node.
    pub fn keep_adviser(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        state.keeps_adviser = true;
        self.dial_advisers(&mut state, 2);
    }

    /// Starts to connect to more members, until there would be this many links to nodes that are not slow.
    fn dial_advisers(self: &Arc<Self>, state: &mut State, links: usize) {
        state.links.retain(|_, link| link.is_open());
        let dialling = state.dials.values().filter(|dial| dial.started.is_some_and(|at| at.elapsed() < UNEASY)).count();
        let good = state.links.keys().filter(|&&node| !state.is_slow(node)).count() + dialling;
        if good >= links {
            return;
        }
        let mut members = state.topology.members.clone();
        members.retain(|member| !state.links.contains_key(&member.id));
        state.rng.shuffle(&mut members);
        members.sort_by_key(|member| state.is_slow(member.id) || state.dials.contains_key(&member.address));
        for member in members.iter().take(links - good) {
            self.dial(state, &member.address);
        }
    }

    async fn greet(&self, address: &str, news: mpsc::UnboundedSender<News>) -> Result<(Arc<Link>, Topology), Failure> {
        let link = Link::dial(&*self.dialer, address, self.patience.clone(), news).await?;
        let topology: Topology = expect(link.call(Envelope::default(), self.hello.clone().into()).next().await?)?;
        if ![0, topology.cluster].contains(&lock(&self.state).topology.cluster) {
            return Err(Failure::unavailable("it belongs to another cluster with the same secret"));
        }
        Ok((link, topology))
    }

    /// A link to the home node. If that is gone, or is `avoid`, another node becomes home.
    pub async fn home(self: &Arc<Self>, avoid: NodeId, deadline: Instant) -> Result<(NodeId, Arc<Link>), Failure> {
        let started = Instant::now();
        loop {
            self.check_open()?;
            let changed = self.changed.notified();
            {
                let mut state = lock(&self.state);
                let nodes = [state.home].into_iter().chain(state.links.keys().copied());
                let open = nodes.filter_map(|node| Some((node, state.link(node)?)));
                let best = open.min_by_key(|(node, _)| (*node == avoid, state.is_slow(*node)));
                if let Some(home) = best.filter(|(node, _)| *node != avoid || started.elapsed() >= RELAY_AFTER) {
                    state.home = home.0;
                    return Ok(home);
                }
                let members =
                    state.topology.members.iter().filter(|member| member.id != avoid).map(|member| &member.address);
                let mut addresses: Vec<String> = self.seeds.clone();
                addresses.extend(members.filter(|address| !self.seeds.contains(address)).cloned());
                let failures = || {
                    addresses
                        .iter()
                        .map(|address| (address, state.dials.get(address).and_then(|dial| dial.failed.as_ref())))
                };
                let is_denied =
                    |failed: Option<&(Instant, Failure)>| failed.is_some_and(|(_, error)| error.is(Code::DENIED));
                let denied = failures().filter(|(_, failed)| is_denied(*failed)).count();
                // One refusal may be a stranger on a node's old address, so the others get a moment to accept.
                if denied == addresses.len()
                    || denied > 0 && started.elapsed() >= 3 * RELAY_AFTER
                    || self.patience.now() >= deadline
                {
                    let reasons: Vec<String> = (failures().take(5))
                        .map(|(address, failed)| {
                            format!("{address}: {}", failed.map_or("no answer", |(_, error)| &error.fault.detail))
                        })
                        .collect();
                    return Err(match denied {
                        0 => Failure::unavailable(format!(
                            "no node of the cluster can be reached ({}); check that it runs, and the URL",
                            reasons.join("; ")
                        )),
                        _ => Failure::new(Code::DENIED, reasons.join("; ")),
                    });
                }
                let due = 1 + (started.elapsed().as_micros() / DIAL_STAGGER.as_micros()) as usize;
                addresses.iter().take(due).for_each(|address| self.dial(&mut state, address));
            }
            let _ = timeout(DIAL_STAGGER, changed).await;
        }
    }

    /// Asks the home node something that it knows by itself.
    pub async fn ask_home<R: TryFrom<Reply, Error = Reply>>(self: &Arc<Self>, request: Request) -> Result<R, Failure> {
        let deadline = self.deadline();
        loop {
            let (_, link) = self.home(0, deadline).await?;
            match link.call(Envelope::default(), request.clone()).next().await {
                Ok(reply) => return expect(reply),
                Err(failure) if self.now() >= deadline => return Err(failure),
                Err(_) => {}
            }
        }
    }

    /// Asks a few nodes who leads now. Their answers arrive in the background.
    fn refresh(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        if state.refreshed_at.is_some_and(|at| at.elapsed() < REFRESH_EVERY) {
            return;
        }
        state.refreshed_at = Some(Instant::now());
        self.dial_advisers(&mut state, ADVISERS);
        let mut links: Vec<Arc<Link>> = state.links.values().cloned().collect();
        state.rng.shuffle(&mut links);
        for link in links.into_iter().take(ADVISERS) {
            let router = self.clone();
            let mut call = link.call(Envelope::default(), GetTopology.into());
            self.runtime.spawn(async move {
                if let Ok(Ok(Reply::Topology(topology))) = timeout(DIAL_WITHIN, call.next()).await {
                    lock(&router.state).learn(topology);
                    router.changed.notify_waiters();
                }
            });
        }
    }

    /// The group's leader, a link, and whether that link's node is to relay.
    async fn route(self: &Arc<Self>, group: GroupId, deadline: Instant) -> Result<(NodeId, Arc<Link>, bool), Failure> {
        let give_up = Instant::now() + RELAY_AFTER;
        let leader = loop {
            let changed = self.changed.notified();
            let patience = {
                let mut state = lock(&self.state);
                let leader = state.topology.leader(group).node;
                if let Some(link) = state.link(leader) {
                    return Ok((leader, link, false));
                }
                let Some(address) = state.address(leader).map(str::to_owned) else { break leader };
                self.dial(&mut state, &address);
                match state.dials[&address] {
                    Dial { started: Some(started), failed: None }
                        if Instant::now() < give_up.min(started + RELAY_AFTER) =>
                    {
                        started + RELAY_AFTER
                    }
                    _ => break leader,
                }
            };
            let _ = timeout_at(patience, changed).await;
        };
        self.look_for_newcomers();
        Ok((leader, self.home(0, deadline).await?.1, true))
    }

    /// Returns once the group has another leader, and `is_urgent` agrees.
    async fn replaced(&self, group: GroupId, leader: NodeId, is_urgent: impl Fn(&State) -> bool) {
        let is_replaced = || {
            let state = lock(&self.state);
            state.topology.leader(group).node != leader && is_urgent(&state)
        };
        while let changed = self.changed.notified()
            && !is_replaced()
        {
            changed.await;
        }
    }

    /// Returns when a call to `leader` is not worth waiting for any more. A leader that hands over still answers, so a
    /// new one is no reason by itself.
    async fn lose_patience(self: &Arc<Self>, group: GroupId, leader: NodeId, deadline: Instant) {
        let started = self.patience.now();
        let give_up = deadline.min(started + ATTEMPT_WITHIN);
        while self.patience.now() < give_up {
            let replaced = self.replaced(group, leader, |state| leader == 0 || state.is_slow(leader));
            if timeout(UNEASY.min(give_up - self.patience.now()), replaced).await.is_ok() {
                return;
            }
            let mut state = lock(&self.state);
            if self.patience.now() >= started + SLOW {
                state.slow.insert(leader, Instant::now());
            }
            self.dial_advisers(&mut state, ADVISERS);
        }
    }

    fn check_open(&self) -> Result<(), Failure> {
        if self.closed.load(Ordering::SeqCst) { Err(Failure::unavailable("the client is closed")) } else { Ok(()) }
    }

    pub fn is_closing(&self) -> bool {
        self.closing.load(Ordering::SeqCst)
    }

    pub async fn closing(&self) {
        while let changed = self.changed.notified()
            && !self.is_closing()
        {
            changed.await;
        }
    }

    /// Returns whether all work ended before the deadline.
    pub async fn close(&self) -> bool {
        self.closing.store(true, Ordering::SeqCst);
        self.changed.notify_waiters();
        let finishing = async {
            while let done = self.tasks_done.notified()
                && self.tasks.load(Ordering::SeqCst) > 0
            {
                done.await;
            }
        };
        let finished = tokio::select! {
            biased;
            () = finishing => true,
            () = self.patience.until(self.deadline()) => false,
        };
        self.closed.store(true, Ordering::SeqCst);
        std::mem::take(&mut lock(&self.state).links).values().for_each(|link| link.close());
        let _ = timeout(RELAY_AFTER, self.dialer.finish()).await;
        finished
    }
}

impl Leaders for Router {
    fn shards(&self) -> u16 {
        *self.shards.get().expect("a router is handed out once it has connected")
    }

    fn timeout(&self) -> Duration {
        self.timeout
    }

    fn now(&self) -> Instant {
        self.patience.now()
    }

    fn random(&self) -> u64 {
        lock(&self.state).rng.u64(1..)
    }

    fn with_topology<T>(&self, look: impl FnOnce(&Topology, &dyn Fn(NodeId) -> bool) -> T) -> T {
        let state = lock(&self.state);
        look(&state.topology, &|node| state.is_slow(node))
    }

    /// [`Router::close`] waits for the work.
    fn spawn(self: &Arc<Self>, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.fetch_add(1, Ordering::SeqCst);
        let router = self.clone();
        self.runtime.spawn(async move {
            work.await;
            if router.tasks.fetch_sub(1, Ordering::SeqCst) == 1 {
                router.tasks_done.notify_waiters();
            }
        });
    }

    async fn attempt(
        self: &Arc<Self>,
        group: GroupId,
        request: Request,
        deadline: Instant,
    ) -> Result<Attempt, Failure> {
        self.check_open()?;
        let (leader, link, relay) = self.route(group, deadline).await?;
        let mut call = link.call(Envelope { id: 0, group, relay }, request);
        let reply = tokio::select! {
            biased;
            reply = call.next() => reply.ok(),
            () = self.lose_patience(group, leader, deadline) => None,
        };
        Ok(Attempt { leader, reply })
    }

    fn mark_slow(&self, leader: NodeId) {
        lock(&self.state).slow.insert(leader, Instant::now());
    }

    async fn await_successor(self: &Arc<Self>, group: GroupId, leader: NodeId) {
        self.refresh();
        self.replaced(group, leader, |_| true).await;
    }
}
