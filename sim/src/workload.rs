//! Clients that use every feature at random, and write down what they see.

use std::{
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use fabriq_client::{
    Client, ConsumeOptions, Delivery, Error, Message, PopOptions, QueueOptions, Subscription, TopicOptions,
};
use fastrand::Rng;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::{
    archive::{Archive, FED, TOPICS},
    history::{History, Outcome, Received, Sent, Violation, no_progress, require},
    ledger::Ledger,
};

const LEASE: Duration = Duration::from_secs(2);
/// Each queue that is consumed, and the name that the history knows it by.
const QUEUES: [(&str, &str); 8] = [
    ("plain", "plain"),
    ("keyed", "keyed"),
    ("left", "left"),
    ("right", "right"),
    ("results", "results"),
    ("flaky", "flaky"),
    ("dead", "flaky"),
    (FED, FED),
];

fn millis(rng: &mut Rng, up_to: u64) -> Duration {
    Duration::from_millis(rng.u64(..=up_to))
}

struct Shared {
    ledger: Ledger,
    archive: Archive,
    history: Mutex<History>,
    /// Nothing more is pushed, and everything is acked.
    draining: AtomicBool,
}

impl Shared {
    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().expect("nothing panics while it holds this")
    }

    fn note<T>(&self, popped: Result<T, Error>) -> Option<T> {
        popped.map_err(|error| self.history().pop_errors.push(error.to_string())).ok()
    }

    fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    /// Records a message that is about to be sent, and returns its token and a body that names it.
    fn announce(
        &self,
        queues: &[&'static str],
        key: Option<String>,
        delay: Duration,
        input: Option<usize>,
        rng: &mut Rng,
    ) -> (usize, Message) {
        let mut history = self.history();
        let not_before = Instant::now() + delay;
        history.sent.push(Sent {
            queues: queues.to_vec(),
            key,
            not_before,
            outcome: Outcome::Unknown,
            id: None,
            input,
        });
        let token = history.sent.len() - 1;
        let padding = if rng.u8(..20) == 0 { 5000 } else { rng.usize(..300) };
        (token, Message::new(format!("{token} {:padding$}", "")))
    }
}

pub struct Workload {
    shared: Arc<Shared>,
    clients: Vec<Client>,
    producers: JoinSet<()>,
    consumers: JoinSet<()>,
}

impl Workload {
    /// Makes the queues and starts the clients. `pause` is the longest wait between one producer's bursts.
    pub async fn start(clients: Vec<Client>, mut rng: Rng, pause: Duration) -> Result<Self, Error> {
        let admin = &clients[0];
        // However often a message has failed, it comes back in time for the end.
        let options = QueueOptions::new().lease(LEASE).max_backoff(LEASE);
        for queue in ["plain", "keyed", "left", "right", "results", "dead", "scratch", "probe"] {
            admin.create_queue_with(queue, options.clone()).await?;
        }
        admin.create_queue_with(FED, options.clone().max_messages(200)).await?;
        let flaky = options.max_attempts(2).dead_letter("dead").backoff(Duration::from_millis(100)).max_messages(40);
        admin.create_queue_with("flaky", flaky.retention(LEASE).dead_letter_expired(true)).await?;
        admin.create_topic("events").await?;
        admin.subscribe("events", "left").await?;
        admin.subscribe("events", Subscription::new("right").header("side", "right")).await?;

        let shared = Shared {
            ledger: Ledger::new(admin).await?,
            archive: Archive::new(admin).await?,
            history: Mutex::default(),
            draining: false.into(),
        };
        let shared = Arc::new(shared);
        let mut producers = JoinSet::new();
        let mut consumers = JoinSet::new();
        for (number, client) in clients.iter().enumerate() {
            producers.spawn(produce(shared.clone(), client.clone(), number, rng.fork(), pause));
            producers.spawn(write_rows(shared.clone(), client.clone(), rng.fork(), pause));
            consumers.spawn(pop(shared.clone(), client.clone(), rng.fork()));
            let shared = shared.clone();
            let client = client.clone();
            let rng = rng.fork();
            consumers.spawn(async move {
                tokio::join!(shared.ledger.follow(&client), shared.archive.follow(&client, rng)).0
            });
        }
        for queue in QUEUES.into_iter().chain([QUEUES[0], QUEUES[1]]) {
            consumers.spawn(consume(shared.clone(), clients[rng.usize(..clients.len())].clone(), queue, rng.fork()));
        }
        producers.spawn(administer(shared.clone(), admin.clone(), rng.fork()));
        Ok(Self { shared, clients, producers, consumers })
    }

    pub fn history(&self) -> History {
        self.shared.history().clone()
    }

    /// To be called once the faults are healed: stops pushing, requires every queue to drain, and checks the history.
    pub async fn finish(mut self, limit: Duration) -> Result<History, Violation> {
        self.shared.draining.store(true, Relaxed);
        std::mem::take(&mut self.producers).join_all().await;
        let deadline = Instant::now() + limit;
        loop {
            self.shared.history().check_safety()?;
            self.shared.ledger.check_safety()?;
            self.shared.archive.check_safety(&self.shared.history())?;
            match self.check_drained().await {
                Ok(()) => break,
                Err(violation) if Instant::now() >= deadline => return Err(violation),
                Err(_) => sleep(Duration::from_millis(500)).await,
            }
        }
        if let Some(ended) = self.consumers.try_join_next() {
            return Err(Violation { promise: "progress", detail: format!("a consumer has ended: {ended:?}") });
        }
        self.shared.history().check_safety()?;
        self.shared.archive.check_safety(&self.shared.history())?;
        self.check_no_false_empty().await?;
        Ok(self.history())
    }

    async fn check_drained(&self) -> Result<(), Violation> {
        let admin = &self.clients[0];
        admin.set_queue("keyed", QueueOptions::new().paused(false)).await.map_err(no_progress)?;
        self.shared.history().check_finished()?;
        for (queue, _) in QUEUES {
            let stats = admin.queue_stats(queue).await.map_err(no_progress)?;
            require(stats.ready + stats.leased + stats.delayed + stats.bytes == 0, "progress", || {
                format!("{queue} holds {stats:?}")
            })?;
        }
        self.shared.ledger.check_drained().await?;
        self.shared.archive.check_drained(admin).await?;
        admin.purge_queue("scratch").await.map_err(no_progress)
    }

    async fn check_no_false_empty(&self) -> Result<(), Violation> {
        for (pusher, popper) in self.clients.iter().zip(self.clients.iter().cycle().skip(1)) {
            let id = pusher.push("probe", "probe").await.map_err(no_progress)?;
            let found = popper.pop("probe").await.map_err(no_progress)?.filter(|delivery| delivery.id() == id);
            let missed = || Violation { promise: "no false empty", detail: format!("a pop missed {id}") };
            found.ok_or_else(missed)?.ack().await.map_err(no_progress)?;
        }
        Ok(())
    }
}

async fn write_rows(shared: Arc<Shared>, client: Client, mut rng: Rng, pause: Duration) {
    while !shared.is_draining() {
        shared.ledger.write(&client, &mut rng).await;
        if rng.u8(..30) == 0 {
            // It is added at the end, if this fails.
            let _ = shared.ledger.add_late_watch().await;
        }
        sleep(millis(&mut rng, 3 * pause.as_millis() as u64)).await;
    }
}

async fn produce(shared: Arc<Shared>, client: Client, number: usize, mut rng: Rng, pause: Duration) {
    while !shared.is_draining() {
        let target = ["plain", "plain", "keyed", "keyed", "events", "flaky", TOPICS[0], TOPICS[1]][rng.usize(..8)];
        let is_retained = TOPICS.contains(&target);
        let mut sent = Vec::new();
        let mut producer = client.producer(target);
        for _ in 0..if rng.u8(..8) == 0 { rng.usize(1..30) } else { rng.usize(1..4) } {
            let is_right = rng.bool();
            let delay = if rng.u8(..8) == 0 { millis(&mut rng, 2500) } else { Duration::ZERO };
            let queues = match target {
                "events" if is_right => &["left", "right"][..],
                "events" => &["left"],
                _ if is_retained => &[FED],
                _ => &[target],
            };
            let key = (target == "keyed" || is_retained && rng.u8(..4) > 0)
                .then(|| format!("{target}-{number}-{}", rng.u8(..5)));
            let (token, mut message) = shared.announce(queues, key.clone(), delay, None, &mut rng);
            message = key.into_iter().fold(message, Message::key);
            message = if delay.is_zero() { message } else { message.delay(delay) };
            message = match target {
                "events" if is_right => message.header("side", "right"),
                "flaky" => message.priority(rng.u8(..3)).key(format!("{}", rng.u8(..50))),
                _ if rng.u8(..3) == 0 => message.tenant(rng.u8(..2).to_string()),
                _ => message,
            };
            // A repeat is known only in its partition, and more are added meanwhile.
            let copies = if target != "flaky" && target != TOPICS[0] && rng.u8(..10) == 0 { 2 } else { 1 };
            message = if copies > 1 { message.dedup_id(token.to_string()) } else { message };
            let mut confirmations = Vec::new();
            for _ in 0..copies {
                confirmations.extend(producer.send(message.clone()).await);
            }
            sent.push((token, confirmations));
        }
        for (token, confirmations) in sent {
            let mut results = Vec::new();
            for confirmation in confirmations {
                results.push(confirmation.await);
            }
            // A copy that is confirmed after the first was lost track of has no fixed place among its key's messages.
            let record = &mut shared.history().sent[token];
            let id = results.iter().flatten().copied().next();
            record.id = id.filter(|_| !is_retained);
            id.filter(|_| is_retained).inspect(|id| shared.archive.confirmed(target, *id, token));
            record.outcome = match results.first().map_or(Outcome::Failed, Outcome::of) {
                Outcome::Failed if results.iter().any(|result| Outcome::of(result) != Outcome::Failed) => {
                    Outcome::Unknown
                }
                first => first,
            };
        }
        sleep(millis(&mut rng, pause.as_millis() as u64)).await;
    }
}

async fn administer(shared: Arc<Shared>, client: Client, mut rng: Rng) {
    while !shared.is_draining() {
        // Under faults any of these may fail. What they must not do is harm the other queues.
        let _ = match rng.u8(..5) {
            4 => client.set_topic(TOPICS[0], TopicOptions::new().partitions(rng.u16(2..6))).await,
            0 => client.redrive("dead", drop).await.map(drop),
            1 => client.push("scratch", vec![0; 3000]).await.map(drop),
            2 => client.purge_queue("scratch").await,
            _ => client.set_queue("keyed", QueueOptions::new().paused(rng.u8(..3) == 0)).await,
        };
        sleep(millis(&mut rng, 1500)).await;
    }
}

async fn pop(shared: Arc<Shared>, client: Client, mut rng: Rng) {
    let mut handlers = JoinSet::new();
    loop {
        let (queue, known_as) = QUEUES[rng.usize(..QUEUES.len())];
        let wait = if rng.bool() { millis(&mut rng, 500) } else { Duration::ZERO };
        let started = Instant::now();
        for delivery in shared
            .note(client.pop_with(queue, PopOptions::new().max(rng.u32(1..10)).wait(wait)).await)
            .unwrap_or_default()
        {
            handlers.spawn(handle(shared.clone(), delivery, known_as, Some(started + LEASE), rng.fork()));
        }
        while handlers.try_join_next().transpose().expect("a handler does not panic").is_some() {}
        sleep(millis(&mut rng, 200)).await;
    }
}

async fn consume(shared: Arc<Shared>, client: Client, (queue, known_as): (&'static str, &'static str), mut rng: Rng) {
    let mut handlers = JoinSet::new();
    loop {
        let Some(mut consumer) =
            shared.note(client.consume_with(queue, ConsumeOptions::new().prefetch(rng.u32(4..40))).await)
        else {
            continue;
        };
        // Now and then it leaves with messages in its buffer, and stays away while they pile up.
        while rng.u8(..60) > 0 {
            if let Some(delivery) = shared.note(consumer.receive().await) {
                handlers.spawn(handle(
                    shared.clone(),
                    delivery.expect("the stream goes on"),
                    known_as,
                    None,
                    rng.fork(),
                ));
            }
            while handlers.try_join_next().transpose().expect("a handler does not panic").is_some() {}
        }
        drop(consumer);
        sleep(millis(&mut rng, if shared.is_draining() { 0 } else { 3000 })).await;
    }
}

/// Records a delivery at once, and returns the work of settling it.
fn handle(
    shared: Arc<Shared>,
    delivery: Delivery,
    queue: &'static str,
    held_until: Option<Instant>,
    mut rng: Rng,
) -> impl Future<Output = ()> {
    let token =
        str::from_utf8(delivery.body()).ok().and_then(|body| body.trim_end().parse().ok()).unwrap_or(usize::MAX);
    let id = delivery.id();
    let lease = delivery.lease();
    let attempt = delivery.attempt();
    let hops = delivery.hops();
    // Retention and redrive start a message's attempts afresh.
    let held_until = held_until.filter(|_| queue != "flaky");
    let place = {
        let mut history = shared.history();
        history.received.push(Received {
            token,
            queue,
            id,
            lease,
            attempt,
            hops,
            at: Instant::now(),
            held_until,
            ack: None,
        });
        history.received.len() - 1
    };
    async move {
        let odds = if shared.is_draining() { 100 } else { rng.u8(..if queue == "flaky" { 25 } else { 100 }) };
        sleep(millis(&mut rng, if (16..20).contains(&odds) { 4000 } else { 10 })).await;
        if odds < 14 {
            shared.history().received[place].held_until = None;
        }
        match odds {
            0..6 => return drop(delivery.nack("failed").await),
            6..10 => return drop(delivery.nack_with_delay("later", millis(&mut rng, 1000)).await),
            10..14 => return drop(delivery.release().await),
            14..16 => return,
            _ => shared.history().received[place].ack = Some((Instant::now(), Outcome::Unknown)),
        }
        let (target, queue_of_output) =
            if rng.u8(..4) == 0 { (TOPICS[rng.usize(..2)], FED) } else { ("results", "results") };
        let output = (queue == "plain" && rng.bool())
            .then(|| shared.announce(&[queue_of_output], None, Duration::ZERO, Some(token), &mut rng));
        let keyed = |(token, message): (usize, Message)| {
            (target, if token % 4 > 0 { message.key(token.to_string()) } else { message })
        };
        let outcome = Outcome::of(&delivery.ack_and_push(output.clone().map(keyed)).await);
        let mut history = shared.history();
        history.received[place].ack.iter_mut().for_each(|ack| ack.1 = outcome);
        output.iter().for_each(|(token, _)| history.sent[*token].outcome = outcome);
    }
}
