//! The bridge holds each caller to its own key.

use fabriq_client::{Right, RowWrite, Scope, Watch};
use futures_util::{SinkExt, StreamExt};

use super::*;

async fn key(client: &Client, rights: &[(Scope, &str)]) -> String {
    let key = client.create_key("test", rights.iter().map(|&(scope, prefix)| Right::new(scope, prefix))).await.unwrap();
    format!("{}:{}", key.id, key.secret)
}

#[tokio::test]
async fn each_route_takes_its_scope() {
    let site = Site::start().await;
    let client = site.cluster.client().await.unwrap();
    let feature = point(1.0, 1.0, json!({})).to_string();
    let routes = [
        ("GET ", "", "see"),
        ("PUT /features/a", &*feature, "push"),
        ("POST /features", &feature, "push"),
        ("GET /features/a", "", "pop"),
        ("POST /query", r#"{"nearest": [0, 0, 1]}"#, "pop"),
        ("GET /watches", "", "pop"),
        ("POST /features/a/edit?version=VERSION", &feature, "both"),
        ("POST /features/a/save?version=VERSION", "", "both"),
        ("POST /features/a/revert?version=VERSION", "", "both"),
        ("DELETE /features/a", "", "push"),
        ("PUT /watches/w", r#"{"circle": [0, 0, 1], "queue": "t.out"}"#, "admin"),
        ("DELETE /watches/w", "", "admin"),
        ("PUT ", "", "admin"),
        ("DELETE ", "", "admin"),
    ];
    for (rights, allowed) in [
        (&[(Scope::Admin, "u")][..], ""),
        (&[(Scope::Push, "t")], "see push"),
        (&[(Scope::Pop, "t")], "see pop"),
        (&[(Scope::Pop, "t"), (Scope::Push, "t")], "see push pop both"),
        (&[(Scope::Admin, "t*")], "see push pop both admin"),
    ] {
        let key = key(&client, rights).await;
        for (route, body, needs) in routes {
            let version = site.ok("PUT", "/features/a", point(1.0, 1.0, json!({})))["version"].to_string();
            let (method, path) = route.split_once(' ').unwrap();
            let (status, answer) =
                site.request(method, &format!("/v1/tables/t{}", path.replace("VERSION", &version)), &key, body);
            assert!(if allowed.contains(needs) { status < 300 } else { status == 403 }, "{rights:?} {route}: {answer}");
        }
    }
}

#[tokio::test]
async fn a_reader_of_a_table_cannot_take_its_changes() {
    let site = Site::start().await;
    let root = site.cluster.client().await.unwrap();
    for (scope, is_refused) in [(Scope::Pop, true), (Scope::Admin, false)] {
        let url = site.cluster.url().replace(&site.bridge.key, &key(&root, &[(scope, "t")]).await);
        let client = fabriq_client::connect(&url).await.unwrap();
        let popped = client.pop("t.changes").await;
        assert_eq!(popped.err().map(|error| error.kind()), is_refused.then_some(fabriq_client::ErrorKind::Forbidden));
    }
}

#[tokio::test]
async fn no_watch_reaches_another_prefix_and_revoking_ends_a_socket() {
    let site = Site::start().await;
    let root = site.cluster.client().await.unwrap();
    let everywhere = json!([-180, -90, 180, 90]);
    root.create_queue("other").await.unwrap();
    let own = key(&root, &[(Scope::Admin, "t*")]).await;
    let watch = |queue: &str| json!({ "bbox": everywhere, "queue": queue }).to_string();
    assert_eq!(site.request("PUT", "/v1/tables/t/watches/w", &own, &watch("other")).0, 403);
    assert_eq!(site.request("PUT", "/v1/tables/t/watches/w", &own, &watch("t.out")).0, 204);

    // On the native port, a definition can name any queue, and a watch can pose as a bridge's feed.
    let client = fabriq_client::connect(&site.cluster.url().replace(&site.bridge.key, &own)).await.unwrap();
    let table = client.table("t").unwrap();
    let all = [0..=u64::MAX];
    let forged = [Watch::new("forged", watch("other"), &all).target("t.out"), Watch::new("other", "feed", &[])];
    table.add_watches(forged).await.unwrap();
    site.ok("PUT", "/features/a", point(1.0, 1.0, json!({})));
    assert_eq!(Cli::fabriq(&site.cluster).json("pop t.out --wait 60s")[0]["watch"], "w");
    table.remove_watch("other").await.unwrap();
    until("it is forgotten", async || table.watches(0).await.unwrap().watches.len() == 2).await;
    assert_eq!(root.queue_stats("other").await.unwrap().pushed, 0);

    let open = async |key: &str| {
        let (mut socket, _) = tokio_tungstenite::connect_async(site.bridge.feed_url("t")).await.unwrap();
        socket.send(json!({ "auth": key, "bbox": everywhere }).to_string().into()).await.unwrap();
        socket.map(|message| serde_json::from_slice::<Value>(&message.unwrap().into_data()).unwrap_or_default())
    };
    assert_eq!(
        open(&key(&root, &[(Scope::Push, "t")]).await).await.next().await.unwrap()["error"]["code"],
        "forbidden"
    );
    let mut socket = open(&own).await;
    while socket.next().await.unwrap()["type"] != "ready" {}
    let stranger = key(&root, &[(Scope::Admin, "g")]).await;
    assert_eq!(
        Cli::at(site.cluster.url().replace(&site.bridge.key, &stranger)).ok("queue list"),
        "",
        "no feed is in its reach"
    );
    root.revoke_key(own.split(':').next().unwrap()).await.unwrap();
    assert_eq!(tokio::time::timeout(PATIENCE, socket.next()).await.unwrap().unwrap()["error"]["code"], "denied");
    assert_eq!(site.request("GET", "/v1/tables", &own, "").0, 401);
    assert!(table.write(RowWrite::delete("a")).await.is_err());
}
