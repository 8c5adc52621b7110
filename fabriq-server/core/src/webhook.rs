//! Which webhooks may be called, and the secrets that sign the calls.

use fabriq_protocol::{
    fault::{Code, Fault},
    limits::{self, check_size},
};
use http::Uri;

use crate::{Metadata, metadata::ROOT_SERIAL, secrets::derive};

/// What a queue needs to deliver to its webhook.
#[derive(Clone, PartialEq)]
pub struct Webhook {
    pub url: String,
    /// One for each of the cluster's secrets that the node accepts, its own first.
    pub secrets: Vec<[u8; 32]>,
}

/// The URL, if it is at one of these hosts. A host without a port stands for the usual port of the URL's scheme.
pub fn check_url(url: &str, allowed_hosts: &[String]) -> Result<Uri, Fault> {
    check_size("the webhook's URL", url.len(), limits::URL_BYTES_MAX, "bytes")?;
    let uri: Uri = url.parse().unwrap_or_default();
    let (Some(scheme @ ("http" | "https")), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
        return Err(Fault::invalid(format!(
            "{:?} is not a URL such as https://example.com/hook",
            format!("{url:.80}")
        )));
    };
    if authority.as_str().contains('@') {
        return Err(Fault::invalid("a webhook's URL has no user or password; its calls are signed"));
    }
    let usual_port = if scheme == "https" { ":443" } else { ":80" };
    let plain = |host: &str| host.trim().strip_suffix(usual_port).unwrap_or(host.trim()).to_ascii_lowercase();
    if !allowed_hosts.iter().any(|host| plain(host) == plain(authority.as_str())) {
        let advice =
            format!("webhooks may not call {authority}; an operator allows it with `--webhook-to {authority}`");
        return Err(Fault::new(Code::FORBIDDEN, advice));
    }
    Ok(uri)
}

impl Metadata {
    /// A secret holds for one queue and one URL, so whoever points a queue elsewhere learns nothing of another receiver's.
    pub fn webhook(&self, queue: &str) -> Option<Webhook> {
        let url = Some(&self.queue(queue).ok()?.1.settings.webhook).filter(|url| !url.is_empty())?;
        let roots = self.all_keys().filter(|key| key.serial == ROOT_SERIAL);
        let secrets = roots.map(|root| derive(&root.secret, &format!("webhook {queue} {url}"))).collect();
        Some(Webhook { url: url.clone(), secrets })
    }
}

#[test]
fn only_a_url_at_an_allowed_host_and_port_passes() {
    let allowed = ["Hooks.example.com", "10.0.0.1:8080", "[::1]:443"].map(String::from);
    let code = |url| check_url(url, &allowed).err().map(|fault| fault.code);
    for url in
        ["https://hooks.example.com/a?b", "http://HOOKS.example.com:80", "http://10.0.0.1:8080/", "https://[::1]/"]
    {
        assert_eq!(code(url), None, "{url}");
    }
    for url in [
        "https://hooks.example.com:80/",
        "https://hooks.example.com.evil.example/",
        "https://evil.example/hooks.example.com",
        "https://evil.example#hooks.example.com",
        "http://10.0.0.1/",
        "http://[::1]/",
    ] {
        assert_eq!(code(url), Some(Code::FORBIDDEN), "{url}");
    }
    for url in
        ["hooks.example.com", "ftp://hooks.example.com", "https://hooks.example.com@evil.example/", "https://a b"]
    {
        assert_eq!(code(url), Some(Code::INVALID), "{url}");
    }
}
