//! What an access key may do, on the native port.

use fabriq_broker::{Receive, Ticket};
use fabriq_calls::{Backup, Caller};
use fabriq_client::{Error, ErrorKind, Right, RowWrite, Scope, Watch};
use fabriq_core::AccessKey;
use fabriq_protocol::{
    request::{Action, SetQueue},
    settings::Setting,
};
use fabriq_sim::{GUARDED_NOTE, Host};
use fabriq_transport::Router;

use crate::{broker::Door, *};

async fn with_key(sim: &Sim, root: &Client, rights: &[(Scope, &str)]) -> (Client, Host, AccessKey) {
    let key = root.create_key("test", rights.iter().map(|&(scope, prefix)| Right::new(scope, prefix))).await.unwrap();
    let key = AccessKey { id: key.id, secret: key.secret };
    let (client, host) = sim.connect(key.clone(), &[0], ConnectOptions::new()).await;
    (client, host, key)
}

fn is_forbidden<T>(result: Result<T, impl Into<Error>>) -> bool {
    result.map_err(Into::into).is_err_and(|error| error.kind() == ErrorKind::Forbidden && !error.is_outcome_unknown())
}

/// Each operation on the prefix `a.`, with whether it was let through.
async fn attempt_all(client: &Client, caller: &Caller<Router>) -> Vec<(&'static str, bool)> {
    let table = client.table("a.t").unwrap();
    macro_rules! attempts {
        ($($name:literal => $call:expr,)+) => { vec![$(($name, !is_forbidden($call.await))),+] };
    }
    attempts! {
        "push" => client.push("a.q", "x"),
        "push" => client.push("a.topic", "x"),
        "push" => table.write(RowWrite::put("k", b"v")),
        "pop" => client.pop("a.q"),
        "pop" => client.consume("a.q"),
        "pop" => client.peek("a.q", 1),
        "pop" => table.get("k"),
        "pop" => table.scan(&[0..=1], None, 1),
        "pop" => table.watches(0),
        "see" => client.queue_stats("a.q"),
        "see" => table.stats(),
        "admin" => client.create_queue("a.new"),
        "admin" => client.set_queue("a.new", QueueOptions::new().paused(true)),
        "admin" => client.purge_queue("a.new"),
        "admin" => client.redrive("a.q", drop),
        "admin" => client.create_topic("a.news"),
        "admin" => client.subscribe("a.news", "a.new"),
        "admin" => client.unsubscribe("a.news", "a.new"),
        "admin" => client.delete_topic("a.news"),
        "admin" => client.delete_queue("a.new"),
        "admin" => client.create_table("a.u", ""),
        "admin" => client.delete_table("a.u"),
        "admin" => table.add_watches([Watch::new("w", "", &[])]),
        "admin" => table.remove_watch("w"),
        "admin" => table.forget_watches(&[1]),
        "all" => client.create_key("more", [Right::new(Scope::Pop, "a.*")]),
        "all" => client.list_keys(),
        "all" => client.revoke_key("none"),
        "all" => Backup::begin(caller),
        "any" => client.cluster_status(),
        "any" => client.own_key(),
    }
}

#[test]
fn each_scope_allows_its_operations_and_no_others_also_through_a_relay() {
    with_queue(QueueOptions::new(), async |sim, root| {
        root.create_queue("a.q").await.unwrap();
        root.create_topic("a.topic").await.unwrap();
        root.subscribe("a.topic", "a.q").await.unwrap();
        root.create_table("a.t", "").await.unwrap();
        for (scope, prefix, allowed) in [
            (Scope::Push, "a.*", "any see push"),
            (Scope::Pop, "a.*", "any see pop"),
            (Scope::Admin, "a.*", "any see push pop admin"),
            (Scope::Admin, "b.*", "any"),
            (Scope::Admin, "a.qq", "any"),
            (Scope::Admin, "", "any see push pop admin all"),
        ] {
            for is_relayed in [false, true] {
                let (client, host, key) = with_key(&sim, &root, &[(scope, prefix)]).await;
                let (caller, callers_host) = sim.caller(key).await;
                for node in (1..3).filter(|_| is_relayed) {
                    sim.cut(host, Host::Node(node));
                    sim.cut(callers_host, Host::Node(node));
                }
                for (at, (needs, went)) in attempt_all(&client, &caller).await.into_iter().enumerate() {
                    assert_eq!(went, allowed.contains(needs), "{scope:?} on {prefix:?}, attempt {at}");
                }
                let is_seen = |names: Vec<String>| {
                    !names.is_empty() && (prefix.is_empty() || names.iter().all(|name| name.starts_with("a.")))
                };
                let queues = client.list_queues().await.unwrap().into_iter().map(|queue| queue.name).collect();
                let tables = client.list_tables().await.unwrap().into_iter().map(|table| table.name).collect();
                assert_eq!([is_seen(queues), is_seen(tables)], [allowed.contains("see"); 2]);
                assert!(prefix.is_empty() || is_forbidden(client.remove_node(&sim.address(2)).await));
            }
        }
    });
}

