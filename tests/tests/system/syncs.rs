//! What a commit asks of the disk. No kill can show it, since the page cache survives.

use std::fs;

use fabriq_launcher::Signal;

use crate::*;

/// How many commits the writer's thread has made, or its first call that does not belong in one. A commit is a write to a
/// segment, one sync of it, and the note in the watermark. Making a new segment syncs the directory.
fn count_commits<'a>(trace: impl Iterator<Item = &'a str> + Clone) -> Result<usize, &'a str> {
    let is_note =
        |call: &str| call.starts_with("pwrite64(") && call.contains("/watermark>") && call.contains(", 16, 64");
    let calls = trace.filter_map(|line| line.split_once(' ')).map(|(thread, call)| (thread, call.trim()));
    let writer = calls.clone().find(|(_, call)| is_note(call)).ok_or("no commit")?.0;
    let mut is_unsynced = false;
    let mut commits = 0;
    for (_, call) in calls.filter(|(thread, call)| *thread == writer && !call.starts_with(['<', '+', '-'])) {
        match call.split('(').next().unwrap() {
            "pwritev" | "pwritev2" if call.contains(".segment>") => is_unsynced = true,
            "fdatasync" if call.contains(".segment>") && is_unsynced => (is_unsynced, commits) = (false, commits + 1),
            "fsync" if call.contains("/db>") => {}
            _ if is_note(call) && !is_unsynced => {}
            _ => return Err(call),
        }
    }
    Ok(commits)
}

#[tokio::test]
async fn a_commit_is_one_sync_and_deletes_nothing_and_segments_are_used_again() {
    let mut cluster = Cluster::empty().unwrap();
    cluster.plan(&["--shards", "1"]);
    let file = cluster.directory.path().join("trace");
    // With -D the node stays this process's child.
    let calls = "pwrite64,pwritev,pwritev2,fdatasync,fsync,fallocate,ftruncate,unlink,unlinkat,rename";
    let strace = ["strace", "-D", "-f", "-y", "-qq", "-s", "0", "--seccomp-bpf", "-e", calls, "-o"].map(str::to_owned);
    cluster.nodes[0].wrapper = strace.into_iter().chain([file.display().to_string()]).collect();
    cluster.launch().await.unwrap();
    let client = cluster.client().await.unwrap();
    client.create_queue("q").await.unwrap();
    let database = cluster.nodes[0].directory.join("db");
    let mut pushed_bytes = 0;
    until("twice as much has been pushed as the files have ever held", async || {
        client.push("q", vec![7; 1 << 20]).await.unwrap();
        client.pop("q").await.unwrap().unwrap().ack().await.unwrap();
        pushed_bytes += 1 << 20;
        pushed_bytes > (16 << 20) + 2 * fabriq_launcher::disk_bytes(&database)
    })
    .await;
    cluster.signal(0, Signal::TERM);
    cluster.exit(0).await.unwrap();

    let trace = fs::read_to_string(&file).unwrap();
    let lines = || trace.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    assert!(count_commits(lines()).unwrap() as u64 >= 3 * (pushed_bytes >> 20));
    assert!(count_commits(lines().filter(|line| !line.contains("fdatasync("))).is_err());
    assert!(count_commits(lines().flat_map(|line| [line; 2])).is_err());
}
