//! A topic's settings under Kafka's names. One that would not hold is refused.

use fabriq_protocol::{
    MILLISECOND, Micros, SECOND, limits,
    topic::{FOREVER, Intent, PutTopic, Retained, USUAL_RETENTION, share_bytes},
};

use crate::{
    error::{Error, Refusal},
    wire::{Put, Writer},
};

/// The kinds of thing that have settings.
pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;

const RETENTION_MS: &str = "retention.ms";
const RETENTION_BYTES: &str = "retention.bytes";
const MIN_INSYNC_REPLICAS: &str = "min.insync.replicas";
const CLEANUP_POLICY: &str = "cleanup.policy";
const UNLIMITED: i64 = -1;

/// A name, and its new value or `None` for its default.
pub type Setting = (String, Option<String>);

/// What can be changed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Keeping {
    retention: Micros,
    /// Of each partition.
    bytes: Option<u64>,
}

pub struct Config {
    pub name: &'static str,
    pub value: String,
    pub is_fixed: bool,
    is_default: bool,
}

/// Its name, its value, whether it is fixed, where it comes from and whether it is secret.
impl Put for &Config {
    fn put(self, out: &mut Writer) {
        const FROM_TOPIC: i8 = 1;
        const FROM_DEFAULT: i8 = 5;
        out.put((
            self.name,
            &*self.value,
            self.is_fixed,
            if self.is_default { FROM_DEFAULT } else { FROM_TOPIC },
            false,
        ));
    }
}

fn refusal(reason: String) -> Refusal {
    Error::InvalidConfig.because(reason)
}

/// What holds for every topic of a cluster that keeps this many copies.
fn fixed(copies: u8) -> [(&'static str, String); 6] {
    [
        (CLEANUP_POLICY, "delete".to_owned()),
        ("compression.type", "producer".to_owned()),
        ("max.message.bytes", limits::BODY_BYTES_MAX.to_string()),
        ("message.timestamp.type", "CreateTime".to_owned()),
        (MIN_INSYNC_REPLICAS, (copies / 2 + 1).to_string()),
        ("unclean.leader.election.enable", "false".to_owned()),
    ]
}

fn check_fixed(name: &str, value: Option<&str>, copies: u8) -> Result<(), Refusal> {
    let Some((_, holds)) = fixed(copies).into_iter().find(|(known, _)| *known == name) else {
        return Err(refusal(format!(
            "fabriq does not honour `{name:.100}`; a topic takes {RETENTION_MS} and {RETENTION_BYTES}"
        )));
    };
    let Some(value) = value.map(str::trim) else { return Ok(()) };
    match name {
        _ if value.eq_ignore_ascii_case(&holds) => Ok(()),
        MIN_INSYNC_REPLICAS if value.parse().is_ok_and(|least| (1..=copies / 2).contains(&least)) => Ok(()),
        CLEANUP_POLICY if value.contains("compact") => {
            Err(refusal(format!("fabriq has no compaction: {name} is always delete")))
        }
        _ => Err(refusal(format!("{name} is always {holds} here, and cannot be `{value:.100}`"))),
    }
}

/// `None` for no limit.
fn limit(name: &str, value: &str, least: u64, most: u64) -> Result<Option<u64>, Refusal> {
    match value.trim().parse::<i64>() {
        Ok(UNLIMITED | i64::MAX) => Ok(None),
        Ok(number) if (least as i64..=most as i64).contains(&number) => Ok(Some(number as u64)),
        _ => Err(refusal(format!("{name} must be -1, or {least} to {most}, and not `{value:.100}`"))),
    }
}

impl Keeping {
    pub const DEFAULT: Self = Self { retention: USUAL_RETENTION, bytes: None };

    pub fn of(topic: &Retained) -> Self {
        let bytes = (topic.max_bytes > 0).then(|| share_bytes(topic.max_bytes, topic.layout.partitions));
        Self { retention: topic.retention, bytes }
    }

    pub fn with(mut self, settings: &[Setting], copies: u8) -> Result<Self, Refusal> {
        for (name, value) in settings {
            match (name.as_str(), value) {
                (RETENTION_MS, None) => self.retention = Self::DEFAULT.retention,
                (RETENTION_BYTES, None) => self.bytes = Self::DEFAULT.bytes,
                (RETENTION_MS, Some(value)) => {
                    let limit = limit(name, value, SECOND / MILLISECOND, limits::RETENTION_MAX / MILLISECOND)?;
                    self.retention = limit.map_or(FOREVER, |milliseconds| milliseconds * MILLISECOND);
                }
                (RETENTION_BYTES, Some(value)) => self.bytes = limit(name, value, 1, 1 << 50)?,
                _ => check_fixed(name, value.as_deref(), copies)?,
            }
        }
        Ok(self)
    }

    pub fn change(self, name: &str, intent: Intent, partitions: u16) -> PutTopic {
        PutTopic {
            name: name.to_owned(),
            intent,
            retention: Some(self.retention),
            max_bytes: Some(self.bytes.unwrap_or(0).saturating_mul(partitions.into())),
            partitions: Some(partitions),
        }
    }

    pub fn configs(self, copies: u8) -> Vec<Config> {
        let own = |name, limit: Option<u64>, is_default| {
            let value = limit.map_or(UNLIMITED.to_string(), |limit| limit.to_string());
            Config { name, value, is_fixed: false, is_default }
        };
        let milliseconds = (self.retention != FOREVER).then_some(self.retention / MILLISECOND);
        let changeable = [
            own(RETENTION_MS, milliseconds, self.retention == Self::DEFAULT.retention),
            own(RETENTION_BYTES, self.bytes, self.bytes.is_none()),
        ];
        let fixed = fixed(copies).map(|(name, value)| Config { name, value, is_fixed: true, is_default: true });
        changeable.into_iter().chain(fixed).collect()
    }
}

#[test]
fn a_setting_is_taken_only_if_it_holds() {
    let with = |name: &str, value: &str| Keeping::DEFAULT.with(&[(name.to_owned(), Some(value.to_owned()))], 3);
    assert_eq!(with(RETENTION_MS, "-1").unwrap().retention, FOREVER);
    assert_eq!(with(RETENTION_BYTES, "100").unwrap().change("t", Intent::Create, 4).max_bytes, Some(400));
    for (name, value) in [(CLEANUP_POLICY, "delete"), (MIN_INSYNC_REPLICAS, "1"), (MIN_INSYNC_REPLICAS, "2")] {
        assert_eq!(with(name, value), Ok(Keeping::DEFAULT));
    }
    for (name, value) in
        [(CLEANUP_POLICY, "delete,compact"), (MIN_INSYNC_REPLICAS, "3"), (RETENTION_MS, "-2"), ("segment.ms", "1")]
    {
        assert!(with(name, value).unwrap_err().reason.unwrap().contains(name));
    }
}
