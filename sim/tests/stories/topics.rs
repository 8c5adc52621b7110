//! Retained topics: reading, groups, retention, and the queues that they feed.

use std::collections::BTreeMap;

use fabriq_client::{ErrorKind, Position, ReadOptions, Record, Subscription, TopicOptions};
use fabriq_protocol::{
    SECOND,
    fault::Code,
    group::{self, Assignment, Attend},
    topic::{HoldOutputs, Intent, PutTopic, Repartition},
};
use fabriq_sim::eventually;
use tokio::time::sleep;

use crate::*;

fn with_topic(options: TopicOptions, story: impl AsyncFnOnce(Sim, Client)) {
    with_queue(QueueOptions::new(), async |sim, client| {
        client.create_topic_with("t", options).await.unwrap();
        story(sim, client).await;
    });
}

fn two_partitions() -> PutTopic {
    PutTopic { name: "t".into(), intent: Intent::Change, retention: None, max_bytes: None, partitions: Some(2) }
}

fn number(record: &Record) -> usize {
    str::from_utf8(record.body()).unwrap().trim().parse().unwrap()
}

fn keyed(numbers: std::ops::Range<usize>) -> impl Iterator<Item = Message> {
    numbers.map(|number| Message::new(number.to_string()).key((number % 7).to_string()))
}

async fn read_all(client: &Client, options: ReadOptions) -> Vec<Record> {
    let mut reader = client.read("t", options.to(Position::Latest)).await.unwrap();
    let mut all = Vec::new();
    while let Some(records) = reader.next().await.unwrap() {
        all.extend(records);
    }
    all
}

async fn sorted(client: &Client, options: ReadOptions) -> Vec<usize> {
    let mut numbers: Vec<usize> = read_all(client, options).await.iter().map(number).collect();
    numbers.sort_unstable();
    numbers
}

/// Takes just so many from the queue.
async fn take(client: &Client, count: usize) -> Vec<usize> {
    let mut taken: Vec<usize> = Vec::new();
    while taken.len() < count {
        let deliveries = client.pop_with("q", PopOptions::new().max(100).wait(secs(30))).await.unwrap();
        assert!(!deliveries.is_empty(), "only {} of {count} came", taken.len());
        taken.extend(deliveries.iter().map(|delivery| text(delivery).trim().parse::<usize>().unwrap()));
        ack_all(deliveries).await;
    }
    assert!(client.pop_with("q", PopOptions::new().wait(secs(3))).await.unwrap().is_empty());
    taken
}

fn is_in_key_order(numbers: &[usize]) -> bool {
    (0..7).all(|key| numbers.iter().filter(|number| *number % 7 == key).is_sorted())
}

/// Checks that each of the seven keys has them in order, and sorts them.
async fn take_in_key_order(client: &Client, count: usize) -> Vec<usize> {
    let mut taken = take(client, count).await;
    assert!(is_in_key_order(&taken), "{taken:?}");
    taken.sort_unstable();
    taken
}

#[test]
fn a_push_returns_the_place_at_which_its_record_is_read_after_a_restart() {
    with_topic(TopicOptions::new().partitions(3), async |sim, client| {
        let mut producer = client.producer("t");
        let mut confirmations = Vec::new();
        for (number, message) in keyed(0..300).enumerate() {
            confirmations.push(producer.send(message.dedup_id((number % 210).to_string())).await.unwrap());
        }
        let mut ids = Vec::new();
        for confirmation in confirmations {
            ids.push(confirmation.await.unwrap());
        }
        restart_all(&sim).await;
        let read: BTreeMap<_, _> =
            read_all(&client, ReadOptions::new().max(9)).await.iter().map(|one| (number(one), one.id())).collect();
        assert!(read.values().eq(&ids[..210]) && ids[210..] == ids[..90]);
    });
}

