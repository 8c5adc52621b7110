//! Features from rows with a longitude and a latitude. The other columns become properties.

use std::{cell::Cell, io::Read};

use csv::{ByteRecord, ReaderBuilder, Trim};
use serde_json::{Map, Number, Value};

use super::{Columns, Mark, Meter, Sink, fold, time, too_large, unreadable};
use crate::{Error, Result, earth::Point, error::excerpt, feature::Draft};

/// A title, notes and empty rows may stand above the header, up to this many rows.
const HEADER_WITHIN: usize = 100;
const LON: [&str; 5] = ["longitude", "lon", "lng", "long", "x"];
const LAT: [&str; 3] = ["latitude", "lat", "y"];

struct Layout {
    separator: u8,
    /// How many records come before the first row.
    skip: usize,
    names: Vec<String>,
    lon: usize,
    lat: usize,
    id: Option<usize>,
    time: Option<usize>,
}

fn reader<R: Read>(text: R, separator: u8) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).trim(Trim::All).from_reader(text)
}

/// The one column that the first of `tests` to fit any fits.
fn column(names: &[String], flag: &str, tests: &[&dyn Fn(&str) -> bool]) -> Result<Option<usize>> {
    let fitting = |test: &&dyn Fn(&str) -> bool| (0..names.len()).filter(|&at| test(&names[at])).collect::<Vec<_>>();
    match tests.iter().map(fitting).find(|found| !found.is_empty()).as_deref() {
        None => Ok(None),
        Some(&[only]) => Ok(Some(only)),
        Some(found) => {
            let (one, other) = (excerpt(&names[found[0]]), excerpt(&names[found[1]]));
            Err(Error::invalid(format!(
                "both {one} and {other} could be the column for --{flag}; name one with that flag"
            )))
        }
    }
}

fn named(names: &[String], flag: &str, wanted: &str) -> Result<Option<usize>> {
    column(names, flag, &[&|name| name == wanted, &|name| fold(name) == fold(wanted)])
}

/// A name such as `lon`, `Longitude (deg)`, `stop_lon` or `decimalLongitude`, and only then `x`.
fn coordinate(names: &[String], flag: &str, given: &Option<String>, usual: &[&str]) -> Result<Option<usize>> {
    let (letter, words) = usual.split_last().expect("there are usual names");
    let is_word = |word: &str| words.contains(&fold(word).as_str());
    let split = |name: &str| name.split(|letter: char| !letter.is_alphanumeric()).map(is_word).collect::<Vec<_>>();
    let tests: [&dyn Fn(&str) -> bool; 4] = [
        &is_word,
        &|name| split(name)[0] && split(name).len() <= 4 && !fold(name).starts_with("longname"),
        &|name| split(name).last() == Some(&true) || fold(name).ends_with(usual[0]),
        &|name| fold(name) == *letter,
    ];
    given.as_ref().map_or_else(|| column(names, flag, &tests), |wanted| named(names, flag, wanted))
}

impl Layout {
    /// `None` if these names are not a header.
    fn new(names: Vec<String>, separator: u8, skip: usize, columns: &Columns) -> Result<Option<Self>> {
        let (lon, lat) = (coordinate(&names, "lon", &columns.lon, &LON), coordinate(&names, "lat", &columns.lat, &LAT));
        if lon == Ok(None) || lat == Ok(None) || lon.is_ok() && lon == lat {
            return Ok(None);
        }
        let (Some(lon), Some(lat)) = (lon?, lat?) else { return Ok(None) };
        let required = |flag: &str, wanted: &Option<String>| {
            let missing = |wanted| {
                Error::invalid(format!("there is no column `{wanted}` for --{flag}; the header is {:?}", names))
            };
            wanted.as_ref().map(|wanted| named(&names, flag, wanted)?.ok_or_else(|| missing(wanted))).transpose()
        };
        let id = required("id", &columns.id)?.map_or_else(|| named(&names, "id", "id"), |id| Ok(Some(id)))?;
        Ok(Some(Self { separator, skip, lon, lat, id, time: required("time", &columns.time)?, names }))
    }

