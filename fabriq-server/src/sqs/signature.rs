//! Checks Signature Version 4, in a header or a presigned query string.

use std::time::{Duration, SystemTime};

use aws_sigv4::sign::v4::{calculate_signature, generate_signing_key};
use axum::http::request::Parts;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;

use super::error::{self, Result};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const SKEW_MAX: Duration = Duration::from_secs(15 * 60);
const EXPIRES_MAX: u64 = 7 * 86_400;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

/// What a request says of its signature, with a date that is current.
pub struct Signed<'a> {
    pub key: &'a str,
    region: &'a str,
    date: &'a str,
    time: SystemTime,
    headers: &'a str,
    signature: &'a str,
    request: &'a Parts,
    query: &'a [(String, String)],
}

impl<'a> Signed<'a> {
    pub fn read(request: &'a Parts, query: &'a [(String, String)], now: SystemTime) -> Result<Self> {
        let header = |name| request.headers.get(name).and_then(|value| value.to_str().ok());
        let parameter = |name: &str| {
            query.iter().find(|(key, _)| key.strip_prefix("X-Amz-") == Some(name)).map(|(_, value)| value.as_str())
        };
        let authorization = header("authorization");
        if authorization.or(parameter("Signature")).is_none() {
            return Err(error::UNSIGNED.with("Request is missing Authentication Token."));
        }
        let part = |name: &str| {
            let found = match (authorization, name) {
                (None, _) => parameter(name),
                (Some(_), "Date") => header("x-amz-date"),
                (Some(text), "Algorithm") => text.split(' ').next(),
                (Some(text), _) => text.split([' ', ',']).find_map(|part| part.strip_prefix(name)?.strip_prefix('=')),
            };
            found.ok_or_else(|| error::INCOMPLETE_SIGNATURE.with(format!("The signature has no {name}.")))
        };
        let incomplete = |message: &str| error::INCOMPLETE_SIGNATURE.with(message);
        let credential = part("Credential")?;
        let date = part("Date")?;
        let headers = part("SignedHeaders")?;
        let signature = part("Signature")?;
        if part("Algorithm")? != ALGORITHM || !headers.split(';').any(|name| name == "host") {
            return Err(incomplete("The signature must use AWS4-HMAC-SHA256 and cover the Host header."));
        }
        // Or else a presigned URL could be turned to any action.
        if request.headers.contains_key("x-amz-target") && !headers.split(';').any(|name| name == "x-amz-target") {
            return Err(incomplete("The signature must cover the X-Amz-Target header."));
        }
        // In rising order, as they must be, no header can be listed twice and so be copied many times.
        if !headers.split(';').is_sorted_by(|one, next| one < next)
            || headers.bytes().any(|byte| byte.is_ascii_uppercase())
        {
            return Err(incomplete("SignedHeaders must be in lower case and in order."));
        }
        let [key, day, region, service, "aws4_request"] = credential.splitn(5, '/').collect::<Vec<_>>()[..] else {
            return Err(incomplete("The credential must be KEY/DATE/REGION/sqs/aws4_request."));
        };
        let time =
            jiff::fmt::strtime::parse("%Y%m%dT%H%M%SZ%z", format!("{date}+0000")).and_then(|time| time.to_timestamp());
        let time = time.and_then(SystemTime::try_from);
        let time = time.map_err(|_| incomplete("The date must be in ISO 8601 basic format."))?;
        error::BAD_SIGNATURE.unless(service == "sqs" && date.get(..8) == Some(day), || {
            "The credential must be scoped to the day of the request and to the service sqs.".into()
        })?;
        let life = match authorization {
            Some(_) => Some(SKEW_MAX),
            None => part("Expires")?.parse().ok().filter(|seconds| *seconds <= EXPIRES_MAX).map(Duration::from_secs),
        };
        let life = life.ok_or_else(|| incomplete("X-Amz-Expires must be at most a week, in seconds."))?;
        error::BAD_SIGNATURE.unless(time <= now + SKEW_MAX, || {
            format!("Signature not yet current: {date} is over 15 minutes ahead.")
        })?;
        error::BAD_SIGNATURE.unless(now <= time + life, || format!("Signature expired: {date} is too long ago."))?;
        Ok(Self { key, region, date, time, headers, signature, request, query })
    }

    pub fn verify(&self, secret: &str, body: &[u8]) -> Result<()> {
        let Self { region, date, time, headers, request, .. } = *self;
        let encode = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
        let signed = self.query.iter().filter(|(name, _)| name != "X-Amz-Signature");
        let mut query: Vec<_> = signed.map(|(name, value)| (encode(name), encode(value))).collect();
        query.sort_unstable();
        let query: Vec<String> = query.into_iter().map(|(name, value)| format!("{name}={value}")).collect();
        let path = utf8_percent_encode(request.uri.path(), RESERVED_IN_PATH);
        let mut canonical = format!("{}\n{path}\n{}\n", request.method, query.join("&")).into_bytes();
        for name in headers.split(';') {
            let squeezed = |value: &axum::http::HeaderValue| {
                let words = value.as_bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
                words.collect::<Vec<_>>().join(&b' ')
            };
            let values: Vec<_> = request.headers.get_all(name).iter().map(squeezed).collect();
            canonical.extend([name.as_bytes(), b":", &values.join(&b','), b"\n"].concat());
        }
        canonical.extend(format!("\n{headers}\n{}", sha256(body)).into_bytes());
        let text = format!("{ALGORITHM}\n{date}\n{}/{region}/sqs/aws4_request\n{}", &date[..8], sha256(&canonical));
        let expected = calculate_signature(generate_signing_key(secret, time, region, "sqs"), text.as_bytes());
        error::BAD_SIGNATURE.unless(expected.as_bytes().ct_eq(self.signature.as_bytes()).into(), || {
            "The request signature we calculated does not match the signature you provided. Check your secret key, and that no proxy changes the Host header.".into()
        })
    }
}
