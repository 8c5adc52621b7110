//! A queue of some SQS service, as the source of an import. Its calls block.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use axum::http::Uri;
use base64::prelude::{BASE64_STANDARD, Engine};
use fabriq_protocol::request::IMPORTED_ID_PREFIX;
use serde_json::{Value, json};
use ureq::tls::{Certificate, TlsConfig};

use super::{
    attributes::{COUNTS, FIFO_SUFFIX},
    content::{self, Attribute, TRACE_HEADER, TYPES_HEADER},
    error::shown,
};
use crate::fields::Fields;

/// How soon the messages of an import that was killed are there again.
const VISIBILITY_SECONDS: u32 = 20;
/// A long poll asks all of SQS's servers, and a short one only some.
const WAIT_SECONDS: u32 = 1;
const CALL_WITHIN: Duration = Duration::from_secs(15);
/// A call is tried this often, but not again once it has taken as long as one try may.
const TRIES: u32 = 7;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Ten messages of 1 MiB, each escaped to six times that.
const REPLY_BYTES_MAX: u64 = 64 << 20;

/// A message that the source has hidden for a while.
pub struct Taken {
    pub id: String,
    pub handle: String,
    pub message: Fields,
}

/// Marks an error that may pass.
#[derive(Debug)]
pub struct Unavailable;

impl std::fmt::Display for Unavailable {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("the source is unavailable")
    }
}

enum Refusal {
    Passing(anyhow::Error),
    Final(anyhow::Error),
}

pub struct Source {
    agent: ureq::Agent,
    queue_url: String,
    endpoint: String,
    region: String,
    credentials: Credentials,
    is_abandoned: AtomicBool,
}

static TLS: LazyLock<TlsConfig> = LazyLock::new(|| {
    let roots = rustls_native_certs::load_native_certs().certs;
    TlsConfig::builder()
        .root_certs(roots.iter().map(|root| Certificate::from_der(root).to_owned()).into())
        .unversioned_rustls_crypto_provider(fabriq_transport::tls::provider())
        .build()
});

/// Such as `eu-west-1` or `us-gov-east-1`.
fn is_region(text: &str) -> bool {
    let is_word = |part: &&str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_lowercase());
    let parts: Vec<&str> = text.split('-').collect();
    let [words @ .., number] = &parts[..] else { return false };
    words.len() >= 2 && words.iter().all(is_word) && number.parse::<u8>().is_ok()
}

/// A fabriq source shows this as the holder of the messages.
pub fn user_agent() -> String {
    format!("fabriq queue import (pid {})", std::process::id())
}

/// That of a host such as `sqs.eu-west-1.amazonaws.com`.
fn region_of(host: &str) -> Option<&str> {
    let labels: Vec<&str> = host.split('.').collect();
    let after_service = labels.windows(2).find(|pair| ["sqs", "sqs-fips"].contains(&pair[0]))?[1];
    (labels.contains(&"amazonaws") || host.ends_with(".api.aws")).then_some(after_service)
}

impl Source {
    /// `region` is for a host whose name has none.
    pub fn new(queue_url: &str, credentials: Credentials, region: Option<String>) -> Result<Self> {
        let queue_url = queue_url.trim().trim_end_matches('/');
        let uri: Uri = queue_url.parse().unwrap_or_default();
        let (Some(scheme @ ("http" | "https")), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
            bail!(
                "{:?} is not a queue's URL, such as https://sqs.eu-west-1.amazonaws.com/123456789012/orders",
                shown(queue_url)
            );
        };
        let region = region_of(authority.host()).map(str::to_owned).or(region);
        ensure!(!authority.as_str().contains('@'), "a queue's URL has no user or password");
        let agent = ureq::Agent::config_builder()
            .tls_config(TLS.clone())
            .http_status_as_error(false)
            .user_agent(user_agent())
            .max_redirects(0)
            .max_idle_connections(usize::MAX)
            .max_idle_connections_per_host(usize::MAX)
            .timeout_global(Some(CALL_WITHIN));
        Ok(Self {
            agent: agent.build().into(),
            queue_url: queue_url.to_owned(),
            endpoint: format!("{scheme}://{authority}/"),
            region: region.unwrap_or_else(|| "us-east-1".to_owned()),
            credentials,
            is_abandoned: false.into(),
        })
    }

    /// The host that it calls, with its port if the URL has one.
    pub fn authority(&self) -> &str {
        self.endpoint.split('/').nth(2).unwrap_or_default()
    }

