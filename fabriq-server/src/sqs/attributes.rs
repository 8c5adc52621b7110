//! A queue as SQS sees it: its attributes, and the settings and notes that they stand for.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use fabriq_protocol::{
    Micros, SECOND, limits,
    reply::Listed,
    settings::{Setting, Settings},
};
use serde_json::{Value, json};

use super::{
    error::{self, Result, shown},
    options::Options,
    params::Params,
};

pub const MESSAGE_BYTES_MAX: usize = 1 << 20;
pub const VISIBILITY_MAX: u32 = 43_200;
pub const DELAY_MAX: u32 = 900;
pub const WAIT_MAX: u32 = 20;
const POLICY_BYTES_MAX: usize = 20 << 10;
pub const FIFO_SUFFIX: &str = ".fifo";
/// What a new queue has that a native one does not.
pub const NEW_QUEUE: [(&str, &str); 1] = [("MessageRetentionPeriod", "345600")];
/// These can be read and not set.
pub const COUNTS: [&str; 3] =
    ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible", "ApproximateNumberOfMessagesDelayed"];

/// How an attribute is checked and kept.
enum Form {
    /// A setting of the queue, in seconds.
    Span(u16, RangeInclusive<u32>),
    Number(RangeInclusive<u32>),
    Choice(&'static [&'static str]),
    Text,
    Json,
    Redrive,
}

struct Spec {
    name: &'static str,
    form: Form,
    /// Empty where the attribute is absent until it is set.
    default: &'static str,
    is_for_fifo: bool,
}

const fn spec(name: &'static str, form: Form, default: &'static str) -> Spec {
    Spec { name, form, default, is_for_fifo: false }
}

