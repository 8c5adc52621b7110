//! `fabriq work`.

use std::fs;

use fabriq_client::Message;
use fabriq_launcher::Signal;
use fabriq_sim::sized;

use crate::{dev::is_running, *};

fn worker(cli: &Cli, words: &str, script: &str) -> Process {
    Process(cli.command(words).args(["--", "sh", "-c", script]).stderr(Stdio::null()).spawn().unwrap())
}

#[tokio::test]
async fn commands_get_bodies_as_input_and_failures_are_dead_lettered() {
    let (cluster, cli) = cluster(1).await;
    cli.ok("queue create dead");
    cli.ok("queue create tasks --lease 500ms --max-attempts 2 --dead-letter dead");
    let marker = cluster.directory.path().join("marker");
    let hostile = format!("$(touch {})", marker.display());
    cli.feed("push tasks", format!("{hostile}\nslow\nfail\nhang\nflood\n").as_bytes());
    let script = r#"body=$(cat); case $body in
        slow) sleep 2;; hang) echo stuck >&2; sleep 600;; flood) yes;; fail) seq 5000 >&2; echo the end >&2; exit 3;; esac
        printf '%s %s' "$body" "$FABRIQ_ATTEMPT""#;
    let _worker = worker(&cli, "work tasks --concurrency 5 --timeout 5s --results q", script);
    assert_eq!(sorted(&cli.ok("pop q --count 2 --wait 60s")), [format!("{hostile} 1"), "slow 1".to_owned()]);
    let mut letters = cli.json("pop dead --count 3 --wait 60s --json");
    letters.sort_by_key(|letter| letter["body"].to_string());
    let errors: Vec<&str> = letters.iter().map(|letter| letter["origin"]["error"].as_str().unwrap()).collect();
    assert!(errors[0].starts_with("exit status: 3") && errors[0].ends_with("5000\nthe end"), "{errors:?}");
    assert!(errors[1].contains("too large") && errors[2].ends_with("timed out after 5s: stuck"), "{errors:?}");
    assert!(letters.iter().all(|letter| letter["origin"]["attempts"] == 2) && !marker.exists());
}

#[tokio::test]
async fn a_command_gets_the_key_and_headers_and_its_result_the_trace_unless_it_is_empty() {
    let (cluster, cli) = cluster(1).await;
    cli.ok("queue create tasks");
    let client = cluster.client().await.unwrap();
    let traced = Message::new("tell")
        .key("$(k) 1")
        .header("traceparent", "00-ab")
        .header("tracestate", "v=1")
        .header("raw", [0xff]);
    let unfit = Message::new("tell").key("a\0b").header("long", vec![b'x'; 200 << 10]);
    for task in [Message::new("silent"), traced, unfit] {
        client.push("tasks", task).await.unwrap();
    }
    let script = r#"[ "$(cat)" = silent ] || printf '%s|%s|%s' "${FABRIQ_KEY-none}" "${TRACEPARENT-none}" "${FABRIQ_HEADERS-none}""#;
    let _worker = worker(&cli, "work tasks --results q", script);
    until("all are done", async || acked(&client, "tasks").await == 3).await;
    let mut results = cli.json("pop q --all --wait 1s --json");
    results.sort_by_key(|result| result["body"].to_string());
    let headers = r#"{"traceparent":"00-ab","tracestate":"v=1","raw":{"base64":"/w=="}}"#;
    assert_eq!(
        Vec::from_iter(results.iter().map(|result| &result["body"])),
        [&*format!("$(k) 1|00-ab|{headers}"), "none|none|none"]
    );
    let carried = ["traceparent", "tracestate", "raw"].map(|name| results[0]["headers"][name].as_str());
    assert_eq!(carried, [Some("00-ab"), Some("v=1"), None]);
}

#[tokio::test]
async fn a_stopped_worker_finishes_or_releases_its_tasks_and_leaves_no_child() {
    let (cluster, cli) = cluster(1).await;
    cli.ok("queue create results");

    cli.ok("push q brief endless spare");
    let directory = cluster.directory.path().display();
    let script = format!(
        "task=$(cat); sleep 600 & echo $! > {directory}/$task.new; mv {directory}/$task.new {directory}/$task; \
         [ $task = brief ] || wait; until [ -e {directory}/go ]; do sleep 0.05; done; printf done"
    );
    let mut worker = worker(&cli, "work q --concurrency 2 --grace 3s --results results", &script);
    let child_of = async |task: &str| {
        let read = async || fs::read_to_string(format!("{directory}/{task}")).ok()?.trim().parse::<i64>().ok();
        wait_for("the task starts", PATIENCE, read).await.unwrap()
    };
    let children = [child_of("brief").await, child_of("endless").await];
    assert_eq!(cli.ok("pop q"), "spare\n", "it took no more than it can run");
    worker.signal(Signal::TERM);
    fs::write(format!("{directory}/go"), "").unwrap();
    assert!(worker.exit(PATIENCE).await.unwrap().success());
    until("no child is left", async || !children.into_iter().any(is_running)).await;
    let released = cli.json("pop q --all --json");
    assert_eq!(
        (cli.ok("pop results --all").as_str(), released.len(), &released[0]["attempt"]),
        ("done\n", 1, &1.into())
    );
}

#[tokio::test]
async fn a_worker_that_cannot_start_its_command_gives_its_tasks_back_and_says_why() {
    let (cluster, cli) = cluster(1).await;
    let script = cluster.directory.path().join("script");
    fs::write(&script, "#!/bin/sh\r\ncat\r\n").unwrap();
    fs::set_permissions(&script, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    cli.ok("push q task");
    cli.fails(&format!("work q --grace 1s -- {}", script.display()), b"", &["1 given back", "its first line"]);
    assert_eq!(cli.json("pop q --json")[0]["attempt"], 1);
}

#[tokio::test]
async fn a_three_stage_pipeline_gives_one_result_for_each_input_through_kills() {
    let (mut cluster, cli) = cluster(3).await;
    let client = cluster.client().await.unwrap();
    let count = 100_000;
    let stages = [("in", "second"), ("second", "third"), ("third", "q")];
    stages.iter().for_each(|(queue, _)| drop(cli.ok(&format!("queue create {queue} --lease 2s"))));
    cli.feed("push in", lines(0..count).as_bytes());
    // A process for each task is too slow for this many, so the workers are the SDK's.
    let start = |stage: usize| {
        Process(
            Command::new(program("pipeline-stage")).args([&cli.url, stages[stage].0, stages[stage].1]).spawn().unwrap(),
        )
    };
    let mut workers = [0, 1, 2].map(start);
    let kills = sized(9, 30);
    for round in 1..=kills {
        let stage = round % 3;
        let due = (3 * count * round / (kills + 1)) as u64;
        until("tasks get done", async || {
            acked(&client, "in").await + acked(&client, "second").await + acked(&client, "third").await >= due
        })
        .await;
        workers[stage] = start(stage);
        if round % 2 == 0 {
            cluster.kill(stage);
            cluster.run(stage).unwrap();
        }
    }
    until("every stage is done", async || acked(&client, "third").await == count as u64).await;
    until("every result has arrived", async || client.queue_stats("q").await.unwrap().ready >= count as u64).await;
    let expected: String = (0..count).map(|input| format!("{input} in second third\n")).collect();
    assert!(sorted(&cli.ok("pop q --all --wait 1s")) == sorted(&expected));
}