    /// Whether that is one of AWS's own public endpoints of SQS.
    pub fn is_of_aws(&self) -> bool {
        let region = self.endpoint.strip_prefix("https://sqs.").and_then(|rest| rest.strip_suffix(".amazonaws.com/"));
        region.is_some_and(is_region)
    }

    /// Has the calls that are under way end with their present try.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, Relaxed);
    }

    pub fn name(&self) -> &str {
        self.queue_url.rsplit('/').next().unwrap_or_default()
    }

    fn signed(&self, action: &str, body: &[u8]) -> Result<ureq::RequestBuilder<ureq::typestate::WithBody>> {
        let target = format!("AmazonSQS.{action}");
        let headers = [("content-type", "application/x-amz-json-1.0"), ("x-amz-target", &target)];
        let identity = self.credentials.clone().into();
        let signing = SigningParams::builder().identity(&identity).region(&self.region).name("sqs");
        let signing = signing.time(SystemTime::now()).settings(SigningSettings::default()).build()?;
        let request = SignableRequest::new("POST", &self.endpoint, headers.into_iter(), SignableBody::Bytes(body))?;
        let (signature, _) = sign(request, &signing.into())?.into_parts();
        let headers = headers.into_iter().chain(signature.headers());
        Ok(headers.fold(self.agent.post(&self.endpoint), |request, (name, value)| request.header(name, value)))
    }

    fn try_call(&self, action: &str, body: &[u8]) -> Result<Value, Refusal> {
        let passing = |error: ureq::Error| Refusal::Passing(error.into());
        let mut response = self.signed(action, body).map_err(Refusal::Final)?.send(body).map_err(passing)?;
        let text = response.body_mut().with_config().limit(REPLY_BYTES_MAX).read_to_string().map_err(passing)?;
        let status = response.status();
        if status.is_success() {
            return serde_json::from_str(&text).context("the reply is not SQS's JSON").map_err(Refusal::Final);
        }
        let error = anyhow!("{status}: {:?}", shown(&text));
        let is_passing =
            status.is_server_error() || status == 429 || text.contains("Throttl") || text.contains("OverLimit");
        Err(if is_passing { Refusal::Passing(error) } else { Refusal::Final(error) })
    }

    fn call(&self, action: &str, mut parameters: Value) -> Result<Value> {
        parameters["QueueUrl"] = self.queue_url.as_str().into();
        let body = parameters.to_string();
        let place = || format!("{action} at {}", self.endpoint);
        let mut pauses = (0..TRIES - 1).map(|tries| FIRST_PAUSE * 2_u32.pow(tries));
        let began = Instant::now();
        loop {
            let tried = self.try_call(action, body.as_bytes());
            let may_go_on = began.elapsed() < CALL_WITHIN && !self.is_abandoned.load(Relaxed);
            match (tried, pauses.next().filter(|_| may_go_on)) {
                (Ok(reply), _) => return Ok(reply),
                (Err(Refusal::Passing(_)), Some(pause)) => std::thread::sleep(pause),
                (Err(Refusal::Passing(error)), None) => return Err(error.context(place()).context(Unavailable)),
                (Err(Refusal::Final(error)), _) => return Err(error.context(place())),
            }
        }
    }

    /// About how many messages it holds, in any state.
    pub fn count(&self) -> Result<u64> {
        let reply = self.call("GetQueueAttributes", json!({ "AttributeNames": COUNTS }))?;
        ensure!(reply["Attributes"][COUNTS[0]].is_string(), "the source does not say how many messages it has");
        Ok(COUNTS
            .iter()
            .filter_map(|name| reply["Attributes"][name].as_str()?.parse::<u64>().ok())
            .fold(0, u64::saturating_add))
    }

    /// Whether it moves messages away that are received too often.
    pub fn has_redrive_policy(&self) -> Result<bool> {
        let reply = self.call("GetQueueAttributes", json!({ "AttributeNames": ["RedrivePolicy"] }))?;
        Ok(reply["Attributes"]["RedrivePolicy"].is_string())
    }

    /// The messages of one group come in their order.
    pub fn receive(&self) -> Result<Vec<Taken>> {
        let receive = json!({
            "MaxNumberOfMessages": 10,
            "WaitTimeSeconds": WAIT_SECONDS,
            "VisibilityTimeout": VISIBILITY_SECONDS,
            "AttributeNames": ["All"],
            "MessageAttributeNames": ["All"],
        });
        let reply = self.call("ReceiveMessage", receive)?;
        let read =
            |one| self.read(one).with_context(|| format!("the source's message {} cannot be read", one["MessageId"]));
        reply["Messages"].as_array().into_iter().flatten().map(read).collect()
    }

    /// The message is stored as this cluster's own SQS layer would store it.
    fn read(&self, received: &Value) -> Option<Taken> {
        let id = received["MessageId"].as_str()?;
        // An id may be unique only within its queue. A dead letter is still the same message.
        let origin = received["Attributes"]["DeadLetterQueueSourceArn"].as_str().and_then(|arn| arn.rsplit(':').next());
        let dedup_id = format!("{IMPORTED_ID_PREFIX}{}/{id}", origin.unwrap_or(self.name()));
        let body = received["Body"].as_str()?.into();
        let mut message = Fields { body, dedup_id: Some(dedup_id), delay: Some(Duration::ZERO), ..Fields::default() };
        let group = if self.name().ends_with(FIFO_SUFFIX) { &mut message.key } else { &mut message.tenant };
        *group = received["Attributes"]["MessageGroupId"].as_str().map(str::to_owned);
        let mut attributes = Vec::new();
        for (name, attribute) in received["MessageAttributes"].as_object().into_iter().flatten() {
            let value = match attribute["StringValue"].as_str() {
                Some(text) => text.as_bytes().to_vec(),
                None => BASE64_STANDARD.decode(attribute["BinaryValue"].as_str()?).ok()?,
            };
            message.headers.push((name.clone(), value.clone()));
            attributes.push(Attribute { name, data_type: attribute["DataType"].as_str()?, value: value.into() });
        }
        let trace = received["Attributes"]["AWSTraceHeader"].as_str().unwrap_or_default();
        for (name, value) in [(TRACE_HEADER, trace), (TYPES_HEADER, &content::types(&attributes))] {
            if !value.is_empty() {
                message.headers.push((name.to_owned(), value.into()));
            }
        }
        Some(Taken { id: id.to_owned(), handle: received["ReceiptHandle"].as_str()?.to_owned(), message })
    }

    /// Returns why each of those that are not gone is not. They will be received again.
    pub fn delete(&self, handles: &[String]) -> Result<Vec<String>> {
        let entry = |(number, handle): (usize, &String)| json!({ "Id": number.to_string(), "ReceiptHandle": handle });
        let reply = self.call(
            "DeleteMessageBatch",
            json!({ "Entries": handles.iter().enumerate().map(entry).collect::<Value>() }),
        )?;
        Ok(reply["Failed"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|failed| shown(&failed.to_string()).to_owned())
            .collect())
    }
}

