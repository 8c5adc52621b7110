//! Reads features from files as people save them: CSV, GeoJSON and GeoJSON lines.

mod csv;
pub mod geojson;
pub mod time;

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::Value;

use self::time::DateOrder;
use crate::{Code, Error, Result, earth::Area, feature::Draft};

/// The format and the header are looked for in this much of a file.
const HEAD_BYTES: u64 = 256 << 10;
/// Of a row, a line or a feature.
const ITEM_BYTES_MAX: usize = 16 << 20;

/// The columns, or in GeoJSON the properties, that the user has named.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Columns {
    /// The column or property that names each feature [default: `id`, else a hash of the feature]
    #[arg(long, value_name = "COLUMN")]
    pub id: Option<String>,
    /// The column of longitudes [default: one with a usual name]
    #[arg(long, value_name = "COLUMN")]
    pub lon: Option<String>,
    /// The column of latitudes [default: one with a usual name]
    #[arg(long, value_name = "COLUMN")]
    pub lat: Option<String>,
    /// Apply the rows in the order of this column, and ignore one that is older than the stored feature
    #[arg(long, value_name = "COLUMN")]
    pub time: Option<String>,
    /// How to read a date such as 03/04/2026 [default: as the first rows show]
    #[arg(long, value_name = "ORDER", ignore_case = true)]
    pub date_order: Option<DateOrder>,
}

/// Takes each item with the line that it starts on. An error ends the reading.
pub type Sink<'a, T> = &'a mut dyn FnMut(u64, Result<T>) -> Result<()>;

/// A name without its case, spaces and punctuation.
fn fold(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the file cannot be read: {error}"))
}

fn too_large(line: u64) -> Error {
    Error::new(
        Code::TooLarge,
        format!("line {line}: a row or feature is too large: the limit is {ITEM_BYTES_MAX} bytes"),
    )
}

/// The start of a text, and all of it.
fn open(input: impl Read) -> Result<(String, impl BufRead)> {
    let mut text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let mut head = Vec::new();
    (&mut text).take(HEAD_BYTES).read_to_end(&mut head).map_err(unreadable)?;
    Ok((String::from_utf8_lossy(&head).into_owned(), BufReader::with_capacity(64 << 10, Cursor::new(head).chain(text))))
}

/// Reads points. An error is a fault of the whole file, or the sink's own.
pub fn features(input: impl Read, columns: &Columns, sink: Sink<Draft>) -> Result<()> {
    let (head, text) = open(input)?;
    let date_order = columns.date_order.or_else(|| date_order(&head, columns));
    points(&head, text, &Columns { date_order, ..columns.clone() }, sink)
}

/// The order that makes sense of every date near the start of a file, if just one does.
fn date_order(head: &str, columns: &Columns) -> Option<DateOrder> {
    let good_rows = |date_order| {
        let mut good = Vec::new();
        // The head may end in the middle of a row.
        let _ = points(head, head.as_bytes(), &Columns { date_order, ..columns.clone() }, &mut |_, draft| {
            good.push(draft.is_ok());
            Ok(())
        });
        good
    };
    let plain = columns.time.as_ref().map(|_| good_rows(None))?;
    let fits =
        |order: &DateOrder| plain.iter().zip(good_rows(Some(*order))).all(|(was_good, is_good)| is_good || !was_good);
    let mut fitting = [DateOrder::Dmy, DateOrder::Mdy].into_iter().filter(fits);
    fitting.next().xor(fitting.next())
}

fn points(head: &str, text: impl BufRead, columns: &Columns, sink: Sink<Draft>) -> Result<()> {
    if !geojson::is_json(head) {
        return csv::read(head, text, columns, sink);
    }
    let draft = |feature: Value| {
        let named = |name: &Option<String>| {
            let property = |name: &String| {
                let own = Some(&feature[name]).filter(|_| name == "id" || name == "time");
                let value = geojson::property(&feature, name).or(own).unwrap_or(&Value::Null);
                geojson::scalar(value, name)?.ok_or_else(|| Error::invalid(format!("it has no property `{name}`")))
            };
            name.as_ref().map(property).transpose()
        };
        let inner = geojson::property(&feature, "id").filter(|_| feature["id"].is_null());
        let id = named(&columns.id)?.or_else(|| geojson::scalar(inner?, "the id").ok()?);
        let draft = Draft::from_json(&feature, id, columns.date_order)?;
        Ok(Draft {
            time: named(&columns.time)?.map(|text| time::parse(&text, columns.date_order)).transpose()?.or(draft.time),
            ..draft
        })
    };
    geojson::read(head, text, &mut |line, feature| sink(line, feature.and_then(draft)))
}

/// One feature of a file of polygons.
pub struct Shape {
    pub name: Option<String>,
    pub geometry: Value,
    pub area: Area,
}

/// Reads a whole file of polygons, or says where its first fault is.
pub fn shapes(input: impl Read) -> Result<Vec<Shape>> {
    let ((head, text), mut shapes) = (open(input)?, Vec::new());
    let shape = |feature: Value| {
        let names = geojson::property(&feature, "name")
            .into_iter()
            .chain([&feature["id"]])
            .chain(geojson::property(&feature, "id"));
        let name = names.filter_map(|name| geojson::scalar(name, "").ok()?).find(|name| !name.is_empty());
        let geometry = geojson::geometry(&feature)?.clone();
        Ok(Shape { name, area: Area::polygons(&geometry)?, geometry })
    };
    geojson::read(&head, text, &mut |line, feature| {
        shapes.push(feature.and_then(shape).map_err(|error| error.at(format_args!("line {line}")))?);
        Ok(())
    })?;
    if shapes.is_empty() { Err(Error::invalid("it holds no polygon")) } else { Ok(shapes) }
}

/// Counts lines, and refuses an item that goes on and on.
struct Meter<'a, R> {
    text: R,
    state: &'a std::cell::Cell<Mark>,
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
        let (read, mut mark) = (self.text.read(buffer)?, self.state.get());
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
