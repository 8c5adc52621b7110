//! One HTTP request: its signature, its body, its protocol, and the reply or error in that protocol.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{
    body::{Body, HttpBody},
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header, request::Parts},
    response::Response,
};
use fabriq_broker::Key;
use fabriq_support::{
    api,
    body::{self, Unread},
};
use serde_json::{Value, json};

use super::{
    actions::scope_of,
    call::Call,
    cluster,
    error::{self, Error, Result, shown},
    params::{self, Params, fields},
    query,
    service::Sqs,
    signature::Signed,
};

/// A body above this is read only if the request names a known key.
const SMALL_BODY_BYTES: u64 = 32 << 10;
/// A body has this long to arrive, and a second more for each `BODY_BYTES_PER_SECOND` that it announces.
const BODY_WITHIN: Duration = Duration::from_secs(10);
const BODY_BYTES_PER_SECOND: u64 = 256 << 10;
const JSON: &str = "application/x-amz-json-1.0";
const PLAIN_JSON: &str = "application/json";

fn text<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    request.headers.get(name)?.to_str().ok()
}

pub async fn serve(State(sqs): State<Arc<Sqs>>, request: Request) -> Response {
    let (request, body) = request.into_parts();
    let is_json = request.headers.contains_key("x-amz-target")
        || text(&request, "content-type").is_some_and(|kind| kind.contains("json"));
    let result = answer(&sqs, &request, body, is_json).await;
    let id = format!("{:032x}", fastrand::u128(..));
    let id = [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-");
    let accepts_json = text(&request, "accept").is_some_and(|kinds| kinds.starts_with(PLAIN_JSON));
    let (query_kind, write): (_, fn(&str, &Value) -> String) =
        if accepts_json { (PLAIN_JSON, query::json_document) } else { ("text/xml", query::document) };
    let mut response = Response::builder()
        .status(result.as_ref().map_or_else(|error| error.kind.status(), |_| StatusCode::OK))
        .header(header::CONTENT_TYPE, HeaderValue::from_static(if is_json { JSON } else { query_kind }))
        .header("x-amzn-requestid", &id);
    let key = result.as_ref().ok().map(|(key, ..)| key.clone());
    let body: Vec<u8> = match result.map(|(_, action, reply)| (action, reply)) {
        Ok((_, Value::Null)) if is_json => b"{}".into(),
        Ok((_, reply)) if is_json => serde_json::to_vec(&reply).expect("any value is JSON"),
        Ok((action, reply)) => {
            let mut document = fields([("ResponseMetadata", json!({ "RequestId": id }))]);
            if let Some(document) = document.as_object_mut().filter(|_| !reply.is_null()) {
                document.shift_insert(0, format!("{action}Result"), reply);
            }
            write(&action, &document).into()
        }
        Err(Error { kind, message }) => {
            let side = if kind.is_senders_fault() { "Sender" } else { "Receiver" };
            if is_json {
                response = response.header("x-amzn-query-error", format!("{};{side}", kind.code));
                json!({ "__type": format!("com.amazonaws.sqs#{}", kind.shape), "message": message }).to_string().into()
            } else {
                let error = json!({ "Type": side, "Code": kind.code, "Message": message, "Detail": "" });
                write("Error", &json!({ "Error": error, "RequestId": id })).into()
            }
        }
    };
    let body = match key {
        Some(key) => sqs.broker.unsent().counted(&key, body),
        None => body.into(),
    };
    response.body(body.into()).expect("each header is ours")
}

async fn read(body: Body, key: &str) -> Result<Vec<u8>> {
    let within = BODY_WITHIN + Duration::from_secs(body.size_hint().lower() / BODY_BYTES_PER_SECOND);
    body::read(body, key, within).await.map_err(|unread| match unread {
        Unread::TooLarge => too_large(),
        Unread::TooSlow | Unread::CutShort => error::TOO_SLOW.with("The body did not arrive in time."),
    })
}

fn too_large() -> Error {
    error::TOO_LARGE.with(format!("A request can have {} bytes.", body::BYTES_MAX))
}

/// Celery's poller means to take any failure of the server for an empty queue, but kombu 5.7 ends the worker instead.
fn is_celerys_poll(request: &Parts, action: &str) -> bool {
    action == "ReceiveMessage" && text(request, "user-agent") == Some("Mozilla/5.0 (compatible; pycurl)")
}

/// The caller, the action and its reply.
async fn answer(sqs: &Sqs, request: &Parts, body: Body, is_json: bool) -> Result<(Arc<Key>, String, Value)> {
    if body.size_hint().lower() > body::BYTES_MAX as u64 {
        return Err(too_large());
    }
    // A small body is read even for a refusal, so that the connection can go on.
    let is_small = body.size_hint().exact().is_some_and(|length| length <= SMALL_BODY_BYTES);
    let body = if is_small { Ok(read(body, "").await?) } else { Err(body) };
    api::check_encrypted(&request.extensions).map_err(|refusal| error::INSECURE.with(refusal.message))?;

    let query = query::pairs(request.uri.query().unwrap_or_default().as_bytes())?;
    let signed = Signed::read(request, &query, SystemTime::now())?;
    let keys = sqs.broker.keys().ok_or_else(cluster::ended)?;
    let key = keys.get(signed.key).ok_or_else(error::unknown_key)?;
    let body = match body {
        Ok(body) => body,
        // Its signature is not checked yet, so it must not take the turn of the key's own requests to the HTTP API.
        Err(body) => read(body, &format!("sqs {}", signed.key)).await?,
    };
    signed.verify(&key.secret, &body)?;

    let input =
        if is_json { params::parse(&body)? } else { query::parse(query.iter().cloned().chain(query::pairs(&body)?))? };
    drop(body);
    let params = Params(&input);
    let path = request.uri.path();
    let action = if is_json { text(request, "x-amz-target") } else { params.text("Action")? };
    let action = action.ok_or_else(|| error::NO_ACTION.with("The request names no action."))?;
    let action = action.strip_prefix("AmazonSQS.").unwrap_or(action);
    let cluster = &sqs.cluster(&keys, key);
    let call = Call {
        cluster,
        scope: scope_of(action),
        options: &sqs.options,
        client: api::client_info(request),
        params,
        path,
        trace: text(request, "x-amzn-trace-id"),
        scheme: sqs.scheme,
        host: text(request, "host").unwrap_or_default(),
    };
    let is_misplaced = !is_json && ["CreateQueue", "ListQueues"].contains(&action) && path.matches('/').count() > 1;
    let reply = if is_misplaced { None } else { call.perform(action).await };
    let reply = reply.ok_or_else(|| {
        error::BAD_ACTION.with(format!("The action {} is not valid for this endpoint.", shown(action)))
    })?;
    let reply = match reply {
        Err(error) if error.kind == error::UNAVAILABLE && is_celerys_poll(request, action) => json!({}),
        reply => reply?,
    };
    Ok((key.clone(), action.to_owned(), reply))
}
