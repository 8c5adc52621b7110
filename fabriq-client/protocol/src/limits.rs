//! Every limit that a client can meet. `docs/limits.md` lists them, and a test keeps the two alike.

use crate::{
    MILLISECOND, Micros, SECOND,
    fault::{Code, Fault},
};

const DAY: Micros = 86_400 * SECOND;

pub const NAME_BYTES_MAX: usize = 128;
pub const BODY_BYTES_MAX: usize = 1 << 20;
/// Of an ordering key, a deduplication id, a tenant or a header's name.
pub const LABEL_BYTES_MAX: usize = 512;
pub const HEADERS_MAX: usize = 64;
/// Names and values together.
pub const HEADER_BYTES_MAX: usize = (1 << 20) + (8 << 10);
/// A longer reason for a nack is cut to its end.
pub const ERROR_BYTES_MAX: usize = 2048;
pub const BATCH_MESSAGES_MAX: u32 = 4096;
pub const BATCH_BYTES_MAX: usize = 3 << 20;
pub const SETTLEMENTS_MAX: usize = 4096;
/// Of one `ack_and_push`.
pub const OUTPUTS_MAX: usize = 1000;
pub const HELLO_BYTES_MAX: usize = 1024;
pub const REQUEST_BYTES_MAX: usize = 4 << 20;
pub const REPLY_BYTES_MAX: usize = 32 << 20;
pub const PREFETCH_MAX: u32 = 100_000;
pub const PEEK_MAX: u32 = 1000;
/// Pops and consumers that one connection may have open.
pub const POPS_PER_CONNECTION_MAX: usize = 10_000;
pub const QUEUES_MAX: usize = 100_000;
/// The names and values of a queue's notes together.
pub const NOTE_BYTES_MAX: usize = 56 << 10;
/// Of a webhook.
pub const URL_BYTES_MAX: usize = 4096;
pub const SUBSCRIPTIONS_MAX: usize = 256;
pub const PARTITIONS_MAX: u16 = 1024;
/// Of the records of one packed batch, once they are decompressed.
pub const UNPACKED_BYTES_MAX: usize = 16 << 20;
pub const GROUP_NAME_BYTES_MAX: usize = 255;
/// On one shard.
pub const GROUPS_MAX: usize = 10_000;
/// Of one group.
pub const GROUP_OFFSETS_MAX: usize = 20_000;
pub const GROUP_MEMBERS_MAX: usize = 1024;
pub const TABLES_MAX: usize = 1000;
pub const VALUE_BYTES_MAX: usize = 64 << 10;
/// Each write puts the old row in the log too, so this bounds an entry.
pub const BATCH_WRITES_MAX: u32 = 256;
/// Of a scan or a watch.
pub const RANGES_MAX: usize = 64;
pub const WATCH_BYTES_MAX: usize = 3 << 20;
pub const ALL_WATCHES_BYTES_MAX: usize = 128 << 20;
pub const KEYS_MAX: usize = 1000;
/// Of one key.
pub const RIGHTS_MAX: usize = 64;
pub const SHARDS_MAX: u16 = 1024;
pub const LEASE_MIN: Micros = 100 * MILLISECOND;
pub const LEASE_MAX: Micros = DAY / 2;
pub const DELAY_MAX: Micros = 366 * DAY;
pub const WAIT_MAX: Micros = 366 * DAY;
pub const DEDUP_WINDOW_MAX: Micros = 7 * DAY;
/// How long an import's deduplication ids are remembered, which is as long as its source may keep a message.
pub const IMPORTED_ID_WINDOW: Micros = 14 * DAY;
pub const RETENTION_MAX: Micros = 10 * 366 * DAY;
/// How long a shard remembers settled leases, idle producers and cancelled pops.
pub const MEMORY: Micros = 600 * SECOND;

/// Checks the name of a queue or topic.
pub fn check_name(name: &str) -> Result<(), Fault> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if (1..=NAME_BYTES_MAX).contains(&name.len()) && name.bytes().all(allowed) && !name.starts_with('.') {
        return Ok(());
    }
    let shown: String = name.chars().take(40).collect();
    Err(Fault::invalid(format!(
        "{shown:?} is not a valid name: use 1 to {NAME_BYTES_MAX} ASCII letters, digits, `-`, `_` and `.`, \
         not starting with `.`"
    )))
}

/// Refuses a size above its limit. `unit` is plural, such as "bytes".
pub fn check_size(what: &str, size: usize, limit: usize, unit: &str) -> Result<(), Fault> {
    if size <= limit {
        return Ok(());
    }
    Err(Fault::new(Code::TOO_LARGE, format!("{what} is too large: {size} {unit}, and the limit is {limit} {unit}")))
}

/// Refuses a span of time outside its range.
pub fn check_span(what: &str, span: Micros, min: Micros, max: Micros) -> Result<(), Fault> {
    if (min..=max).contains(&span) {
        return Ok(());
    }
    let show = |span: Micros| match span {
        _ if span >= DAY && span.is_multiple_of(DAY) => format!("{} days", span / DAY),
        _ if span.is_multiple_of(SECOND) => format!("{} s", span / SECOND),
        _ => format!("{} ms", span / MILLISECOND),
    };
    Err(Fault::invalid(format!("{what} must be from {} to {}, not {}", show(min), show(max), show(span))))
}

/// Checks the length of a lease.
pub fn check_lease(lease: Micros) -> Result<(), Fault> {
    check_span("the lease", lease, LEASE_MIN, LEASE_MAX)
}

/// Checks the queue's name, the number of messages and the wait of a pop or a consumer.
pub fn check_pop(queue: &str, messages: u32, wait: Micros) -> Result<(), Fault> {
    check_name(queue)?;
    check_span("the wait", wait, 0, WAIT_MAX)?;
    if !(1..=PREFETCH_MAX).contains(&messages) {
        return Err(Fault::invalid(format!("a pop or a prefetch is of 1 to {PREFETCH_MAX} messages")));
    }
    Ok(())
}

pub const SCHEDULES_MAX: usize = 10_000;
/// A schedule's message, with its key and headers.
pub const SCHEDULED_BYTES_MAX: usize = 16 << 10;
