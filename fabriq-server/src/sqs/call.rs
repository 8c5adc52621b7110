//! A request, and the queue that it names.

use std::sync::Arc;

use fabriq_protocol::{Micros, access::Scope, search::ClientInfo};

use super::{
    attributes::Queue,
    cluster::Cluster,
    error::{Result, no_queue},
    options::Options,
    params::{Params, missing},
};

pub(super) fn now() -> Micros {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

/// One request whose signature is good.
pub(super) struct Call<'a> {
    pub cluster: &'a Cluster<'a>,
    pub scope: Scope,
    pub options: &'a Options,
    pub client: ClientInfo,
    pub params: Params<'a>,
    pub scheme: &'a str,
    pub host: &'a str,
    pub path: &'a str,
    /// The header `X-Amzn-Trace-Id`.
    pub trace: Option<&'a str>,
}

impl Call<'_> {
    pub fn url(&self, queue: &str) -> String {
        let base = self.options.sqs_url.clone().unwrap_or_else(|| format!("{}://{}", self.scheme, self.host));
        format!("{base}/{}/{queue}", self.options.sqs_account)
    }

    /// From the parameter QueueUrl, which may be a bare name, or else from the path.
    pub fn queue_name(&self) -> Result<&str> {
        let url = self.params.text("QueueUrl")?.filter(|url| !url.is_empty()).unwrap_or(self.path);
        let mut segments = url.trim_end_matches('/').rsplit('/');
        let name = segments.next().filter(|name| !name.is_empty()).ok_or_else(|| missing("QueueUrl"))?;
        if segments.next().is_none_or(|account| account == self.options.sqs_account) {
            self.allowed(name)
        } else {
            Err(no_queue())
        }
    }

    pub fn allowed<'a>(&self, name: &'a str) -> Result<&'a str> {
        self.cluster.check(self.scope, name).map(|()| name)
    }

    pub async fn queue(&self) -> Result<Arc<Queue>> {
        self.cluster.queue(self.queue_name()?).await
    }

    pub async fn current_queue(&self) -> Result<Queue> {
        self.cluster.current(self.queue_name()?).await
    }
}
