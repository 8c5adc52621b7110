//! Finding messages and changing them, as an operator does.

use std::collections::BTreeMap;

use fabriq_client::{ErrorKind, FoundMessage, MessageFilter, MessageId, MessageState, Selection};
use fabriq_sim::sized;
use fastrand::Rng;

use crate::*;

const HOUR: Duration = Duration::from_secs(3600);

async fn list_by(client: &Client, queue: &str, filter: &MessageFilter, page_max: u32) -> Vec<FoundMessage> {
    let mut all = Vec::new();
    let mut from = None;
    loop {
        let page = client.list_messages(queue, filter, from.as_deref(), page_max).await.unwrap();
        assert!(page.messages.len() <= page_max as usize);
        all.extend(page.messages);
        from = page.next;
        if from.is_none() {
            return all;
        }
    }
}

/// The bodies, sorted and joined.
async fn listed(client: &Client, queue: &str, filter: MessageFilter) -> String {
    let mut bodies: Vec<String> =
        list_by(client, queue, &filter, 2).await.iter().map(|message| text(message)).collect();
    bodies.sort();
    bodies.join(" ")
}

#[test]
fn a_list_has_every_state_and_takes_no_lease() {
    with_queue(QueueOptions::new(), async |sim, client| {
        let worker = sim.client_at(&[1], ConnectOptions::new().client_name("billing".into())).await.0;
        let held = client.push("q", Message::new("held").key("a")).await.unwrap();
        let _delivery = take_one(&worker, "q").await;
        client.push("q", Message::new("behind").key("a").header("region", "eu")).await.unwrap();
        tokio::time::sleep(secs(10)).await;
        client.push("q", Message::new("later").delay(HOUR).header("region", "us")).await.unwrap();
        client.push("q", Message::new("ready").header("region", "eu")).await.unwrap();

        let all = MessageFilter::new;
        for (filter, expected) in [
            (all(), "behind held later ready"),
            (all().state(MessageState::Ready), "ready"),
            (all().state(MessageState::Leased), "held"),
            (all().state(MessageState::Delayed), "later"),
            (all().state(MessageState::BehindKey), "behind"),
            (all().key("a"), "behind held"),
            (all().key("b"), ""),
            (all().header("region", "eu"), "behind ready"),
            (all().header("region", "eu").key("a"), "behind"),
            (all().older_than(secs(9)), "behind held"),
            (all().newer_than(secs(9)), "later ready"),
            (all().error(""), ""),
        ] {
            assert_eq!(listed(&client, "q", filter.clone()).await, expected, "{filter:?}");
        }
        restart_all(&sim).await;
        let lease = client.get_message("q", held).await.unwrap().lease().unwrap();
        assert_eq!((lease.client_name.as_deref(), lease.key_name.as_deref()), (Some("billing"), Some("root")));
        assert_eq!(take_one(&client, "q").await.attempt(), 1);
    });
}

#[test]
fn a_list_meets_each_message_once_while_all_keep_changing_their_states() {
    with_queue(QueueOptions::new(), async |sim, client| {
        let message = |number: u64| match Message::new(number.to_string()) {
            message if number.is_multiple_of(3) => message.key((number % 30).to_string()),
            message if number % 3 == 1 => message.delay(millis(number)),
            message => message,
        };
        push_all(&client, "q", (0..900).map(message)).await;
        let worker = sim.client().await;
        let churn = async {
            for round in 0.. {
                let delivery = take_one(&worker, "q").await;
                delivery.nack_with_delay("again", millis(round % 200)).await.unwrap();
            }
        };
        let all = MessageFilter::new();
        let found = tokio::select! {
            found = list_by(&client, "q", &all, 3) => found,
            () = churn => unreachable!(),
        };
        assert!(found.iter().any(|message| message.attempt() > 0));
        assert!(numbers(found.iter().map(|message| text(message)).collect()).into_iter().eq(0..900));
    });
}

