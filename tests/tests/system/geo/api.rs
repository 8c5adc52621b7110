//! The HTTP API.

use super::*;

#[tokio::test]
async fn a_feature_is_written_edited_found_and_deleted() {
    let site = Site::start().await;
    site.ok("PUT", "/watches/yard", json!({ "circle": [-1, -1, 500], "queue": "q" }));
    let first = site.ok("PUT", "/features/a%2Fb", point(-1.0, -1.0, json!({ "n": 1 })));
    let at = |route: &str, feature: &Value| format!("/features/a%2Fb{route}?version={}", feature["version"]);
    let edited = site.ok("POST", &at("/edit", &first), point(5.0, 5.0, json!({ "n": 2 })));
    assert_eq!(json!([edited["id"], edited["state"], edited["properties"]]), json!(["a/b", "dirty", { "n": 2 }]));
    assert_eq!(site.call("POST", &at("/save", &first), Value::Null).0, 409);
    let reverted = site.ok("POST", &at("/revert", &edited), Value::Null);
    assert_eq!(json!([reverted["state"], reverted["geometry"]]), json!(["clean", first["geometry"]]));

    let more: Value = (0..25).map(|number| point(10.0 + f64::from(number), 0.0, json!({ "n": number }))).collect();
    site.ok("POST", "/features", json!({ "type": "FeatureCollection", "features": more }));
    let mut query = json!({ "bbox": [0, -1, 90, 1], "filter": { "n": { "ge": 3 } }, "limit": 10 });
    let mut pages = Vec::new();
    while pages.is_empty() || !query["cursor"].is_null() {
        let page = site.ok("POST", "/query", query.clone());
        pages.push(page["features"].as_array().unwrap().len());
        query["cursor"] = page["next"].clone();
    }
    assert_eq!(pages, [10, 10, 2]);
    assert_eq!(site.ok("POST", "/query", json!({ "nearest": [0, 0, 1] }))["features"][0]["id"], "a/b");

    site.ok("DELETE", &at("", &reverted), Value::Null);
    assert_eq!(site.call("GET", "/features/a%2Fb", Value::Null).0, 404);
    let popped = Cli::fabriq(&site.cluster).json("pop q --count 4 --wait 60s");
    assert_eq!(popped.iter().map(|one| &one["reason"]).collect::<Vec<_>>(), ["created", "moved", "moved", "deleted"]);
    assert_eq!(site.ok("GET", "/watches", Value::Null)["watches"][0]["name"], "yard");
    site.ok("DELETE", "/watches/yard", Value::Null);
    assert_eq!(site.ok("GET", "/watches", Value::Null)["watches"], json!([]));
}

#[tokio::test]
async fn every_described_route_exists_and_needs_a_key() {
    let site = Site::start().await;
    let description = site.request("GET", "/openapi.json", "", "").1;
    let mut checked = 0;
    let wrong = format!("{}x", site.bridge.key);
    let is_guarded = |path: &str| path.starts_with("/v1/") && !path.ends_with("/feed");
    for (path, methods) in description["paths"].as_object().unwrap().iter().filter(|(path, _)| is_guarded(path)) {
        for method in
            ["get", "put", "patch", "post", "delete"].into_iter().filter(|method| methods.get(method).is_some())
        {
            for key in ["", "a:b", &wrong] {
                let status = site.request(&method.to_uppercase(), &path.replace(['{', '}'], ""), key, "").0;
                assert_eq!(status, 401, "{method} {path}");
            }
            checked += 1;
        }
    }
    assert_eq!(checked, 17);
}

#[tokio::test]
async fn bad_requests_are_refused_by_name_and_notify_nobody() {
    let site = Site::start().await;
    site.ok("PUT", "/watches/all", json!({ "bbox": [-180, -90, 180, 90], "queue": "q" }));
    let good = point(1.0, 1.0, json!({}));
    let line = json!({ "type": "LineString", "coordinates": [[0, 0], [1, 1]] });
    for (route, body, status, cause) in [
        ("PUT /features/a", point(30.6, -96.3, json!({})).to_string(), 400, "may be swapped"),
        ("PUT /features/a", line.to_string(), 400, "LineString"),
        ("PUT /features/a", "{".to_owned(), 400, "not a JSON object"),
        ("PUT /features/a", format!("{{\"a\":{}", "[".repeat(10_000)), 400, "limit"),
        ("PUT /features/a", point(1.0, 1.0, json!({ "a": "x".repeat(40_000) })).to_string(), 413, "30000"),
        ("PUT /features/a?ttl=soon", good.to_string(), 400, "not a duration"),
        ("POST /features/a/edit", good.to_string(), 400, "version"),
        ("POST /features", json!({ "features": [good, line] }).to_string(), 400, "nothing was written"),
        ("POST /query", json!({ "bbox": [0, 1, 1, 0] }).to_string(), 400, "south"),
        ("POST /query", json!({ "nearest": [0, 0, 10_001] }).to_string(), 413, "10000"),
        ("PUT /watches/w", json!({ "circle": [0, 0, 1], "queue": "q", "margn": 1 }).to_string(), 400, "margn"),
        ("PUT /watches/all", json!({ "circle": [0, 0, 1], "queue": "q" }).to_string(), 409, "all"),
        ("PUT /watches/w", json!({ "circle": [0, 0, 1], "queue": "t.changes" }).to_string(), 400, "changes"),
    ] {
        let (method, path) = route.split_once(' ').unwrap();
        let answer = site.request(method, &format!("/v1/tables/t{path}"), &site.bridge.key, &body);
        assert!(
            answer.0 == status && answer.1["error"]["message"].as_str().unwrap().contains(cause),
            "{route}: {answer:?}"
        );
    }
    assert_eq!(site.cluster.client().await.unwrap().queue_stats("t.changes").await.unwrap().pushed, 0);
}
