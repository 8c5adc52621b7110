//! What a release stored opens whole in every later one.
//!
//! `tests/fixtures/format-N` holds two directories of a cluster of three, killed under load, a backup of it, and their time. They
//! are never replaced: a new format adds its own, which the ignored test here writes.

use std::{
    fs,
    path::{Path, PathBuf},
};

use fabriq_client::{
    Message, PopOptions, QueueOptions, Right, RowWrite, Schedule, Scope, StoredMessage, Subscription, WorkOptions,
};

use crate::*;

const TOKENS: usize = 60;
/// More messages of one key than a shard keeps open.
const DEEP: usize = 18_000;
const YEAR: Duration = Duration::from_secs(365 * 86_400);

fn fixture(format: u32, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/format-{format}/{name}"))
}

fn planned() -> Cluster {
    let mut cluster = Cluster::empty().unwrap();
    (0..3).for_each(|_| _ = cluster.plan(&["--shards", "4"]));
    fs::write(cluster.secret_file(), "the secret of the fixtures").unwrap();
    cluster
}

/// One whose clocks say that the fixture was written a few minutes ago, since its leases and delays would run out otherwise.
fn planned_for(format: u32) -> Cluster {
    let written: u64 = fs::read_to_string(fixture(format, "time")).unwrap().trim().parse().unwrap();
    let offset = (written + 120) as i64 - unix_time() as i64;
    let preload = "LD_PRELOAD=/usr/$LIB/faketime/libfaketimeMT.so.1";
    let wrapper =
        ["env", preload, "FAKETIME_DONT_FAKE_MONOTONIC=1", &format!("FAKETIME={offset:+}")].map(str::to_owned);
    let mut cluster = planned();
    cluster.nodes.iter_mut().for_each(|node| node.wrapper = wrapper.to_vec());
    cluster
}

fn unix_time() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

fn padded(numbers: impl Iterator<Item = usize>) -> String {
    numbers.map(|number| format!("{number:100}\n")).collect()
}

async fn is_whole(cluster: &Cluster, client: &Client, format: u32) {
    let cli = Cli::fabriq(cluster);
    let geo = Cli::geo_bridge(cluster);
    for (queue, count) in [("later", 1), ("held", 1), ("purged", 0), ("t.changes", 2)] {
        let stats = client.queue_stats(queue).await.unwrap();
        assert_eq!(stats.ready + stats.delayed + stats.leased, count, "{queue}");
    }
    for queue in ["later", "held", "shrunk", "sparse", "large", "keyed", "rich", "dead"] {
        let listed = cli.json(&format!("message list {queue} --json"));
        assert!(!listed.is_empty(), "{queue}");
        for message in listed {
            let found = client.get_message(queue, message["id"].as_str().unwrap().parse().unwrap()).await.unwrap();
            assert_eq!(str::from_utf8(found.body()).ok(), message["body"].as_str());
        }
    }
    for queue in ["shrunk", "sparse"] {
        assert!(sorted(&cli.ok(&format!("pop {queue} --all"))) == sorted(&padded(0..10)), "{queue}");
    }
    assert_eq!(cli.ok("pop large"), "large ".repeat(30_000) + "\n");
    assert_eq!(cli.ok("pop keyed --all"), lines(0..5));
    let rich = client.pop("rich").await.unwrap().unwrap();
    assert_eq!(
        (rich.priority(), rich.tenant(), rich.dedup_id(), rich.header("h")),
        (7, Some("t"), Some("d"), Some(&b"v"[..]))
    );
    let letter = client.pop("dead").await.unwrap().unwrap().origin().unwrap();
    assert_eq!((&*letter.queue, letter.attempts, &*letter.error), ("failing", 1, "again"));
    assert_eq!(client.queue_info("failing").await.unwrap().dead_letter.as_deref(), Some("dead"));
    assert_eq!(client.list_topics().await.unwrap()[0].subscriptions, [Subscription::new("rich").header("h", "v")]);

    let key = fs::read_to_string(fixture(format, "key")).unwrap();
    let shop = fabriq_client::connect(&cluster.url().replace(&cluster.key(), key.trim())).await.unwrap();
    assert_eq!(
        shop.own_key().await.unwrap().rights,
        [Right::new(Scope::Push, if format == 1 { "rich*" } else { "rich" })]
    );
    if format >= 2 {
        // Its back-off ends within a minute of when the fixture was written.
        assert_eq!(client.pop_with("backing-off", PopOptions::new().wait(PATIENCE)).await.unwrap()[0].attempt(), 2);
        let deep = client.queue_stats("deep").await.unwrap();
        assert_eq!((deep.ready, deep.delayed, deep.behind_key), (DEEP as u64 + 1, 1, DEEP as u64));
        assert_eq!(cli.ok("pop deep --count 3"), lines(0..3));
        // This is past the time that a new leader gives to leases that are overdue.
        assert!(client.pop_with("held", PopOptions::new().wait(Duration::from_secs(3))).await.unwrap().is_empty());
        assert_eq!(cli.json("message list held --json")[0]["holder"]["key_name"], "root");
        assert_eq!(
            client.list_schedules().await.unwrap()[0].schedule,
            Schedule::new("yearly", "@yearly", "ticks", "yearly")
        );
        assert_eq!(client.queue_info("ticks").await.unwrap().max_leased, Some(5));
        assert!(["ended\n", "yearly\n"].contains(&cli.ok("pop ticks --wait 60s").as_str()));
        let staggered = cli.json("message list staggered --state delayed --json");
        assert_eq!(staggered.len(), 50);
        assert_eq!(staggered.iter().filter(|message| message["body"] == "corrected").count(), 1);
        assert_eq!(client.list_keys().await.unwrap().len(), 4);
        cli.ok(&format!("key revoke {}", fs::read_to_string(fixture(format, "maker")).unwrap().trim()));
        assert_eq!(client.list_keys().await.unwrap().len(), 2);
        assert_eq!(cli.ok("topic read records"), "1\n2\npacked\n");
        assert_eq!(cli.ok("topic read records --group readers"), "2\npacked\n");
        assert_eq!(client.group_info("kafka").await.unwrap().offsets[0].offset, Some(4));
        cli.ok("push records later");
        assert_eq!(sorted(&cli.ok("pop fed --count 5 --wait 60s")), sorted("0\n1\n2\npacked\nlater\n"));
        assert_eq!(geo.json("history t a")[0]["properties"]["name"], "Kiel");
    }
    assert_eq!(client.table("rows").unwrap().stats().await.unwrap().rows, 1);
    assert_eq!(geo.json("query t --nearest 0,0,1")[0]["properties"]["name"], "Kiel");
    let _bridge = fabriq_launcher::Bridge::start(cluster).unwrap();
    assert_eq!(cli.json("pop fence --wait 60s")[0]["id"], "a");
    assert_eq!(sorted(&cli.ok(&format!("pop ring --count {TOKENS} --wait 60s"))), sorted(&lines(0..TOKENS)));
    assert_eq!(cli.ok("pop ring --wait 2s"), "");
}