#[test]
fn a_selection_takes_the_messages_whose_delays_end_while_it_is_at_work() {
    with_queue(QueueOptions::new(), async |sim, client| {
        sim.nodes().into_iter().for_each(|node| sim.set_sync_time(node, 100));
        let message = |number| Message::new("").header("bad", "yes").delay(millis(number));
        push_all(&client, "q", (1..=2000).map(message)).await;
        let bad = Selection::new(MessageFilter::new().header("bad", "yes"));
        let careless = Selection::new(MessageFilter::new().error(""));
        assert_eq!(client.delete_messages("q", &careless, drop).await.unwrap_err().kind(), ErrorKind::Invalid);
        let counts = client.delete_messages("q", &bad, drop).await.unwrap();
        assert_eq!((counts.changed, counts.skipped), (2000, 0));
    });
}

#[test]
fn of_a_delete_and_a_racing_ack_exactly_one_succeeds() {
    with_queue(QueueOptions::new(), async |sim, client| {
        let mut rng = sim.rng();
        let mut deleted = 0;
        for _ in 0..60 {
            let id = client.push("q", "x").await.unwrap();
            let delivery = take_one(&client, "q").await;
            let head_start = Duration::from_millis(rng.u64(..40));
            let ack = async {
                tokio::time::sleep(head_start).await;
                delivery.ack().await
            };
            match tokio::join!(client.delete_message("q", id), ack) {
                (Ok(()), Err(refused)) if refused.kind() == ErrorKind::LeaseLost => deleted += 1,
                (Err(missing), Ok(())) if missing.kind() == ErrorKind::NotFound => {}
                both => panic!("{both:?}"),
            }
        }
        let stats = client.queue_stats("q").await.unwrap();
        assert!((1..60).contains(&deleted), "{deleted}");
        assert_eq!((stats.acked, stats.ready + stats.leased, stats.bytes), (60 - deleted, 0, 0));
    });
}

#[test]
fn a_release_frees_a_key_at_no_attempt_and_its_holder_is_refused() {
    with_queue(QueueOptions::new(), async |_, client| {
        let id = client.push("q", Message::new("stuck").key("k")).await.unwrap();
        assert_eq!(client.release_message("q", id).await.unwrap_err().kind(), ErrorKind::Conflict);
        let stuck = take_one(&client, "q").await;
        assert_eq!(client.reschedule_message("q", id, HOUR).await.unwrap_err().kind(), ErrorKind::Conflict);
        client.release_message("q", id).await.unwrap();
        let again = take_one(&client, "q").await;
        assert_eq!((again.id(), again.attempt()), (id, 1));
        assert_eq!(stuck.ack().await.unwrap_err().kind(), ErrorKind::LeaseLost);
        again.ack().await.unwrap();
    });
}

#[test]
fn only_the_letters_that_a_fix_covers_go_back_with_their_ids_and_corrections() {
    with_queue(QueueOptions::new().max_attempts(1).dead_letter("dead"), async |_, client| {
        push_all(&client, "q", (0..500).map(|number| Message::new(number.to_string()).key((number % 100).to_string())))
            .await;
        let mut ids = BTreeMap::new();
        while ids.len() < 500 {
            for delivery in take(&client, "q", 100).await {
                let number: usize = text(&delivery).parse().unwrap();
                ids.insert(number, delivery.id());
                delivery.nack(if number.is_multiple_of(3) { "bad input" } else { "Read Timeout" }).await.unwrap();
            }
        }
        let groups = client.group_errors("dead").await.unwrap().groups;
        let groups: Vec<_> = groups.iter().map(|group| (&*group.origin, &*group.error, group.count)).collect();
        assert_eq!(groups, [("q", "Read Timeout", 333), ("q", "bad input", 167)]);

        client.edit_message("dead", ids[&200], "200 ").await.unwrap();
        let timeouts = Selection::new(MessageFilter::new().error("timeout"));
        assert_eq!(client.redrive_messages("dead", &timeouts.clone().dry_run(true), drop).await.unwrap().changed, 333);
        assert_eq!(client.queue_stats("dead").await.unwrap().ready, 500);
        assert_eq!(client.redrive_messages("dead", &timeouts.clone().limit(30), drop).await.unwrap().changed, 30);
        assert_eq!(client.redrive_messages("dead", &timeouts, drop).await.unwrap().changed, 303);

        let mut last_of_key = BTreeMap::new();
        for _ in 0..333 {
            let delivery = take_one(&client, "q").await;
            let number: usize = text(&delivery).trim().parse().unwrap();
            assert_eq!((delivery.id(), delivery.origin(), delivery.attempt()), (ids[&number], None, 1));
            assert_eq!(text(&delivery).ends_with(' '), number == 200);
            assert!(last_of_key.insert(number % 100, number) < Some(number));
            delivery.ack().await.unwrap();
        }
        assert_eq!(client.queue_stats("dead").await.unwrap().ready, 167);
    });
}

