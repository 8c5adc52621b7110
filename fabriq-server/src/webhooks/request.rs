//! A message as a call of a webhook, signed as Standard Webhooks has it.

use std::time::SystemTime;

use anyhow::Result;
use axum::http::{HeaderValue, Request, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use fabriq_protocol::{batch::TRACE_HEADERS, page::PagedMessage};
use http_body_util::Full;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use ring::hmac;

use super::courier::Route;

fn signature(secret: &[u8], id: &str, seconds: u64, body: &[u8]) -> String {
    let mut signed = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, secret));
    signed.update(format!("{id}.{seconds}.").as_bytes());
    signed.update(body);
    format!("v1,{}", BASE64_STANDARD.encode(signed.sign()))
}

fn escaped(bytes: &[u8]) -> String {
    const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    percent_encode(bytes, ESCAPED).to_string()
}

/// `id` is the same in each attempt.
pub(super) fn signed(route: &Route, id: &str, message: &PagedMessage, now: SystemTime) -> Result<Request<Full<Bytes>>> {
    let content = message.content();
    let seconds = now.duration_since(SystemTime::UNIX_EPOCH)?.as_secs();
    let signatures: Vec<_> =
        route.webhook.secrets.iter().map(|secret| signature(secret, id, seconds, content.body)).collect();
    let own = |wanted: &str| {
        let (_, value) = content.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
        HeaderValue::from_bytes(value).ok()
    };
    let is_json = || serde_json::from_slice::<serde::de::IgnoredAny>(content.body).is_ok();
    let usual_type =
        || HeaderValue::from_static(if is_json() { "application/json" } else { "application/octet-stream" });
    let mut request = Request::post(&route.uri)
        .header(header::CONTENT_TYPE, own("content-type").unwrap_or_else(usual_type))
        .header(header::USER_AGENT, concat!("fabriq/", env!("CARGO_PKG_VERSION")))
        .header("webhook-id", id)
        .header("webhook-timestamp", seconds)
        .header("webhook-signature", signatures.join(" "))
        .header("fabriq-queue", &route.queue)
        .header("fabriq-attempt", message.span().attempt);
    if let Some(key) = content.key {
        request = request.header("fabriq-key", escaped(key.as_bytes()));
    }
    if !content.headers.is_empty() {
        let pair = |(name, value): &(&str, &[u8])| format!("{}={}", escaped(name.as_bytes()), escaped(value));
        request = request.header("fabriq-headers", Vec::from_iter(content.headers.iter().map(pair)).join("&"));
    }
    for (name, value) in TRACE_HEADERS.into_iter().filter_map(|name| Some((name, own(name)?))) {
        request = request.header(name, value);
    }
    Ok(request.body(Full::new(content.body.to_vec().into()))?)
}
