//! Finds a CSV file's separator and header, and the columns that are not properties.

use std::cmp::Reverse;

use super::{
    axis::{Axis, LAT, LON, split_degrees},
    columns::{Columns, fold, named},
    items::NOT_UTF8,
    rows::Rows,
};
use crate::{Error, Result, error::excerpt};

/// A title, notes and empty rows may stand above the header, up to this many rows.
const HEADER_WITHIN: usize = 100;

#[derive(Clone)]
pub struct Header {
    pub separator: u8,
    pub line: u64,
    pub names: Vec<String>,
    pub lon: Axis,
    pub lat: Axis,
    pub id: Option<usize>,
    /// The id is a property too.
    pub keeps_id: bool,
    pub time: Option<usize>,
    pub texts: Vec<usize>,
    /// A row below it has a point.
    pub is_proved: bool,
}

impl Header {
    /// `None` if these names are not a header.
    fn new(names: Vec<String>, separator: u8, line: u64, columns: &Columns) -> Result<Option<Self>> {
        let lon = LON.find(&names, columns.lon.as_deref());
        let lat = LAT.find(&names, columns.lat.as_deref());
        if lon == Ok(None) || lat == Ok(None) || lon.is_ok() && lon == lat {
            return Ok(None);
        }
        let (Some(lon), Some(lat)) = (lon?, lat?) else { return Ok(None) };
        if names.iter().any(|name| name.contains(char::REPLACEMENT_CHARACTER)) {
            return Err(Error::invalid(format!("the header {NOT_UTF8}")));
        }
        let required = |flag: &str, wanted: &String| {
            let missing =
                || Error::invalid(format!("there is no column `{wanted}` for --{flag}; the header is {names:?}"));
            named(&names, flag, wanted)?.ok_or_else(missing)
        };
        let id = columns.id.as_ref().map_or_else(|| named(&names, "id", "id"), |id| required("id", id).map(Some))?;
        // Only in a file of stops: in one of vehicles, `stop_id` says where each is.
        let is_stops = id.is_none() && fold(&names[lon]) == "stoplon";
        let stop_id = if is_stops { named(&names, "id", "stop_id")? } else { None };
        Ok(Some(Self {
            separator,
            line,
            lon: Axis::new(&LON, &names, lon, lat)?,
            lat: Axis::new(&LAT, &names, lat, lon)?,
            id: id.or(stop_id),
            keeps_id: stop_id.is_some(),
            time: columns.time.as_ref().map(|time| required("time", time)).transpose()?,
            texts: columns.text.iter().map(|text| required("text", text)).collect::<Result<_>>()?,
            is_proved: false,
            names,
        }))
    }

    pub fn has_point(&self, fields: &[&str]) -> bool {
        [&self.lon, &self.lat].into_iter().all(|axis| split_degrees(axis.text(fields)).is_some())
    }

    /// Of the rows that name both coordinates, as a title may too, the last one above a row that has them. With it comes
    /// its rank among those that other separators give.
    fn with_separator(head: &str, separator: u8, columns: &Columns) -> Option<(impl Ord + use<>, Result<Self>)> {
        let mut rows = Rows::new(head.as_bytes(), separator);
        let mut candidates = Vec::<(_, Result<Self>)>::new();
        let mut is_proved = false;
        for _ in 0..HEADER_WITHIN {
            let Ok(Some(row)) = rows.read() else { break };
            let fields = row.fields().unwrap_or_default();
            let proved = candidates.iter().rposition(|(_, header)| match header {
                Ok(header) => header.has_point(&fields),
                Err(_) => fields.iter().filter_map(|field| split_degrees(field)).count() >= 2,
            });
            if let Some(proved) = proved {
                candidates.truncate(proved + 1);
                is_proved = true;
                break;
            }
            let names = fields.iter().map(|field| field.trim().to_owned()).collect();
            let header = Self::new(names, separator, row.line, columns).transpose();
            candidates.extend(header.map(|header| ((row.line, Reverse(fields.len())), header)));
        }
        candidates.pop().map(|(rank, header)| ((!is_proved, rank), header.map(|header| Self { is_proved, ..header })))
    }

    /// `None` if no row names both coordinates.
    pub fn find(head: &str, columns: &Columns) -> Option<Result<Self>> {
        let candidates = b",;\t|".iter().filter_map(|&separator| Self::with_separator(head, separator, columns));
        candidates.min_by(|one, other| one.0.cmp(&other.0)).map(|(_, header)| header)
    }
}

/// Why a text that starts like this has no header.
pub fn missing(head: &str, columns: &Columns) -> Error {
    let Some(first) = head.lines().find(|line| !line.trim().is_empty()) else {
        return Error::invalid("the file is empty");
    };
    let name =
        |given: &Option<String>, what: &str| given.as_ref().map_or_else(|| what.to_owned(), |name| format!("`{name}`"));
    let lon = name(&columns.lon, "a longitude");
    let lat = name(&columns.lat, "a latitude");
    Error::invalid(format!(
        "no header has columns for {lon} and {lat}; name them with --lon and --lat. The file starts with {}",
        excerpt(first)
    ))
}