#[test]
fn a_backlog_comes_in_pages_that_wait_for_no_other_partition() {
    with_topic(TopicOptions::new().partitions(4), async |_, client| {
        let large = |number: usize| Message::new(format!("{number:60000}")).key((number % 40).to_string());
        // Enough for each partition's second page to be full, whichever comes first.
        push_all(&client, "t", (0..720).map(large)).await;
        let mut reader = client.read("t", ReadOptions::new().to(Position::Latest)).await.unwrap();
        let mut offsets = [0; 4];
        let mut widths = Vec::new();
        while let Some(records) = reader.next().await.unwrap() {
            widths.push(records.chunk_by(|one, next| one.partition() == next.partition()).count());
            for record in records {
                let offset = &mut offsets[usize::from(record.partition())];
                assert_eq!(record.offset(), std::mem::replace(offset, *offset + 1));
            }
        }
        assert_eq!((offsets.iter().sum::<u64>(), &widths[..2]), (720, &[4, 1][..]));
    });
}

#[test]
fn a_reader_and_a_subscription_begin_at_a_time_and_run_on_into_live_traffic() {
    with_topic(TopicOptions::new(), async |_, client| {
        push_all(&client, "t", keyed(0..100)).await;
        tokio::time::sleep(secs(5)).await;
        push_all(&client, "t", keyed(100..200)).await;
        let later = read_all(&client, ReadOptions::new()).await.into_iter().filter(|record| number(record) >= 100);
        let from = Position::Time(later.map(|record| record.time()).min().unwrap());
        assert_eq!(sorted(&client, ReadOptions::new().from(from)).await, Vec::from_iter(100..200));
        for _ in 0..2 {
            client.subscribe_from("t", "q", from).await.unwrap();
        }
        push_all(&client, "t", keyed(200..300)).await;
        assert_eq!(take_in_key_order(&client, 200).await, Vec::from_iter(100..300));
    });
}

#[test]
fn a_replay_keeps_the_order_of_keys_that_have_changed_their_partition() {
    with_topic(TopicOptions::new().partitions(1), async |_, client| {
        for (round, partitions) in [(0, 2), (1, 5), (2, 9)] {
            push_all(&client, "t", keyed(round * 300..(round + 1) * 300)).await;
            client.set_topic("t", TopicOptions::new().partitions(partitions)).await.unwrap();
        }
        push_all(&client, "t", keyed(900..1000)).await;
        client.set_queue("q", QueueOptions::new().max_messages(50)).await.unwrap();
        client.subscribe_from("t", "q", Position::Earliest).await.unwrap();
        assert_eq!(take_in_key_order(&client, 1000).await, Vec::from_iter(0..1000));
    });
}

/// Whether a subscribed queue gets a worker's outputs in their keys' order, while the topic grows and nodes freeze.
fn outputs_keep_their_order() -> bool {
    simulate(1, Setup::nodes(3), async |sim| {
        let client = sim.client().await;
        client.create_topic_with("t", TopicOptions::new().partitions(1)).await.unwrap();
        for queue in ["inputs", "q"] {
            client.create_queue(queue).await.unwrap();
        }
        client.subscribe("t", "q").await.unwrap();
        let has_grown = std::cell::Cell::new(false);
        let grow = async {
            for partitions in 2..11 {
                sleep(secs(3)).await;
                sim.pause(usize::from(partitions % 3), Duration::from_millis(400));
                sleep(Duration::from_millis(100)).await;
                client.set_topic("t", TopicOptions::new().partitions(partitions)).await.unwrap();
            }
            has_grown.set(true);
        };
        let mut count = 0;
        let work = async {
            while !has_grown.get() {
                push_all(&client, "inputs", keyed(count..count + 700)).await;
                count += 700;
                let mut inputs = client.consume("inputs").await.unwrap();
                let mut acks = Vec::new();
                for _ in 0..700 {
                    let input = inputs.receive().await.unwrap().unwrap();
                    let output = Message::new(input.body()).key(input.key().unwrap());
                    acks.push(input.ack_and_push([("t", output)]));
                }
                for ack in acks {
                    ack.await.unwrap();
                }
            }
        };
        tokio::join!(grow, work);
        is_in_key_order(&take(&client, count).await)
    })
}

