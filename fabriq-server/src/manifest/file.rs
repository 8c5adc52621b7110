//! A manifest as TOML. Its tables have the members of the HTTP APIs' objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fabriq_client::{QueueInfo, TopicInfo};
use fabriq_protocol::{
    Micros, limits, micros,
    reply::Listed,
    schedule::Schedule,
    settings::{Setting, Settings, Subscription},
    topic::{FOREVER, Intent, PutTopic},
};
use fabriq_support::{
    api::{check_used, take},
    error::{Error, Result, excerpt},
};
use serde_json::{Map, Value, json};

use super::{BYTES_MAX, Manifest, Topic};
use crate::{settings, sqs, values, values::Span, views};

type Object = Map<String, Value>;

/// These members of a watch are JSON text, since TOML cannot hold every JSON value.
const JSON_MEMBERS: [&str; 4] = ["polygons", "corridor", "filter", "properties"];

fn members_of(view: Value, left_out: &[&str]) -> Object {
    let Value::Object(mut members) = view else { unreachable!("each view is an object") };
    members.retain(|name, value| !left_out.contains(&name.as_str()) && !value.is_null() && *value != json!({}));
    members
}

pub(super) fn queue_members(settings: &Settings) -> Object {
    let info = QueueInfo::from(Listed { settings: settings.to_list(), ..Listed::default() });
    let mut view = json!(views::settings(&info));
    view["paused"] = settings.paused.then_some(true).into();
    view["dead_letter_on_pop"] = settings.dead_letter_on_pop.then_some(true).into();
    view["notes"] = json!(settings.notes);
    members_of(view, &["name"])
}

pub(super) fn subscription_members(subscription: &Subscription) -> Object {
    let topic = TopicInfo::from(Listed { subscriptions: vec![subscription.clone()], ..Listed::default() });
    members_of(json!(views::topics::topic(&topic).subscriptions[0]), &[])
}

pub(super) fn retention_members(retained: Option<&PutTopic>) -> Object {
    let Some(PutTopic { retention, max_bytes, partitions, .. }) = retained else { return Object::new() };
    let time = |micros| views::topics::retention((micros != FOREVER).then(|| std::time::Duration::from_micros(micros)));
    let max_bytes = max_bytes.filter(|bytes| *bytes > 0);
    members_of(json!({ "retention": retention.map(time), "max_bytes": max_bytes, "partitions": partitions }), &[])
}

pub(super) fn schedule_members(schedule: &Schedule) -> Object {
    members_of(json!(views::schedule(&(schedule.clone(), None).into())), &["name"])
}

fn watch_members(watch: &Object) -> Object {
    let mut members = members_of(watch.clone().into(), &[]);
    for (_, value) in members.iter_mut().filter(|(name, _)| JSON_MEMBERS.contains(&name.as_str())) {
        *value = value.to_string().into();
    }
    members
}

