//! Reads features from files as people save them: CSV, GeoJSON, GeoJSON lines, and the formats of GIS programs.

mod axis;
mod columns;
mod csv;
pub mod geojson;
mod gis;
mod header;
mod items;
mod rows;
pub mod shapes;
pub mod time;
mod types;

use std::{
    collections::HashMap,
    io::{self, BufRead, Read, Seek},
};

use encoding_rs::Encoding;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

pub use self::{
    columns::Columns,
    items::{Remark, Sink},
};
use self::{
    csv::Csv,
    header::Header,
    items::{Found, unreadable},
    time::DateOrder,
};
use crate::{Error, Result, feature::NewFeature};

/// The format and the header are looked for in this much of a file.
pub const HEAD_BYTES: usize = 256 << 10;

/// How files of other formats start.
const OTHER_FORMATS: [(&str, &str); 6] = [
    ("\0\0'\n", "one part of a shapefile, whose parts are read from a zip archive"),
    ("\u{fffd}\u{fffd}\x11\u{871}", "an old Office document, such as an .xls spreadsheet"),
    ("<?xml", "XML, but neither GPX nor KML"),
    ("\x1f\u{fffd}", "compressed with gzip"),
    ("PAR1", "Parquet"),
    ("SQLite format", "an SQLite database, such as a GeoPackage"),
];

fn decoded<'a>(input: impl Read + 'a, encoding: Option<&'static Encoding>) -> Result<impl BufRead + 'a> {
    fabriq_support::text::decode(input, encoding).map_err(unreadable)
}

/// The start of a text.
fn head(input: impl Read, encoding: Option<&'static Encoding>) -> Result<String> {
    let mut head = Vec::new();
    let read = decoded(input, encoding)?.take(HEAD_BYTES as u64).read_to_end(&mut head);
    // A stream's start may end within a letter. The reading proper meets a true fault again.
    if head.is_empty() {
        read.map_err(unreadable)?;
    }
    let head = String::from_utf8_lossy(&head).into_owned();
    match OTHER_FORMATS.iter().find(|(start, _)| head.trim_start().starts_with(start)) {
        Some((_, format)) => Err(Error::invalid(format!("the file is {format}; convert it to CSV or GeoJSON"))),
        None => Ok(head),
    }
}

/// Whether a stream that starts with these bytes can be read without waiting for more.
pub fn can_begin(start: &[u8], columns: &Columns) -> bool {
    if gis::Format::of(start).is_some() {
        return false;
    }
    let Ok(head) = head(start, columns.encoding) else { return true };
    if geojson::is_json(&head) {
        return geojson::has_whole_object(&head);
    }
    let lines = &head[..head.rfind(['\r', '\n']).unwrap_or(0)];
    let is_decided = |header: Result<Header>| header.ok().is_none_or(|header| header.is_proved);
    start.len() >= HEAD_BYTES || Header::find(lines, columns).is_some_and(is_decided)
}

/// Reads points from `start`, which is surveyed first, and then from the `rest`, if more is to come. An error is a
/// fault of the whole file, or the sink's own.
pub fn features(
    mut start: impl Read + Seek,
    rest: Option<&mut dyn Read>,
    columns: &Columns,
    sink: Sink<NewFeature>,
    remark: Remark,
) -> Result<()> {
    let mut unnamed = Unnamed::default();
    let mut take = |line, found: Result<Found>| sink(line, found.map(|found| unnamed.tell_apart(found, remark)));
    let mut first = Vec::new();
    (&mut start).take(HEAD_BYTES as u64).read_to_end(&mut first).map_err(unreadable)?;
    if let Some(format) = gis::Format::of(&first) {
        let features = format.read(first.as_slice().chain(start), gis::Wanted::Points, columns.encoding)?;
        return (1..).zip(features).try_for_each(|(number, feature)| take(number, point(&feature, columns)));
    }
    let head = head(first.as_slice().chain(&mut start), columns.encoding)?;
    start.rewind().map_err(unreadable)?;
    let format = Format::survey(&head, decoded(&mut start, columns.encoding)?, rest.is_none(), columns, remark)?;
    start.rewind().map_err(unreadable)?;

    let date_order = columns.date_order.or_else(|| format.date_order(&head, columns));
    let rest = rest.map_or_else(|| Box::new(io::empty()) as Box<dyn Read>, |rest| Box::new(rest));
    let text = decoded(start.chain(rest), columns.encoding)?;
    format.read(&head, text, &Columns { date_order, ..columns.clone() }, &mut take, remark)
}