#[test]
fn outputs_that_are_under_way_keep_their_order_while_partitions_are_added() {
    assert!(outputs_keep_their_order());
}

#[cfg(debug_assertions)]
#[test]
fn outputs_pass_each_other_if_partitions_are_added_with_no_hold() {
    use fabriq_core::planted::{Bug, PLANTED};
    PLANTED.set(Some(Bug::SkipHold));
    assert!(!outputs_keep_their_order());
}

#[test]
fn a_hold_that_nobody_ends_runs_out_and_is_then_no_ground_for_more_partitions() {
    with_topic(TopicOptions::new().partitions(1), async |sim, client| {
        client.push("q", "1").await.unwrap();
        let input = client.pop_with("q", PopOptions::new().lease(secs(2))).await.unwrap().remove(0);
        let (caller, _) = sim.caller(fabriq_sim::access_key()).await;
        let fenced = caller.submit(HoldOutputs { topic: "t".into() }).await.unwrap().catalog_version;
        caller.change(HoldOutputs { topic: "t".into() }).await.unwrap();
        let began = sim.elapsed();
        input.ack_and_push([("t", "1")]).await.unwrap();
        assert!((secs(9)..secs(11)).contains(&(sim.elapsed() - began)));
        assert!(caller.submit(Repartition { put: two_partitions(), fenced }).await.unwrap_err().is(Code::CONFLICT));
        assert_eq!(client.partitions("t").await.unwrap().len(), 1);
    });
}

#[test]
fn a_topic_that_is_given_a_retention_goes_on_feeding_its_filtered_queue() {
    with_queue(QueueOptions::new(), async |_, client| {
        client.create_topic("t").await.unwrap();
        client.subscribe("t", Subscription::new("q").header("side", "0")).await.unwrap();
        let sided = |numbers: std::ops::Range<usize>| {
            keyed(numbers.clone()).zip(numbers).map(|(one, at)| one.header("side", (at % 2).to_string()))
        };
        let change = async { client.set_topic("t", TopicOptions::new()).await.unwrap() };
        push_all(&client, "t", sided(0..100)).await;
        tokio::join!(change, push_all(&client, "t", sided(100..20_000)));
        push_all(&client, "t", sided(20_000..20_100)).await;
        assert!(sorted(&client, ReadOptions::new()).await.ends_with(&Vec::from_iter(20_000..20_100)));
        assert_eq!(take_in_key_order(&client, 10_050).await, Vec::from_iter((0..20_100).step_by(2)));
    });
}

#[test]
fn retention_waits_for_a_full_queue_and_the_topic_then_refuses_pushes() {
    with_topic(TopicOptions::new().partitions(1).max_bytes(10_000), async |_, client| {
        client.set_queue("q", QueueOptions::new().max_messages(1)).await.unwrap();
        client.subscribe("t", "q").await.unwrap();
        let mut stored = 0;
        let refusal = loop {
            match client.push("t", Message::new(format!("{stored:1000}")).key("k")).await {
                Ok(_) => stored += 1,
                Err(refusal) => break refusal,
            }
        };
        // A queue's limit holds from the next report of its usage on.
        assert!(refusal.kind() == ErrorKind::QueueFull && (10..60).contains(&stored), "{stored}: {refusal}");
        assert_eq!(take_in_key_order(&client, stored).await, Vec::from_iter(0..stored));
        client.push("t", "1").await.unwrap();
        eventually("it is within its size", secs(10), async || {
            client.partitions("t").await.unwrap()[0].bytes <= 10_000
        })
        .await;
    });
}

#[test]
fn a_reader_that_retention_has_overtaken_is_told() {
    with_topic(TopicOptions::new().partitions(1).retention(secs(10)), async |_, client| {
        push_all(&client, "t", numbered(5)).await;
        client.reset_group("g", "t", Position::Earliest).await.unwrap();
        eventually("all are dropped", secs(12), async || client.partitions("t").await.unwrap()[0].start == 5).await;
        client.push("t", "5").await.unwrap();
        let mut reader = client.read("t", ReadOptions::new().group("g")).await.unwrap();
        assert_eq!(reader.next().await.unwrap_err().kind(), ErrorKind::OutOfRange);
        assert_eq!(sorted(&client, ReadOptions::new()).await, [5]);
    });
}

