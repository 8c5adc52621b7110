//! Schedules push once for each tick, whatever fails.

use fabriq_client::{ErrorKind, Link, Right, Schedule, Scope};
use tokio::time::sleep;

use crate::*;

/// Takes all of a queue's messages, and returns their ticks as rising seconds of the day.
async fn ticks(client: &Client, queue: &str) -> Vec<u64> {
    let count = client.queue_stats(queue).await.unwrap().ready as usize;
    let deliveries = take(client, queue, count).await;
    let second = |delivery: &Delivery| {
        let time = str::from_utf8(delivery.header("scheduled-at").unwrap()).unwrap();
        time[11..19].split(':').fold(0, |sum, part| 60 * sum + part.parse::<u64>().unwrap())
    };
    let mut ticks: Vec<u64> = deliveries.iter().map(second).collect();
    ack_all(deliveries).await;
    ticks.sort_unstable();
    ticks
}

fn gaps(ticks: &[u64]) -> Vec<u64> {
    ticks.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

#[test]
fn each_tick_is_pushed_once_through_power_cuts() {
    for seed in 0..4 {
        simulate(seed, Setup::nodes(3), async |sim| {
            let client = sim.client().await;
            let mut rng = sim.rng();
            let names = ["a", "b", "c", "d"];
            for name in names {
                client.create_queue(name).await.unwrap();
                client.create_schedule(Schedule::new(name, "* * * * * *", name, "x")).await.unwrap();
            }
            for _ in 0..12 {
                let node = rng.usize(..3);
                sleep(Duration::from_millis(rng.u64(2000..4000))).await;
                sim.cut_power(node);
                sleep(Duration::from_millis(rng.u64(..2000))).await;
                sim.restart(node);
            }
            restart_all(&sim).await;
            sleep(secs(2)).await;
            for name in names {
                client.delete_schedule(name).await.unwrap();
                let ticks = ticks(&client, name).await;
                assert!(ticks.len() > 30 && gaps(&ticks).iter().all(|gap| *gap == 1), "seed {seed}: {ticks:?}");
            }
            sleep(secs(5)).await;
            assert_eq!(client.queue_stats("d").await.unwrap().ready, 0);
        });
    }
}

#[test]
fn an_outage_is_made_up_for_by_one_late_tick_and_those_of_the_last_five_minutes() {
    with_queue(QueueOptions::new(), async |sim, client| {
        client.create_schedule(Schedule::new("s", "* * * * *", "q", "x")).await.unwrap();
        take_one(&client, "q").await.release().await.unwrap();
        sim.nodes().into_iter().for_each(|node| sim.cut_power(node));
        sleep(secs(1210)).await;
        sim.nodes().into_iter().for_each(|node| sim.restart(node));
        sim.settle().await;
        sleep(secs(2)).await;
        assert_eq!(gaps(&ticks(&client, "q").await), [900, 60, 60, 60, 60, 60]);
    });
}

#[test]
fn a_tick_waits_for_room_in_its_queue() {
    with_queue(QueueOptions::new().max_messages(2), async |_, client| {
        client.create_schedule(Schedule::new("s", "*/10 * * * * *", "q", "x")).await.unwrap();
        sleep(secs(60)).await;
        client.replace_schedule(Schedule::new("s", "*/10 * * * * *", "q", "another body")).await.unwrap();
        let mut all = ticks(&client, "q").await;
        assert_eq!(all.len(), 2);
        client.set_queue("q", QueueOptions::new().max_messages(0)).await.unwrap();
        sleep(secs(3)).await;
        all.extend(ticks(&client, "q").await);
        assert!(all.len() >= 6 && gaps(&all).iter().all(|gap| *gap == 10), "{all:?}");
    });
}

#[test]
fn a_schedule_keeps_its_target_and_a_conflict_names_the_setting() {
    with_queue(QueueOptions::new(), async |_, client| {
        client.create_topic("t").await.unwrap();
        client.subscribe("t", "q").await.unwrap();
        let mut schedule = Schedule::new("s", "@daily", "t", "old");
        schedule.key = Some("k".into());
        for _ in 0..2 {
            client.create_schedule(schedule.clone()).await.unwrap();
        }
        assert_eq!(client.delete_topic("t").await.unwrap_err().kind(), ErrorKind::Conflict);
        schedule.cron = "*/5 * * * * *".into();
        schedule.key = None;
        assert!(client.create_schedule(schedule.clone()).await.unwrap_err().to_string().contains("(cron, key)"));
        assert_eq!(client.replace_schedule(schedule.clone()).await.unwrap_err().kind(), ErrorKind::Conflict);
        schedule.key = Some("k".into());
        client.replace_schedule(schedule.clone()).await.unwrap();
        assert_eq!(client.list_schedules().await.unwrap()[0].schedule, schedule);
        let delivery = take_one(&client, "q").await;
        assert_eq!((delivery.key(), delivery.header("schedule")), (Some("k"), Some(&b"s"[..])));
        let missing = client.create_schedule(Schedule::new("other", "@daily", "nowhere", "")).await.unwrap_err();
        assert_eq!(missing.kind(), ErrorKind::NotFound);
    });
}

#[test]
fn only_an_admin_of_the_target_makes_sees_or_ends_a_schedule() {
    with_queue(QueueOptions::new(), async |sim, client| {
        let key =
            client.create_key("team", [Right::new(Scope::Admin, "q"), Right::new(Scope::Push, "dead")]).await.unwrap();
        let secret = fabriq_core::secrets::AccessKey { id: key.id.clone(), secret: key.secret };
        let (team, _) = sim.connect(secret, &[0], ConnectOptions::new()).await;
        client.create_schedule(Schedule::new("theirs", "@daily", "dead", "")).await.unwrap();
        team.create_schedule(Schedule::new("ours", "@daily", "q", "")).await.unwrap();
        for refused in [
            team.create_schedule(Schedule::new("more", "@daily", "dead", "")).await,
            team.replace_schedule(Schedule::new("theirs", "@daily", "q", "")).await,
            team.delete_schedule("theirs").await,
        ] {
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::Forbidden);
        }
        assert_eq!(team.list_schedules().await.unwrap().len(), 1);
        let links = client.revoke_key_with_report(&key.id).await.unwrap().links;
        assert_eq!(links, [Link::Schedule { name: "ours".into(), target: "q".into() }]);
    });
}
