//! A backup holds one moment, and a recovery what its survivors had.

use std::{cell::Cell, sync::Arc};

use fabriq_calls::{Backup, Caller, Failure};
use fabriq_client::{StoredMessage, WorkOptions};
use fabriq_core::founding::{self, Survivor};
use fabriq_protocol::{CATALOG, backup::BackupPage, fault::Code, reply::Reply};
use fabriq_sim::{Weather, access_key, disk::ModelDisk, simulate_on, sized};
use fabriq_transport::Router;
use tokio::time::sleep;

use crate::*;

const TOKENS: usize = 200;

/// Passes numbered tokens from shard to shard for ever. At any one moment, each is in exactly one place.
async fn circulate(client: &Client) {
    client.create_queue_with("ring", QueueOptions::new().lease(secs(2))).await.unwrap();
    push_all(client, "ring", numbered(TOKENS)).await;
    let pass = |token: StoredMessage| {
        let next = Message::new(token.body()).key(token.id().to_string());
        async {
            sleep(Duration::from_millis(20)).await;
            Ok::<_, String>(vec![("ring".to_owned(), next)])
        }
    };
    let worker = client.clone();
    tokio::spawn(
        async move { worker.work("ring", WorkOptions::new().concurrency(16), std::future::pending(), pass).await },
    );
    sleep(secs(1)).await;
}

async fn back_up(caller: &Caller<Router>) -> Result<Vec<BackupPage>, Failure> {
    let mut backup = Backup::begin(caller).await?;
    let mut pages = Vec::new();
    while backup.groups_left() > 0 {
        pages.extend(backup.read().await?);
    }
    Ok(pages)
}

fn disk_of(pages: impl IntoIterator<Item = BackupPage>) -> Arc<ModelDisk> {
    let disk = Arc::<ModelDisk>::default();
    pages.into_iter().for_each(|page| disk.write(&founding::fill(page.group, page.rows)));
    disk
}

/// The tokens and the numbered steps that a new cluster finds, once it has shown that every link still carries.
fn contents(disk: Arc<ModelDisk>, nodes: usize) -> [Vec<usize>; 2] {
    simulate_on(disk, 1, Setup::nodes(nodes), async |sim| {
        let client = sim.client().await;
        sleep(secs(10)).await;
        client.create_queue("out").await.unwrap();
        let mut moved = 0;
        while let Some(token) = client.pop("ring").await.unwrap() {
            let output = Message::new(token.body()).key(token.id().to_string());
            token.ack_and_push([("out", output)]).await.unwrap();
            moved += 1;
        }
        sleep(secs(2)).await;
        let tokens = numbers(drain(&client, "out").await);
        assert_eq!(tokens.len(), moved);
        [tokens, numbers(drain(&client, "steps").await)]
    })
}

#[test]
fn a_backup_under_load_holds_one_moment_and_restores_to_any_size() {
    for seed in 0..sized(6, 200) as u64 {
        let (pages, steps) = simulate(seed, Setup::nodes(3), async |sim| {
            let client = sim.client().await;
            let (caller, _) = sim.caller(access_key()).await;
            let confirmed = Cell::new(0);
            client.create_queue("steps").await.unwrap();
            circulate(&client).await;
            sim.set_weather(Weather { loss: 0.01, repeats: 0.01, stragglers: 0.2, delay_ms: 40, latency_ms: 0 });
            // Each goes to another shard, and only once the last is confirmed.
            let stepping = async {
                while client.push("steps", confirmed.get().to_string()).await.is_ok() {
                    confirmed.set(confirmed.get() + 1);
                }
            };
            let backing_up = async {
                loop {
                    sleep(Duration::from_millis(500)).await;
                    let before = confirmed.get();
                    if let Ok(pages) = back_up(&caller).await {
                        return (pages, before..=confirmed.get() + 1);
                    }
                }
            };
            tokio::select! {
                biased;
                () = stepping => panic!("a push failed"),
                taken = backing_up => taken,
            }
        });
        let [tokens, found] = contents(disk_of(pages), [1, 3, 5][seed as usize % 3]);
        assert_eq!(tokens, Vec::from_iter(0..TOKENS), "seed {seed}");
        assert!(steps.contains(&found.len()) && found == Vec::from_iter(0..found.len()), "seed {seed}: {found:?}");
    }
}

#[test]
fn shards_of_different_moments_fail_that_check_and_still_make_a_working_cluster() {
    let [early, late] = simulate(1, Setup::nodes(3), async |sim| {
        let client = sim.client().await;
        client.create_queue("steps").await.unwrap();
        circulate(&client).await;
        let (caller, _) = sim.caller(access_key()).await;
        let early = back_up(&caller).await.unwrap();
        // The later shards know a queue that the earlier catalog does not, and whose id must not be given again.
        client.create_queue("unknown").await.unwrap();
        push_all(&client, "unknown", (0..50).map(|key| Message::new("0").key(key.to_string()))).await;
        sleep(secs(1)).await;
        [early, back_up(&caller).await.unwrap()]
    });
    let early = early.into_iter().filter(|page| [0, CATALOG].contains(&page.group));
    let [tokens, _] = contents(disk_of(early.chain(late.into_iter().filter(|page| [1, 2].contains(&page.group)))), 3);
    assert_ne!(tokens, Vec::from_iter(0..TOKENS));
}

#[test]
fn a_backup_that_is_abandoned_or_loses_a_leader_stops_nothing() {
    with_queue(QueueOptions::new(), async |sim, client| {
        let (doomed, _) = sim.caller(access_key()).await;
        let (caller, _) = sim.caller(access_key()).await;
        back_up(&doomed).await.unwrap();
        sim.lose_replies(move |_, reply| matches!(reply, Reply::Held(_)));
        assert!(tokio::time::timeout(secs(1), Backup::begin(&doomed)).await.is_err());
        sim.mend_network();
        let started = tokio::time::Instant::now();
        client.push("q", "x").await.unwrap();
        assert!((secs(1)..secs(3)).contains(&started.elapsed()), "{:?}", started.elapsed());

        let mut backup = Backup::begin(&caller).await.unwrap();
        sim.kill(0);
        assert!(backup.read().await.unwrap_err().is(Code::CONFLICT));
        back_up(&caller).await.unwrap();
    });
}

#[test]
fn two_survivors_of_three_hold_everything_that_was_confirmed() {
    for seed in 0..sized(4, 100) as u64 {
        let disk = simulate(seed, Setup::nodes(3), async |sim| {
            let client = sim.client().await;
            circulate(&client).await;
            client.create_queue("steps").await.unwrap();
            push_all(&client, "steps", numbered(3000)).await;
            sim.nodes().into_iter().for_each(|node| sim.cut_power(node));
            let best = |group| {
                let copies = [1, 2].map(|node| Survivor::open(sim.disk(node), 1, group).unwrap());
                let best = copies.into_iter().max_by_key(|survivor| survivor.log_end).unwrap();
                best.map(move |rows| BackupPage { group, rows, next: None })
            };
            disk_of((0..4).chain([CATALOG]).flat_map(best))
        });
        assert_eq!(contents(disk, 3), [TOKENS, 3000].map(|count| Vec::from_iter(0..count)), "seed {seed}");
    }
}
