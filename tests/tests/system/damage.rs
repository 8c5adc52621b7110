//! Damage on one node's disk is detected, rebuilt from the others, and never spreads.

use std::{fs, path::PathBuf};

use crate::*;

/// The largest file with this in its name.
fn largest(cluster: &Cluster, node: usize, name: &str) -> Option<PathBuf> {
    let directory = &cluster.nodes[node].directory;
    let files = [directory.clone(), directory.join("db")]
        .into_iter()
        .flat_map(|directory| fs::read_dir(directory).unwrap().flatten());
    let named = files.filter(|file| file.file_name().to_string_lossy().contains(name));
    named.max_by_key(|file| file.metadata().map_or(0, |file| file.len())).map(|file| file.path())
}

/// Returns a length up to which the write-ahead log is synced. Past it may lie a checkpoint, whose loss is no damage.
async fn grow_log(cluster: &Cluster, node: usize, mut write: impl FnMut()) -> usize {
    let length = || fs::metadata(largest(cluster, node, ".log").unwrap()).unwrap().len() as usize;
    let watermark = || fs::read(cluster.nodes[node].directory.join("watermark")).unwrap();
    let mut write_until = async |what, holds: &dyn Fn() -> bool| {
        until(what, async || {
            write();
            holds()
        })
        .await
    };
    write_until("its log has grown", &|| length() > 4000).await;
    let synced = length();
    let before = watermark();
    write_until("that much is synced", &|| watermark() != before).await;
    synced
}

#[derive(Debug, Clone, Copy)]
enum Harm {
    /// At this share of the file's length.
    Flip(f64),
    Truncate(f64),
    Delete,
}

/// Kills a node, harms a file, or its first `length` bytes, and waits until the node is rebuilt.
async fn damage(cluster: &mut Cluster, victim: usize, (file, harm): (&str, Harm), length: Option<usize>) {
    let members = cluster.settle().await.unwrap().nodes;
    let old = members.into_iter().find(|node| node.address == cluster.nodes[victim].address).unwrap();
    cluster.kill(victim);
    let path = largest(cluster, victim, file).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let length = length.unwrap_or(bytes.len());
    let place = |share: f64| ((length - 1) as f64 * share) as usize;
    match harm {
        Harm::Flip(share) => {
            (place(share)..bytes.len()).take(8).collect::<Vec<_>>().into_iter().for_each(|at| bytes[at] ^= 0x10)
        }
        Harm::Truncate(share) => bytes.truncate(place(share)),
        Harm::Delete => {}
    }
    fs::write(&path, bytes).unwrap();
    if matches!(harm, Harm::Delete) {
        fs::remove_file(&path).unwrap();
    }
    // It starts as the preferred leader of its shards. Damage that it finds while running stops it once.
    cluster.run(victim).unwrap();
    let rebuilt = wait_for("it is rebuilt", PATIENCE, async || {
        if cluster.nodes[victim].process.as_mut()?.0.try_wait().unwrap().is_some() {
            cluster.run(victim).unwrap();
        }
        let status = cluster.client_at((victim + 1) % 3).await.ok()?.cluster_status().await.ok()?;
        status.nodes.iter().all(|node| node.id != old.id).then_some(())
    });
    rebuilt.await.unwrap_or_else(|error| panic!("{file} {harm:?}: {error}"));
    cluster.settle().await.unwrap();
    assert!(cluster.nodes[victim].log().contains("is damaged"));
}

async fn survives(harms: &[(&str, Harm)]) {
    let mut cluster = Cluster::start_with(3, &["--shards", "4"]).await.unwrap();
    let cli = Cli::fabriq(&cluster);
    let mut sent = String::new();
    cli.ok("queue create q");
    for (round, &(file, harm)) in harms.iter().enumerate() {
        let victim = round % 3;
        // Only a large write reaches the files of bodies.
        let width = if file == ".bodies" { 300 } else { 0 };
        let rows: String = (0..2000).map(|row| format!("{round} {row:width$} {:x}\n", fastrand::u128(..))).collect();
        cli.feed("push q", rows.as_bytes());
        sent += &rows;
        // A restart turns the write-ahead log into tables and blob files.
        cluster.kill(victim);
        cluster.run(victim).unwrap();
        cluster.settle().await.unwrap();
        let synced = grow_log(&cluster, victim, || {
            cli.ok("push q filler");
            sent += "filler\n";
        })
        .await;
        damage(&mut cluster, victim, (file, harm), (file == ".log").then_some(synced)).await;
    }
    assert!(sorted(&cli.ok("pop q --all")) == sorted(&sent));
}

#[tokio::test]
async fn flipped_bits_are_found() {
    let places = [0.0, 0.5, 0.9].map(Harm::Flip);
    survives(&[".log", ".blob", ".sst"].map(|file| places.map(|harm| (file, harm))).concat()).await;
}

#[tokio::test]
async fn damaged_files_of_bodies_are_found() {
    survives(&[Harm::Flip(0.5), Harm::Truncate(0.5), Harm::Delete].map(|harm| (".bodies", harm))).await;
}

#[tokio::test]
async fn truncated_and_missing_files_are_found() {
    let cuts = [0.0, 0.5, 0.9].map(|share| (".log", Harm::Truncate(share)));
    let others = [
        (".blob", Harm::Truncate(0.5)),
        (".sst", Harm::Truncate(0.99)),
        ("MANIFEST", Harm::Flip(0.5)),
        ("MANIFEST", Harm::Truncate(0.5)),
        ("MANIFEST", Harm::Truncate(0.7)),
        ("CURRENT", Harm::Delete),
        (".log", Harm::Delete),
        ("node.json", Harm::Flip(0.5)),
        ("node.json", Harm::Delete),
    ];
    survives(&[&cuts[..], &others].concat()).await;
}

#[tokio::test]
async fn the_promises_hold_while_each_node_in_turn_is_damaged() {
    let mut cluster = Cluster::start_with(3, &["--shards", "4"]).await.unwrap();
    let load = start_load(&cluster).await;
    let harms = [("MANIFEST", Harm::Flip(0.5)), ("CURRENT", Harm::Delete), ("node.json", Harm::Flip(0.5))];
    for (victim, harm) in harms.into_iter().enumerate() {
        damage(&mut cluster, victim, harm, None).await;
        progress(&load).await;
    }
    finish(load).await;
}
