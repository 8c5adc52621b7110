//! Features from rows with a longitude and a latitude. The other columns become properties.

use std::{cell::Cell, cmp::Reverse, io::Read};

use csv::{ByteRecord, ReaderBuilder};
use serde_json::{Map, Number, Value};

use super::{Columns, Mark, Meter, Sink, fold, time, too_large, unreadable};
use crate::{Error, Result, earth::Point, error::excerpt, feature::Draft};

/// A title, notes and empty rows may stand above the header, up to this many rows.
const HEADER_WITHIN: usize = 100;
const LON: [&str; 5] = ["longitude", "lon", "lng", "long", "x"];
const LAT: [&str; 3] = ["latitude", "lat", "y"];
/// What may follow one of those in the same name, as in `Latitude (decimal degrees)`.
const UNITS: [&str; 12] = ["", "deg", "degree", "degrees", "dd", "dec", "decimal", "wgs", "wgs84", "84", "n", "e"];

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
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text)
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

/// A name such as `lon`, `Longitude (deg)`, `stop_lon` or `decimalLongitude`, then `x`, and only then one such as
/// `lon_start`, which might be anything.
fn coordinate(names: &[String], flag: &str, given: &Option<String>, usual: &[&str]) -> Result<Option<usize>> {
    let (letter, words) = usual.split_last().expect("there are usual names");
    let is_word = |word: &str| words.contains(&fold(word).as_str());
    let split = |name: &str| name.split(|letter: char| !letter.is_alphanumeric()).map(fold).collect::<Vec<_>>();
    let tests: [&dyn Fn(&str) -> bool; 5] = [
        &is_word,
        &|name| is_word(&split(name)[0]) && split(name)[1..].iter().all(|unit| UNITS.contains(&unit.as_str())),
        &|name| split(name).last().is_some_and(|last| is_word(last)) || fold(name).ends_with(usual[0]),
        &|name| fold(name) == *letter,
        &|name| is_word(&split(name)[0]) && split(name).len() <= 4 && !fold(name).starts_with("longname"),
    ];
    given.as_ref().map_or_else(|| column(names, flag, &tests), |wanted| named(names, flag, wanted))
}

fn degrees(text: &str) -> Option<f64> {
    text.trim_end_matches('°').replace(',', ".").replace('−', "-").parse().ok()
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

    fn has_point(&self, fields: Vec<&str>) -> bool {
        [self.lon, self.lat].into_iter().all(|at| fields.get(at).and_then(|field| degrees(field)).is_some())
    }

    /// Of the rows that name both coordinates, as a title may too, the last one above a row that has them. With it comes
    /// its rank among those that other separators give.
    fn with_separator(head: &str, separator: u8, columns: &Columns) -> Option<(impl Ord + use<>, Result<Self>)> {
        let (mut candidates, mut proved) = (Vec::<(_, Result<Self>)>::new(), None);
        for (at, row) in reader(head.as_bytes(), separator).into_records().flatten().take(HEADER_WITHIN).enumerate() {
            let fields = || row.iter().map(str::trim);
            proved = candidates.iter().rposition(|(_, layout)| match layout {
                Ok(layout) => layout.has_point(fields().collect()),
                Err(_) => fields().filter_map(degrees).count() >= 2,
            });
            if let Some(proved) = proved {
                candidates.truncate(proved + 1);
                break;
            }
            let layout = Self::new(fields().map(str::to_owned).collect(), separator, at + 1, columns).transpose();
            let rank = (row.position().map(csv::Position::byte), Reverse(row.len()));
            candidates.extend(layout.map(|layout| (rank, layout)));
        }
        candidates.pop().map(|(rank, layout)| ((proved.is_none(), rank), layout))
    }

    fn find(head: &str, columns: &Columns) -> Result<Self> {
        let candidates = b",;\t|".iter().filter_map(|&separator| Self::with_separator(head, separator, columns));
        candidates.min_by(|one, other| one.0.cmp(&other.0)).map(|(_, layout)| layout).unwrap_or_else(|| {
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
        let inner_lines = fields.iter().flat_map(|field| field.split(['\r', '\n']).skip(1));
        let is_row = |line: &&str| self.has_point(line.split(char::from(self.separator)).map(str::trim).collect());
        if let swallowed @ 1.. = inner_lines.filter(is_row).count() {
            return Err(Error::invalid(format!(
                "a quote in it is not closed on its line, and takes in {swallowed} of the rows after it; close it"
            )));
        }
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
        let number = |at: usize| {
            let text = required(at)?;
            degrees(text).ok_or_else(|| {
                Error::invalid(format!("its `{}` is {}, not a number of degrees", self.names[at], excerpt(text)))
            })
        };
        let point = Point::new(number(self.lon)?, number(self.lat)?)?;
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
    let (mut row, ends_in_return) = (ByteRecord::new(), head.matches(['\r', '\n']).next() == Some("\r"));
    // With a last newline, every row ends in one.
    let text = text.chain(if ends_in_return { &b"\r\n"[..] } else { b"\n" });
    let mut rows = reader(Meter { text, state: &state }, layout.separator);
    for number in 0.. {
        let before = rows.position().line();
        let fault = |error| if state.get().is_too_large() { too_large(before) } else { unreadable(error) };
        if !rows.read_byte_record(&mut row).map_err(fault)? {
            break;
        }
        state.set(Mark::default());
        let inner = row.as_slice().iter().filter(|byte| **byte == b'\n').count() as u64;
        row.trim();
        if number >= layout.skip && row.iter().any(|field| !field.is_empty()) {
            // The reader skips empty lines in silence, and stops at a carriage return, so this counts back from the end.
            let line = (rows.position().line() + u64::from(ends_in_return)).saturating_sub(inner + 1);
            sink(line.max(number as u64 + 1), layout.draft(&row, columns.date_order))?;
        }
    }
    Ok(())
}