const fn fifo(name: &'static str, choices: &'static [&'static str]) -> Spec {
    Spec { name, form: Form::Choice(choices), default: choices[0], is_for_fifo: true }
}

static SPECS: [Spec; 15] = [
    spec("VisibilityTimeout", Form::Span(Setting::LEASE, 0..=VISIBILITY_MAX), ""),
    spec("MessageRetentionPeriod", Form::Span(Setting::RETENTION, 60..=1_209_600), ""),
    spec("DelaySeconds", Form::Span(Setting::DELAY, 0..=DELAY_MAX), ""),
    spec("RedrivePolicy", Form::Redrive, ""),
    spec("MaximumMessageSize", Form::Number(1024..=MESSAGE_BYTES_MAX as u32), "1048576"),
    spec("ReceiveMessageWaitTimeSeconds", Form::Number(0..=WAIT_MAX), "0"),
    spec("RedriveAllowPolicy", Form::Json, ""),
    spec("Policy", Form::Json, ""),
    spec("SqsManagedSseEnabled", Form::Choice(&["true", "false"]), "true"),
    spec("KmsMasterKeyId", Form::Text, ""),
    spec("KmsDataKeyReusePeriodSeconds", Form::Number(60..=86_400), ""),
    fifo("FifoQueue", &["true"]),
    fifo("ContentBasedDeduplication", &["false", "true"]),
    fifo("DeduplicationScope", &["queue", "messageGroup"]),
    fifo("FifoThroughputLimit", &["perQueue", "perMessageGroupId"]),
];

fn unknown(name: &str) -> error::Error {
    error::BAD_ATTRIBUTE_NAME.with(format!("Unknown Attribute {}.", shown(name)))
}

/// The name of the note that holds an attribute.
pub fn note_of(attribute: &str) -> String {
    format!("sqs:{attribute}")
}

pub fn set_note(attribute: &str, value: &str) -> Setting {
    Setting::note(if value.is_empty() { Setting::NO_NOTE } else { Setting::NOTE }, &note_of(attribute), value)
}

/// The settings of a redrive policy. The empty name stands for none.
fn redrive(dead_letter: &str, receives: u32) -> Vec<Setting> {
    let mut settings = vec![
        Setting { key: Setting::DEAD_LETTER, number: 0, text: dead_letter.to_owned() },
        Setting::number(Setting::MAX_ATTEMPTS, receives.into()),
        Setting::number(Setting::DEAD_LETTER_ON_POP, (receives > 0).into()),
    ];
    settings.extend(dead_letter.is_empty().then(|| Setting::number(Setting::DEAD_LETTER_EXPIRED, 0)));
    settings
}

#[derive(Clone, Default)]
pub struct Queue {
    pub name: String,
    pub settings: Settings,
    pub created_at: Micros,
    pub purged_at: Micros,
}

impl Queue {
    pub fn new(listed: Listed) -> Option<Self> {
        let Listed { name, settings, created_at, purged_at, is_topic, .. } = listed;
        (!is_topic).then(|| Self { name, settings: Settings::from_list(&settings), created_at, purged_at })
    }

    pub fn is_fifo(&self) -> bool {
        self.name.ends_with(FIFO_SUFFIX)
    }

    /// An attribute that is kept as a note, or its default.
    pub fn noted(&self, name: &str) -> &str {
        let default = || SPECS.iter().find(|spec| spec.name == name).map_or("", |spec| spec.default);
        self.settings.notes.get(&note_of(name)).map_or_else(default, String::as_str)
    }

    pub fn number(&self, name: &str) -> u32 {
        self.noted(name).parse().unwrap_or(0)
    }

    /// The shortest lease stands for a visibility timeout of zero.
    pub fn visibility(&self) -> Duration {
        Duration::from_micros(if self.settings.lease == limits::LEASE_MIN { 0 } else { self.settings.lease })
    }

    /// All but the counts.
    pub fn attributes(&self, options: &Options) -> BTreeMap<&'static str, String> {
        let Self { settings, .. } = self;
        let seconds = |span: Micros| span.div_ceil(SECOND).to_string();
        // What was stored before the disks' state was asked for, or while it was another, is not claimed now.
        let is_encrypted = options.disks.disks_encrypted;
        let has_key = is_encrypted && !self.noted("KmsMasterKeyId").is_empty();
        let value = |spec: &Spec| match (&spec.form, spec.name) {
            (Form::Span(Setting::LEASE, _), _) => seconds(self.visibility().as_micros() as u64),
            (Form::Span(Setting::DELAY, _), _) => seconds(settings.delay),
            (Form::Span(..), _) => seconds(settings.retention),
            (Form::Redrive, _) if settings.max_attempts > 0 => {
                let target = options.arn(&settings.dead_letter);
                json!({ "deadLetterTargetArn": target, "maxReceiveCount": settings.max_attempts }).to_string()
            }
            (_, "SqsManagedSseEnabled") if has_key || !is_encrypted => "false".to_owned(),
            (_, "KmsMasterKeyId") if !is_encrypted => String::new(),
            (_, name @ "KmsDataKeyReusePeriodSeconds") if has_key && self.noted(name).is_empty() => "300".to_owned(),
            (_, name @ "Policy") => without_denials(self.noted(name)),
            (_, name) => self.noted(name).to_owned(),
        };
        let created = (self.created_at / SECOND).to_string();
        let modified =
            Some(self.noted("LastModifiedTimestamp")).filter(|time| !time.is_empty()).unwrap_or(&created).to_owned();
        let specs = SPECS.iter().filter(|spec| self.is_fifo() || !spec.is_for_fifo);
        (specs.map(|spec| (spec.name, value(spec))).filter(|(_, value)| !value.is_empty()))
            .chain([
                ("QueueArn", options.arn(&self.name)),
                ("CreatedTimestamp", created),
                ("LastModifiedTimestamp", modified),
            ])
            .collect()
    }

    /// Refuses a name that GetQueueAttributes does not know for this queue.
    pub fn check_readable(&self, name: &str) -> Result<()> {
        let is_known = SPECS.iter().any(|spec| spec.name == name && (self.is_fifo() || !spec.is_for_fifo))
            || COUNTS.contains(&name)
            || ["All", "QueueArn", "CreatedTimestamp", "LastModifiedTimestamp"].contains(&name);
        if is_known { Ok(()) } else { Err(unknown(name)) }
    }

    /// The settings that give the queue these attributes, and the queue as it would then be.
    pub fn with(&self, attributes: &[(&str, &str)], options: &Options) -> Result<(Vec<Setting>, Self)> {
        let mut settings = Vec::new();
        for &(name, value) in attributes {
            let spec = SPECS.iter().find(|spec| spec.name == name && (self.is_fifo() || !spec.is_for_fifo));
            let invalid = || error::BAD_ATTRIBUTE_VALUE.with(format!("Invalid value for the parameter {name}."));
            let number = |range: &RangeInclusive<u32>| {
                value.parse::<u32>().ok().filter(|number| range.contains(number)).ok_or_else(invalid)
            };
            check_honoured(name, value, options)?;
            match &spec.ok_or_else(|| unknown(name))?.form {
                Form::Span(key, range) => {
                    let least = if *key == Setting::LEASE { limits::LEASE_MIN } else { 0 };
                    settings.push(Setting::number(*key, least.max(u64::from(number(range)?) * SECOND)));
                }
                Form::Number(range) => settings.push(set_note(name, &number(range)?.to_string())),
                Form::Choice(choices) => {
                    settings.push(set_note(
                        name,
                        choices.iter().find(|choice| choice.eq_ignore_ascii_case(value)).ok_or_else(invalid)?,
                    ));
                }
                Form::Redrive => settings.extend(read_redrive(value, options)?),
                _ if value.len() > POLICY_BYTES_MAX => return Err(invalid()),
                Form::Json if !(value.is_empty() || is_policy(name, value)) => return Err(invalid()),
                Form::Json | Form::Text => settings.push(set_note(name, value)),
            }
        }
        let given = |name: &str| attributes.iter().find(|(given, _)| *given == name).map_or("", |(_, value)| value);
        error::BAD_ATTRIBUTE_VALUE.unless(
            given("KmsMasterKeyId").is_empty() || !given("SqsManagedSseEnabled").eq_ignore_ascii_case("true"),
            || {
                "Give either KmsMasterKeyId or SqsManagedSseEnabled: a queue has one type of encryption at a time."
                    .into()
            },
        )?;
        let changed = self.settings.changed(&settings).map_err(|fault| error::BAD_VALUE.with(fault.detail))?;
        let changed = Self { settings: changed, ..self.clone() };
        error::BAD_ATTRIBUTE_VALUE.unless(
            changed.noted("FifoThroughputLimit") == "perQueue" || changed.noted("DeduplicationScope") == "messageGroup",
            || "FifoThroughputLimit can be perMessageGroupId only where DeduplicationScope is messageGroup.".into(),
        )?;
        Ok((settings, changed))
    }

    /// Whether this queue may be the dead-letter queue of the one with that ARN.
    pub fn allows_source(&self, arn: &str) -> bool {
        let policy: Value = serde_json::from_str(self.noted("RedriveAllowPolicy")).unwrap_or_default();
        match policy["redrivePermission"].as_str() {
            Some("denyAll") => false,
            Some("byQueue") => Params(&policy).texts("sourceQueueArns").is_ok_and(|arns| arns.contains(&arn)),
            _ => true,
        }
    }
}