#[test]
fn the_region_comes_from_the_hosts_of_aws_alone() {
    for (host, region) in [
        ("sqs.eu-west-1.amazonaws.com", Some("eu-west-1")),
        ("vpce-1a2b.sqs.us-east-2.vpce.amazonaws.com", Some("us-east-2")),
        ("sqs-fips.us-west-2.api.aws", Some("us-west-2")),
        ("sqs.example.com", None),
        ("127.0.0.1", None),
    ] {
        assert_eq!(region_of(host), region);
    }
}

#[test]
fn only_the_public_endpoints_of_sqs_count_as_those_of_aws() {
    let is_of_aws = |base: &str, region: &str| {
        let credentials = Credentials::new("id", "secret", None, None, "a test");
        Source::new(&format!("{base}/1/q"), credentials, Some(region.into())).is_ok_and(|source| source.is_of_aws())
    };
    assert!(is_of_aws("https://sqs.eu-west-1.amazonaws.com", "other"));
    for base in [
        "http://sqs.eu-west-1.amazonaws.com",
        "https://sqs.eu-west-1.amazonaws.com:8443",
        "https://sqs.eu-west-1.amazonaws.com.example.com",
        "https://sqs.eu-west-1.amazonaws.com@example.com",
        "https://sqs.s3.amazonaws.com",
        "https://sqs.s3-us-west-2.amazonaws.com",
        "https://sqs.a-b@localhost:.amazonaws.com",
        "https://sqs.my-bucket.s3.amazonaws.com",
    ] {
        assert!(
            ["eu-west-1", "my-bucket.s3", "a-b@localhost:"].iter().all(|region| !is_of_aws(base, region)),
            "{base}"
        );
    }
}
