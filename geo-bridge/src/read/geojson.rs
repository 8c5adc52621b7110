//! Streams the features of a GeoJSON document, or of a file with one on each line.

use std::{
    cell::Cell,
    fmt,
    io::{self, BufRead, Read},
};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::{
    columns::fold,
    items::{ITEM_BYTES_MAX, NOT_UTF8, Sink, too_large, unreadable},
    time,
};
use crate::{
    Error, Result,
    earth::{Point, check_crs},
    error::excerpt,
    feature::NewFeature,
};

/// Starts each line of a GeoJSON text sequence.
const RECORD_SEPARATOR: char = '\x1e';

fn trimmed(text: &str) -> &str {
    text.trim_matches(|letter: char| letter.is_whitespace() || letter == RECORD_SEPARATOR)
}

pub(super) fn is_json(head: &str) -> bool {
    let after_bracket = trimmed(head).strip_prefix('[').map(str::trim_start);
    trimmed(head).starts_with('{') || after_bracket.is_some_and(|rest| rest.starts_with(['{', '[', ']']))
}

/// Whether a text has an object that is whole, at its start or on its first or second line.
pub(super) fn has_whole_object(head: &str) -> bool {
    let first = serde_json::Deserializer::from_str(trimmed(head)).into_iter::<de::IgnoredAny>().next();
    first.is_some_and(|first| first.is_ok()) || is_by_lines(head)
}

/// Refuses a text in which a document names another coordinate system, though it be after its features. The reading
/// proper reports the other faults.
pub(super) fn survey(head: &str, text: impl BufRead) -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Document {
        #[serde(default)]
        crs: Value,
    }
    let check = |Document { crs }| check_crs(&crs);
    if is_by_lines(head) {
        return for_each_line(text, |_, line| match line.starts_with(b"{") {
            true => serde_json::from_slice(line).map_or(Ok(()), check),
            false => Ok(()),
        });
    }
    // In a list, each feature answers for itself.
    if trimmed(head).starts_with('[') {
        return Ok(());
    }
    serde_json::Deserializer::from_reader(text).into_iter().map_while(Result::ok).try_for_each(check)
}

/// Text or a number, as text.
pub fn scalar(value: &Value, what: &str) -> Result<Option<String>> {
    match value {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text.clone())),
        Value::Number(number) => Ok(Some(number.to_string())),
        other => Err(Error::invalid(format!("{what} must be text or a number, not {}", excerpt(other)))),
    }
}

/// The property of this name, in any letter case.
pub(super) fn property<'a>(feature: &'a Value, name: &str) -> Option<&'a Value> {
    let properties = feature["properties"].as_object()?;
    properties.get(name).or_else(|| Some(properties.iter().find(|(found, _)| fold(found) == fold(name))?.1))
}

/// The geometry of a Feature. A bare geometry stands for itself.
pub fn geometry(feature: &Value) -> Result<&Value> {
    let geometry = match feature["type"].as_str() {
        Some("Feature") if feature["geometry"].is_null() => return Err(Error::invalid("the feature has no geometry")),
        Some("Feature") => &feature["geometry"],
        Some("FeatureCollection") => {
            return Err(Error::invalid("a FeatureCollection needs a list of `features`, and cannot be a feature"));
        }
        _ => feature,
    };
    if !geometry["type"].is_string() {
        return Err(Error::invalid(format!("{} is not GeoJSON: it has no `type`", excerpt(geometry))));
    }
    check_crs(&feature["crs"]).and(check_crs(&geometry["crs"])).map(|()| geometry)
}

/// Counts lines, and refuses an item that goes on and on.
struct Meter<'a, R> {
    text: R,
    state: &'a Cell<Mark>,
}

#[derive(Clone, Copy, Default)]
struct Mark {
    newlines: u64,
    /// The line of the item's first byte, or zero before that.
    start: u64,
    bytes: usize,
}

impl Mark {
    fn is_too_large(self) -> bool {
        self.bytes > ITEM_BYTES_MAX
    }
}

impl<R: Read> Read for Meter<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.text.read(buffer)?;
        let mut mark = self.state.get();
        for &byte in &buffer[..read] {
            mark.newlines += u64::from(byte == b'\n');
            if mark.start == 0 && byte == b'{' {
                mark.start = mark.newlines + 1;
            }
        }
        mark.bytes += read;
        self.state.set(mark);
        if mark.is_too_large() { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(read) }
    }
}

/// Visits a document's outer levels, and hands on each feature as it ends.
struct Walker<'a, 'b> {
    state: &'a Cell<Mark>,
    sink: Sink<'b, Value>,
    /// Why the walk was stopped, where the JSON is not at fault.
    stopped: Option<Error>,
}

impl Walker<'_, '_> {
    fn begin_item(&self) {
        self.state.set(Mark { start: 0, bytes: 0, ..self.state.get() });
    }

    fn pass<E: de::Error>(&mut self, result: Result<()>) -> Result<(), E> {
        result.map_err(|error| E::custom(self.stopped.insert(error)))
    }

    fn emit<E: de::Error>(&mut self, line: u64, feature: Value) -> Result<(), E> {
        let taken = (self.sink)(line.max(1), Ok(feature));
        self.pass(taken)
    }
}

/// The whole document, or with `is_list`, the list of a collection's features.
struct Level<'a, 'b, 'c> {
    walker: &'a mut Walker<'b, 'c>,
    is_list: bool,
}

