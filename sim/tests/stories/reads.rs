//! A read gives what is so at some moment of its call.

use fabriq_client::{RowWrite, WriteOutcome};
use fabriq_sim::Host;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::*;

#[test]
fn a_deposed_leader_gives_no_stale_row() {
    for (seed, node) in (0..4).flat_map(|seed| (0..3).map(move |node| (seed, node))) {
        simulate(seed, Setup::nodes(3), async |sim| {
            let others: Vec<usize> = sim.nodes().into_iter().filter(|other| *other != node).collect();
            let (writer, _) = sim.client_at(&others, ConnectOptions::new()).await;
            let (reader, readers_host) = sim.client_at(&[node], ConnectOptions::new()).await;
            let written = writer.create_table("t", "test").await.unwrap();
            let read = reader.table("t").unwrap();
            let keys: Vec<String> = (0..16).map(|key| key.to_string()).collect();
            for key in &keys {
                written.write(RowWrite::put(key, b"old").index(0)).await.unwrap();
                read.get(key).await.unwrap();
            }

            // The node is frozen while it is deposed, and wakes with the reads before it and no word from the others.
            for host in sim.hosts().into_iter().filter(|host| ![Host::Node(node), readers_host].contains(host)) {
                for side in [Host::Node(node), readers_host] {
                    sim.cut(host, side);
                    sim.cut(side, host);
                }
            }
            sim.pause(node, secs(12));
            let writing = async {
                for key in &keys {
                    written.write(RowWrite::put(key, b"new").index(0)).await.unwrap();
                }
            };
            tokio::join!(writing, sleep(Duration::from_millis(11_900)));
            let get = |key: String| {
                let read = read.clone();
                timeout(secs(2), async move { read.get(&key).await })
            };
            for row in JoinSet::from_iter(keys.into_iter().map(get)).join_all().await.into_iter().flatten().flatten() {
                assert_eq!(row.unwrap().value(), b"new", "seed {seed}, node {node}");
            }

            sim.mend_network();
            sim.settle().await;
            assert_eq!(read.get("0").await.unwrap().unwrap().value(), b"new");
        });
    }
}

#[test]
fn a_row_is_absent_from_the_moment_that_it_expires() {
    simulate(1, Setup::nodes(3), async |sim| {
        let table = sim.client().await.create_table("t", "test").await.unwrap();
        for life in (1..=10).map(|step| Duration::from_millis(137 * step)) {
            table.write(RowWrite::put("lock", b"mine").index(0).ttl(life)).await.unwrap();
            sleep(life).await;
            let write = table.write(RowWrite::put("other", b"").if_version(0).ttl(life));
            let (row, page, _) = tokio::join!(table.get("lock"), table.scan(&[0..=0], None, 10), write);
            assert!(row.unwrap().is_none() && page.unwrap().rows.is_empty(), "{life:?}");
            sleep(life).await;
            let again = table.write(RowWrite::put("other", b"").if_version(0).ttl(life)).await.unwrap();
            assert!(matches!(again, WriteOutcome::Done(_)), "{life:?}");
        }
    });
}