fn unpacked(format: u32) -> Cluster {
    let cluster = planned_for(format);
    let mut unpack = Command::new("tar");
    unpack.arg("-xzf").arg(fixture(format, "nodes.tar.gz")).current_dir(&cluster.directory);
    assert!(unpack.status().unwrap().success());
    cluster
}

async fn open_directories(format: u32) {
    let mut cluster = unpacked(format);
    let client = start_on(&mut cluster, 2).await;
    is_whole(&cluster, &client, format).await;
}

async fn open_backup(format: u32) {
    let mut cluster = planned_for(format);
    restore(&cluster, &fixture(format, "backup"));
    let client = start_on(&mut cluster, 1).await;
    is_whole(&cluster, &client, format).await;
}

fn restore(cluster: &Cluster, file: &Path) {
    let directory = &cluster.nodes[0].directory;
    let secret = cluster.secret_file();
    let flags = format!("--data-dir {} --with-keys --secret-file {}", directory.display(), secret.display());
    Cli::at(String::new()).ok(&format!("restore {} {flags}", file.display()));
}

#[tokio::test]
async fn the_directories_of_format_1_open_whole() {
    open_directories(1).await;
}

#[tokio::test]
async fn the_directories_of_format_1_open_whole_after_first_starts_that_were_cut_off() {
    let mut cluster = unpacked(1);
    // Each start gets further than the one before, up to well past the election.
    for millis in (0..16).map(|round| 2.0 * 1.55_f64.powi(round)) {
        (0..2).for_each(|node| cluster.run(node).unwrap());
        tokio::time::sleep(Duration::from_secs_f64(millis / 1000.0)).await;
        (0..2).for_each(|node| cluster.kill(node));
    }
    let client = start_on(&mut cluster, 2).await;
    is_whole(&cluster, &client, 1).await;
}

#[tokio::test]
async fn the_backup_of_format_1_opens_whole() {
    open_backup(1).await;
}

#[tokio::test]
async fn the_directories_of_format_2_open_whole() {
    open_directories(2).await;
}

#[tokio::test]
async fn the_backup_of_format_2_opens_whole() {
    open_backup(2).await;
}

