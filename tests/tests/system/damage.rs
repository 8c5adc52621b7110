//! Damage on one node's disk is detected, rebuilt from the others, and never spreads.

use std::{fs, path::PathBuf};

use crate::*;

/// The files with this in their names.
fn files(cluster: &Cluster, node: usize, name: &str) -> Vec<PathBuf> {
    let directory = &cluster.nodes[node].directory;
    let all =
        [directory.clone(), directory.join("db")].into_iter().flat_map(|directory| fs::read_dir(directory).unwrap());
    all.flatten().filter(|file| file.file_name().to_string_lossy().contains(name)).map(|file| file.path()).collect()
}

/// What is to be harmed.
#[derive(Debug, Clone, Copy)]
enum Spot {
    /// The largest file with this in its name, at this share of its length.
    File(&'static str, f64),
    /// The segment that holds this text, where it does.
    Body(&'static str),
    /// What the largest file of rows says of itself, behind its filters. RocksDB goes on without a damaged filter.
    Properties,
}

impl Spot {
    fn find(self, cluster: &Cluster, node: usize) -> Option<(PathBuf, usize)> {
        match self {
            Self::File(name, share) => {
                let sized = files(cluster, node, name).into_iter().map(|path| (path.metadata().unwrap().len(), path));
                sized.max().map(|(length, path)| (path, ((length - 1) as f64 * share) as usize))
            }
            Self::Body(text) => files(cluster, node, ".segment").into_iter().find_map(|path| find_text(path, text)),
            Self::Properties => find_text(Self::File(".sst", 0.0).find(cluster, node)?.0, "BytewiseComparator"),
        }
    }
}

fn find_text(path: PathBuf, text: &str) -> Option<(PathBuf, usize)> {
    let at = String::from_utf8(fs::read(&path).ok()?.iter().map(|byte| byte & 0x7f).collect()).ok()?.find(text)?;
    Some((path, at))
}

#[derive(Debug, Clone, Copy)]
enum Harm {
    Flip,
    Truncate,
    Delete,
}

/// Whether the watermark vouches for all of the manifest. A file of RocksDB that is newer is simply made again from the log.
fn is_manifest_noted(cluster: &Cluster, node: usize) -> bool {
    let directory = &cluster.nodes[node].directory;
    let watermark = fs::read(directory.join("watermark")).unwrap();
    let [number, length] = [2, 3].map(|word| u64::from_le_bytes(watermark.as_chunks().0[word]));
    fs::metadata(directory.join(format!("db/MANIFEST-{number:06}"))).is_ok_and(|manifest| manifest.len() == length)
}

async fn kill_once_noted(cluster: &mut Cluster, victim: usize) {
    for _ in 0..10 {
        until("the manifest is noted", async || is_manifest_noted(cluster, victim)).await;
        cluster.kill(victim);
        if is_manifest_noted(cluster, victim) {
            return;
        }
        cluster.run(victim).unwrap();
    }
    panic!("the manifest has grown before each of ten kills");
}

/// Kills a node, harms a file, and waits until the node is rebuilt.
async fn damage(cluster: &mut Cluster, victim: usize, (spot, harm): (Spot, Harm)) {
    let members = cluster.settle().await.unwrap().nodes;
    let old = members.into_iter().find(|node| node.address == cluster.nodes[victim].address).unwrap();
    kill_once_noted(cluster, victim).await;
    let (path, at) = spot.find(cluster, victim).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    match harm {
        Harm::Flip => {
            bytes[at..].iter_mut().take(8).for_each(|byte| *byte ^= 0x10);
            fs::write(&path, bytes).unwrap();
        }
        Harm::Truncate => fs::write(&path, &bytes[..at]).unwrap(),
        Harm::Delete => fs::remove_file(&path).unwrap(),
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
    rebuilt.await.unwrap_or_else(|error| panic!("{spot:?} {harm:?}: {error}"));
    cluster.settle().await.unwrap();
    assert!(cluster.nodes[victim].log().contains("is damaged"));
}

/// Each harm comes after a push of messages that start with the text of its spot, and then of `bulk_mib` more.
async fn survives(harms: &[(Spot, Harm)], bulk_mib: usize) {
    let mut cluster = Cluster::start_with(3, &["--shards", "4"]).await.unwrap();
    let cli = Cli::fabriq(&cluster);
    let mut sent = String::new();
    cli.ok("queue create q");
    for (round, &(spot, harm)) in harms.iter().enumerate() {
        let victim = round % 3;
        let mut push = |rows: String| {
            cli.feed("push q", rows.as_bytes());
            sent += &rows;
        };
        push((0..2000).map(|row| format!("{round} {row} {:x}\n", fastrand::u128(..))).collect());
        if let Spot::Body(text) = spot {
            push(format!("{text}\n"));
            until("the victim has it", async || spot.find(&cluster, victim).is_some()).await;
        }
        push(format!("{}\n", "x".repeat((1 << 20) - 1)).repeat(bulk_mib));
        // A quiet node settles its full segments within two seconds, which nothing shows. If it has not, the test is only weaker.
        tokio::time::sleep(Duration::from_secs(if bulk_mib > 0 { 5 } else { 0 })).await;
        // An orderly stop flushes RocksDB, and leaves no record that the watermark does not vouch for.
        cluster.signal(victim, fabriq_launcher::Signal::TERM);
        cluster.exit(victim).await.unwrap();
        cluster.run(victim).unwrap();
        damage(&mut cluster, victim, (spot, harm)).await;
    }
    assert!(sorted(&cli.ok("pop q --all")) == sorted(&sent));
}

const HARMS_TO_BODIES: [(Spot, Harm); 3] = [
    (Spot::Body("flipped"), Harm::Flip),
    (Spot::Body("cut off"), Harm::Truncate),
    (Spot::Body("deleted"), Harm::Delete),
];

#[tokio::test]
async fn damage_to_a_recent_segment_is_found() {
    survives(&HARMS_TO_BODIES, 0).await;
}

#[tokio::test]
async fn damage_to_a_settled_segment_is_found() {
    survives(&HARMS_TO_BODIES, 9).await;
}

#[tokio::test]
async fn damage_to_the_other_files_is_found() {
    let harms = [
        (".sst", 0.0, Harm::Flip),
        (".sst", 0.5, Harm::Flip),
        (".sst", 0.99, Harm::Truncate),
        ("MANIFEST", 0.5, Harm::Flip),
        ("MANIFEST", 0.5, Harm::Truncate),
        ("MANIFEST", 0.7, Harm::Truncate),
        ("CURRENT", 0.0, Harm::Delete),
        ("node.json", 0.5, Harm::Flip),
        ("node.json", 0.0, Harm::Delete),
    ];
    let harms = harms.map(|(name, share, harm)| (Spot::File(name, share), harm));
    survives(&[&[(Spot::Properties, Harm::Flip)], &harms[..]].concat(), 0).await;
}

#[tokio::test]
async fn the_promises_hold_while_each_node_in_turn_is_damaged() {
    let mut cluster = Cluster::start_with(3, &["--shards", "4"]).await.unwrap();
    let load = start_load(&cluster).await;
    let harms = [("MANIFEST", Harm::Flip), ("CURRENT", Harm::Delete), ("node.json", Harm::Flip)];
    for (victim, (name, harm)) in harms.into_iter().enumerate() {
        damage(&mut cluster, victim, (Spot::File(name, 0.5), harm)).await;
        progress(&load).await;
    }
    finish(load).await;
}
