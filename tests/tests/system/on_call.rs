//! The recipes of the page "On call", from the command line and over HTTP.

use fabriq_client::{ConnectOptions, ErrorKind, Message, MessageFilter, PopOptions, Selection};
use serde_json::json;

use crate::*;

fn bodies(cli: &Cli, words: &str) -> Vec<String> {
    let listed = cli.json(&format!("message list {words} --json"));
    let mut bodies: Vec<String> = listed.iter().map(|message| message["body"].as_str().unwrap().to_owned()).collect();
    bodies.sort();
    bodies
}

fn pushed(cli: &Cli, words: &str) -> String {
    cli.ok(&format!("push {words} --print-ids")).trim().to_owned()
}

/// Kills each message of `q` with its body as the error.
async fn kill_all(cli: &Cli, client: &Client) {
    cli.ok("queue create dead");
    cli.ok("queue set q --max-attempts 1 --dead-letter dead");
    while let Some(delivery) = client.pop("q").await.unwrap() {
        let error = String::from_utf8_lossy(delivery.body()).into_owned();
        delivery.nack(&error).await.unwrap();
    }
}

#[tokio::test]
async fn a_message_is_found_in_each_state_and_its_holder_is_named() {
    let (cluster, cli) = cluster(3).await;
    let head = pushed(&cli, "q head --key order-17");
    cli.ok("push q successor --key order-17");
    let options = ConnectOptions::new().client_name("billing-3".into());
    let worker = fabriq_client::connect_with(&cluster.url(), options).await.unwrap();
    let held = worker.pop("q").await.unwrap().unwrap();
    cli.ok("push q ready --header region=eu");
    cli.ok("push q delayed --delay 1h");

    assert_eq!(bodies(&cli, "q"), ["delayed", "head", "ready", "successor"]);
    for (state, body) in [("ready", "ready"), ("leased", "head"), ("delayed", "delayed"), ("behind-key", "successor")] {
        assert_eq!(bodies(&cli, &format!("q --state {state}")), [body]);
    }
    assert_eq!(bodies(&cli, "q --key order-17"), ["head", "successor"]);
    assert_eq!(bodies(&cli, "q --header region=eu --newer-than 1h"), ["ready"]);
    assert_eq!((bodies(&cli, "q --older-than 1h").len(), bodies(&cli, "q --limit 3").len()), (0, 3));
    assert!(cli.ok("message list q --state leased").contains("held by billing-3 since"));

    let holder = &cli.json(&format!("message get q {head} --json"))[0]["holder"];
    assert_eq!(holder["client"], "billing-3");
    assert!(cluster.key().starts_with(holder["key"].as_str().unwrap()), "{holder}");
    assert!(holder["address"].as_str().unwrap().starts_with("127.0.0.1:"), "{holder}");

    cli.fails(&format!("message reschedule q {head} --delay 1h"), b"", &["is leased", "release it first"]);
    cli.ok(&format!("message release q {head}"));
    assert_eq!(held.ack().await.unwrap_err().kind(), ErrorKind::LeaseLost);
    let again = &cli.json(&format!("message get q {head} --json"))[0];
    assert_eq!((&again["state"], &again["attempt"]), (&json!("ready"), &json!(0)));
}

#[tokio::test]
async fn a_reminder_is_moved_or_cancelled_by_its_id_and_the_log_says_by_whom() {
    let (cluster, cli) = cluster(3).await;
    let in_a_month = jiff::Timestamp::now() + Duration::from_secs(30 * 86_400);
    let [sooner, never] = ["sooner", "never"].map(|body| pushed(&cli, &format!("q {body} --at {in_a_month}")));
    let due = cli.json(&format!("message get q {never} --json"))[0]["delayed_until"].clone();
    let due: jiff::Timestamp = due.as_str().unwrap().parse().unwrap();
    assert!(due.duration_since(in_a_month).abs() < PATIENCE.try_into().unwrap(), "{due}");
    cli.fails("push q x --at 2027-03-01T09:00", b"", &["zone"]);

    let reader = Cli::at(cli.ok("key create reader --pop q").trim().to_owned());
    let operator = Cli::at(cli.ok("key create night-shift --admin q").trim().to_owned());
    until("the keys are known", async || operator.run("message list q", b"").status.success()).await;
    reader.fails(&format!("message delete q {never}"), b"", &["lacks the scope admin"]);
    operator.ok(&format!("message delete q {never}"));
    operator.fails(&format!("message delete q {never}"), b"", &["has no message", &never]);
    operator.ok(&format!("message reschedule q {sooner} --delay 0s"));
    assert_eq!(cli.ok("pop q --wait 60s"), "sooner\n");
    assert!(bodies(&cli, "q").is_empty());
    let is_audit = |line: &str| ["audit:", "night-shift", "deleted", &never].iter().all(|part| line.contains(part));
    until("each replica logs it", async || cluster.nodes.iter().all(|node| node.log().lines().any(is_audit))).await;
}