impl<'de> DeserializeSeed<'de> for Level<'_, '_, '_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        if self.is_list { json.deserialize_seq(self) } else { json.deserialize_any(self) }
    }
}

impl<'de> Visitor<'de> for Level<'_, '_, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if self.is_list { "a list of features" } else { "a GeoJSON object" })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut features: A) -> Result<(), A::Error> {
        self.walker.begin_item();
        while let Some(feature) = features.next_element()? {
            let Mark { start, newlines, .. } = self.walker.state.get();
            self.walker.emit(if start > 0 { start } else { newlines + 1 }, feature)?;
            self.walker.begin_item();
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let line = self.walker.state.get().start;
        let mut object = Map::new();
        let mut is_collection = false;
        while let Some(name) = members.next_key::<String>()? {
            if name == "features" && object.get("type").is_none_or(|kind| kind == "FeatureCollection") {
                is_collection = true;
                members.next_value_seed(Level { walker: self.walker, is_list: true })?;
                continue;
            }
            let value = members.next_value()?;
            if name == "crs" {
                self.walker.pass(check_crs(&value))?;
            }
            object.insert(name, value);
        }
        if is_collection { Ok(()) } else { self.walker.emit(line, Value::Object(object)) }
    }
}

/// Reads one document, which starts after `newlines` lines. The outer error is the sink's, the inner the document's.
fn document(text: impl Read, newlines: u64, sink: Sink<Value>) -> Result<Result<()>> {
    let state = Cell::new(Mark { newlines, ..Mark::default() });
    let mut walker = Walker { state: &state, sink, stopped: None };
    let mut json = serde_json::Deserializer::from_reader(Meter { text, state: &state });
    // More may follow, where a file's first line is too long to tell that it has a feature on each.
    let walked = loop {
        match (Level { walker: &mut walker, is_list: false }).deserialize(&mut json).map(|()| json.end()) {
            Ok(Err(error)) if error.is_syntax() => walker.begin_item(),
            walked => break walked.flatten(),
        }
    };
    match (walked, walker.stopped) {
        (_, Some(error)) => Err(error),
        (Err(_), _) if state.get().is_too_large() => Err(too_large(state.get().start.max(1))),
        (Err(error), _) if error.is_io() => Err(unreadable(error)),
        (walked, _) => Ok(walked.map_err(|error| {
            let cause = error.to_string().replace("recursion limit exceeded", "it is nested more than 128 deep");
            let cause = cause.replace("invalid unicode code point", &format!("it {NOT_UTF8},"));
            let cause = if newlines > 0 { cause.replace(" line 1 ", " ") } else { cause };
            Error::invalid(format!("it is not valid GeoJSON: {cause}"))
        })),
    }
}

/// A file whose first or second line is a whole object by itself has a feature on each line.
fn is_by_lines(head: &str) -> bool {
    let lines: Vec<&str> = head.lines().map(trimmed).filter(|line| !line.is_empty()).take(2).collect();
    let is_object = |line: &&str| line.starts_with('{') && serde_json::from_str::<de::IgnoredAny>(line).is_ok();
    let is_list_item = lines.first().is_some_and(|first| first.ends_with(['[', ':', '{']));
    head.starts_with(RECORD_SEPARATOR) || lines.iter().any(is_object) && !is_list_item
}

pub(super) fn read(head: &str, text: impl BufRead, sink: Sink<Value>) -> Result<()> {
    if !is_by_lines(head) {
        return document(text, 0, sink)?;
    }
    for_each_line(text, |number, json| document(json, number - 1, sink)?.or_else(|error| sink(number, Err(error))))
}

/// Visits the lines that are not empty, with their numbers.
fn for_each_line(mut text: impl BufRead, mut visit: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        match (&mut text).take(ITEM_BYTES_MAX as u64 + 1).read_until(b'\n', &mut line).map_err(unreadable)? {
            0 => break,
            length if length > ITEM_BYTES_MAX => return Err(too_large(number)),
            _ => {}
        }
        let json = line.strip_prefix(&[RECORD_SEPARATOR as u8]).unwrap_or(&line).trim_ascii();
        if !json.is_empty() {
            visit(number, json)?;
        }
    }
    Ok(())
}

/// A Feature with a point. An `id` that is given stands in for its own.
pub fn new_feature(feature: &Value, id: Option<String>, order: Option<time::DateOrder>) -> Result<NewFeature> {
    let geometry = geometry(feature)?;
    let point = match geometry["type"].as_str().unwrap_or_default() {
        "Point" => Point::from_json(&geometry["coordinates"])?,
        other => {
            let other = excerpt(other);
            return Err(Error::invalid(format!("the geometry type {other} is not supported: a feature is a Point")));
        }
    };
    let properties = match &feature["properties"] {
        Value::Null => "{}".to_owned(),
        object @ Value::Object(_) => object.to_string(),
        other => return Err(Error::invalid(format!("the properties must be an object, not {}", excerpt(other)))),
    };
    let id = id.map_or_else(|| scalar(&feature["id"], "the id"), |id| Ok(Some(id)))?;
    let time = scalar(&feature["time"], "the time")?.map(|text| time::parse(&text, order)).transpose()?;
    NewFeature::new(id, point, properties, time)
}
