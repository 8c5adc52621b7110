//! `queue import`, with a second cluster as the SQS service.

use fabriq_client::Message;

use crate::*;

fn import(cli: &Cli, source: &Cluster, queue: &str) -> Command {
    let url = format!("http://{}/000000000000/{queue}", source.nodes[0].address);
    let mut command = cli.command(&format!("queue import q --from-sqs {url}"));
    let key = source.key();
    let (id, secret) = key.split_once(':').unwrap();
    command.env("AWS_ACCESS_KEY_ID", id).env("AWS_SECRET_ACCESS_KEY", secret).env("AWS_EC2_METADATA_DISABLED", "true");
    command.env("NO_PROXY", "127.0.0.1").env_remove("AWS_SESSION_TOKEN").stderr(Stdio::piped());
    command
}

fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn a_fifo_backlog_arrives_once_and_in_order_though_the_import_is_killed() {
    const COUNT: usize = 6000;
    let (source, _) = cluster(1).await;
    let (target, cli) = cluster(1).await;
    let old = source.client().await.unwrap();
    old.create_queue("jobs.fifo").await.unwrap();
    let mut producer = old.producer("jobs.fifo");
    for number in 0..COUNT {
        let message = Message::new(number.to_string()).key((number % 40).to_string());
        let typed = message.header("n", number.to_string()).header("raw", [0xff]).header("AWS.Types", "n=Number\n");
        producer.send(typed.header("AWS.TraceHeader", "Root=1")).await.unwrap();
    }
    producer.flush().await.unwrap();

    let new = target.client().await.unwrap();
    // What a kill leaves in both places comes again long after this.
    cli.ok("queue set q --dedup-window 1s");
    let pushed = async || new.queue_stats("q").await.unwrap().pushed;
    for _ in 0..2 {
        let before = pushed().await;
        let _killed = Process(import(&cli, &source, "jobs.fifo").spawn().unwrap());
        until("some have arrived", async || pushed().await > before).await;
    }
    let last = import(&cli, &source, "jobs.fifo").output().unwrap();
    let progress = String::from_utf8(last.stderr).unwrap();
    assert!(last.status.success() && progress.contains("left") && progress.contains("moved: "), "{progress}");
    assert_eq!((acked(&old, "jobs.fifo").await, pushed().await), (COUNT as u64, COUNT as u64));

    let mut next: Vec<usize> = (0..40).collect();
    let mut consumer = new.consume("q").await.unwrap();
    for _ in 0..COUNT {
        let delivery = consumer.receive().await.unwrap().unwrap();
        let number = &mut next[delivery.key().unwrap().parse::<usize>().unwrap()];
        let text = number.to_string();
        assert_eq!((delivery.body(), delivery.header("n")), (text.as_bytes(), Some(text.as_bytes())));
        assert_eq!(
            (delivery.header("raw"), delivery.header("AWS.TraceHeader")),
            (Some(&[0xff][..]), Some(&b"Root=1"[..]))
        );
        assert_eq!(sorted(str::from_utf8(delivery.header("AWS.Types").unwrap()).unwrap()), ["n=Number", "raw=Binary"]);
        *number += 40;
        drop(delivery.ack());
    }
}

#[tokio::test]
async fn both_copies_of_a_topics_message_arrive_from_one_queue() {
    let (source, old) = cluster(1).await;
    let (_target, cli) = cluster(1).await;
    for command in ["queue create p", "topic create t", "topic subscribe t p", "topic subscribe t q"] {
        old.ok(command);
    }
    old.feed("push t", lines(0..20).as_bytes());
    old.ok("message move p --to q");
    assert!(import(&cli, &source, "q").output().unwrap().status.success());
    assert_eq!(cli.json("message list q --json").len(), 40);
}

#[tokio::test]
async fn an_import_that_cannot_go_on_says_why_and_leaves_the_rest() {
    let (source, old) = cluster(1).await;
    let (_target, cli) = cluster(1).await;
    old.feed("push q --tenant acme", lines(0..50).as_bytes());
    assert!(refusal(import(&cli, &source, "q").env_remove("AWS_ACCESS_KEY_ID")).contains("AWS_ACCESS_KEY_ID"));
    assert!(
        refusal(import(&cli, &source, "q").env("AWS_SECRET_ACCESS_KEY", "wrong")).contains("SignatureDoesNotMatch")
    );
    assert!(refusal(&mut import(&cli, &source, "missing")).contains("QueueDoesNotExist"));
    assert!(refusal(import(&old, &source, "q").args(["--concurrency", "1"])).contains("itself"));
    cli.ok("queue set q --max-messages 15");
    assert!(refusal(import(&cli, &source, "q").args(["--concurrency", "1"])).contains("is full"));
    assert_eq!(cli.json("message list q --json")[0]["tenant"], "acme");
    assert_eq!(old.json("message list q --json").len(), 40);
}
