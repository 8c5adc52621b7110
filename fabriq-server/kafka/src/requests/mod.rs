//! The requests that are served, with their versions, and the header that they share.

mod alter_configs;
pub mod api_versions;
mod create_partitions;
mod create_topics;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_groups;
mod list_offsets;
mod metadata;
mod offset_commit;
mod offset_fetch;
mod offset_for_leader_epoch;
mod produce;
mod sync_group;

use std::{ops::RangeInclusive, sync::Arc};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::OwnedSemaphorePermit;

use self::produce::Produce;
use crate::{
    call::{Call, Client},
    error::Error,
    group::GroupMetadata,
    sasl::{Exchange, MECHANISMS},
    wire::{Malformed, NO_ELEMENTS, NO_TEXT, Parsed, Reader, Since, Writer},
};

pub const SASL_HANDSHAKE: i16 = 17;
pub const API_VERSIONS: i16 = 18;
pub const SASL_AUTHENTICATE: i16 = 36;
const NEVER: i16 = i16::MAX;

/// A request that is worked on only once those before it are answered.
trait Request: Sized + Send + 'static {
    fn read(from: &mut Reader) -> Parsed<Self>;

    fn answer(self, call: &mut Call, out: &mut Writer) -> impl Future<Output = ()> + Send;
}

pub struct Answer {
    /// Empty if the client wants none.
    pub frame: Vec<Bytes>,
    _room: Option<OwnedSemaphorePermit>,
}

impl Answer {
    const NONE: Self = Self { frame: Vec::new(), _room: None };

    fn new(mut out: Writer, room: Option<OwnedSemaphorePermit>) -> Self {
        out.no_tags();
        Self { frame: out.into_frame(), _room: room }
    }
}

/// `None` closes the connection.
pub type Answering = BoxFuture<'static, Option<Answer>>;

enum Work {
    InTurn(Box<dyn FnOnce(Call, Writer) -> Answering + Send>),
    Produce(Produce),
    /// Its answer follows from its header.
    Greeting,
}

fn in_turn<R: Request>(from: &mut Reader) -> Parsed<Work> {
    let request = R::read(from)?;
    Ok(Work::InTurn(Box::new(|mut call, mut out| {
        Box::pin(async move {
            request.answer(&mut call, &mut out).await;
            Some(Answer::new(out, call.room))
        })
    })))
}

pub struct Api {
    pub key: i16,
    name: &'static str,
    versions: RangeInclusive<i16>,
    flexible_from: i16,
    read: fn(&mut Reader) -> Parsed<Work>,
}

const fn api(
    key: i16,
    name: &'static str,
    versions: RangeInclusive<i16>,
    flexible_from: i16,
    read: fn(&mut Reader) -> Parsed<Work>,
) -> Api {
    Api { key, name, versions, flexible_from, read }
}

/// Older librdkafka turns features on only if it sees the oldest of these versions.
static APIS: [Api; 27] = [
    api(0, "Produce", 0..=9, 9, |from| Produce::read(from).map(Work::Produce)),
    api(1, "Fetch", 4..=12, 12, in_turn::<fetch::Fetch>),
    api(2, "ListOffsets", 1..=6, 6, in_turn::<list_offsets::ListOffsets>),
    api(3, "Metadata", 0..=12, 9, in_turn::<metadata::Metadata>),
    api(8, "OffsetCommit", 2..=8, 8, in_turn::<offset_commit::OffsetCommit>),
    api(9, "OffsetFetch", 1..=7, 6, in_turn::<offset_fetch::OffsetFetch>),
    api(10, "FindCoordinator", 0..=3, 3, in_turn::<find_coordinator::FindCoordinator>),
    api(11, "JoinGroup", 0..=7, 6, in_turn::<join_group::JoinGroup>),
    api(12, "Heartbeat", 0..=4, 4, in_turn::<heartbeat::Heartbeat>),
    api(13, "LeaveGroup", 0..=4, 4, in_turn::<leave_group::LeaveGroup>),
    api(14, "SyncGroup", 0..=5, 4, in_turn::<sync_group::SyncGroup>),
    api(15, "DescribeGroups", 0..=5, 5, in_turn::<describe_groups::DescribeGroups>),
    api(16, "ListGroups", 0..=4, 3, in_turn::<list_groups::ListGroups>),
    api(SASL_HANDSHAKE, "SaslHandshake", 0..=1, NEVER, |_| Ok(Work::Greeting)),
    api(API_VERSIONS, "ApiVersions", 0..=4, 3, |_| Ok(Work::Greeting)),
    api(19, "CreateTopics", 2..=7, 5, in_turn::<create_topics::CreateTopics>),
    api(20, "DeleteTopics", 1..=5, 4, in_turn::<delete_topics::DeleteTopics>),
    api(21, "DeleteRecords", 0..=2, 2, in_turn::<delete_records::DeleteRecords>),
    api(22, "InitProducerId", 0..=4, 2, in_turn::<init_producer_id::InitProducerId>),
    api(23, "OffsetForLeaderEpoch", 2..=4, 4, in_turn::<offset_for_leader_epoch::OffsetForLeaderEpoch>),
    api(32, "DescribeConfigs", 1..=4, 4, in_turn::<describe_configs::DescribeConfigs>),
    api(33, "AlterConfigs", 0..=2, 2, in_turn::<alter_configs::AlterConfigs<false>>),
    api(SASL_AUTHENTICATE, "SaslAuthenticate", 0..=2, 2, |_| Ok(Work::Greeting)),
    api(37, "CreatePartitions", 0..=3, 2, in_turn::<create_partitions::CreatePartitions>),
    api(42, "DeleteGroups", 0..=2, 2, in_turn::<delete_groups::DeleteGroups>),
    api(44, "IncrementalAlterConfigs", 0..=1, 1, in_turn::<alter_configs::AlterConfigs<true>>),
    api(60, "DescribeCluster", 0..=1, 0, in_turn::<describe_cluster::DescribeCluster>),
];

