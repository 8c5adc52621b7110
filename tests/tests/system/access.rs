//! Access keys on the command line, and rotating the cluster's secret.

use std::fs;

use fabriq_launcher::Signal;

use crate::*;

#[tokio::test]
async fn a_key_is_made_used_listed_and_revoked_which_ends_its_consumer_and_its_bridge() {
    let (cluster, root) = cluster(3).await;
    let key = root.json("key create shop --pop q --push q --json").remove(0);
    let shop = Cli::at(key["url"].as_str().unwrap().to_owned());
    let id = key["id"].as_str().unwrap();
    shop.fails("queue purge q", b"", &["`shop` lacks the scope admin on `q`"]);
    let listed = root.ok("key list") + &root.ok("key list --json");
    assert!(listed.contains(id) && !listed.contains(key["secret"].as_str().unwrap()));

    let mut consumer =
        Process(shop.command("pop q --follow").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    shop.ok("push q x");
    let client = cluster.client().await.unwrap();
    until("it consumes", async || acked(&client, "q").await == 1).await;
    let mut bridge = Cli { program: "geo-bridge", url: shop.url.clone() }.command("serve --listen 127.0.0.1:0");
    let mut bridge = Process(bridge.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    std::io::Read::read_exact(bridge.0.stdout.as_mut().unwrap(), &mut [0; 4]).unwrap();
    root.ok(&format!("key revoke {id}"));
    assert!(!consumer.exit(PATIENCE).await.unwrap().success() && !bridge.exit(PATIENCE).await.unwrap().success());
    shop.fails("push q x", b"", &["revoked"]);
}

#[tokio::test]
async fn the_secret_is_rotated_under_load() {
    let mut cluster = Cluster::start_with(3, &["--shards", "8"]).await.unwrap();
    let old_url = cluster.url();
    let old = fs::read_to_string(cluster.secret_file()).unwrap();
    let new = "a new secret, long enough for the purpose\n";
    let root = Cli::fabriq(&cluster);
    root.ok("queue create q");
    root.ok("push q x");
    let key = root.json("key create shop --pop q --json").remove(0);
    let key = format!("{}:{}", key["id"].as_str().unwrap(), key["secret"].as_str().unwrap());
    let address = cluster.nodes[0].address.clone();
    let post = |route: &str, body: &str| {
        request(&agent(), "POST", format!("http://{address}/v1/queues/q/{route}"), &key, body)
    };
    let receipt = post("pop", r#"{"lease": "1h"}"#).1["messages"][0]["receipt"].take();

    let roll = async |cluster: &mut Cluster, secrets: &[&str]| {
        fs::write(cluster.secret_file(), secrets.concat()).unwrap();
        for node in 0..3 {
            cluster.signal(node, Signal::TERM);
            assert!(cluster.exit(node).await.unwrap().success());
            cluster.run(node).unwrap();
            cluster.settle().await.unwrap();
        }
    };
    let load = start_load(&cluster).await;
    roll(&mut cluster, &[&old, new]).await;
    roll(&mut cluster, &[new, &old]).await;
    progress(&load).await;
    membership::assert_no_errors(&finish(load).await);
    assert_eq!(post("ack", &format!(r#"{{"receipts": [{receipt}]}}"#)).0, 200);

    let client = cluster.client().await.unwrap();
    let pushing = tokio::spawn(async move {
        while client.push("q", "x").await.is_ok() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    });
    roll(&mut cluster, &[new]).await;
    assert!(!pushing.is_finished() && cluster.url() != old_url);
    assert_eq!(post("pop", "{}").0, 200);
    Cli::at(old_url.clone()).fails("queue list", b"", &["fingerprint"]);
    let old_root = format!("{}@{}", old_url.split('@').next().unwrap(), cluster.url().rsplit('@').next().unwrap());
    Cli::at(old_root).fails("queue list", b"", &["wrong or revoked"]);
}
