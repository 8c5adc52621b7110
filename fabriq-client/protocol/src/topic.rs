//! Retained topics: where their partitions lie, and the records about them.

use bytes::Bytes;

use crate::{
    GroupId, Micros, SECOND,
    batch::MessageRef,
    codec::Shared,
    fault::{Code, Fault},
    packed,
    reply::Listed,
    request::Subscribe,
    settings::Setting,
};

/// A retention that never ends.
pub const FOREVER: Micros = Micros::MAX;
pub const USUAL_RETENTION: Micros = 7 * 86_400 * SECOND;
pub const USUAL_PARTITIONS: u16 = 8;
/// The longest that one fetch waits, which is well below the patience of any caller.
pub const FETCH_WAIT_MAX: Micros = SECOND;
pub const FETCH_BYTES_MAX: u32 = 4 << 20;
const TARGET_PREFIX: char = '#';

/// How a topic is divided. With no partitions, the name is that of a queue, or of a topic that keeps nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Layout {
    pub topic: u32,
    pub partitions: u16,
}

/// The shard that holds a partition. It decides where stored data is, so it never changes.
pub fn shard_of(topic: u32, partition: u16, shards: u16) -> GroupId {
    ((u64::from(topic) + u64::from(partition)) % u64::from(shards)) as GroupId
}

impl Layout {
    /// The partition that Kafka's Java client would choose for this key.
    pub fn partition_of_key(self, key: &[u8]) -> u16 {
        ((murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) % u32::from(self.partitions)) as u16
    }

    /// The partition that a message must go to, if its key or deduplication id ties it to one.
    pub fn partition_of(self, message: &MessageRef) -> Option<u16> {
        message.key.or(message.dedup_id).map(|label| self.partition_of_key(label.as_bytes()))
    }

    /// The target of a push to one partition.
    pub fn target(self, name: &str, partition: u16) -> String {
        format!("{TARGET_PREFIX}{name}/{}/{partition}", self.text())
    }

    /// The name, layout and partition of such a target.
    pub fn of_target(target: &str) -> Option<(&str, Self, u16)> {
        let (name, rest) = target.strip_prefix(TARGET_PREFIX)?.split_once('/')?;
        let (layout, partition) = rest.rsplit_once('/')?;
        let layout = Self::parse(layout)?;
        Some((name, layout, partition.parse().ok().filter(|partition| *partition < layout.partitions)?))
    }

    /// Tells a sender to go by this layout.
    pub fn refusal(self, name: &str) -> Fault {
        let detail = format!("the partitions of `{name}` have changed; push again");
        Fault { target: Some(self.text()), ..Fault::new(Code::REROUTE, detail) }
    }

    pub fn of_refusal(fault: &Fault) -> Option<Self> {
        Self::parse(fault.target.as_ref().filter(|_| fault.code == Code::REROUTE)?)
    }

    fn text(self) -> String {
        format!("{}/{}", self.topic, self.partitions)
    }

    fn parse(text: &str) -> Option<Self> {
        let (topic, partitions) = text.split_once('/')?;
        Some(Self { topic: topic.parse().ok()?, partitions: partitions.parse().ok()? })
    }
}

/// A topic that keeps what is pushed to it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Retained {
    pub name: String,
    pub layout: Layout,
    pub retention: Micros,
    /// Of all partitions together. Zero for no limit.
    pub max_bytes: u64,
}

impl Retained {
    pub fn of(listed: &Listed) -> Option<Self> {
        let number = |key| listed.settings.iter().find(|setting| setting.key == key).map(|setting| setting.number);
        Some(Self {
            name: listed.name.clone(),
            layout: Layout {
                topic: number(Setting::TOPIC_ID)? as u32,
                partitions: number(Setting::PARTITIONS)? as u16,
            },
            retention: number(Setting::RETENTION)?,
            max_bytes: number(Setting::MAX_BYTES)?,
        })
    }

    /// As a listing has them.
    pub fn settings(&self) -> Vec<Setting> {
        vec![
            Setting::number(Setting::TOPIC_ID, self.layout.topic.into()),
            Setting::number(Setting::PARTITIONS, self.layout.partitions.into()),
            Setting::number(Setting::RETENTION, self.retention),
            Setting::number(Setting::MAX_BYTES, self.max_bytes),
        ]
    }

    pub fn partition(&self, number: u16) -> Partition {
        Partition { name: self.name.clone(), topic: self.layout.topic, number }
    }
}

/// What one partition may hold of a topic's `max_bytes`, of which zero is no limit.
pub fn share_bytes(max_bytes: u64, partitions: u16) -> u64 {
    if max_bytes == 0 { u64::MAX } else { max_bytes.div_ceil(partitions.max(1).into()) }
}

pub fn no_topic(name: &str) -> Fault {
    Fault::new(Code::NOT_FOUND, format!("topic `{name}` does not exist; create it with `fabriq topic create {name}`"))
}

pub fn not_retained(name: &str) -> Fault {
    Fault::invalid(format!(
        "topic `{name}` keeps nothing; give it a retention with `fabriq topic set {name} --retention 7d`"
    ))
}

