//! Partitions, packet loss and a full disk. Each test runs again inside network and mount namespaces of its own, so
//! it touches nothing of the machine's.

use std::{fs, io::stderr};

use fabriq_client::ErrorKind;
use fabriq_launcher::{disk_bytes, network};

use crate::*;

const INSIDE: &str = "FABRIQ_TEST_IN_NAMESPACE";

fn shell(script: &str) {
    let status = Command::new("sh").args(["-ec", &format!("PATH=$PATH:/usr/sbin:/sbin; {script}")]).status().unwrap();
    assert!(status.success(), "{script}");
}

/// Returns true inside the namespaces. Outside, it runs the test in there and returns false.
fn enter(test: &str) -> bool {
    if std::env::var_os(INSIDE).is_some() {
        shell("mount -t tmpfs none /run; ip link set lo up");
        return true;
    }
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--net", "--mount"]).args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
        command
    };
    let probe =
        unshare().args(["sh", "-c", "PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && nft list ruleset"]).output();
    if !probe.is_ok_and(|probe| probe.status.success()) {
        assert!(std::env::var_os("CI").is_none(), "CI must be able to make namespaces, and have iproute2 and nftables");
        // Written past the test harness, which hides what a passing test prints.
        let _ = writeln!(
            stderr(),
            "SKIPPED namespaces::{test}: it needs the right to make namespaces, iproute2 and nftables"
        );
        return false;
    }
    let inner = unshare()
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", &format!("namespaces::{test}")])
        .env(INSIDE, "1")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&inner.stdout);
    assert!(
        inner.status.success() && report.contains(" 1 passed"),
        "{report}{}",
        String::from_utf8_lossy(&inner.stderr)
    );
    false
}

/// Replaces the rules for what reaches a node.
fn filter(node: usize, rules: &[&str]) {
    let rules: String = rules.iter().map(|rule| format!("{rule}; ")).collect();
    shell(&format!(
        "ip netns exec node{node} nft 'flush ruleset; table inet test {{ chain input {{ type filter hook input priority 0; {rules}}}; }}'"
    ));
}

#[tokio::test]
async fn the_promises_hold_through_partitions_and_packet_loss() {
    if !enter("the_promises_hold_through_partitions_and_packet_loss") {
        return;
    }
    network::lay_out().unwrap();
    let cluster = Cluster::start_on_hosts().await.unwrap();
    let load = start_load(&cluster).await;
    let lossy = &["numgen random mod 100 < 10 drop"][..];
    let weathers: [[&[&str]; 3]; 5] = [
        // Alone; cut from its peers but not from clients; deaf to one peer; cut from clients only; lossy.
        [&["drop"], &["ip saddr 10.77.0.10 drop"], &["ip saddr 10.77.0.10 drop"]],
        [&["ip saddr 10.77.0.11 drop"], &["ip saddr != 10.77.0.254 drop"], &["ip saddr 10.77.0.11 drop"]],
        [&[], &[], &["ip saddr 10.77.0.10 drop"]],
        [&[], &["ip saddr 10.77.0.254 drop"], &[]],
        [lossy; 3],
    ];
    for (round, weather) in weathers.into_iter().enumerate() {
        let elections = cluster.metric("fabriq_elections_total").unwrap();
        (0..3).for_each(|node| filter(node, weather[node]));
        progress(&load).await;
        progress(&load).await;
        (0..3).for_each(|node| filter(node, &[]));
        cluster.settle().await.unwrap();
        assert!(round > 1 || cluster.metric("fabriq_elections_total").unwrap() > elections, "the partition was felt");
    }
    finish(load).await;
}

#[tokio::test]
async fn the_promises_hold_where_udp_is_blocked_from_the_start_or_later() {
    if !enter("the_promises_hold_where_udp_is_blocked_from_the_start_or_later") {
        return;
    }
    network::lay_out().unwrap();
    let block = |rules: &[&str]| (0..3).for_each(|node| filter(node, rules));
    block(&["ip protocol udp drop"]);
    let mut cluster = Cluster::start_on_hosts().await.unwrap();
    let load = start_load(&cluster).await;
    for node in 0..3 {
        assert!(cluster.nodes[node].log().contains("over TCP"));
        cluster.kill(node);
        progress(&load).await;
        // New links are then over UDP, until that is taken away under them.
        block(&[]);
        cluster.run(node).unwrap();
        cluster.settle().await.unwrap();
        block(&["ip protocol udp drop"]);
        progress(&load).await;
        cluster.settle().await.unwrap();
    }
    cluster.signal(0, fabriq_launcher::Signal::STOP);
    progress(&load).await;
    cluster.signal(0, fabriq_launcher::Signal::CONT);
    finish(load).await;
    block(&["ip protocol udp drop", "ip protocol tcp reject with tcp reset"]);
    Cli::fabriq(&cluster).fails("queue list", b"", &["no answer over UDP, and over TCP: Connection refused"]);
}

#[test]
fn the_comparison_runs_between_hosts_with_small_packets() {
    if !enter("the_comparison_runs_between_hosts_with_small_packets") {
        return;
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut command = Command::new(program("fabriq-bench"));
    command.args("compare --ethernet --systems fabriq --workloads batched --runs 1 --time 300ms --json".split(' '));
    assert!(command.arg(file.path()).status().unwrap().success());
    let report: Value = serde_json::from_reader(file).unwrap();
    assert!(report["results"][0]["messages_per_s"].as_f64() > Some(0.0), "{report}");
    assert_eq!(report["systems"][0]["hosts"], serde_json::json!(network::HOSTS));
}

#[tokio::test]
async fn a_full_disk_refuses_pushes_serves_pops_and_recovers() {
    if !enter("a_full_disk_refuses_pushes_serves_pops_and_recovers") {
        return;
    }
    let mut cluster = Cluster::empty().unwrap();
    for _ in 0..3 {
        cluster.plan(&[]);
    }
    let small = std::path::PathBuf::from("/run/small");
    shell("mkdir /run/small; mount -t tmpfs -o size=600m none /run/small");
    cluster.nodes[1].directory = small.join("node");
    cluster.launch().await.unwrap();
    let client = cluster.client().await.unwrap();
    client.create_queue("q").await.unwrap();
    let mut stored = 0;
    let mut body = vec![0; 256 << 10];
    let refusal = loop {
        fastrand::fill(&mut body);
        match client.push("q", &body[..]).await {
            Ok(_) => stored += 1,
            Err(error) => break error,
        }
    };
    assert!(
        refusal.kind() == ErrorKind::DiskFull && !refusal.is_outcome_unknown() && stored > 100,
        "{refusal} after {stored}"
    );
    for _ in 0..stored {
        client.pop("q").await.unwrap().expect("pops go on").ack().await.unwrap();
    }
    assert!(client.pop("q").await.unwrap().is_none());
    until("the space comes back", async || disk_bytes(&small) < 20 << 20 && client.push("q", "again").await.is_ok())
        .await;

    // Something else takes every last byte. The node may stop, but nothing is lost and it returns once there is room.
    let load = start_load(&cluster).await;
    shell("cat /dev/zero > /run/small/hog 2>/dev/null || true");
    until("pushes are refused, or the node has left the others to it", async || {
        client.push("q", "x").await.is_err() || cluster.nodes[1].get("/healthz").is_err()
    })
    .await;
    fs::remove_file(small.join("hog")).unwrap();
    cluster.kill(1);
    cluster.run(1).unwrap();
    cluster.settle().await.unwrap();
    progress(&load).await;
    finish(load).await;
}
