//! Order by key in backlogs that are longer than a shard keeps open.

use fabriq_client::Message;

use crate::*;

const BACKLOG: usize = 60_000;

/// A story in which the one shard has a long backlog of the key `hot`.
fn behind_a_hot_key(story: impl AsyncFnOnce(Sim, Client)) {
    simulate(1, Setup { shards: 1, ..Setup::nodes(3) }, async |sim| {
        let client = sim.client().await;
        client.create_queue("q").await.unwrap();
        push_all(&client, "q", numbered(BACKLOG).map(|message| message.key("hot"))).await;
        story(sim, client).await;
    });
}

#[test]
fn a_pop_finds_another_key_behind_a_long_backlog_of_a_held_one() {
    behind_a_hot_key(async |sim, client| {
        client.push("q", Message::new("cold").key("cold")).await.unwrap();
        let stats = client.queue_stats("q").await.unwrap();
        assert_eq!((stats.ready, stats.behind_key), (BACKLOG as u64 + 1, BACKLOG as u64 - 1));
        restart_all(&sim).await;
        let first = take_one(&client, "q").await;
        assert_eq!(text(&client.pop("q").await.unwrap().unwrap()), "cold");
        first.ack().await.unwrap();
        let second = take_one(&client, "q").await;
        assert_eq!(text(&second), "1");
    });
}

#[test]
fn a_priority_passes_a_long_backlog_but_not_its_own_key() {
    behind_a_hot_key(async |_, client| {
        client.push("q", Message::new("behind").key("hot").priority(9)).await.unwrap();
        client.push("q", Message::new("ahead").key("cold").priority(1)).await.unwrap();
        let is_first = async || text(&client.peek("q", 1).await.unwrap()[0]) == "ahead";
        fabriq_sim::eventually("it is at the front", secs(1), is_first).await;
        let taken = [take_one(&client, "q").await, take_one(&client, "q").await];
        assert_eq!(taken.each_ref().map(|delivery| text(delivery)), ["ahead", "0"]);
    });
}

#[test]
fn purging_a_long_keyed_backlog_gives_all_its_space_back() {
    behind_a_hot_key(async |sim, client| {
        client.purge_queue("q").await.unwrap();
        let is_small =
            async || (0..3).all(|node| sim.disk(node).bytes(&[]) < 5000 && sim.disk(node).file_bytes() < 200_000);
        fabriq_sim::eventually("the space comes back", secs(30), is_small).await;
    });
}
