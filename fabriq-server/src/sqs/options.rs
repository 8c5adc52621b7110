//! The flags of the SQS API.

use super::params;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "SQS")]
pub struct Options {
    /// The public address in queue URLs, such as https://sqs.example.com [default: each request's Host header]
    #[arg(long, value_name = "URL", value_parser = base_url)]
    pub sqs_url: Option<String>,
    /// The account id in queue URLs and ARNs
    #[arg(long, value_name = "ID", default_value = "000000000000", value_parser = account)]
    pub sqs_account: String,
    /// The region in ARNs
    #[arg(long, value_name = "REGION", default_value = "us-east-1", value_parser = region)]
    pub sqs_region: String,
    /// For tests: let a queue be purged again, or made again after its deletion, within 60 s
    #[arg(long, value_parser = clap::builder::BoolishValueParser::new())]
    pub sqs_no_cooldowns: bool,
    #[command(flatten)]
    pub disks: Disks,
}

#[derive(Clone, clap::Args)]
pub struct Disks {
    /// State that every node's volume is encrypted. SQS clients may then ask for encryption at rest
    #[arg(long, env = "FABRIQ_DISKS_ENCRYPTED", value_parser = clap::builder::BoolishValueParser::new())]
    pub disks_encrypted: bool,
}

fn base_url(text: &str) -> Result<String, &'static str> {
    let is_base = |url: axum::http::Uri| {
        matches!(url.scheme_str(), Some("http" | "https")) && url.path() == "/" && url.query().is_none()
    };
    text.parse()
        .is_ok_and(is_base)
        .then(|| text.trim_end_matches('/').to_owned())
        .ok_or("expected http(s)://host[:port], with no path")
}

fn account(text: &str) -> Result<String, &'static str> {
    (text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_digit()))
        .then(|| text.to_owned())
        .ok_or("expected 12 digits")
}

fn region(text: &str) -> Result<String, &'static str> {
    params::is_identifier(text).then(|| text.to_owned()).ok_or("expected a name such as eu-west-1")
}

impl Options {
    pub fn arn(&self, queue: &str) -> String {
        format!("arn:aws:sqs:{}:{}:{queue}", self.sqs_region, self.sqs_account)
    }

    pub fn name_in_arn<'a>(&self, arn: &'a str) -> Option<&'a str> {
        match arn.splitn(6, ':').collect::<Vec<_>>()[..] {
            ["arn", _, "sqs", region, account, name]
                if region == self.sqs_region && account == self.sqs_account && !name.is_empty() =>
            {
                Some(name)
            }
            _ => None,
        }
    }
}