/// How often each feature without an id has come. Repeats get a number, so loading a file again adds nothing.
#[derive(Default)]
struct Unnamed(HashMap<u64, u32>);

impl Unnamed {
    fn tell_apart(&mut self, Found { mut new_feature, has_id }: Found, remark: Remark) -> NewFeature {
        if has_id {
            return new_feature;
        }
        if self.0.is_empty() {
            remark(
                "each row with no id is a feature of its own, and one that changes is added beside the old; \
                 name the id's column with --id"
                    .to_owned(),
            );
        }
        if let count @ 2.. =
            *self.0.entry(xxh3_64(new_feature.id.as_bytes())).and_modify(|count| *count += 1).or_insert(1)
        {
            new_feature.id = format!("{}-{count}", new_feature.id);
        }
        new_feature
    }
}

#[derive(Clone)]
enum Format {
    GeoJson,
    Csv(Box<Csv>),
}

impl Format {
    fn survey(head: &str, text: impl BufRead, is_whole: bool, columns: &Columns, remark: Remark) -> Result<Self> {
        if geojson::is_json(head) {
            return geojson::survey(head, text).map(|()| Self::GeoJson);
        }
        let header = Header::find(head, columns).unwrap_or_else(|| Err(header::missing(head, columns)))?;
        let mut csv = Csv::new(header, head);
        csv.survey(text, is_whole, remark);
        Ok(Self::Csv(csv.into()))
    }

    /// The order that makes sense of every date near the start of a file, if just one does.
    fn date_order(&self, head: &str, columns: &Columns) -> Option<DateOrder> {
        let good_rows = |date_order| {
            let mut good = Vec::new();
            let columns = Columns { date_order, ..columns.clone() };
            let mut note = |_, found: Result<Found>| {
                good.push(found.is_ok());
                Ok(())
            };
            // The head may end in the middle of a row.
            let _ = self.clone().read(head, head.as_bytes(), &columns, &mut note, &drop);
            good
        };
        let plain = columns.time.as_ref().map(|_| good_rows(None))?;
        let fits = |order: &DateOrder| {
            plain.iter().zip(good_rows(Some(*order))).all(|(was_good, is_good)| is_good || !was_good)
        };
        let mut fitting = [DateOrder::Dmy, DateOrder::Mdy].into_iter().filter(fits);
        fitting.next().xor(fitting.next())
    }

    fn read(self, head: &str, text: impl BufRead, columns: &Columns, sink: Sink<Found>, remark: Remark) -> Result<()> {
        match self {
            Self::Csv(csv) => csv.read(text, columns.date_order, sink, remark),
            Self::GeoJson => geojson::read(head, text, &mut |line, feature| {
                sink(line, feature.and_then(|json| point(&json, columns)))
            }),
        }
    }
}

/// The property that the user has named.
fn required(feature: &Value, name: &str) -> Result<String> {
    let own = Some(&feature[name]).filter(|_| name == "id" || name == "time");
    let value = geojson::property(feature, name).or(own).unwrap_or(&Value::Null);
    geojson::scalar(value, name)?.ok_or_else(|| Error::invalid(format!("it has no property `{name}`")))
}

fn point(feature: &Value, columns: &Columns) -> Result<Found> {
    let named = |name: &Option<String>| name.as_ref().map(|name| required(feature, name)).transpose();
    let inner = geojson::property(feature, "id").filter(|_| feature["id"].is_null());
    let id = named(&columns.id)?.or_else(|| geojson::scalar(inner?, "the id").ok()?);
    let has_id = id.is_some() || !feature["id"].is_null();
    let new_feature = geojson::new_feature(feature, id, columns.date_order)?;
    let time = named(&columns.time)?.map(|text| time::parse(&text, columns.date_order)).transpose()?;
    Ok(Found { new_feature: NewFeature { time: time.or(new_feature.time), ..new_feature }, has_id })
}