#[test]
fn two_letters_with_one_id_each_go_their_own_way() {
    let options = QueueOptions::new().max_attempts(1).dead_letter("dead");
    with_queue(options.clone(), async |_, client| {
        client.create_queue_with("p", options).await.unwrap();
        client.create_topic("t").await.unwrap();
        for queue in ["p", "q"] {
            client.subscribe("t", queue).await.unwrap();
        }
        let id = client.push("t", "wrong").await.unwrap();
        client.edit_message("p", id, "right").await.unwrap();
        for queue in ["p", "q"] {
            take_one(&client, queue).await.nack(queue).await.unwrap();
        }
        let of_p = Selection::new(MessageFilter::new().error("p")).ids([id]);
        assert_eq!(client.redrive_messages("dead", &of_p, drop).await.unwrap().changed, 1);
        assert_eq!(drain(&client, "p").await, ["right"]);
        assert_eq!(listed(&client, "dead", MessageFilter::new()).await, "wrong");
    });
}

#[test]
fn a_selection_whose_message_has_gone_leaves_the_other_copy_of_its_id() {
    with_queue(QueueOptions::new(), async |sim, client| {
        client.create_queue("p").await.unwrap();
        client.create_topic("t").await.unwrap();
        for queue in ["p", "q"] {
            client.subscribe("t", queue).await.unwrap();
        }
        sim.nodes().into_iter().for_each(|node| sim.set_sync_time(node, 100));
        let mut lost_races = 0;
        for _ in 0..10 {
            let id = client.push("t", "twin").await.unwrap();
            let held = take_one(&client, "q").await;
            client.move_messages("p", &Selection::new(MessageFilter::new()), "q", drop).await.unwrap();
            let leased = Selection::new(MessageFilter::new().state(MessageState::Leased)).ids([id]);
            let (counts, acked) = tokio::join!(client.delete_messages("q", &leased, drop), async {
                tokio::time::sleep(millis(10)).await;
                held.ack().await
            });
            let counts = counts.unwrap();
            assert_eq!(counts.changed, u64::from(acked.is_err()));
            lost_races += counts.skipped;
            assert_eq!(drain(&client, "q").await, ["twin"]);
        }
        assert!(lost_races > 0);
    });
}

#[test]
fn a_selection_is_counted_exactly_through_lost_leaders() {
    with_queue(QueueOptions::new(), async |sim, client| {
        push_all(
            &client,
            "q",
            (0..6000).map(|number| Message::new(number.to_string()).key(number.to_string()).priority(1)),
        )
        .await;
        let faults = async {
            for node in sim.nodes() {
                tokio::time::sleep(Duration::from_millis(40)).await;
                sim.cut_power(node);
                sim.restart(node);
                sim.settle().await;
            }
        };
        let all = Selection::default();
        let (counts, ()) = tokio::join!(client.move_messages("q", &all, "dead", drop), faults);
        assert_eq!(counts.map(|counts| (counts.changed, counts.skipped)).unwrap(), (6000, 0));
        assert_eq!(numbers(drain(&client, "dead").await), (0..6000).collect::<Vec<_>>());
    });
}

struct Expected {
    /// Rises along a key's order.
    place: u64,
    body: String,
    key: Option<String>,
    is_delayed: bool,
}

/// What the queues `q` and `dead` must hold.
struct Model {
    client: Client,
    rng: Rng,
    queues: BTreeMap<&'static str, BTreeMap<MessageId, Expected>>,
    held: Vec<Delivery>,
    places: u64,
}

impl Model {
    fn q(&mut self) -> &mut BTreeMap<MessageId, Expected> {
        self.queues.entry("q").or_default()
    }

    fn next_place(&mut self) -> u64 {
        self.places += 1;
        self.places
    }

