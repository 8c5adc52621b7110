//! Tables, and deliveries that are finished in parts.

use fabriq_client::{Cause, ErrorKind, RowChange, RowWrite, Table, Watch, WriteOutcome};
use fabriq_sim::eventually;

use crate::*;

fn with_table(story: impl AsyncFnOnce(Sim, Client, Table)) {
    with_queue(QueueOptions::new(), async |sim, client| {
        let table = client.create_table("t", "test").await.unwrap();
        story(sim, client, table).await;
    });
}

async fn done(table: &Table, write: RowWrite<'_>) -> u64 {
    match table.write(write).await.unwrap() {
        WriteOutcome::Done(version) => version,
        other => panic!("{write:?} gave {other:?}"),
    }
}

async fn next_change(client: &Client) -> RowChange {
    let delivery = take_one(client, "t.changes").await;
    let change = RowChange::of(&delivery).unwrap();
    delivery.ack().await.unwrap();
    change
}

#[test]
fn conditions_and_times_decide_which_writes_count() {
    with_table(async |sim, _, table| {
        let first = done(&table, RowWrite::put("a", b"1").if_version(0).time(20)).await;
        for (write, outcome) in [
            (RowWrite::put("a", b"2").if_version(0), WriteOutcome::Conflict(first)),
            (RowWrite::delete("a").if_version(first + 1), WriteOutcome::Conflict(first)),
            (RowWrite::put("a", b"2").time(19), WriteOutcome::Outdated),
            (RowWrite::delete("b"), WriteOutcome::Conflict(0)),
        ] {
            assert_eq!(table.write(write).await.unwrap(), outcome);
        }
        restart_all(&sim).await;
        let row = table.get("a").await.unwrap().unwrap();
        assert_eq!((row.value(), row.version(), row.time()), (&b"1"[..], first, Some(20)));
        let deleted = done(&table, RowWrite::delete("a").if_version(first)).await;
        assert_eq!(table.get("a").await.unwrap(), None);
        assert!(first < deleted && deleted < done(&table, RowWrite::put("a", b"3")).await);
    });
}

#[test]
fn a_scan_gives_each_row_of_its_ranges_once_and_in_order() {
    with_table(async |sim, _, table| {
        for round in [7, 1] {
            let mut pending = Vec::new();
            for number in 0..3000 {
                pending.push(
                    table.send(RowWrite::put(&format!("{number:04}"), b"").index(number * round / 3)).await.unwrap(),
                );
            }
            for write in pending {
                write.await.unwrap();
            }
            if round > 1 {
                restart_all(&sim).await;
            }
        }
        done(&table, RowWrite::put("not indexed", b"")).await;
        let mut keys = Vec::new();
        let mut from = None;
        loop {
            let page = table.scan(&[900..=u64::MAX, 10..=299], from, 100).await.unwrap();
            keys.extend(page.rows.iter().map(|row| row.key().parse::<u64>().unwrap()));
            from = page.next;
            if from.is_none() {
                break;
            }
        }
        assert_eq!(keys, (30..900).chain(2700..3000).collect::<Vec<_>>());
        assert_eq!(table.stats().await.unwrap().rows, 3001);
    });
}

#[test]
fn only_a_watched_table_emits_and_a_watch_backfills_its_ranges() {
    with_table(async |_, client, table| {
        let version = done(&table, RowWrite::put("in", b"").index(5)).await;
        done(&table, RowWrite::put("out", b"").index(6)).await;
        assert_eq!(client.queue_stats("t.changes").await.unwrap().pushed, 0);
        table.add_watches([Watch::new("w", "", &[0..=5])]).await.unwrap();
        let change = next_change(&client).await;
        assert_eq!((change.cause, change.version), (Cause::Restamped, version));
        done(&table, RowWrite::put("out", b"").ttl(secs(30))).await;
        assert_eq!(
            [next_change(&client).await.cause, next_change(&client).await.cause],
            [Cause::Written, Cause::Expired]
        );

        table.remove_watch("w").await.unwrap();
        assert_eq!(next_change(&client).await.new.unwrap().key(), "in");
        let ended = table.watches(0).await.unwrap().watches.remove(0);
        eventually("it settles", secs(10), async || table.stats().await.unwrap().settled_version >= ended.changed)
            .await;
        table.forget_watches(&[ended.id]).await.unwrap();
        done(&table, RowWrite::delete("in")).await;
        assert_eq!(client.queue_stats("t.changes").await.unwrap().pushed, 4);
    });
}

#[test]
fn a_full_change_queue_refuses_writes_and_takes_no_pushes() {
    with_table(async |_, client, table| {
        table.add_watches([Watch::new("w", "", &[])]).await.unwrap();
        assert_eq!(client.push("t.changes", "forged").await.unwrap_err().kind(), ErrorKind::Invalid);
        let dying = QueueOptions::new().max_attempts(1).dead_letter("dead");
        assert_eq!(client.set_queue("t.changes", dying).await.unwrap_err().kind(), ErrorKind::Invalid);
        client.set_queue("t.changes", QueueOptions::new().max_messages(1)).await.unwrap();
        done(&table, RowWrite::put("a", b"1")).await;
        let refusal = table.write(RowWrite::put("a", b"2")).await.unwrap_err();
        assert_eq!((refusal.kind(), refusal.is_outcome_unknown()), (ErrorKind::QueueFull, false));
        assert_eq!(table.get("a").await.unwrap().unwrap().value(), b"1");
    });
}

#[test]
fn a_table_made_again_is_empty() {
    with_table(async |sim, client, table| {
        done(&table, RowWrite::put("a", b"1").index(1)).await;
        assert_eq!(client.create_table("t", "other").await.unwrap_err().kind(), ErrorKind::Conflict);
        client.delete_table("t").await.unwrap();
        assert_eq!(table.get("a").await.unwrap_err().kind(), ErrorKind::NotFound);
        client.create_table("t", "other").await.unwrap();
        restart_all(&sim).await;
        assert_eq!((table.get("a").await.unwrap(), table.stats().await.unwrap().rows), (None, 0));
    });
}

#[test]
fn the_next_holder_goes_on_after_the_last_part_and_the_old_one_is_fenced() {
    with_queue(QueueOptions::new().lease(secs(2)), async |sim, client| {
        client.push("q", "input").await.unwrap();
        let (stranded, host) = sim.client_at(&sim.nodes(), ConnectOptions::new()).await;
        let first = take_one(&stranded, "q").await;
        first.push_part(7, [("dead", "part 1")]).await.unwrap();
        sim.isolate(host);
        restart_all(&sim).await;
        let second = take_one(&client, "q").await;
        sim.mend_network();
        assert_eq!((first.progress(), second.progress()), (0, 7));
        assert!(first.push_part(8, [("dead", "stale")]).await.is_err());
        second.ack_and_push([("dead", "part 2")]).await.unwrap();
        assert_eq!(drain(&client, "dead").await, ["part 1", "part 2"]);
    });
}

#[test]
fn a_part_whose_retry_finds_the_queue_filled_by_itself_is_not_called_failed() {
    with_queue(QueueOptions::new().max_messages(1), async |sim, client| {
        client.push("dead", "input").await.unwrap();
        let input = take_one(&client, "dead").await;
        let mut is_first = true;
        sim.lose_replies(move |_, reply| {
            matches!(reply, fabriq_protocol::reply::Reply::Settled(_)) && std::mem::take(&mut is_first)
        });
        assert!(input.push_part(1, [("q", "part")]).await.unwrap_err().is_outcome_unknown());
        assert_eq!(drain(&client, "q").await, ["part"]);
    });
}
