//! The options of each operation. All are builders that start from the defaults.

use std::time::Duration;

use fabriq_protocol::settings::Setting;
use fabriq_transport::Timeouts;

use crate::micros;

/// Defines a builder whose every method sets the field of its name.
macro_rules! options {
    ($(#[$doc:meta])+ $name:ident { $($(#[$field_doc:meta])+ $field:ident: $type:ty = $default:expr,)+ }) => {
        $(#[$doc])+
        #[derive(Debug, Clone)]
        #[must_use]
        pub struct $name { $(pub(crate) $field: $type,)+ }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)+ }
            }
        }

        impl $name {
            /// The defaults.
            pub fn new() -> Self {
                Self::default()
            }

            $($(#[$field_doc])+
            pub fn $field(mut self, $field: $type) -> Self {
                self.$field = $field;
                self
            })+
        }
    };
}

options! {
    /// For [`connect_with`](crate::connect_with).
    ConnectOptions {
        /// How long each operation goes on retrying before it gives an error. The default is 15 s.
        timeout: Duration = Timeouts::default().call,
        /// How long connecting waits for any node to answer. The default is 4 s.
        connect_timeout: Duration = Timeouts::default().connect,
        /// The most messages that are pushed as one batch, up to 4,096. The default is 1,024.
        batch_messages: u32 = 1024,
        /// What operators see as the holder of its leases. The default is the program's name and process id.
        client_name: String = program_name(),
    }
}

fn program_name() -> String {
    let path = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    format!("{} (pid {})", path.file_name().unwrap_or_default().display(), std::process::id())
}

options! {
    /// For [`Client::pop_with`](crate::Client::pop_with).
    PopOptions {
        /// The most messages to return. A pop returns as soon as it has any. The default is 1.
        max: u32 = 1,
        /// How long to wait for a message when there is none. The default is not to wait.
        wait: Duration = Duration::ZERO,
        /// The length of the lease. The default, zero, means the queue's setting.
        lease: Duration = Duration::ZERO,
    }
}

/// For [`Client::consume_with`](crate::Client::consume_with).
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct ConsumeOptions {
    pub(crate) prefetch: Option<u32>,
    pub(crate) lease: Duration,
}

impl ConsumeOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most messages that the consumer holds unsettled, buffered or handed out. By default that follows the consumer's
    /// pace: it is what it settles in a tenth of a second, from 256 to 16,384.
    pub fn prefetch(self, prefetch: u32) -> Self {
        Self { prefetch: Some(prefetch), ..self }
    }

    /// The length of leases. The default, zero, means the queue's setting.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }
}

options! {
    /// For [`Client::work`](crate::Client::work).
    WorkOptions {
        /// How many tasks run at once. The default is 1.
        concurrency: u32 = 1,
        /// A task that runs longer is dropped and counts as failed. The default is an hour.
        timeout: Duration = Duration::from_secs(3600),
        /// How long running tasks get to finish after the stop signal, before they are dropped and their messages
        /// released. The default is 20 s.
        grace: Duration = Duration::from_secs(20),
        /// The length of leases, which is how soon a dead worker's tasks go to another. The default, zero, means the
        /// queue's setting.
        lease: Duration = Duration::ZERO,
    }
}

/// So many messages in each period, spread evenly over it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Rate {
    pub messages: u64,
    pub period: Duration,
}

impl Rate {
    /// So many a second.
    pub fn per_second(messages: u64) -> Self {
        Self { messages, period: Duration::from_secs(1) }
    }
}

/// Settings of a queue. What is not named keeps its default in a new queue, and its value in an existing one.
///
/// ```
/// # use {fabriq_client::QueueOptions, std::time::Duration};
/// let options = QueueOptions::new().lease(Duration::from_secs(60)).max_attempts(5).dead_letter("orders-dead");
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct QueueOptions {
    pub(crate) settings: Vec<Setting>,
}

#[doc(hidden)]
impl From<QueueOptions> for Vec<Setting> {
    fn from(options: QueueOptions) -> Self {
        options.settings
    }
}

impl QueueOptions {
    /// Names no setting.
    pub fn new() -> Self {
        Self::default()
    }