#[test]
fn a_reader_that_began_on_an_empty_partition_is_told_too() {
    with_topic(TopicOptions::new().partitions(1).retention(secs(1)), async |_, client| {
        let mut reader = client.read("t", ReadOptions::new()).await.unwrap();
        assert!(reader.poll(secs(1)).await.unwrap().is_empty());
        push_all(&client, "t", numbered(3)).await;
        eventually("all are dropped", secs(12), async || client.partitions("t").await.unwrap()[0].start == 3).await;
        client.push("t", "3").await.unwrap();
        assert_eq!(reader.poll(secs(1)).await.unwrap_err().kind(), ErrorKind::OutOfRange);
    });
}

#[test]
fn a_group_that_begins_at_the_end_does_so_in_every_partition() {
    with_topic(TopicOptions::new().partitions(4), async |_, client| {
        push_all(&client, "t", (0..100).map(|number| Message::new("").key(number.to_string()))).await;
        drop(client.read("t", ReadOptions::new().group("g").from(Position::Latest)).await.unwrap());
        let offsets = client.group_info("g").await.unwrap().offsets;
        assert_eq!(offsets.iter().map(|one| one.offset.unwrap()).sum::<u64>(), 100);
    });
}

#[test]
fn the_readers_of_a_group_share_its_partitions_and_take_over_from_one_that_is_gone() {
    with_topic(TopicOptions::new().partitions(4), async |sim, client| {
        let open = async || client.read("t", ReadOptions::new().group("g").absence(secs(5))).await.unwrap();
        let mut readers = [open().await, open().await];
        for _ in 0..3 {
            for reader in &mut readers {
                assert!(reader.poll(secs(1)).await.unwrap().is_empty());
            }
        }
        assert_eq!(readers.each_ref().map(|reader| reader.positions().count()), [2, 2]);
        push_all(&client, "t", keyed(0..100)).await;
        let [mut staying, mut leaving] = readers;
        let mut seen: Vec<usize> = leaving.poll(secs(1)).await.unwrap().iter().map(number).collect();
        leaving.commit().await.unwrap();
        assert_eq!(client.reset_group("g", "t", Position::Latest).await.unwrap_err().kind(), ErrorKind::Conflict);
        restart_all(&sim).await;
        push_all(&client, "t", keyed(100..200)).await;
        while seen.len() < 200 {
            seen.extend(staying.next().await.unwrap().unwrap().iter().map(number));
            staying.commit().await.unwrap();
        }
        seen.sort_unstable();
        assert_eq!((seen, client.group_info("g").await.unwrap().lag()), (Vec::from_iter(0..200), 0));
        assert_eq!(leaving.commit().await.unwrap_err().kind(), ErrorKind::LeaseLost);
    });
}

#[test]
fn a_reader_from_before_a_reset_can_undo_it_under_no_leader() {
    for is_deleted in [false, true] {
        with_topic(TopicOptions::new().partitions(1), async |sim, client| {
            push_all(&client, "t", keyed(0..5)).await;
            let mut stale = client.read("t", ReadOptions::new().group("g").absence(secs(1))).await.unwrap();
            stale.next().await.unwrap();
            stale.commit().await.unwrap();
            push_all(&client, "t", keyed(5..10)).await;
            stale.next().await.unwrap();
            sleep(secs(2)).await;
            match is_deleted {
                true => client.delete_group("g").await.unwrap(),
                false => client.reset_group("g", "t", Position::Earliest).await.unwrap(),
            }
            restart_all(&sim).await;
            assert_eq!(stale.commit().await.unwrap_err().kind(), ErrorKind::LeaseLost);
            assert_eq!(stale.poll(secs(1)).await.unwrap().len(), 10);
            push_all(&client, "t", keyed(10..11)).await;
            restart_all(&sim).await;
            stale.commit().await.unwrap();
            assert_eq!(client.group_info("g").await.unwrap().lag(), 1);
        });
    }
}

