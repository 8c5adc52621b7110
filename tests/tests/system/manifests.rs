//! `export` and `apply`, and the rates and schedules that they carry.

use std::time::Instant;

use serde_json::json;

use crate::*;

const MANIFEST: &str = r#"
[queues."shop.orders"]
lease = "1m"
max_attempts = 5
dead_letter = "shop.orders-dead"
rate = "10/s"
notes = { "tag:team" = "shop" }

[queues."shop.orders-dead"]
max_bytes = "1GiB"

[queues.arrivals]

[topics.events]
subscriptions = ["arrivals", { queue = "shop.orders", filter = { region = "eu" } }]

[schedules.report]
cron = "0 9 * * MON-FRI"
time_zone = "Europe/Paris"
to = "events"
body = "build"

[watches.vans."the yard"]
queue = "arrivals"
circle = [10, 54, 50000]
margin = 20
filter = '{"load": {"gt": 0}}'
"#;

fn apply(cli: &Cli, flags: &str, text: &str) -> String {
    String::from_utf8(cli.feed(&format!("apply - {flags}"), text.as_bytes())).unwrap()
}

#[tokio::test]
async fn what_one_cluster_exports_makes_another_the_same() {
    let first = Cluster::start(1).await.unwrap();
    let cli = Cli::fabriq(&first);
    let diff = apply(&cli, "--dry-run", MANIFEST);
    assert_eq!((diff.lines().count(), cli.ok("export").as_str()), (8, ""), "{diff}");
    assert_eq!(apply(&cli, "", MANIFEST), diff);
    assert_eq!(apply(&cli, "--prune", MANIFEST), "");

    let _bridge = fabriq_launcher::Bridge::start(&first).unwrap();
    let geo = Cli::geo_bridge(&first);
    geo.feed("import vans -", b"id,lon,lat,load\nfull,10.1,54.1,3\nempty,10.1,54.1,0\n");
    assert_eq!(cli.json("pop arrivals --wait 60s")[0]["id"], "full");
    geo.ok("watch add vans --queue arrivals --bbox -10.5,40,10,60");
    let exported = cli.ok("export");
    assert_eq!(apply(&cli, "--prune", &exported), "");

    let second = Cluster::start(1).await.unwrap();
    let other = Cli::fabriq(&second);
    apply(&other, "", &exported);
    assert_eq!(other.ok("export"), exported);
    assert_eq!(other.json("queue stats shop.orders --json")[0]["settings"]["rate"], "10/s");
    assert_eq!(sorted(&Cli::geo_bridge(&second).ok("watch list vans")), sorted(&geo.ok("watch list vans")));
}

#[tokio::test]
async fn a_diff_names_each_setting_and_only_pruning_deletes() {
    let (_cluster, cli) = cluster(1).await;
    apply(&cli, "", MANIFEST);
    cli.ok("queue set shop.orders --pause");
    cli.fails("queue create shop.orders --lease 2m --rate 10/s", b"", &["other settings (lease)"]);
    let edited =
        MANIFEST.replace("rate = \"10/s\"\n", "").replace("\"1m\"", "\"2m\"").replace("margin = 20", "margin = 30");
    assert_eq!(
        apply(&cli, "", &edited),
        "~ queue shop.orders: lease \"1m\" -> \"2m\", rate \"10/s\" -> none\n~ watch \"the yard\" of vans: margin 20.0 -> 30.0\n"
    );
    assert_eq!(apply(&cli, "", &edited), "");
    assert_eq!(cli.json("queue stats shop.orders --json")[0]["settings"]["paused"], true);

    let limited =
        Cli::at(cli.ok("key create team --admin vans --admin events --see q --see arrivals").trim().to_owned());
    until("the key is known", async || limited.run("export", b"").status.success()).await;
    let own = limited.ok("export");
    assert_eq!(apply(&limited, "", &own), "");
    let refused = limited.run("apply -", own.replace("margin = 30", "margin = 40").as_bytes());
    assert!(String::from_utf8_lossy(&refused.stderr).contains("lacks the scope push"), "{refused:?}");
    assert_eq!(limited.ok("export"), own);

    cli.ok("push q precious");
    cli.fails("apply - --prune", b"[queues]", &["`q` is not in the file", "holds messages (1)"]);
    assert_eq!(cli.json("schedule list --json").len(), 1);
    cli.ok("pop q");
    cli.fails("apply - --prune", b"", &["the manifest is empty"]);
    assert_eq!(apply(&cli, "--prune", "[queues]").lines().filter(|line| line.starts_with("- ")).count(), 7);
    assert_eq!(cli.ok("export"), "");
}