/// A cluster that has been restored once, and so remembers an outage.
async fn restored() -> Cluster {
    let mut first = planned();
    let mut cluster = planned();
    start_on(&mut first, 1).await.create_queue("later").await.unwrap();
    let file = first.directory.path().join("backup");
    Cli::fabriq(&first).ok(&format!("backup {}", file.display()));
    restore(&cluster, &file);
    cluster.launch().await.unwrap();
    cluster
}

/// Returns a Kafka consumer, which keeps its group's metadata stored.
async fn write_topic(cluster: &Cluster, client: &Client) -> Process {
    let cli = Cli::fabriq(cluster);
    let kcat = |arguments: &str| {
        let key = cluster.key();
        let (id, secret) = key.split_once(':').unwrap();
        let login = format!(
            "-X security.protocol=SASL_PLAINTEXT -X sasl.mechanism=PLAIN -X sasl.username={id} -X sasl.password={secret}"
        );
        let mut command = Command::new("kcat");
        command.args(format!("-b {} {login} {arguments}", cluster.nodes[0].address).split(' '));
        command
    };
    cli.ok("topic create records --retention forever --partitions 1");
    cli.ok("queue create fed");
    cli.ok("topic subscribe records fed");
    (0..3).for_each(|number| drop(cli.ok(&format!("push records {number}"))));
    let file = cluster.directory.path().join("record");
    fs::write(&file, "packed").unwrap();
    assert!(kcat("-P -t records -z gzip -X enable.idempotence=true").arg(file).status().unwrap().success());
    until("the queue is fed", async || client.queue_stats("fed").await.unwrap().pushed == 4).await;
    client.delete_records("records", 0, 1).await.unwrap();
    cli.ok("group reset readers --topic records --to earliest --yes");
    cli.ok("topic read records --group readers --count 1");
    let member = Process(
        kcat("-G kafka -q -X auto.offset.reset=earliest -X auto.commit.interval.ms=100 records").spawn().unwrap(),
    );
    until("it has committed", async || client.group_info("kafka").await.is_ok_and(|group| !group.offsets.is_empty()))
        .await;
    member
}

