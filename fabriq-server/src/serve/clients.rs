//! Clients' connections. Every buffer on the way in and out has a limit, so no client can hold much memory for long.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use fabriq_core::{ClientId, Input};
use fabriq_protocol::{
    codec::{DecodeError, Record},
    fault::Fault,
    frame::Envelope,
    limits,
    request::Request,
};
use fabriq_support::room::Room;
use fabriq_transport::stream::{Reader, Writer, read_frame, read_until};
use tokio::{
    sync::{Notify, Semaphore, mpsc, oneshot},
    time::timeout,
};

use super::{
    handle::Handle,
    listener::Accepted,
    replies::{Replies, Unsent},
};

const HELLO_WITHIN: Duration = Duration::from_secs(5);
const HELLO_KIND: u8 = 1;
/// A frame that has begun must grow by this much in this time, however slow the link, and replies must be taken.
const STRETCH_BYTES: usize = 64 << 10;
const STRETCH_WITHIN: Duration = Duration::from_secs(10);
const GOODBYE_WITHIN: Duration = Duration::from_secs(1);
/// What one client may have waiting for the core. A small request counts as `REQUEST_BYTES_MIN`.
const CLIENT_REQUEST_BYTES: usize = limits::REQUEST_BYTES_MAX + (1 << 20);
const REQUEST_BYTES_MIN: usize = 8 << 10;
/// A request that may get a large reply counts this much more, so that few such replies are made in one turn.
const LARGE_REPLY_BYTES: u32 = 128 << 10;
/// What all clients of a node share.
pub struct Clients {
    node: Handle,
    last_id: AtomicU64,
    large_frames: Room,
    unsent_bytes: Arc<AtomicUsize>,
}

impl Clients {
    /// Ids count on from the node's `boot`, so that a leader's answer from before a restart reaches nobody.
    pub fn new(node: Handle, boot: u64) -> Self {
        Self { node, last_id: AtomicU64::new(boot << 40), large_frames: Room::default(), unsent_bytes: Arc::default() }
    }

    pub async fn serve(&self, Accepted { address, mut writer, mut reader, quic, .. }: Accepted) {
        let client = self.last_id.fetch_add(1, Relaxed) + 1;
        let (own, mut unsent) = Replies::new(address, self.unsent_bytes.clone());
        let (for_core, accepted) = own.with_verdict();
        let cut_off = own.cut_off();
        let has_stopped_writing = Notify::new();
        self.node.connected(client, for_core);
        let reading = async {
            tokio::select! {
                _ = self.read(client, &mut reader, own, accepted) => {}
                () = has_stopped_writing.notified() => {}
            }
            self.node.input(Input::ClientClosed(client));
        };
        // Writing ends once the core has let go of the client and all that it had for it is out.
        let writing = async {
            let why: &[u8] = tokio::select! {
                _ = write(&mut writer, &mut unsent) => b"",
                () = cut_off => b"the client does not read its replies",
            };
            unsent.close();
            while unsent.try_recv().is_ok() {}
            quic.inspect(|connection| connection.close(0u32.into(), why));
            has_stopped_writing.notify_one();
        };
        tokio::join!(reading, writing);
    }

    async fn read(
        &self,
        client: ClientId,
        stream: &mut Reader,
        mut replies: Replies,
        accepted: oneshot::Receiver<bool>,
    ) -> Option<()> {
        let budget = Arc::new(Semaphore::new(CLIENT_REQUEST_BYTES));
        let mut key = None;
        let hello = self.read_request(client, &mut key, stream, &budget, &mut replies);
        if !timeout(HELLO_WITHIN, hello).await.ok()?? || !accepted.await.ok()? {
            return None;
        }
        loop {
            replies.room().await;
            self.read_request(client, &mut key, stream, &budget, &mut replies).await?;
        }
    }

    /// Returns whether a request went to the core, or `None` if the connection is over. `key` is the id that
    /// its first hello gave.
    async fn read_request(
        &self,
        client: ClientId,
        key: &mut Option<String>,
        stream: &mut Reader,
        budget: &Arc<Semaphore>,
        replies: &mut Replies,
    ) -> Option<bool> {
        let limit = if key.is_some() { limits::REQUEST_BYTES_MAX } else { limits::HELLO_BYTES_MAX };
        let header = read_frame(stream, limit).await?;
        let (envelope, length) = header.map_err(|fault| replies.send(Envelope::default(), &fault.into())).ok()?;
        let mut permit = budget.clone().acquire_many_owned(length.max(REQUEST_BYTES_MIN) as u32).await.ok()?;
        let mut share = self.large_frames.share(key.as_deref().unwrap_or_default());
        share.grow_to(length).await;
        let mut record = Vec::with_capacity(length);
        while record.len() < length {
            let until = length.min(record.len() + STRETCH_BYTES);
            timeout(STRETCH_WITHIN, read_until(stream, &mut record, until)).await.ok()??;
        }
        drop(share);
        match Request::decode(&record.into()) {
            Ok(mut request) => {
                match &mut request {
                    Request::Hello(hello) => drop(key.get_or_insert_with(|| hello.key.clone())),
                    Request::Pop(pop) => pop.client.address = replies.address.to_string(),
                    _ => {}
                }
                if matches!(
                    request,
                    Request::Peek(_)
                        | Request::Find(_)
                        | Request::FindLeases(_)
                        | Request::List(_)
                        | Request::Scan(_)
                        | Request::FetchRecords(_)
                        | Request::ReadHistory(_)
                        | Request::ListGroups(_)
                        | Request::FindWatches(_)
                        | Request::ListWatches(_)
                        | Request::ListTables(_)
                ) {
                    permit.merge(budget.clone().acquire_many_owned(LARGE_REPLY_BYTES).await.ok()?);
                }
                self.node.budgeted(Input::Request { client, envelope, request }, permit);
            }
            Err(DecodeError::Unknown { kind: HELLO_KIND, .. }) => {
                let advice = format!(
                    "the node runs fabriq {}, and this program was built with a client that cannot speak to it; \
                     rebuild the program with the client of that release, or upgrade its `fabriq` command or node",
                    env!("CARGO_PKG_VERSION")
                );
                // Not a denial: a node that wants to join would report that as a wrong secret.
                replies.send(envelope, &Fault::invalid(advice).into());
                return Some(false);
            }
            Err(error) => {
                replies.send(envelope, &Fault::invalid(error.to_string()).into());
                return Some(false);
            }
        }
        Some(true)
    }
}

/// `None` means that the client is gone or does not read.
async fn write(stream: &mut Writer, queue: &mut mpsc::UnboundedReceiver<Unsent>) -> Option<()> {
    let mut unsent = Vec::new();
    while queue.recv_many(&mut unsent, 64).await > 0 {
        let mut frames: Vec<Bytes> = unsent.iter_mut().flat_map(|reply| reply.chunks.drain(..)).collect();
        let mut done = 0;
        while done < frames.len() {
            done += timeout(STRETCH_WITHIN, stream.write_some(&mut frames[done..])).await.ok()?.ok()?;
        }
        unsent.clear();
    }
    timeout(GOODBYE_WITHIN, stream.finish()).await.ok()
}
