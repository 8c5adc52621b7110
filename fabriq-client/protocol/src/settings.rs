//! The settings of queues and topics.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{
    MILLISECOND, Micros, SECOND,
    fault::{Code, Fault},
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
    pub const DEAD_LETTER_ON_POP: u16 = 13;
    /// For these three the text is a note's name and then its value, and the number is the length of the name.
    pub const NOTE: u16 = 14;
    pub const NO_NOTE: u16 = 15;
    /// Refuses the whole change unless the note has this value. A missing note counts as empty.
    pub const IF_NOTE: u16 = 16;
    /// Setting [`Self::BACKOFF_MIN`] turns this off, unless the same change names it too.
    pub const RETRY_AT_ONCE: u16 = 17;
    pub const RATE: u16 = 18;
    pub const RATE_PERIOD: u16 = 19;
    pub const MAX_LEASED: u16 = 20;
    pub const WEBHOOK: u16 = 21;
    /// Never set or stored. A listing has it where there is a webhook, for a key that manages the queue.
    pub const WEBHOOK_SECRET: u16 = 22;
    /// How long a table keeps its rows' past. It is a setting of the table's change queue.
    pub const HISTORY: u16 = 23;
    /// Never set or stored. The listing of a retained topic has these, with its retention and its size.
    pub const PARTITIONS: u16 = 24;
    pub const TOPIC_ID: u16 = 25;

    /// What users call it.
    fn name(&self) -> &str {
        match self.key {
            Self::LEASE => "lease",
            Self::MAX_ATTEMPTS => "max_attempts",
            Self::DEAD_LETTER | Self::DEAD_LETTER_ON_POP => "dead_letter",
            Self::MAX_MESSAGES => "max_messages",
            Self::MAX_BYTES => "max_bytes",
            Self::DELAY => "delay",
            Self::DEDUP_WINDOW => "dedup_window",
            Self::RETENTION => "retention",
            Self::DEAD_LETTER_EXPIRED => "dead_letter_expired",
            Self::BACKOFF_MIN => "backoff",
            Self::BACKOFF_MAX => "max_backoff",
            Self::PAUSED => "paused",
            Self::RETRY_AT_ONCE => "retry_at_once",
            Self::RATE | Self::RATE_PERIOD => "rate",
            Self::MAX_LEASED => "max_leased",
            Self::WEBHOOK => "webhook",
            Self::HISTORY => "history",
            _ => self.as_note().map_or("", |(name, _)| name),
        }
    }

    pub fn note(key: u16, name: &str, value: &str) -> Self {
        Self { key, number: name.len() as u64, text: [name, value].concat() }
    }

    pub fn as_note(&self) -> Option<(&str, &str)> {
        self.text.split_at_checked(self.number as usize)
    }

    /// In the form that libraries of Standard Webhooks take.
    pub fn webhook_secret(secret: [u8; 32]) -> Self {
        Self::text(Self::WEBHOOK_SECRET, format!("whsec_{}", BASE64_STANDARD.encode(secret)))
    }

    pub fn text(key: u16, text: String) -> Self {
        Self { key, number: 0, text }
    }

    pub fn number(key: u16, number: u64) -> Self {
        Self { key, number, text: String::new() }
    }
}

crate::archived! {
    /// How fast a queue's messages go out, over all nodes. Zero is no limit.
    #[derive(Copy, Default, Eq)]
    pub struct Pace {
        /// Deliveries in each `period`.
        pub rate: u64,
        pub period: Micros,
        pub max_leased: u64,
    }
}

impl Pace {
    pub fn is_limited(self) -> bool {
        self.rate > 0 || self.max_leased > 0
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
    /// The back-off begins with the second failure.
    pub retry_at_once: bool,
    pub paused: bool,
    pub pace: Pace,
    /// The URL that the nodes deliver its messages to.
    pub webhook: String,
    pub history: Micros,
    /// A message that is out of attempts stays until a pop would get it.
    pub dead_letter_on_pop: bool,
    /// What gateways keep about the queue. The cluster does not act on these.
    pub notes: BTreeMap<String, String>,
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
            retry_at_once: false,
            paused: false,
            pace: Pace::default(),
            webhook: String::new(),
            history: 0,
            dead_letter_on_pop: false,
            notes: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// What a queue starts with. One that was stored without some setting has the [default](Self::default) instead.
    pub fn of_new_queue() -> Self {
        Self { backoff_min: SECOND, retry_at_once: true, ..Self::default() }
    }

    /// The defaults with `list` applied. Settings of a later version are passed over.
    pub fn from_list(list: &[Setting]) -> Self {
        let mut settings = Self::default();
        for setting in list {
            settings.set(setting);
        }
        settings
    }

    /// Returns whether the setting is known.
    fn set(&mut self, setting @ &Setting { key, number, ref text }: &Setting) -> bool {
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
            Setting::RETRY_AT_ONCE => self.retry_at_once = number != 0,
            Setting::PAUSED => self.paused = number != 0,
            Setting::RATE => self.pace.rate = number,
            Setting::RATE_PERIOD => self.pace.period = number,
            Setting::MAX_LEASED => self.pace.max_leased = number,
            Setting::WEBHOOK => self.webhook.clone_from(text),
            Setting::HISTORY => self.history = number,
            Setting::DEAD_LETTER_ON_POP => self.dead_letter_on_pop = number != 0,
            Setting::NOTE => self.notes.extend(setting.as_note().map(|(name, value)| (name.into(), value.into()))),
            Setting::NO_NOTE => drop(setting.as_note().and_then(|(name, _)| self.notes.remove(name))),
            Setting::IF_NOTE => {}
            _ => return false,
        }
        true
    }