#[tokio::test]
async fn a_file_as_people_type_it_means_the_same_and_a_bad_one_changes_nothing() {
    let (cluster, cli) = cluster(1).await;
    apply(&cli, "", MANIFEST);
    let typed = MANIFEST.replace("max_attempts", "Max-Attempts").replace("[topics", "[Topics").replace('\n', "\r\n");
    assert_eq!(apply(&cli, "", &format!("\u{feff}{typed}")), "");
    let utf16: Vec<u8> = format!("\u{feff}{typed}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(cli.feed("apply -", &utf16).is_empty());

    let before = cli.ok("export");
    for (text, parts) in [
        ("[queues.a]\nleese = \"1m\"", ["queue \"a\"", "leese"]),
        ("[queues.a.b]\nlease = \"1m\"", ["queue \"a\"", "in quotes"]),
        ("[queues.a]\nlease = \"soon\"", ["`lease`", "soon"]),
        ("[queues.a]\ndead_letter = \"b\"", ["`dead_letter`", "neither in the file"]),
        ("[queues.a]\ndead_letter = \"b\"\n[queues.b]\ndead_letter = \"a\"", ["`dead_letter`", "cycle"]),
        ("[topics.q]", ["`q`", "both a queue and a topic"]),
        ("[queues.\"vans.changes\"]", ["vans.changes", "belongs to a table"]),
        ("[schedules.s]\ncron = \"99 * * * *\"\nto = \"q\"\nbody = \"\"", ["schedule \"s\"", "cron"]),
        ("[watches.t.w]\nqueue = \"q\"\ncircle = [200, 0]", ["watch \"w\"", "circle"]),
        ("[queue.a]", ["\"queue\"", "there are queues"]),
        ("[queues.a\n", ["not TOML", "line 2"]),
    ] {
        cli.fails("apply -", format!("[queues.new]\n{text}").as_bytes(), &parts);
    }
    assert_eq!(cli.ok("export"), before);

    let url = format!("http://{}/v1/manifest", cluster.nodes[0].address);
    let call = |method, body: &str| request(&agent(), method, url.clone(), &cluster.key(), body);
    assert_eq!(call("GET", "").1["toml"], before);
    assert_eq!(call("POST", r#"{"toml": "[queues.new]", "changes": []}"#).0, 409);
    assert_eq!(call("POST", r#"{"toml": "[queues.new]"}"#), (200, json!({"changes": ["+ queue new"]})));
    assert_eq!(call("POST", &json!({"toml": format!("a = {}", "[".repeat(100_000))}).to_string()).0, 400);
}

#[tokio::test]
async fn a_schedule_ticks_once_a_second_while_each_node_is_killed() {
    let (mut cluster, cli) = cluster(3).await;
    let client = cluster.client().await.unwrap();
    let mut create = cli.command("schedule create beat --time-zone Asia/Kathmandu --to q --key k tick --cron");
    assert!(create.arg("* * * * * *").status().unwrap().success());
    let pushed = async || client.queue_stats("q").await.map_or(0, |stats| stats.pushed);
    for node in 0..3 {
        let before = pushed().await;
        cluster.kill(node);
        until("it goes on ticking", async || pushed().await >= before + 2).await;
        cluster.run(node).unwrap();
        cluster.settle().await.unwrap();
    }
    assert!(cli.ok("schedule list").contains("Asia/Kathmandu"));
    cli.fails("queue delete q", b"", &["schedule `beat`"]);
    cli.ok("schedule delete beat");
    let second = |message: &Value| {
        message["headers"]["scheduled-at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
    };
    let ticks: Vec<i64> = cli.json("pop q --all --json").iter().map(second).collect();
    assert!(ticks.len() >= 6 && ticks.windows(2).all(|pair| pair[1] == pair[0] + 1), "{ticks:?}");
}

#[tokio::test]
async fn a_rate_and_a_cap_hold_for_native_and_http_consumers_together() {
    let (cluster, cli) = cluster(3).await;
    let keyed: String = (0..500).map(|number| format!("{{\"body\": \"x\", \"key\": \"{number}\"}}\n")).collect();
    cli.feed("push q --jsonl", keyed.as_bytes());
    cli.ok("queue set q --rate 100/s");
    let pop_over_http = |node: usize, body: &str| {
        let url = format!("http://{}/v1/queues/q/pop", cluster.nodes[node].address);
        request(&agent(), "POST", url, &cluster.key(), body).1["messages"].as_array().unwrap().len()
    };
    let began = Instant::now();
    let mut leased = 0;
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(cli.ok("pop q --count 100 --wait 60s").lines().count(), 100));
        while leased < 100 {
            leased += pop_over_http(leased % 3, r#"{"max": 1, "wait": "20s", "lease": "1h"}"#);
        }
    });
    assert!(began.elapsed() >= Duration::from_millis(1800), "{:?}", began.elapsed());

    cli.ok("queue set q --rate 0 --max-leased 120");
    while leased < 120 {
        leased += pop_over_http(leased % 3, r#"{"max": 100, "wait": "20s", "lease": "1h"}"#);
    }
    assert_eq!((leased, cli.ok("pop q --wait 1s").as_str()), (120, ""));
}