#[tokio::test]
async fn only_the_letters_that_a_fix_covers_go_back_with_their_ids_and_corrections() {
    let (mut cluster, cli) = cluster(3).await;
    let client = cluster.client().await.unwrap();
    let mut timed_out: Vec<String> = (0..30).map(|number| pushed(&cli, &format!("q Timeout --key {number}"))).collect();
    let broken = pushed(&cli, "q syntax");
    cli.ok("push q spam spam");
    kill_all(&cli, &client).await;

    let groups = cli.json("queue errors dead --json");
    let groups: Vec<_> = groups.iter().map(|group| (group["error"].as_str(), group["count"].as_u64())).collect();
    assert_eq!(groups, [(Some("Timeout"), Some(30)), (Some("spam"), Some(2)), (Some("syntax"), Some(1))]);
    assert_eq!(cli.ok("queue redrive dead --error timeout --dry-run"), "30\n");
    for (flags, count) in
        [("--exact-error Timeout --origin q", "30\n"), ("--exact-error Time", "0\n"), ("--origin dead", "0\n")]
    {
        assert_eq!(cli.ok(&format!("queue redrive dead {flags} --dry-run")), count, "{flags}");
    }
    assert!(bodies(&cli, "q").is_empty());
    cli.ok(&format!("message edit dead {broken} corrected"));

    cluster.kill(0);
    cli.ok("queue redrive dead --error timeout --limit 10");
    assert_eq!(bodies(&cli, "q").len(), 10);
    cli.ok("queue redrive dead --error timeout");
    let popped = cli.json("pop q --all --json");
    let mut ids: Vec<&str> = popped.iter().map(|message| message["id"].as_str().unwrap()).collect();
    ids.sort_unstable();
    timed_out.sort_unstable();
    assert_eq!(ids, timed_out);

    cli.ok(&format!("queue redrive dead --id {broken}"));
    let letter = &cli.json("pop q --json")[0];
    assert_eq!((&letter["id"], &letter["body"]), (&json!(broken), &json!("corrected")));
    cli.ok("queue create parked");
    cli.ok("message move dead --to parked --limit 1");
    assert_eq!(cli.json("message list parked --json")[0]["origin"]["error"], "spam");
    cli.fails("message delete dead", b"", &["name ids or a filter"]);
    cli.ok("message delete dead --error spam");
    assert!(bodies(&cli, "dead").is_empty());
}

#[tokio::test]
async fn of_a_delete_and_a_racing_ack_exactly_one_succeeds() {
    let (cluster, _) = cluster(3).await;
    let client = cluster.client().await.unwrap();
    let operator = cluster.client().await.unwrap();
    let mut deleted = 0;
    for round in 0..100 {
        let id = client.push("q", "x").await.unwrap();
        let delivery = client.pop("q").await.unwrap().unwrap();
        let ack = async {
            // Each round gives the delete another head start.
            tokio::time::sleep(Duration::from_micros(200 * round)).await;
            delivery.ack().await
        };
        let (acked, gone) = tokio::join!(ack, operator.delete_message("q", id));
        assert_ne!(acked.is_ok(), gone.is_ok(), "{acked:?} {gone:?}");
        deleted += u64::from(gone.is_ok());
    }
    assert_eq!(acked(&client, "q").await + deleted, 100);
}

#[tokio::test]
async fn pages_list_each_message_once_and_a_selection_takes_only_its_own() {
    let (cluster, cli) = cluster(1).await;
    let client = cluster.client().await.unwrap();
    let mut producer = client.producer("q");
    for number in 0..30_000 {
        let message = Message::new(number.to_string()).header("third", (number % 3).to_string());
        producer.send(if number % 2 == 0 { message.key((number % 7).to_string()) } else { message }).await.unwrap();
    }
    producer.flush().await.unwrap();
    assert!(bodies(&cli, "q") == sorted(&lines(0..30_000)));

    let selection = Selection::new(MessageFilter::new().header("third", "1"));
    assert_eq!(client.delete_messages("q", &selection, drop).await.unwrap().changed, 10_000);
    let kept: String = (0..30_000).filter(|number| number % 3 != 1).map(|number| format!("{number}\n")).collect();
    assert!(bodies(&cli, "q") == sorted(&kept));
    let first = client.pop_with("q", PopOptions::new().max(100)).await.unwrap();
    assert!(!first.is_empty() && first.iter().all(|delivery| delivery.header("third") != Some(b"1")));
}

#[tokio::test]
async fn http_does_the_same() {
    let (cluster, cli) = cluster(1).await;
    let agent = agent();
    let call = |method: &str, path: &str, body: Value| {
        let url = format!("http://{}/v1/queues/{path}", cluster.nodes[0].address);
        request(&agent, method, url, &cluster.key(), &if body.is_null() { String::new() } else { body.to_string() })
    };
    let id = pushed(&cli, "q first");
    let path = format!("q/messages/{id}");
    assert_eq!(call("POST", "q/pop", json!({"lease": "1h"})).0, 200);
    assert!(call("GET", &path, Value::Null).1["holder"]["client"].as_str().unwrap().starts_with("ureq"));
    assert_eq!(call("PATCH", &path, json!({"body": "second"})).0, 409);
    assert_eq!(call("POST", &format!("{path}/release"), Value::Null).0, 204);
    assert_eq!(call("PATCH", &path, json!({"body": "second"})).0, 204);
    assert_eq!(call("POST", &format!("{path}/reschedule"), json!({"delay": "1h"})).0, 204);
    let (_, page) = call("POST", "q/search", json!({"state": "delayed"}));
    assert_eq!((&page["messages"][0]["body"], &page["next"]), (&json!("second"), &Value::Null));

    cli.ok("push q poison");
    kill_all(&cli, &cluster.client().await.unwrap()).await;
    assert_eq!(call("GET", "dead/errors", Value::Null).1["errors"][0]["error"], "poison");
    assert_eq!(call("POST", "dead/redrive", json!({"error": "other"})).1, json!({"moved": 0, "skipped": 0}));
    assert_eq!(call("POST", "dead/move", json!({"to": "q", "dry_run": true})).1["moved"], 1);
    assert_eq!(call("POST", "dead/delete-messages", json!({})).0, 400);
    assert_eq!(call("POST", "dead/delete-messages", json!({"error": "poison"})).1["deleted"], 1);
    assert_eq!([(); 2].map(|()| call("DELETE", &path, Value::Null).0), [204, 404]);
}