fn object(text: &str) -> Option<Value> {
    serde_json::from_str(text).ok().filter(Value::is_object)
}

/// Refuses an attribute that would promise a protection which does not hold.
fn check_honoured(name: &str, value: &str, options: &Options) -> Result<()> {
    let asks_encryption = match name {
        "SqsManagedSseEnabled" => value.eq_ignore_ascii_case("true"),
        "KmsMasterKeyId" => !value.is_empty(),
        _ => false,
    };
    error::BAD_ATTRIBUTE_VALUE.unless(!asks_encryption || options.disks.disks_encrypted, || {
        format!("{name} asks for encryption at rest, and fabriq encrypts no disk. Encrypt the nodes' volumes, and start them with --disks-encrypted.")
    })?;
    let denies =
        name == "Policy" && value.len() <= POLICY_BYTES_MAX && object(value).is_some_and(|policy| has_denial(&policy));
    error::BAD_ATTRIBUTE_VALUE.unless(!denies, || {
        "fabriq evaluates no Policy, so a statement with the Effect Deny would deny nothing. Give the access keys fewer rights instead.".into()
    })
}

fn has_denial(value: &Value) -> bool {
    let is_denial = |name: &str, effect: &Value| {
        name.eq_ignore_ascii_case("Effect")
            && effect.as_str().is_some_and(|effect| effect.trim().eq_ignore_ascii_case("Deny"))
    };
    match value {
        Value::Array(items) => items.iter().any(has_denial),
        Value::Object(members) => members.iter().any(|(name, member)| is_denial(name, member) || has_denial(member)),
        _ => false,
    }
}

/// A policy of format 1 may have statements that deny nothing, and must not read as if they did.
fn without_denials(text: &str) -> String {
    let Some(mut policy) = object(text).filter(has_denial) else { return text.to_owned() };
    let mut statements = policy["Statement"].as_array().cloned().unwrap_or_default();
    statements.retain(|statement| !has_denial(statement));
    policy["Statement"] = statements.into();
    policy.to_string()
}

fn is_policy(name: &str, text: &str) -> bool {
    object(text).is_some_and(|policy| {
        let sources = Params(&policy).texts("sourceQueueArns").map(|arns| arns.len());
        let permission = policy["redrivePermission"].as_str();
        name == "Policy"
            || matches!((permission, sources), (Some("allowAll" | "denyAll"), Ok(0)) | (Some("byQueue"), Ok(1..=10)))
    })
}

fn read_redrive(text: &str, options: &Options) -> Result<Vec<Setting>> {
    if text.is_empty() {
        return Ok(redrive("", 0));
    }
    let invalid = |why: &str| {
        error::BAD_VALUE.with(format!("Value {} for parameter RedrivePolicy is invalid. Reason: {why}", shown(text)))
    };
    let policy = Some(text).filter(|text| text.len() <= POLICY_BYTES_MAX).and_then(object);
    let policy = policy.ok_or_else(|| invalid("Redrive policy is not a valid JSON map."))?;
    let receives = Params(&policy).number("maxReceiveCount", 1..=1000).map_err(|error| invalid(&error.message))?;
    let target = policy["deadLetterTargetArn"].as_str().and_then(|arn| options.name_in_arn(arn));
    Ok(redrive(
        target.ok_or_else(|| invalid("deadLetterTargetArn must be the ARN of a queue in this region and account."))?,
        receives.ok_or_else(|| invalid("Redrive policy does not contain mandatory attribute: maxReceiveCount."))?,
    ))
}
