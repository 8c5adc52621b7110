//! The SDK's worker loop.

use std::time::Duration;

use fabriq_client::{Message, Outputs, QueueOptions, StoredMessage, WorkOptions};
use tokio::time::sleep;

use crate::*;

#[test]
fn each_way_that_a_task_can_end_settles_its_message() {
    with_queue(QueueOptions::new().lease(secs(1)).max_attempts(2).dead_letter("dead"), async |_, client| {
        client.create_queue("results").await.unwrap();
        push_all(&client, "q", ["slow", "error", "panic", "endless"].map(Message::new)).await;
        let handler = |task: StoredMessage| async move {
            match text(&task).as_str() {
                "slow" => sleep(secs(4)).await,
                "error" => return Err("it broke"),
                "panic" => panic!("a planned panic"),
                _ => std::future::pending().await,
            }
            Ok(vec![("results".to_owned(), task.attempt().to_string().into())])
        };
        let report = client
            .work("q", WorkOptions::new().concurrency(4).timeout(secs(5)), sleep(secs(15)), handler)
            .await
            .unwrap();
        assert_eq!((report.succeeded, report.failed, drain(&client, "results").await), (1, 6, vec!["1".to_owned()]));
        let mut errors: Vec<String> =
            take(&client, "dead", 3).await.iter().map(|letter| letter.origin().unwrap().error).collect();
        errors.sort();
        assert_eq!(errors, ["it broke", "the task panicked", "the task timed out after 5s"]);
    });
}

#[test]
fn a_busy_worker_holds_only_what_it_runs_and_gives_that_back_at_the_stop() {
    with_queue(QueueOptions::new(), async |_, client| {
        // Quick tasks first, so that it learns to take some ahead.
        push_all(&client, "q", numbered(60)).await;
        let handler = |task: StoredMessage| async move {
            sleep(if text(&task).len() == 1 { Duration::from_millis(1) } else { secs(1000) }).await;
            Ok::<_, String>(Outputs::new())
        };
        let stop = async {
            sleep(secs(2)).await;
            assert_eq!(client.queue_stats("q").await.unwrap().leased, 2);
        };
        let report = client.work("q", WorkOptions::new().concurrency(2).grace(secs(1)), stop, handler).await.unwrap();
        assert_eq!((report.succeeded, report.released), (10, 2));
        assert!(take(&client, "q", 50).await.iter().all(|delivery| delivery.attempt() == 1));
    });
}