    /// A note's value, or the empty string.
    pub fn note(&self, name: &str) -> &str {
        self.notes.get(name).map_or("", String::as_str)
    }

    pub fn note_bytes(&self) -> usize {
        self.notes.iter().map(|(name, value)| 32 + name.len() + value.len()).sum()
    }

    /// These settings with `changes` applied, if the result makes sense by itself.
    pub fn changed(&self, changes: &[Setting]) -> Result<Self, Fault> {
        let mut conditions =
            changes.iter().filter(|change| change.key == Setting::IF_NOTE).filter_map(Setting::as_note);
        if conditions.any(|(name, value)| self.note(name) != value) {
            return Err(Fault::new(Code::CONFLICT, "the queue was changed meanwhile"));
        }
        let names_backoff = changes.iter().any(|change| change.key == Setting::BACKOFF_MIN);
        let mut new = Self { retry_at_once: self.retry_at_once && !names_backoff, ..self.clone() };
        if let Some(unknown) = changes.iter().find(|change| !new.set(change)) {
            return Err(Fault::invalid(format!("this cluster has no queue setting {}; upgrade it", unknown.key)));
        }
        limits::check_size("the list of tags and attributes", new.note_bytes(), limits::NOTE_BYTES_MAX, "bytes")?;
        limits::check_lease(new.lease)?;
        check_span("the delay", new.delay, 0, limits::DELAY_MAX)?;
        check_span("the deduplication window", new.dedup_window, SECOND, limits::DEDUP_WINDOW_MAX)?;
        check_span("the retention", new.retention, 0, limits::RETENTION_MAX)?;
        check_span("the history", new.history, 0, limits::RETENTION_MAX)?;
        check_span("the longest back-off", new.backoff_max, 0, limits::DELAY_MAX)?;
        match new.pace.rate {
            0 => new.pace.period = 0,
            _ => check_span("the rate's period", new.pace.period, MILLISECOND, limits::DELAY_MAX)?,
        }
        if new.retry_at_once && !names_backoff {
            new.backoff_min = new.backoff_min.min(new.backoff_max);
        }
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

    /// The names of the settings in which the two differ.
    pub fn differences(&self, other: &Self) -> BTreeSet<String> {
        let [own, other] = [self, other].map(Self::to_list);
        let differing = own.iter().chain(&other).filter(|setting| !own.contains(setting) || !other.contains(setting));
        differing.map(|setting| setting.name().to_owned()).collect()
    }

    pub fn to_list(&self) -> Vec<Setting> {
        let mut list = vec![
            Setting::number(Setting::LEASE, self.lease),
            Setting::number(Setting::MAX_ATTEMPTS, self.max_attempts.into()),
            Setting::text(Setting::DEAD_LETTER, self.dead_letter.clone()),
            Setting::number(Setting::MAX_MESSAGES, self.max_messages),
            Setting::number(Setting::MAX_BYTES, self.max_bytes),
            Setting::number(Setting::DELAY, self.delay),
            Setting::number(Setting::DEDUP_WINDOW, self.dedup_window),
            Setting::number(Setting::RETENTION, self.retention),
            Setting::number(Setting::DEAD_LETTER_EXPIRED, self.dead_letter_expired.into()),
            Setting::number(Setting::BACKOFF_MIN, self.backoff_min),
            Setting::number(Setting::BACKOFF_MAX, self.backoff_max),
            Setting::number(Setting::RETRY_AT_ONCE, self.retry_at_once.into()),
            Setting::number(Setting::PAUSED, self.paused.into()),
            Setting::number(Setting::DEAD_LETTER_ON_POP, self.dead_letter_on_pop.into()),
        ];
        let Pace { rate, period, max_leased } = self.pace;
        let optional = [
            (Setting::RATE, rate),
            (Setting::RATE_PERIOD, period),
            (Setting::MAX_LEASED, max_leased),
            (Setting::HISTORY, self.history),
        ];
        list.extend(
            optional.into_iter().filter(|(_, number)| *number > 0).map(|(key, number)| Setting::number(key, number)),
        );
        list.extend((!self.webhook.is_empty()).then(|| Setting::text(Setting::WEBHOOK, self.webhook.clone())));
        list.extend(self.notes.iter().map(|(name, value)| Setting::note(Setting::NOTE, name, value)));
        list
    }
}
