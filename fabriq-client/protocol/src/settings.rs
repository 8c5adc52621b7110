//! The settings of queues and topics.

use crate::{
    Micros, SECOND,
    fault::Fault,
    limits::{self, check_span},
};

crate::archived! {
    /// One setting of a queue. Settings travel and are stored as a list of these, so that a new one changes no format.
    /// Zero and the empty string mean "none".
    #[derive(Eq)]
    pub struct Setting {
        pub key: u16,
        pub number: u64,
        pub text: String,
    }

    /// A queue's share of a topic: the messages that have all of these headers, with these values.
    #[derive(Eq)]
    pub struct Subscription {
        pub queue: String,
        pub filter: Vec<(String, Vec<u8>)>,
    }
}

impl Setting {
    pub const LEASE: u16 = 1;
    pub const MAX_ATTEMPTS: u16 = 2;
    pub const DEAD_LETTER: u16 = 3;
    pub const MAX_MESSAGES: u16 = 4;
    pub const MAX_BYTES: u16 = 5;
    pub const DELAY: u16 = 6;
    pub const DEDUP_WINDOW: u16 = 7;
    pub const RETENTION: u16 = 8;
    pub const DEAD_LETTER_EXPIRED: u16 = 9;
    pub const BACKOFF_MIN: u16 = 10;
    pub const BACKOFF_MAX: u16 = 11;
    pub const PAUSED: u16 = 12;

    pub fn number(key: u16, number: u64) -> Self {
        Self { key, number, text: String::new() }
    }
}

/// All settings of a queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    pub lease: Micros,
    pub max_attempts: u32,
    pub dead_letter: String,
    pub max_messages: u64,
    pub max_bytes: u64,
    pub delay: Micros,
    pub dedup_window: Micros,
    pub retention: Micros,
    pub dead_letter_expired: bool,
    pub backoff_min: Micros,
    pub backoff_max: Micros,
    pub paused: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            lease: 30 * SECOND,
            max_attempts: 0,
            dead_letter: String::new(),
            max_messages: 0,
            max_bytes: 0,
            delay: 0,
            dedup_window: 300 * SECOND,
            retention: 0,
            dead_letter_expired: false,
            backoff_min: 0,
            backoff_max: 300 * SECOND,
            paused: false,
        }
    }
}

impl Settings {
    /// The defaults with `list` applied. Settings of a later version are passed over.
    pub fn from_list(list: &[Setting]) -> Self {
        let mut settings = Self::default();
        for setting in list {
            settings.set(setting);
        }
        settings
    }

    /// Returns whether the setting is known.
    fn set(&mut self, &Setting { key, number, ref text }: &Setting) -> bool {
        match key {
            Setting::LEASE => self.lease = number,
            Setting::MAX_ATTEMPTS => self.max_attempts = number.try_into().unwrap_or(u32::MAX),
            Setting::DEAD_LETTER => self.dead_letter.clone_from(text),
            Setting::MAX_MESSAGES => self.max_messages = number,
            Setting::MAX_BYTES => self.max_bytes = number,
            Setting::DELAY => self.delay = number,
            Setting::DEDUP_WINDOW => self.dedup_window = number,
            Setting::RETENTION => self.retention = number,
            Setting::DEAD_LETTER_EXPIRED => self.dead_letter_expired = number != 0,
            Setting::BACKOFF_MIN => self.backoff_min = number,
            Setting::BACKOFF_MAX => self.backoff_max = number,
            Setting::PAUSED => self.paused = number != 0,
            _ => return false,
        }
        true
    }

    /// These settings with `changes` applied, if the result makes sense by itself.
    pub fn changed(&self, changes: &[Setting]) -> Result<Self, Fault> {
        let mut new = self.clone();
        if let Some(unknown) = changes.iter().find(|change| !new.set(change)) {
            return Err(Fault::invalid(format!("this cluster has no queue setting {}; upgrade it", unknown.key)));
        }
        limits::check_lease(new.lease)?;
        check_span("the delay", new.delay, 0, limits::DELAY_MAX)?;
        check_span("the deduplication window", new.dedup_window, SECOND, limits::DEDUP_WINDOW_MAX)?;
        check_span("the retention", new.retention, 0, limits::RETENTION_MAX)?;
        check_span("the longest back-off", new.backoff_max, 0, limits::DELAY_MAX)?;
        check_span("the first back-off, which cannot exceed the longest,", new.backoff_min, 0, new.backoff_max)?;
        if !new.dead_letter.is_empty() {
            limits::check_name(&new.dead_letter)?;
        } else if new.max_attempts > 0 {
            return Err(Fault::invalid("a limit on attempts needs a dead-letter queue, so that no message is dropped"));
        } else if new.dead_letter_expired {
            return Err(Fault::invalid("dead-lettering expired messages needs a dead-letter queue"));
        }
        Ok(new)
    }

    pub fn to_list(&self) -> Vec<Setting> {
        vec![
            Setting::number(Setting::LEASE, self.lease),
            Setting::number(Setting::MAX_ATTEMPTS, self.max_attempts.into()),
            Setting { key: Setting::DEAD_LETTER, number: 0, text: self.dead_letter.clone() },
            Setting::number(Setting::MAX_MESSAGES, self.max_messages),
            Setting::number(Setting::MAX_BYTES, self.max_bytes),
            Setting::number(Setting::DELAY, self.delay),
            Setting::number(Setting::DEDUP_WINDOW, self.dedup_window),
            Setting::number(Setting::RETENTION, self.retention),
            Setting::number(Setting::DEAD_LETTER_EXPIRED, self.dead_letter_expired.into()),
            Setting::number(Setting::BACKOFF_MIN, self.backoff_min),
            Setting::number(Setting::BACKOFF_MAX, self.backoff_max),
            Setting::number(Setting::PAUSED, self.paused.into()),
        ]
    }
}
