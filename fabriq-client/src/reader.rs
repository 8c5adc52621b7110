//! Reading a retained topic.

use std::{
    collections::BTreeMap,
    fmt,
    time::{Duration, SystemTime},
};

use fabriq_calls::{End, Leaders, Membership, ReadPlan, Start};
use fabriq_protocol::{fault::Code, group::USUAL_ABSENCE, page};
use fabriq_transport::Router;

use crate::{Client, Error, MessageId, micros, micros_of, time_of};

/// A point in each partition of a topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    /// The oldest record that is kept.
    Earliest,
    /// The next record to be stored.
    Latest,
    /// The first record of this time or later.
    Time(SystemTime),
}

#[doc(hidden)]
impl From<Position> for Start {
    fn from(position: Position) -> Self {
        match position {
            Position::Earliest => Self::Earliest,
            Position::Latest => Self::Latest,
            Position::Time(time) => Self::Time(micros_of(time)),
        }
    }
}

/// How to read a topic. By default a reader is alone, begins at the earliest record, and never ends.
#[derive(Debug, Clone)]
#[must_use]
pub struct ReadOptions {
    plan: ReadPlan,
    group: Option<String>,
    absence: u64,
}

impl Default for ReadOptions {
    fn default() -> Self {
        let plan = ReadPlan {
            from: Start::Earliest,
            to: End::Never,
            positions: BTreeMap::new(),
            only: None,
            key: None,
            membership: None,
            max: u32::MAX,
            reads_ahead: true,
        };
        Self { plan, group: None, absence: USUAL_ABSENCE }
    }
}

impl ReadOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where it begins. A group goes by this only until it has stored offsets.
    pub fn from(mut self, position: Position) -> Self {
        self.plan.from = position.into();
        self
    }

    /// It begins at this offset in this partition.
    pub fn offset(mut self, partition: u16, offset: u64) -> Self {
        self.plan.positions.insert(partition, offset);
        self
    }

    /// It reads only the partitions that are named so.
    pub fn partition(mut self, partition: u16) -> Self {
        self.plan.only.get_or_insert_default().insert(partition);
        self
    }

    /// It ends at this point, as that is when it opens.
    pub fn to(mut self, position: Position) -> Self {
        self.plan.to = match position {
            Position::Earliest => End::Time(0),
            Position::Latest => End::Now,
            Position::Time(time) => End::Time(micros_of(time)),
        };
        self
    }

    /// It gives only the records with this key. It still reads the others.
    pub fn key(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.plan.key = Some(key.into());
        self
    }

    /// It shares the partitions with the other readers of this group, and goes on from the group's stored offsets.
    pub fn group(self, name: impl Into<String>) -> Self {
        Self { group: Some(name.into()), ..self }
    }

    /// How long it may take between two reads and keep its partitions. The default is 30 s.
    pub fn absence(self, time: Duration) -> Self {
        Self { absence: micros(time).max(1), ..self }
    }

    /// The most records of one read. By default that is as many as fit in about 4 MiB.
    pub fn max(mut self, records: u32) -> Self {
        self.plan.max = records.max(1);
        self
    }
}

/// What a retained topic keeps of a message. Cloning it copies no bodies.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record(fabriq_calls::Record);

#[doc(hidden)]
impl From<fabriq_calls::Record> for Record {
    fn from(record: fabriq_calls::Record) -> Self {
        Self(record)
    }
}

impl Record {
    /// What its push returned, which shows as `PARTITION-OFFSET-0`. It is unique within the topic.
    pub fn id(&self) -> MessageId {
        MessageId(page::MessageId { shard: self.0.partition, entry: self.0.offset, offset: 0 })
    }

    /// Its partition.
    pub fn partition(&self) -> u16 {
        self.0.partition
    }

    /// Its place there, which never changes.
    pub fn offset(&self) -> u64 {
        self.0.offset
    }

    /// When it was stored, or the time that a Kafka producer gave it.
    pub fn time(&self) -> SystemTime {
        time_of(self.0.time)
    }

    /// Its key. One from a Kafka producer need not be text.
    pub fn key(&self) -> Option<&[u8]> {
        self.0.key.as_deref()
    }

    /// The bytes that were pushed.
    pub fn body(&self) -> &[u8] {
        &self.0.body
    }

    /// Its headers, in the order they were added.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.headers.iter().map(|(name, value)| (name.as_str(), value.as_slice()))
    }
}

/// Reads a retained topic. Made by [`Client::read`].
///
/// ```no_run
/// # use fabriq_client::ReadOptions;
/// # async fn run(client: fabriq_client::Client) -> Result<(), fabriq_client::Error> {
/// let mut reader = client.read("rides", ReadOptions::new().group("billing")).await?;
/// while let Some(records) = reader.next().await? {
///     records.iter().for_each(|record| println!("{}", record.offset()));
///     reader.commit().await?;
/// }
/// # Ok(()) }
/// ```
pub struct Reader(fabriq_calls::Reader<Router>);

impl Client {
    /// Opens a reader on a retained topic.
    pub async fn read(&self, topic: &str, options: ReadOptions) -> Result<Reader, Error> {
        let ReadOptions { mut plan, group, absence } = options;
        if group.is_some() && !plan.positions.is_empty() {
            return Err(Error::new(Code::INVALID, "a group begins at its own offsets; reset it to move them"));
        }
        plan.membership = group.map(|group| Membership { group, reader: self.router.random(), absence, is_new: true });
        let topic = self.caller.retained(topic).await?;
        Ok(Reader(fabriq_calls::Reader::open(self.caller.clone(), topic, plan).await?))
    }
}

impl Reader {
    /// Waits for the next records, or gives `None` at the reader's [end](ReadOptions::to). Each partition's come in order,
    /// with no gap. Cancel safe.
    ///
    /// In a group, a call says that the reader has finished with what it got before, so commit first.
    pub async fn next(&mut self) -> Result<Option<Vec<Record>>, Error> {
        loop {
            let records = self.poll(Duration::MAX).await?;
            if !records.is_empty() || self.0.is_at_end() {
                return Ok(Some(records).filter(|records| !records.is_empty()));
            }
        }
    }

    /// The same, but it gives no records if none have come in this time.
    pub async fn poll(&mut self, wait: Duration) -> Result<Vec<Record>, Error> {
        Ok(self.0.read(wait).await?.into_iter().map(Record).collect())
    }

    /// Each of its partitions, with the offset that it reads next there.
    pub fn positions(&self) -> impl Iterator<Item = (u16, u64)> {
        self.0.positions().iter().map(|(&partition, &offset)| (partition, offset))
    }

    /// Stores its positions as the group's offsets, and returns once that is fsynced on a majority.
    pub async fn commit(&self) -> Result<(), Error> {
        Ok(self.0.commit(self.positions()).await?)
    }

    /// The same for only these records, and those before them in their partitions.
    pub async fn commit_through(&self, records: &[Record]) -> Result<(), Error> {
        let offsets: BTreeMap<u16, u64> =
            records.iter().map(|record| (record.partition(), record.offset() + 1)).collect();
        Ok(self.0.commit(offsets).await?)
    }

    /// Gives its partitions to the group's other readers. One that is only dropped keeps them for its
    /// [absence](ReadOptions::absence).
    pub async fn close(self) -> Result<(), Error> {
        Ok(self.0.leave().await?)
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Reader").field("positions", self.0.positions()).finish_non_exhaustive()
    }
}
