//! `fabriq backup`, `restore` and `recover`.

use std::fs;

use crate::*;

fn planned(nodes: usize) -> Cluster {
    let mut cluster = Cluster::empty().unwrap();
    (0..nodes).for_each(|_| _ = cluster.plan(&[]));
    fs::write(cluster.secret_file(), "the secret of another cluster").unwrap();
    cluster
}

#[tokio::test]
async fn a_live_cluster_is_backed_up_unnoticed_and_restored_to_another_size() {
    let (source, cli) = cluster(3).await;
    let rows: String = (0..30_000).map(|row| format!("{row:300}\n")).collect();
    cli.feed("push q", rows.as_bytes());
    let load = start_load(&source).await;
    let file = source.directory.path().join("backup");
    let mut backup = Process(cli.command(&format!("backup {}", file.display())).spawn().unwrap());
    assert!(backup.exit(PATIENCE).await.unwrap().success());
    cli.ok("push q later");
    membership::assert_no_errors(&finish(load).await);
    cli.feed("restore - --check", &cli.feed("backup -", b""));
    cli.fails(&format!("backup {}", source.directory.path().display()), b"", &["not a plain file"]);

    let mut target = planned(4);
    let whole = fs::read(&file).unwrap();
    let restore = format!("restore {} --data-dir {}", file.display(), target.nodes[0].directory.display());
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [&flipped[..], &whole[..whole.len() - 1], &[]] {
        fs::write(&file, damaged).unwrap();
        cli.fails(&restore, b"", &["is refused", "damaged"]);
        assert_eq!(fs::read_dir(&target.nodes[0].directory).unwrap().count(), 1, "only its lock is left");
    }
    fs::write(&file, whole).unwrap();
    cli.ok(&restore);
    cli.fails(&restore, b"", &["holds a node"]);
    target.launch().await.unwrap();
    target.kill(0);
    assert!(sorted(&Cli::fabriq(&target).ok("pop q --all")) == sorted(&rows));
}

#[tokio::test]
async fn a_cluster_that_has_lost_its_majority_is_recovered() {
    let (mut old, cli) = cluster(3).await;
    // With only two up, whatever is confirmed is on both.
    old.kill(0);
    cli.feed("push q", lines(0..20_000).as_bytes());
    let popped = cli.ok("pop q --count 5000");
    old.kill(1);
    let mut new = planned(3);
    let recover =
        format!("recover --from {} --data-dir {}", old.nodes[2].directory.display(), new.nodes[0].directory.display());
    cli.fails(&recover, b"", &["in use"]);
    old.kill(2);
    // A watermark from the future is how a log that has lost its end looks.
    let watermark = [vec![0; 64], [u64::MAX, 0].map(u64::to_le_bytes).concat()].concat();
    fs::write(old.nodes[2].directory.join("watermark"), watermark).unwrap();
    cli.fails(&recover, b"", &["synced are missing", "--allow-damaged"]);
    cli.ok(&format!("{recover} --allow-damaged"));
    new.launch().await.unwrap();
    assert!(sorted(&(popped + &Cli::fabriq(&new).ok("pop q --all"))) == sorted(&lines(0..20_000)));
}

#[tokio::test]
async fn shards_with_no_survivor_are_given_up_only_on_request() {
    let (mut old, cli) = cluster(5).await;
    cli.feed(
        "push q --jsonl",
        (0..1000).map(|key| format!("{{\"body\": {key}, \"key\": {key}}}\n")).collect::<String>().as_bytes(),
    );
    (0..5).for_each(|node| old.kill(node));
    let mut new = planned(1);
    let recover =
        format!("recover --from {} --data-dir {}", old.nodes[4].directory.display(), new.nodes[0].directory.display());
    cli.fails(&recover, b"", &["no survivor has a copy", "--allow-lost-shards"]);
    cli.ok(&format!("{recover} --allow-lost-shards"));
    new.launch().await.unwrap();
    let cli = Cli::fabriq(&new);
    assert!((1..1000).contains(&cli.ok("pop q --all").lines().count()));
    cli.feed("push q", lines(0..50_000).as_bytes());
    assert_eq!(cli.ok("pop q --all").lines().count(), 50_000);
}