    /// The first row, with any of the usual separators, that names both coordinates and is not a title.
    fn find(head: &str, columns: &Columns) -> Result<Self> {
        let mut candidates = Vec::new();
        for separator in *b",;\t|" {
            let rows: Vec<_> =
                reader(head.as_bytes(), separator).into_records().flatten().take(HEADER_WITHIN).collect();
            for (at, row) in rows.iter().enumerate() {
                let Some(layout) =
                    Self::new(row.iter().map(str::to_owned).collect(), separator, at + 1, columns).transpose()
                else {
                    continue;
                };
                let next = rows[at + 1..].iter().find(|row| row.iter().any(|field| !field.is_empty()));
                let is_title = next.is_some_and(|next| {
                    Self::new(next.iter().map(str::to_owned).collect(), separator, 0, columns)
                        .is_ok_and(|layout| layout.is_some())
                });
                if !is_title {
                    candidates.push((row.position().map(csv::Position::byte), std::cmp::Reverse(row.len()), layout));
                    break;
                }
            }
        }
        let first = candidates.into_iter().min_by_key(|(place, width, _)| (*place, *width));
        first.map(|(.., layout)| layout).unwrap_or_else(|| {
            let Some(first) = head.lines().find(|line| !line.trim().is_empty()) else {
                return Err(Error::invalid("the file is empty"));
            };
            let name = |given: &Option<String>, what: &str| {
                given.as_ref().map_or_else(|| what.to_owned(), |name| format!("`{name}`"))
            };
            let (lon, lat) = (name(&columns.lon, "a longitude"), name(&columns.lat, "a latitude"));
            Err(Error::invalid(format!(
                "no header has columns for {lon} and {lat}; name them with --lon and --lat. The file starts with {}",
                excerpt(first)
            )))
        })
    }

    fn draft(&self, row: &ByteRecord, order: Option<time::DateOrder>) -> Result<Draft> {
        let fields: Result<Vec<&str>, _> = row.iter().map(str::from_utf8).collect();
        let fields = fields.map_err(|_| Error::invalid("it is not UTF-8; save the file as CSV UTF-8"))?;
        if fields.iter().skip(self.names.len()).any(|field| !field.is_empty()) {
            return Err(Error::invalid(format!(
                "it has {} fields, and the header has {}",
                fields.len(),
                self.names.len()
            )));
        }
        let required = |at: usize| {
            let field = fields.get(at).filter(|field| !field.is_empty());
            field.copied().ok_or_else(|| Error::invalid(format!("its `{}` is empty", self.names[at])))
        };
        let degrees = |at: usize| {
            let text = required(at)?;
            let number = text.trim_end_matches('°').replace(',', ".").replace('−', "-").parse();
            number.map_err(|_| {
                Error::invalid(format!("its `{}` is {}, not a number of degrees", self.names[at], excerpt(text)))
            })
        };
        let point = Point::new(degrees(self.lon)?, degrees(self.lat)?)?;
        let (mut properties, own) = (Map::new(), [Some(self.lon), Some(self.lat), self.id]);
        for (at, (name, field)) in self.names.iter().zip(&fields).enumerate() {
            if !field.is_empty() && !own.contains(&Some(at)) {
                let is_free = !name.is_empty() && !properties.contains_key(name);
                properties.insert(if is_free { name.clone() } else { format!("{name}_{}", at + 1) }, property(field));
            }
        }
        let time = self.time.map(|at| time::parse(required(at)?, order)).transpose()?;
        Draft::new(
            self.id.map(required).transpose()?.map(str::to_owned),
            point,
            Value::Object(properties).to_string(),
            time,
        )
    }
}

/// A number only where any reader of JSON gives back the same: `007`, `1e5` and very long ones stay text.
fn property(field: &str) -> Value {
    let is_plain = field.len() <= 16 && field.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte));
    is_plain.then(|| field.parse::<Number>().ok()).flatten().map_or_else(|| field.into(), Value::Number)
}

pub(super) fn read(head: &str, text: impl Read, columns: &Columns, sink: Sink<Draft>) -> Result<()> {
    let (layout, state) = (Layout::find(head, columns)?, Cell::new(Mark::default()));
    // With a last newline, every row ends in one.
    let mut rows = reader(Meter { text: text.chain(&b"\n"[..]), state: &state }, layout.separator);
    let (mut row, ends_in_return) = (ByteRecord::new(), head.contains('\r'));
    for number in 0.. {
        let before = rows.position().line();
        let fault = |error| if state.get().is_too_large() { too_large(before) } else { unreadable(error) };
        if !rows.read_byte_record(&mut row).map_err(fault)? {
            break;
        }
        state.set(Mark::default());
        if number >= layout.skip && row.iter().any(|field| !field.is_empty()) {
            // The reader skips empty lines in silence, and stops at a carriage return, so this counts back from the end.
            let inner = row.as_slice().iter().filter(|byte| **byte == b'\n').count() as u64;
            let line = (rows.position().line() + u64::from(ends_in_return)).saturating_sub(inner + 1);
            sink(line.max(number as u64 + 1), layout.draft(&row, columns.date_order))?;
        }
    }
    Ok(())
}