    async fn push(&mut self, count: usize, shape: u8) {
        let mut producer = self.client.producer("q");
        let mut sent = Vec::new();
        for _ in 0..count {
            let place = self.next_place();
            let key = matches!(shape, 0..4).then(|| self.rng.u8(..40).to_string());
            let is_delayed = matches!(shape, 3 | 4) && self.rng.u8(..8) > 0;
            let mut message = key.iter().fold(Message::new(place.to_string()), Message::key);
            message = match shape {
                _ if is_delayed => message.delay(HOUR + secs(self.rng.u64(..3))),
                2 | 5 => message.priority(self.rng.u8(..2)),
                6 => message.tenant(if self.rng.u8(..30) == 0 { "quiet" } else { "loud" }),
                _ => message,
            };
            let expected = Expected { place, body: place.to_string(), key, is_delayed };
            sent.push((producer.send(message).await.unwrap(), expected));
        }
        for (confirmation, expected) in sent {
            self.q().insert(confirmation.await.unwrap(), expected);
        }
    }

    fn check_delivery(&self, queue: &str, delivery: &Delivery) {
        let messages = &self.queues[queue];
        let expected = &messages[&delivery.id()];
        assert_eq!((text(delivery), expected.is_delayed), (expected.body.clone(), false));
        let is_earlier =
            |other: &Expected| other.key.is_some() && other.key == expected.key && other.place < expected.place;
        assert!(!messages.values().any(is_earlier), "{} is out of its key's order", expected.body);
    }

    /// Takes the delivery of a message out of those that are held.
    fn let_go(&mut self, id: MessageId) -> Option<Delivery> {
        self.held.extract_if(.., |delivery| delivery.id() == id).next()
    }

    async fn amend(&mut self) {
        let at = self.rng.usize(..=self.queues["q"].len());
        let held = self.rng.choice(&self.held).map(|delivery| delivery.id()).filter(|_| self.rng.u8(..5) == 0);
        let Some(id) = held.or(self.q().keys().nth(at).copied()) else { return };
        let client = self.client.clone();
        assert_eq!(text(&client.get_message("q", id).await.unwrap()), self.q()[&id].body);
        let delivery = self.let_go(id);
        let deletes = self.rng.u8(..4) == 0;
        if deletes {
            client.delete_message("q", id).await.unwrap();
            self.q().remove(&id);
            assert_eq!(client.get_message("q", id).await.unwrap_err().kind(), ErrorKind::NotFound);
        }
        if let Some(delivery) = delivery {
            if !deletes {
                client.release_message("q", id).await.unwrap();
            }
            return assert_eq!(delivery.ack().await.unwrap_err().kind(), ErrorKind::LeaseLost);
        }
        let choice = self.rng.u8(..4);
        let place = self.next_place();
        let Some(expected) = self.q().get_mut(&id) else { return };
        match choice {
            0 | 1 => {
                expected.is_delayed = choice == 1;
                client.reschedule_message("q", id, HOUR * choice.into()).await.unwrap();
            }
            2 => {
                expected.body = format!("edit {place}");
                client.edit_message("q", id, expected.body.clone()).await.unwrap();
            }
            _ => {
                let one = Selection::default().ids([id]);
                assert_eq!(client.move_messages("q", &one, "dead", drop).await.unwrap().changed, 1);
                let expected = self.q().remove(&id).unwrap();
                self.queues.entry("dead").or_default().insert(id, Expected { place, ..expected });
            }
        }
    }

    async fn move_key(&mut self) {
        let key = self.rng.u8(..40).to_string();
        let is_held = self.held.iter().any(|delivery| delivery.key() == Some(&key));
        let is_moved = |_: &MessageId, one: &mut Expected| one.key.as_ref() == Some(&key) && !is_held;
        let mut moved: Vec<_> = self.q().extract_if(.., is_moved).collect();
        let selection = Selection::new(MessageFilter::new().key(&key));
        assert_eq!(self.client.move_messages("q", &selection, "dead", drop).await.unwrap().changed, moved.len() as u64);
        moved.sort_by_key(|(_, expected)| expected.place);
        for (id, expected) in moved {
            let place = self.next_place();
            self.queues.entry("dead").or_default().insert(id, Expected { place, ..expected });
        }
    }