fn to_toml(value: Value) -> toml::Value {
    match value {
        Value::Bool(truth) => truth.into(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().into(),
        // No count comes near what a TOML integer holds, so a limit beyond that loses nothing by being cut.
        Value::Number(number) => number.as_i64().unwrap_or(i64::MAX).into(),
        Value::Array(items) => toml::Value::Array(items.into_iter().map(to_toml).collect()),
        Value::Object(members) => {
            toml::Value::Table(members.into_iter().map(|(name, value)| (name, to_toml(value))).collect())
        }
        other => values::text(other).into(),
    }
}

pub(super) fn history_members(history: Micros) -> Object {
    Object::from_iter([("history".to_owned(), json!(Span(Duration::from_micros(history))))])
}

pub(super) fn write(manifest: &Manifest) -> Result<String> {
    let mut file = json!({});
    for (name, settings) in &manifest.queues {
        file["queues"][name] = queue_members(settings).into();
    }
    for (name, Topic { subscriptions, retained }) in &manifest.topics {
        file["topics"][name] = retention_members(retained.as_ref()).into();
        file["topics"][name]["subscriptions"] = subscriptions.iter().map(subscription_members).collect();
    }
    for (name, schedule) in &manifest.schedules {
        file["schedules"][name] = schedule_members(schedule).into();
    }
    for (table, history) in &manifest.histories {
        file["tables"][table] = history_members(*history).into();
    }
    for ((table, name), watch) in &manifest.watches {
        file["watches"][table][name] = watch_members(watch).into();
    }
    toml::to_string(&to_toml(file)).map_err(Error::invalid)
}

/// Settings may be spelt as their flags are, and in any letter case.
fn spelt_alike(object: Object) -> Result<Object> {
    let mut members = Object::new();
    for (name, value) in object {
        if members.insert(name.to_lowercase().replace('-', "_"), value).is_some() {
            return Err(Error::invalid(format!("{} is there twice", excerpt(name))));
        }
    }
    Ok(members)
}

fn check_all_used(object: &Object) -> Result<()> {
    let has_table = object.values().any(Value::is_object);
    let hint = "; put a name that has dots in quotes, as in [queues.\"shop.orders\"]";
    check_used(object).map_err(|error| if has_table { Error::invalid(error.message + hint) } else { error })
}

fn read_queue(mut members: Object) -> Result<Settings> {
    let mut named = settings::take_queue(&mut members)?;
    let on_pop = take::<bool>(&mut members, "dead_letter_on_pop")?;
    named.extend(on_pop.map(|on_pop| Setting::number(Setting::DEAD_LETTER_ON_POP, on_pop.into())));
    let notes: BTreeMap<String, String> = take(&mut members, "notes")?.unwrap_or_default();
    let notes = notes.iter().filter(|(name, _)| !sqs::is_bookkeeping(name));
    named.extend(notes.map(|(name, value)| Setting::note(Setting::NOTE, name, value)));
    check_all_used(&members)?;
    Settings::of_new_queue().changed(&named).map_err(Error::invalid)
}

fn check_table(name: &str) -> Result<()> {
    limits::check_name(name).map_err(Error::invalid)?;
    Error::check_size("its name", name.len(), fabriq_fence::TABLE_NAME_BYTES_MAX, "bytes")
}

fn read_history(mut members: Object) -> Result<Micros> {
    let history = take::<Span>(&mut members, "history")?;
    check_all_used(&members)?;
    history.map(|history| micros(history.0)).ok_or_else(|| Error::invalid("it needs a `history`"))
}

fn read_topic(name: &str, mut members: Object) -> Result<Topic> {
    let retained = settings::take_topic(&mut members, name, Intent::Ensure)?;
    let mut subscriptions = BTreeMap::new();
    for subscription in take::<Vec<Value>>(&mut members, "subscriptions")?.unwrap_or_default() {
        let mut members = match subscription {
            Value::Object(members) => spelt_alike(members)?,
            name => Object::from_iter([("queue".to_owned(), name)]),
        };
        let queue: String =
            take(&mut members, "queue")?.ok_or_else(|| Error::invalid("a subscription needs a `queue`"))?;
        let mut filter =
            values::parse_headers(take(&mut members, "filter")?.unwrap_or_default()).map_err(Error::invalid)?;
        filter.sort();
        check_used(&members)?;
        if subscriptions.insert(queue.clone(), Subscription { queue: queue.clone(), filter }).is_some() {
            return Err(Error::invalid(format!("{} subscribes twice", excerpt(queue))));
        }
    }
    check_all_used(&members).map(|()| Topic { subscriptions: subscriptions.into_values().collect(), retained })
}

fn read_schedule(name: &str, members: Object) -> Result<Schedule> {
    let schedule = settings::schedule(name, members)?.into();
    let now = fabriq_protocol::micros_of(std::time::SystemTime::now());
    fabriq_core::schedule::check(&schedule, now).map_err(Error::invalid).map(|()| schedule)
}

fn read_watch(members: Object) -> Result<Object> {
    let mut members = spelt_alike(members)?;
    for (name, value) in members.iter_mut().filter(|(name, _)| JSON_MEMBERS.contains(&name.as_str())) {
        if let Some(text) = value.as_str() {
            *value =
                serde_json::from_str(text).map_err(|error| Error::invalid(format!("`{name}` is not JSON: {error}")))?;
        }
    }
    Ok(members)
}

/// The tables within one, by name. An error says which it is about.
fn read_all<T>(place: &str, tables: Object, read: impl Fn(&str, Object) -> Result<T>) -> Result<BTreeMap<String, T>> {
    let read_one = |(name, value): (String, Value)| {
        let result = if let Value::Object(members) = value {
            read(&name, members)
        } else {
            Err(Error::invalid("it must be a table"))
        };
        result.map_err(|error| error.at(format!("{place} {}", excerpt(&name)))).map(|one| (name, one))
    };
    tables.into_iter().map(read_one).collect()
}

/// Also returns the queues whose `paused` is named.
pub(super) fn read(text: &str) -> Result<(Manifest, BTreeSet<String>)> {
    Error::check_size("the manifest", text.len(), BYTES_MAX, "bytes")?;
    let mut file = spelt_alike(toml::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        let line = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default().matches('\n').count() + 1;
        Error::invalid(format!("the manifest is not TOML, at line {line}: {}", error.message()))
    })?)?;
    let mut section = |name: &str| take::<Object>(&mut file, name).map(Option::unwrap_or_default);
    let named =
        |name: &str, members| limits::check_name(name).map_err(Error::invalid).and_then(|()| spelt_alike(members));
    let queues = read_all("queue", section("queues")?, |name, members| {
        let members = named(name, members)?;
        Ok((members.contains_key("paused"), read_queue(members)?))
    })?;
    let topics = read_all("topic", section("topics")?, |name, members| read_topic(name, named(name, members)?))?;
    let schedules =
        read_all("schedule", section("schedules")?, |name, members| read_schedule(name, named(name, members)?))?;
    let histories = read_all("table", section("tables")?, |table, members| {
        check_table(table).and_then(|()| read_history(spelt_alike(members)?))
    })?;
    let tables = read_all("table", section("watches")?, |table, watches| {
        check_table(table)?;
        read_all("watch", watches, |_, members| read_watch(members))
    })?;
    check_used(&file)
        .map_err(|error| Error::invalid(error.message + "; there are queues, topics, schedules, tables and watches"))?;
    let of_table = |(table, watches): (String, BTreeMap<_, _>)| {
        watches.into_iter().map(move |(name, watch)| ((table.clone(), name), watch))
    };
    let names_paused =
        queues.iter().filter(|(_, (names_paused, _))| *names_paused).map(|(name, _)| name.clone()).collect();
    let queues = queues.into_iter().map(|(name, (_, settings))| (name, settings)).collect();
    Ok((
        Manifest { queues, topics, schedules, histories, watches: tables.into_iter().flat_map(of_table).collect() },
        names_paused,
    ))
}
