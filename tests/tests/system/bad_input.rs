//! Mistakes get a quick error that says what to do, and cost no message.

use std::{fs, time::Instant};

use crate::*;

#[tokio::test]
async fn commands_name_their_faults() {
    let (cluster, cli) = cluster(1).await;
    cli.ok("push q kept");
    for words in [
        "push nope x",
        "push nope",
        "pop nope",
        "pop nope --follow",
        "queue stats nope",
        "queue peek nope",
        "queue purge nope",
        "queue delete nope",
        "work nope -- cat",
        "work q --results nope -- cat",
    ] {
        cli.fails(words, b"", &["queue `nope` does not exist", "fabriq queue create nope"]);
    }
    cli.fails("queue create a/b", b"", &["not a valid name"]);
    cli.fails("queue create x --lease soon", b"", &["not a duration"]);
    cli.fails("queue create x --max-attempts 3", b"", &["needs a dead-letter queue"]);
    cli.fails("push q x --delay 2years", b"", &["the delay must be", "366 days"]);
    cli.fails("push q x y --dedup-id same", b"", &["--dedup-id is for one message", "nothing was pushed"]);
    cli.fails("push q --file /nonexistent", b"", &["cannot read /nonexistent"]);
    cli.fails("push q --file -", &vec![b'x'; (1 << 20) + 1], &["too large", "1048576"]);
    cli.fails("push q", &vec![b'x'; 5 << 20], &["line 1 is too large"]);
    cli.fails(
        "push q --jsonl",
        b"{\"body\":\"a\"}\n\n{\"body\":\"b\"}\nbroken\n{\"body\":\"c\"}\n",
        &["line 4", "2 messages were pushed"],
    );
    cli.fails("work q -- no-such-program", b"", &["cannot run no-such-program"]);
    cli.fails("cluster remove nobody", b"", &["no node has", &cluster.nodes[0].address]);
    cli.fails(&format!("cluster remove {}", cluster.nodes[0].address), b"", &["the last node"]);
    assert_eq!(sorted(&cli.ok("pop q --all")), ["a", "b", "kept"]);
}

#[tokio::test]
async fn a_wrong_url_fails_quickly() {
    let (mut cluster, cli) = cluster(1).await;
    let (start, ca) = cli.url.split_once("?ca=").unwrap();
    let started = Instant::now();
    Cli::at(cli.url.replace('@', "0@")).fails("queue list", b"", &["the access key is wrong or revoked"]);
    Cli::at(format!("{start}?ca={}", "0".repeat(ca.len()))).fails(
        "queue list",
        b"",
        &["another cluster", "fingerprint"],
    );
    Cli::at(start.to_owned()).fails("queue list", b"", &["no ca fingerprint"]);
    cluster.kill(0);
    cli.fails("queue list", b"", &["no node of the cluster can be reached", &cluster.nodes[0].address]);
    assert!(started.elapsed() < Duration::from_secs(14), "none of these waits out the 15 s of a request");
}

#[tokio::test]
async fn a_node_refuses_to_start_wrongly() {
    let (mut cluster, cli) = cluster(1).await;
    cli.ok("push q kept");
    let free = cluster.plan(&[]);
    let root = cluster.directory.path().display().to_string();
    let taken = cluster.nodes[0].address.clone();
    let free = cluster.nodes.remove(free).address;
    let serve = |directory: &str, listen: &str, rest: &str| {
        format!("serve --data-dir {root}/{directory} --listen {listen} --secret-file {root}/{rest}")
    };
    fs::write(format!("{root}/other"), "another cluster's long secret").unwrap();
    fs::write(format!("{root}/short"), "short\n").unwrap();
    cli.fails(&serve("new", &taken, "secret --found"), b"", &["cannot listen", "in use"]);
    cli.fails(&serve("node-0", &free, "secret --found"), b"", &["in use by another fabriq"]);
    cli.fails(&serve("new", &free, &format!("other --join {taken}")), b"", &["is not that cluster's"]);
    cli.fails(&serve("new", &free, &format!("missing --join {taken}")), b"", &["cannot read the secret file"]);
    cli.fails(&serve("new", &free, "short --found"), b"", &["needs at least 16"]);
    cli.fails(&serve("new", &free, "secret"), b"", &["--found"]);
    cluster.kill(0);
    let identity = format!("{root}/node-0/node.json");
    let good = fs::read_to_string(&identity).unwrap();
    fs::write(&identity, good.replace("\"format\": 2", "\"format\": 3")).unwrap();
    cli.fails(&serve("node-0", &taken, "secret --found"), b"", &["format 3", "newer fabriq"]);
    fs::write(&identity, &good[..good.len() / 2]).unwrap();
    cli.fails(&serve("node-0", &taken, "secret --found"), b"", &["is damaged", "no other node"]);
    fs::write(&identity, good).unwrap();
    cluster.run(0).unwrap();
    assert_eq!(cli.ok("pop q"), "kept\n");
}