    async fn step(&mut self) {
        match self.rng.u8(..20) {
            0..3 => {
                let count = self.rng.usize(1..90);
                let shape = self.rng.u8(..8);
                self.push(count, shape).await;
            }
            3..5 => {
                let deliveries = self.client.pop_with("q", PopOptions::new().max(self.rng.u32(1..20))).await.unwrap();
                deliveries.iter().for_each(|delivery| self.check_delivery("q", delivery));
                self.held.extend(deliveries);
            }
            5 => {
                for delivery in self.held.split_off(self.held.len() / 3) {
                    self.q().remove(&delivery.id());
                    delivery.ack().await.unwrap();
                }
            }
            6 => self.move_key().await,
            _ => self.amend().await,
        }
    }

    async fn check_lists(&mut self) {
        for (queue, messages) in &self.queues {
            let page_max = if messages.len() > 2000 { 1000 } else { self.rng.u32(1..200) };
            let found = list_by(&self.client, queue, &MessageFilter::new(), page_max).await;
            let mut bodies: Vec<_> = found.iter().map(|message| (message.id(), text(message))).collect();
            bodies.sort();
            assert!(bodies.iter().map(|(id, body)| (id, body)).eq(messages.iter().map(|(id, one)| (id, &one.body))));
            let count = |state| found.iter().filter(|message| message.state() == state).count() as u64;
            let stats = self.client.queue_stats(queue).await.unwrap();
            let waiting = count(MessageState::Ready) + count(MessageState::BehindKey);
            assert_eq!(
                [waiting, count(MessageState::Leased), count(MessageState::Delayed)],
                [stats.ready, stats.leased, stats.delayed]
            );
        }
    }

    /// Has all that is left delivered, in its keys' order.
    async fn drain(mut self) {
        for delivery in std::mem::take(&mut self.held) {
            self.q().remove(&delivery.id());
            delivery.ack().await.unwrap();
        }
        tokio::time::sleep(HOUR + secs(5)).await;
        for (queue, mut messages) in self.queues {
            let mut last_of_key = BTreeMap::new();
            while !messages.is_empty() {
                let deliveries = self.client.pop_with(queue, PopOptions::new().max(2000).wait(secs(5))).await.unwrap();
                assert!(!deliveries.is_empty(), "{queue} keeps {} back", messages.len());
                for delivery in &deliveries {
                    let Expected { place, body, key, .. } = messages.remove(&delivery.id()).unwrap();
                    assert_eq!(text(delivery), body);
                    assert!(key.and_then(|key| last_of_key.insert(key, place)) < Some(place));
                }
                ack_all(deliveries).await;
            }
            let stats = self.client.queue_stats(queue).await.unwrap();
            assert_eq!([stats.ready, stats.leased, stats.delayed, stats.bytes], [0; 4]);
        }
    }
}

#[test]
fn any_message_can_be_changed_wherever_it_is_and_the_rest_keep_their_order() {
    for seed in 0..sized(4, 100) as u64 {
        simulate(seed, Setup { shards: 1, ..Setup::nodes(1) }, async |sim| {
            let client = sim.client().await;
            client.create_queue("dead").await.unwrap();
            client.create_queue_with("q", QueueOptions::new().lease(HOUR)).await.unwrap();
            let queues = [("q", BTreeMap::new())].into();
            let mut model = Model { client, rng: sim.rng(), queues, held: Vec::new(), places: 0 };
            // So many that the later batches stay unopened.
            model.push(if seed % 2 == 0 { 24_000 } else { 0 }, 0).await;
            for round in 0..6 {
                for _ in 0..100 {
                    model.step().await;
                }
                if round % 2 == 0 {
                    restart_all(&sim).await;
                }
                model.check_lists().await;
            }
            model.drain().await;
        });
    }
}

#[test]
fn a_key_moves_whole_and_in_order_or_stays_behind_its_leased_head() {
    with_queue(QueueOptions::new(), async |_, client| {
        const DEEP: usize = 20_000;
        push_all(&client, "q", numbered(3).map(|message| message.key("held"))).await;
        let _held = take_one(&client, "q").await;
        push_all(&client, "q", numbered(DEEP).map(|message| message.key("free"))).await;
        let counts = client.move_messages("q", &Selection::default(), "dead", drop).await.unwrap();
        assert_eq!((counts.changed, counts.skipped), (DEEP as u64, 3));
        let moved = list_by(&client, "dead", &MessageFilter::new(), 1000).await;
        assert!(moved.iter().map(|message| text(message).parse::<usize>().unwrap()).eq(0..DEEP));
    });
}