    fn with(mut self, setting: Setting) -> Self {
        self.settings.retain(|earlier| earlier.key != setting.key);
        self.settings.push(setting);
        self
    }

    /// How long a message stays with a consumer that has stopped renewing it. The default is 30 s.
    pub fn lease(self, lease: Duration) -> Self {
        self.with(Setting::number(Setting::LEASE, micros(lease)))
    }

    /// After this many failed deliveries a message goes to the dead-letter queue. The default, 0, is no limit.
    pub fn max_attempts(self, attempts: u32) -> Self {
        self.with(Setting::number(Setting::MAX_ATTEMPTS, attempts.into()))
    }

    /// The dead-letter queue, which must exist. The default, the empty name, is none.
    pub fn dead_letter(self, queue: impl Into<String>) -> Self {
        self.with(Setting { key: Setting::DEAD_LETTER, number: 0, text: queue.into() })
    }

    /// Pushes are refused while the queue holds this many messages. The default, 0, is no limit.
    pub fn max_messages(self, messages: u64) -> Self {
        self.with(Setting::number(Setting::MAX_MESSAGES, messages))
    }

    /// Pushes are refused while the queue holds this many bytes. The default, 0, is no limit.
    pub fn max_bytes(self, bytes: u64) -> Self {
        self.with(Setting::number(Setting::MAX_BYTES, bytes))
    }

    /// The delay of messages that name none. The default is none.
    pub fn delay(self, delay: Duration) -> Self {
        self.with(Setting::number(Setting::DELAY, micros(delay)))
    }

    /// How long a deduplication id is remembered. The default is 5 minutes.
    pub fn dedup_window(self, window: Duration) -> Self {
        self.with(Setting::number(Setting::DEDUP_WINDOW, micros(window)))
    }

    /// A message expires when it is waiting this long after it first became ready. The default, zero, is never.
    pub fn retention(self, retention: Duration) -> Self {
        self.with(Setting::number(Setting::RETENTION, micros(retention)))
    }

    /// Whether expired messages go to the dead-letter queue instead of being dropped. The default is not.
    pub fn dead_letter_expired(self, enabled: bool) -> Self {
        self.with(Setting::number(Setting::DEAD_LETTER_EXPIRED, enabled.into()))
    }

    /// The wait after a first failed attempt. It doubles with each further one, less up to half as jitter. By default
    /// the first retry comes at once, and the waits then start at a second.
    pub fn backoff(self, first: Duration) -> Self {
        self.with(Setting::number(Setting::BACKOFF_MIN, micros(first)))
    }

    /// Whether the first retry comes at once, and the [back-off](Self::backoff) after the second failure. That is so
    /// by default, unless a back-off is named.
    pub fn retry_at_once(self, enabled: bool) -> Self {
        self.with(Setting::number(Setting::RETRY_AT_ONCE, enabled.into()))
    }

    /// The longest back-off. The default is 5 minutes.
    pub fn max_backoff(self, longest: Duration) -> Self {
        self.with(Setting::number(Setting::BACKOFF_MAX, micros(longest)))
    }

    /// The most deliveries in a time, to all consumers together. The default, a rate of zero, is no limit.
    pub fn rate(self, Rate { messages, period }: Rate) -> Self {
        self.with(Setting::number(Setting::RATE, messages)).with(Setting::number(Setting::RATE_PERIOD, micros(period)))
    }

    /// The most messages that all consumers together may hold. The default, 0, is no limit.
    pub fn max_leased(self, messages: u64) -> Self {
        self.with(Setting::number(Setting::MAX_LEASED, messages))
    }

    /// Has the nodes post each message to this URL, whose host an operator must have allowed. The default, an empty
    /// string, is none. [`Client::webhook_secret`](crate::Client::webhook_secret) gives what signs the calls.
    pub fn webhook(self, url: impl Into<String>) -> Self {
        self.with(Setting::text(Setting::WEBHOOK, url.into()))
    }

    /// A paused queue takes pushes and acks, and delivers nothing.
    pub fn paused(self, paused: bool) -> Self {
        self.with(Setting::number(Setting::PAUSED, paused.into()))
    }
}
