//! The order of writes and syncs on which the files of bodies rely. No kill can show it, since the page cache survives.

use std::{collections::HashMap, fs};

use fabriq_launcher::Signal;

use crate::*;

/// How many bodies were written and how many files freed, or the first call that a power cut could make harmful.
fn check<'a>(trace: impl Iterator<Item = &'a str>) -> Result<[usize; 2], &'a str> {
    // For each thread: whether it has unsynced bodies, and whether it has synced the log.
    let mut threads = HashMap::<&str, (bool, bool)>::new();
    let mut counts = [0; 2];
    for line in trace {
        let (thread, call) = line.split_once(' ').unwrap();
        let (has_unsynced, has_synced_log) = threads.entry(thread).or_default();
        match (call.trim().split('(').next().unwrap(), call.contains(".bodies"), call.contains(".log>")) {
            ("writev", true, _) => (*has_unsynced, counts[0]) = (true, counts[0] + 1),
            ("fdatasync", true, _) => *has_unsynced = false,
            ("write", _, true) if *has_unsynced => return Err(line),
            ("fdatasync", _, true) => *has_synced_log = true,
            ("fallocate", true, _) if !*has_synced_log => return Err(line),
            ("fallocate", true, _) => counts[1] += 1,
            _ => {}
        }
    }
    Ok(counts)
}

#[tokio::test]
async fn bodies_are_synced_before_their_places_and_deletions_before_their_space_is_freed() {
    let mut cluster = Cluster::empty().unwrap();
    cluster.plan(&["--shards", "1"]);
    let file = cluster.directory.path().join("trace");
    // With -D the node stays this process's child.
    let strace = "strace -D -f -y -qq -s 0 -e trace=write,writev,fdatasync,fallocate -o".split(' ').map(str::to_owned);
    cluster.nodes[0].wrapper = strace.chain([file.display().to_string()]).collect();
    cluster.launch().await.unwrap();
    let client = cluster.client().await.unwrap();
    client.create_queue("q").await.unwrap();
    for _ in 0..20 {
        client.push("q", vec![7; 1 << 20]).await.unwrap();
    }
    for _ in 0..19 {
        client.pop("q").await.unwrap().unwrap().ack().await.unwrap();
    }
    let trace = || fs::read_to_string(&file).unwrap();
    until("space is freed", async || trace().lines().any(|line| line.contains("PUNCH_HOLE"))).await;
    cluster.signal(0, Signal::TERM);
    cluster.exit(0).await.unwrap();

    let trace = trace();
    let lines = || trace.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let [written, freed] = check(lines()).unwrap();
    assert!(written >= 20 && freed > 0, "{written} {freed}");
    for unsynced in [".bodies", ".log>"] {
        assert!(check(lines().filter(|line| !(line.contains("fdatasync(") && line.contains(unsynced)))).is_err());
    }
}