#[test]
fn positions_from_before_a_reset_count_for_nothing_however_often_they_are_brought() {
    with_topic(TopicOptions::new().partitions(1), async |sim, client| {
        client.reset_group("g", "t", Position::Earliest).await.unwrap();
        let (caller, _) = sim.caller(fabriq_sim::access_key()).await;
        let shard = group::shard_of("g", Setup::nodes(3).shards);
        for (offset, is_stale) in [(900, true), (900, true), (5, false)] {
            let attend =
                Attend { group: "g".into(), topic: "t".into(), reader: 1, holding: vec![(0, offset)], absence: SECOND };
            assert_eq!(caller.read::<Assignment>(shard, attend.into()).await.unwrap().has_missed_reset, is_stale);
        }
    });
}

#[test]
fn two_that_add_the_same_partitions_leave_no_hold() {
    with_topic(TopicOptions::new().partitions(2), async |sim, client| {
        let (caller, _) = sim.caller(fabriq_sim::access_key()).await;
        let fenced = caller.submit(HoldOutputs { topic: "t".into() }).await.unwrap().catalog_version;
        caller.change(Repartition { put: two_partitions(), fenced }).await.unwrap();
        client.push("q", "1").await.unwrap();
        let began = sim.elapsed();
        client.pop("q").await.unwrap().unwrap().ack_and_push([("t", "1")]).await.unwrap();
        assert!(sim.elapsed() - began < secs(1));
    });
}

#[test]
fn a_deleted_topic_takes_its_records_and_offsets_along() {
    with_topic(TopicOptions::new(), async |_, client| {
        push_all(&client, "t", keyed(0..100)).await;
        client.reset_group("g", "t", Position::Latest).await.unwrap();
        let mut reader = client.read("t", ReadOptions::new()).await.unwrap();
        client.delete_topic("t").await.unwrap();
        client.create_topic_with("t", TopicOptions::new().partitions(2)).await.unwrap();
        push_all(&client, "t", keyed(100..110)).await;
        assert_eq!(reader.next().await.unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(sorted(&client, ReadOptions::new()).await, Vec::from_iter(100..110));
        eventually("the group is gone", secs(10), async || client.list_groups().await.unwrap().is_empty()).await;
    });
}

#[test]
fn a_table_keeps_each_rows_past_for_as_long_as_it_is_told() {
    with_queue(QueueOptions::new(), async |sim, client| {
        use fabriq_client::RowWrite;
        let table = client.create_table("rows", "test").await.unwrap();
        table.write(RowWrite::put("a", b"unkept")).await.unwrap();
        table.set_history(secs(100)).await.unwrap();
        for write in
            [RowWrite::put("a", b"1"), RowWrite::put("b", b"other"), RowWrite::touch("a"), RowWrite::delete("a")]
        {
            table.write(write).await.unwrap();
        }
        tokio::time::sleep(secs(60)).await;
        table.write(RowWrite::put("a", b"2")).await.unwrap();
        restart_all(&sim).await;
        let past = async || {
            let mut values = Vec::new();
            let mut next = Some((std::time::UNIX_EPOCH, 0));
            while let Some(from) = next {
                let page = table.history("a", from, None, 2).await.unwrap();
                values.extend(page.changes.into_iter().map(|change| change.row.map(|row| row.value()[0])));
                next = page.next;
            }
            values
        };
        assert_eq!(past().await, [Some(b'1'), None, Some(b'2')]);
        tokio::time::sleep(secs(50)).await;
        assert_eq!(past().await, [Some(b'2')]);
        table.set_history(secs(0)).await.unwrap();
        tokio::time::sleep(secs(2)).await;
        table.set_history(secs(100)).await.unwrap();
        assert_eq!(past().await, []);
    });
}