crate::archived! {
    /// Makes a topic a retained one, or changes it. What is not named stays, or takes its default.
    pub struct PutTopic {
        pub name: String,
        pub intent: Intent,
        pub retention: Option<Micros>,
        pub max_bytes: Option<u64>,
        pub partitions: Option<u16>,
    }

    #[derive(Copy, Eq)]
    pub enum Intent {
        /// It may exist, and is then changed only in ways that drop nothing.
        Ensure,
        /// It must not exist.
        Create,
        /// It must exist.
        Change,
    }

    /// Has new outputs for a topic wait for a few seconds at most. Meanwhile a shard answers a fence only when the outputs
    /// in its outbox have arrived.
    pub struct HoldOutputs {
        pub topic: String,
    }

    /// Gives an existing topic more partitions, and ends its hold. A later output then cannot pass an earlier one.
    pub struct Repartition {
        pub put: PutTopic,
        /// Every shard has answered a fence for this version, at which the hold must have stood.
        pub fenced: u64,
    }

    /// The cluster ends the holds that began before this time.
    pub struct EndHolds {
        pub before: Micros,
    }

    /// Subscribes a queue to a retained topic, from the first records of this time on.
    pub struct SubscribeFrom {
        pub subscribe: Subscribe,
        pub from: Micros,
    }

    pub struct Partition {
        pub name: String,
        /// The topic's id, which tells it from an earlier one of this name.
        pub topic: u32,
        pub number: u16,
    }

    /// Reads committed records from an offset on.
    pub struct FetchRecords {
        pub partition: Partition,
        pub offset: u64,
        /// It gets about this many records and bytes, and at least one batch unless `bytes_max` is zero.
        pub max: u32,
        pub bytes_max: u32,
        /// How long to wait for a record. An empty answer is then confirmed by a majority, which with `None` it is not.
        pub wait: Option<Micros>,
        pub keeps_compression: bool,
    }

    /// It has no pieces for an offset outside `start..end`.
    #[derive(Default)]
    pub struct Records {
        pub start: u64,
        pub end: u64,
        /// How many the topic has now.
        pub partitions: u16,
        pub pieces: Vec<Piece>,
    }

    /// Records with offsets that follow each other. The first piece may begin before the offset that was asked for.
    pub struct Piece {
        pub offset: u64,
        pub stored_at: Micros,
        /// The bytes are a [packed batch](packed), and not a batch of messages.
        pub is_packed: bool,
        #[rkyv(with = Shared)]
        pub bytes: Bytes,
    }

    /// Asks for a partition's bounds, and where its records of this time begin.
    pub struct Seek {
        pub partition: Partition,
        pub time: Option<Micros>,
    }

    #[derive(Copy, Default)]
    pub struct Bounds {
        pub start: u64,
        pub end: u64,
        pub bytes: u64,
        /// The start of the first batch that has a record of that time or later, or else the end.
        pub found: u64,
    }

    /// Drops the records before an offset, as far as the subscribed queues have had them. Answered with the bounds.
    pub struct DeleteRecords {
        pub partition: Partition,
        pub before: u64,
    }

    /// Stores packed batches. Only a node's own broker may ask, which has checked them.
    pub struct Append {
        pub partition: Partition,
        pub labels: Vec<Label>,
        /// A message for each label, whose body is the packed batch.
        #[rkyv(with = Shared)]
        pub batch: Bytes,
    }

    /// What a shard needs to know of a packed batch.
    #[derive(Copy)]
    pub struct Label {
        pub producer: u64,
        pub epoch: u16,
        /// That of its first record, among all that the producer sends to the partition in this epoch.
        pub sequence: u32,
        pub count: u32,
        pub latest_time: Micros,
    }

    pub struct Appended {
        pub start: u64,
        pub placements: Vec<Placement>,
    }

    #[derive(Copy, Eq)]
    pub enum Placement {
        /// It has this offset, now or from before.
        At(u64),
        OutOfOrder,
        StaleEpoch,
    }
}

/// The id of a producer that lasts only as long as a connection has this bit.
pub const BRIEF_PRODUCER: u64 = 1 << 63;

/// The sequence that is this many records further on.
pub fn sequence_after(sequence: u32, records: u32) -> u32 {
    sequence.wrapping_add(records) & 0x7fff_ffff
}

/// A record, in whichever form it was stored.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RecordRef<'a> {
    pub offset: u64,
    pub time: Micros,
    pub key: Option<&'a [u8]>,
    pub body: &'a [u8],
    pub headers: Vec<(&'a str, &'a [u8])>,
}

impl Piece {
    /// Its messages, as they were pushed. It must not be packed.
    pub fn messages(&self) -> impl Iterator<Item = MessageRef<'_>> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || MessageRef::read(&mut rest))
    }

    /// It must not be compressed.
    pub fn records(&self) -> Box<dyn Iterator<Item = RecordRef<'_>> + '_> {
        if self.is_packed {
            let untimed = |time| if time == 0 { self.stored_at } else { time };
            return Box::new(packed::records(&self.bytes).zip(self.offset..).map(move |(record, offset)| RecordRef {
                offset,
                time: untimed(record.time),
                ..record
            }));
        }
        Box::new(self.messages().zip(self.offset..).map(|(MessageRef { body, key, headers, .. }, offset)| RecordRef {
            offset,
            time: self.stored_at,
            key: key.map(str::as_bytes),
            body,
            headers,
        }))
    }
}

#[test]
fn a_key_gets_the_partition_that_kafka_gives_it() {
    // The Java client's murmur2 of these is -790332482 and 479470107.
    let layout = Layout { topic: 1, partitions: 1000 };
    assert_eq!([layout.partition_of_key(b"foobar"), layout.partition_of_key(b"abc")], [166, 107]);
}

#[test]
fn a_target_and_a_refusal_carry_their_layout() {
    let layout = Layout { topic: 7, partitions: 3 };
    assert_eq!(Layout::of_target(&layout.target("rides", 2)), Some(("rides", layout, 2)));
    assert_eq!(Layout::of_target(&layout.target("rides", 3)), None);
    assert_eq!(Layout::of_refusal(&layout.refusal("rides")), Some(layout));
}
