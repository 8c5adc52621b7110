//! One HTTP request: its signature, its body, its protocol, and the reply or error in that protocol.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{
    body::{Body, Bytes, HttpBody},
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header, request::Parts},
    response::Response,
};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    Call, Sqs, cluster,
    error::{self, Error, Result, shown},
    params::{self, Params, fields},
    query, scope_of,
    signature::Claim,
};

/// A message of 1 MiB can be six times that when it is escaped.
const BODY_BYTES_MAX: usize = 8 << 20;
/// A body above this waits for room, and is read only if the request names a known key.
const SMALL_BODY_BYTES: usize = 32 << 10;
pub const LARGE_BODIES_BYTES: usize = 128 << 20;
/// A body has this long to arrive, and a second more for each `BODY_BYTES_PER_SECOND` that it announces.
const BODY_WITHIN: Duration = Duration::from_secs(10);
const BODY_BYTES_PER_SECOND: usize = 256 << 10;
const JSON: &str = "application/x-amz-json-1.0";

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
    let mut response = Response::builder()
        .status(result.as_ref().map_or_else(|error| error.kind.status(), |_| StatusCode::OK))
        .header(header::CONTENT_TYPE, HeaderValue::from_static(if is_json { JSON } else { "text/xml" }))
        .header("x-amzn-requestid", &id);
    let body: Vec<u8> = match result {
        Ok((_, Value::Null)) if is_json => b"{}".into(),
        Ok((_, reply)) if is_json => serde_json::to_vec(&reply).expect("any value is JSON"),
        Ok((action, reply)) => {
            let mut document = fields([("ResponseMetadata", json!({ "RequestId": id }))]);
            if let Some(document) = document.as_object_mut().filter(|_| !reply.is_null()) {
                document.shift_insert(0, format!("{action}Result"), reply);
            }
            query::document(&action, &document).into()
        }
        Err(Error { kind, message }) => {
            let side = if kind.is_senders_fault() { "Sender" } else { "Receiver" };
            if is_json {
                response = response.header("x-amzn-query-error", format!("{};{side}", kind.code));
                json!({ "__type": format!("com.amazonaws.sqs#{}", kind.shape), "message": message }).to_string().into()
            } else {
                let error = json!({ "Type": side, "Code": kind.code, "Message": message, "Detail": "" });
                query::document("Error", &json!({ "Error": error, "RequestId": id })).into()
            }
        }
    };
    response.body(sqs.gateways.counted(body).into()).expect("each header is ours")
}

/// The action and its reply.
async fn answer(sqs: &Sqs, request: &Parts, body: Body, is_json: bool) -> Result<(String, Value)> {
    let (announced, too_large) = (body.size_hint().exact().map(|length| length as usize), || {
        format!("A request can have {BODY_BYTES_MAX} bytes.")
    });
    let length = announced.unwrap_or(BODY_BYTES_MAX);
    error::TOO_LARGE.unless(length <= BODY_BYTES_MAX, too_large)?;
    let within = BODY_WITHIN + Duration::from_secs((announced.unwrap_or(0) / BODY_BYTES_PER_SECOND) as u64);
    let read = async |body| {
        let read = timeout(within, axum::body::to_bytes(body, length)).await;
        read.map_err(|_| error::TOO_SLOW.with("The body did not arrive in time."))?
            .map_err(|_| error::TOO_LARGE.with(too_large()))
    };
    // A small body is read even for a refusal, so that the connection can go on.
    let body: Result<Bytes, Body> = if length <= SMALL_BODY_BYTES { Ok(read(body).await?) } else { Err(body) };

    let query = query::pairs(request.uri.query().unwrap_or_default().as_bytes())?;
    let claim = Claim::read(request, &query, SystemTime::now())?;
    let keys = sqs.gateways.keys().await.ok_or_else(cluster::ended)?;
    let key = keys.get(claim.key).ok_or_else(error::unknown_key)?;
    let (body, _room) = match body {
        Ok(body) => (body, None),
        Err(body) => {
            let room = timeout(BODY_WITHIN, sqs.large_bodies.acquire_many(length as u32)).await;
            let room = room.map_err(|_| error::UNAVAILABLE.with("The node is busy with other large requests."))?;
            let body = read(body).await?;
            let room = room.ok().and_then(|mut room| room.split(body.len()));
            (body, room)
        }
    };
    claim.verify(&key.secret, &body)?;

    let input =
        if is_json { params::parse(&body)? } else { query::parse(query.iter().cloned().chain(query::pairs(&body)?))? };
    drop(body);
    let (params, path) = (Params(&input), request.uri.path());
    let action = if is_json { text(request, "x-amz-target") } else { params.text("Action")? };
    let action = action.ok_or_else(|| error::NO_ACTION.with("The request names no action."))?;
    let action = action.strip_prefix("AmazonSQS.").unwrap_or(action);
    let cluster = &sqs.cluster(key).await?;
    let call = Call {
        cluster,
        scope: scope_of(action),
        options: &sqs.options,
        params,
        path,
        scheme: sqs.scheme,
        host: text(request, "host").unwrap_or_default(),
    };
    let is_misplaced = !is_json && ["CreateQueue", "ListQueues"].contains(&action) && path.matches('/').count() > 1;
    let reply = if is_misplaced { None } else { call.perform(action).await };
    let reply = reply.ok_or_else(|| {
        error::BAD_ACTION.with(format!("The action {} is not valid for this endpoint.", shown(action)))
    })?;
    Ok((action.to_owned(), reply?))
}