#[tokio::test]
#[ignore = "writes the fixtures of a new format: give its number as FORMAT"]
async fn write() {
    let format = std::env::var("FORMAT").unwrap().parse().unwrap();
    let mut cluster = restored().await;
    fs::create_dir(fixture(format, "")).unwrap();
    let client = cluster.client_at(0).await.unwrap();
    let cli = Cli::fabriq(&cluster);
    let geo = Cli::geo_bridge(&cluster);
    for queue in
        ["later", "held", "purged", "shrunk", "sparse", "large", "keyed", "rich", "dead", "ring", "brief", "bulk"]
    {
        client.create_queue(queue).await.unwrap();
    }
    let thin = async |queue: &str| {
        cli.feed(&format!("push {queue}"), padded(0..100).as_bytes());
        let mut all = Vec::new();
        while all.len() < 100 {
            all.extend(client.pop_with(queue, PopOptions::new().max(100)).await.unwrap());
        }
        for delivery in all {
            let is_kept = str::from_utf8(delivery.body()).unwrap().trim().len() == 1;
            if is_kept { delivery.release() } else { delivery.ack() }.await.unwrap();
        }
    };
    thin("shrunk").await;
    // No client can see a batch being rewritten, or an id being forgotten, so this waits out their timers.
    let timers = || tokio::time::sleep(Duration::from_secs(9));
    timers().await;

    // From here on the log is kept for the third node, and its consumer's pop is cancelled.
    let _consumer = cluster.client_at(2).await.unwrap().consume("keyed").await.unwrap();
    cluster.kill(2);
    cli.ok("queue set brief --dedup-window 1s --lease 1s");
    cli.ok("push brief x --dedup-id soon --delay 1s");
    cli.ok("pop brief --wait 60s --no-ack");
    timers().await;
    drop(_consumer);
    thin("sparse").await;
    cli.ok("push purged x");
    cli.ok("queue purge purged");
    cli.feed("push keyed --key k", lines(0..5).as_bytes());
    client.create_queue("deep").await.unwrap();
    for _ in 0..2 {
        client.push("deep", Message::new("x").key("later").delay(YEAR)).await.unwrap();
    }
    cli.feed("push deep --key k", lines(0..DEEP).as_bytes());
    client.push("large", "large ".repeat(30_000)).await.unwrap();
    client.push("later", Message::new("x").delay(YEAR)).await.unwrap();
    cli.ok("queue create staggered");
    let delays: String = (300..350).map(|days| format!("{{\"body\": \"x\", \"delay\": \"{days}d\"}}\n")).collect();
    let ids = String::from_utf8(cli.feed("push staggered --jsonl --print-ids", delays.as_bytes())).unwrap();
    cli.ok(&format!("message edit staggered {} corrected", ids.lines().nth(20).unwrap()));
    cli.ok("queue create ticks --rate 10/s --max-leased 5");
    for name in ["ended", "yearly"] {
        let before = client.queue_stats("ticks").await.unwrap().pushed;
        client.create_schedule(Schedule::new(name, "* * * * * *", "ticks", name)).await.unwrap();
        until("it has ticked", async || client.queue_stats("ticks").await.unwrap().pushed > before).await;
        client.replace_schedule(Schedule::new(name, "@yearly", "ticks", name)).await.unwrap();
    }
    client.delete_schedule("ended").await.unwrap();
    cli.ok("push held x");
    let _held = client.pop_with("held", PopOptions::new().lease(Duration::from_secs(3600))).await.unwrap();
    cli.ok("topic create news");
    cli.ok("topic subscribe news rich --filter h=v");
    cli.ok("push news x --priority 7 --tenant t --dedup-id d --header h=v");
    client.create_queue_with("failing", QueueOptions::new().max_attempts(1).dead_letter("dead")).await.unwrap();
    cli.ok("push failing x");
    client.pop("failing").await.unwrap().unwrap().nack("first").await.unwrap();
    cli.ok("queue redrive dead");
    client.pop("failing").await.unwrap().unwrap().nack("again").await.unwrap();
    let key = client.create_key("shop", [Right::new(Scope::Push, "rich")]).await.unwrap();
    fs::write(fixture(format, "key"), format!("{}:{}\n", key.id, key.secret)).unwrap();
    let maker = client.create_key("maker", [Right::new(Scope::Admin, "*")]).await.unwrap();
    fs::write(fixture(format, "maker"), format!("{}\n", maker.id)).unwrap();
    Cli::at(cluster.url().replace(&cluster.key(), &format!("{}:{}", maker.id, maker.secret)))
        .ok("key create made --pop rich");
    cli.ok("queue create backing-off --backoff 1m --max-backoff 1m");
    cli.ok("push backing-off x");
    client.pop("backing-off").await.unwrap().unwrap().nack("later").await.unwrap();
    client
        .create_table("rows", "")
        .await
        .unwrap()
        .write(RowWrite::put("k", b"v").index(1).ttl(10 * YEAR))
        .await
        .unwrap();
    let _member = write_topic(&cluster, &client).await;
    let forgetful = client.create_table("forgetful", "").await.unwrap();
    forgetful.set_history(YEAR).await.unwrap();
    forgetful.write(RowWrite::put("k", b"v")).await.unwrap();
    forgetful.set_history(Duration::ZERO).await.unwrap();
    geo.ok("watch add t --queue fence --circle 10,54,50000");
    client.table("t").unwrap().set_history(10 * YEAR).await.unwrap();
    geo.feed("import t -", b"id,lon,lat,name\na,10.1,54.3,Kiel\nb,139.7,35.7,Tokyo\n");

    // Tokens that pass from shard to shard keep the outboxes busy.
    cli.feed("push ring", lines(0..TOKENS).as_bytes());
    let pass = |token: StoredMessage| async move {
        tokio::time::sleep(Duration::from_millis(30)).await;
        Ok::<_, String>(vec![("ring".to_owned(), Message::new(token.body()).key(token.id().to_string()))])
    };
    let options = WorkOptions::new().concurrency(4).lease(Duration::from_secs(2));
    let stop = async {
        until("every shard has had a checkpoint", async || acked(&client, "ring").await > 250).await;
        let mut backup =
            Process(cli.command(&format!("backup {}", fixture(format, "backup").display())).spawn().unwrap());
        assert!(backup.exit(PATIENCE).await.unwrap().success());
        // This settles the first segment. The database is flushed within two seconds, and the segment compacted after four.
        for _ in 0..42 {
            client.push("bulk", vec![0; 1 << 20]).await.unwrap();
        }
        tokio::time::sleep(Duration::from_millis(2300)).await;
        (0..2).for_each(|node| cluster.kill(node));
    };
    tokio::select! {
        ended = client.work("ring", options, std::future::pending(), pass) => panic!("{ended:?}"),
        () = stop => {}
    }
    fs::write(fixture(format, "time"), format!("{}\n", unix_time())).unwrap();
    let mut pack = Command::new("tar");
    pack.args(["--exclude=LOG*", "--exclude=client.url", "--owner=0", "--group=0", "--numeric-owner", "-czf"]);
    assert!(
        pack.arg(fixture(format, "nodes.tar.gz"))
            .args(["node-0", "node-1"])
            .current_dir(&cluster.directory)
            .status()
            .unwrap()
            .success()
    );
}