#[test]
fn no_link_output_or_guessed_lease_reaches_another_prefix() {
    with_queue(QueueOptions::new(), async |sim, root| {
        let (client, _, key) = with_key(&sim, &root, &[(Scope::Admin, "a.*")]).await;
        client.create_queue("a.q").await.unwrap();
        client.create_topic("a.topic").await.unwrap();
        root.create_topic("news").await.unwrap();
        let table = client.create_table("a.t", "").await.unwrap();
        let to_dead = QueueOptions::new().max_attempts(1).dead_letter("dead");
        assert!(
            is_forbidden(client.subscribe("a.topic", "q").await) && is_forbidden(client.subscribe("news", "a.q").await)
        );
        assert!(is_forbidden(client.create_queue_with("a.r", to_dead.clone()).await));
        assert!(is_forbidden(client.set_queue("a.q", to_dead).await));
        assert!(is_forbidden(table.add_watches([Watch::new("w", "", &[]).target("q")]).await));

        client.push("a.q", "input").await.unwrap();
        assert!(is_forbidden(take_one(&client, "a.q").await.ack_and_push([("q", "x")]).await));
        assert!(is_forbidden(take_one(&client, "a.q").await.ack_and_push([("a.q", "x"), ("q", "x")]).await));
        assert!(is_forbidden(take_one(&client, "a.q").await.push_part(1, [("q", "x")]).await));
        take_one(&client, "a.q").await.ack().await.unwrap();
        assert_eq!(root.queue_stats("q").await.unwrap().pushed, 0);

        // A wider key has made `a.q` the dead-letter queue of `q`, which is no way back for this one.
        root.set_queue("q", QueueOptions::new().max_attempts(1).dead_letter("a.q")).await.unwrap();
        root.push("q", "letter").await.unwrap();
        take_one(&root, "q").await.nack("no").await.unwrap();
        assert_eq!((client.redrive("a.q", drop).await.unwrap(), root.redrive("a.q", drop).await.unwrap()), (0, 1));

        let receive = Receive { max: 1, wait: secs(5), lease: secs(60), ..Receive::default() };
        let all = Door::open(&sim, 0);
        let own = all.for_key(&key.id);
        let ticket = all.receive("q", receive).await.unwrap()[0].ticket;
        for lease in [ticket.lease, ticket.lease + 1] {
            assert!(is_forbidden(own.settle(Ticket { lease, ..ticket }, Action::Ack).await));
        }
        assert_eq!(root.queue_stats("q").await.unwrap().leased, 1);

        // Nor can it take an ended lease for its own, or write a note that takes all rights.
        all.settle(ticket, Action::Release).await.unwrap();
        assert!(is_forbidden(own.settle(ticket, Action::LeaseAgain("a.q".into(), ticket.queue_position)).await));
        let note = |name| SetQueue { name: "a.q".into(), settings: vec![Setting::note(Setting::NOTE, name, "[]")] };
        own.admin().change(note("other")).await.unwrap();
        all.admin().change(note(GUARDED_NOTE)).await.unwrap();
        assert!(is_forbidden(own.admin().change(note(GUARDED_NOTE)).await));
    });
}

#[test]
fn revoking_ends_a_waiting_consumer_and_keys_outlast_a_power_cut() {
    with_queue(QueueOptions::new(), async |sim, root| {
        let (kept, ..) = with_key(&sim, &root, &[(Scope::Push, "q")]).await;
        let (client, _, key) = with_key(&sim, &root, &[(Scope::Admin, "q")]).await;
        let mut consumer = client.consume("q").await.unwrap();
        root.revoke_key(&key.id).await.unwrap();
        assert_eq!(consumer.receive().await.unwrap_err().kind(), ErrorKind::Denied);
        assert_eq!(client.push("q", "x").await.unwrap_err().kind(), ErrorKind::Denied);
        restart_all(&sim).await;
        assert_eq!(client.own_key().await.unwrap_err().kind(), ErrorKind::Denied);
        kept.push("q", "kept").await.unwrap();
        assert_eq!(drain(&root, "q").await, ["kept"]);
        let root_key = &root.list_keys().await.unwrap()[0];
        assert!(root.revoke_key(&root_key.id).await.unwrap_err().to_string().contains("rotated"));
        assert!(
            root.create_key("k", [Right::new(Scope::Pop, "a*b")])
                .await
                .unwrap_err()
                .to_string()
                .contains("and then `*`")
        );
    });
}