pub struct Header {
    pub api: &'static Api,
    pub version: i16,
    correlation: i32,
    client_id: String,
}

impl Header {
    /// Returns the request's body too.
    pub fn read(frame: Bytes) -> Parsed<(Self, Reader)> {
        let mut from = Reader::new(frame, 0, false);
        let (key, version, correlation, client_id): (i16, _, _, Option<String>) = from.get()?;
        let api = APIS.iter().find(|api| api.key == key).ok_or(Malformed("fabriq does not serve its kind"))?;
        let header = Self { api, version, correlation, client_id: client_id.unwrap_or_default() };
        if !header.is_served() && key != API_VERSIONS {
            return Err(Malformed("fabriq does not serve its version"));
        }
        (from.version, from.is_flexible) = header.layout();
        from.skip_tags()?;
        Ok((header, from))
    }

    fn is_served(&self) -> bool {
        self.api.versions.contains(&self.version)
    }

    /// The version, and whether it is flexible. One that is not served is answered in the first.
    fn layout(&self) -> (i16, bool) {
        if self.is_served() { (self.version, self.version >= self.api.flexible_from) } else { (0, false) }
    }

    pub fn begin_answer(&self) -> Writer {
        let (version, is_flexible) = self.layout();
        let mut out = Writer::new(version, is_flexible);
        out.put((0i32, self.correlation));
        if self.api.key != API_VERSIONS {
            out.no_tags();
        }
        out
    }
}

/// Reads a request of a client that is logged in. If it is a produce, its batches are on their way when this returns.
pub async fn begin(frame: Bytes, client: &Arc<Client>) -> Parsed<Answering> {
    let (header, mut body) = Header::read(frame)?;
    let work = (header.api.read)(&mut body)?;
    metrics::counter!("fabriq_kafka_requests_total", "request" => header.api.name).increment(1);
    let mut out = header.begin_answer();
    match work {
        Work::InTurn(answer) => {
            return Ok(answer(Call { client: client.clone(), client_id: header.client_id, room: None }, out));
        }
        Work::Produce(produce) => return Ok(produce.submit(client, out).await),
        Work::Greeting if header.api.key == API_VERSIONS => api_versions::write(&header, &mut out),
        Work::Greeting if header.api.key == SASL_HANDSHAKE => out.put((Error::IllegalSaslState, NO_ELEMENTS)),
        Work::Greeting => out.put((Error::IllegalSaslState, NO_TEXT, Bytes::new(), Since(1, 0i64))),
    }
    Ok(Box::pin(std::future::ready(Some(Answer::new(out, None)))))
}

/// Gives any bytes to all that reads what a client has sent. It panics only if one of them is wrong.
pub fn fuzz(bytes: &[u8]) {
    let frame = Bytes::copy_from_slice(bytes);
    if let Ok((header, mut body)) = Header::read(frame.clone())
        && let Ok(Work::Produce(produce)) = (header.api.read)(&mut body)
    {
        produce.batches().for_each(|batch| fabriq_core::packing::fuzz(batch));
    }
    if let Ok(metadata) = GroupMetadata::decode(frame) {
        metadata.members.values().for_each(|member| drop(member.topics("consumer")));
        assert_eq!(GroupMetadata::decode(metadata.encode().into()), Ok(metadata));
    }
    for mut exchange in MECHANISMS.into_iter().filter_map(Exchange::begin) {
        assert!(exchange.step(bytes, |_| None).ok().is_none_or(|step| step.key.is_none()));
    }
}

#[test]
fn no_bytes_after_any_header_panic_a_reader() {
    let mut rng = fastrand::Rng::with_seed(1);
    for api in &APIS {
        let mut has_parsed = false;
        for version in api.versions.clone().flat_map(|version| [version; 500]) {
            let mut frame = [api.key, version, 0, 0, 0].map(i16::to_be_bytes).concat();
            frame.extend((0..rng.usize(..120)).map(|_| [0, 0, 0, 0, 0, 1, 1, 2, 0x7f, 0x80, 0xff][rng.usize(..11)]));
            fuzz(&frame);
            has_parsed |= Header::read(frame.into()).and_then(|(_, mut body)| (api.read)(&mut body)).is_ok();
        }
        assert!(has_parsed, "{} never got to its end", api.name);
    }
}
