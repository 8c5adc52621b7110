//! CSV with a column of geometries in Well-Known Text. The other columns become properties.

use geo::Geometry;
use serde_json::Value;
use wkt::TryFromWkt;

use super::{feature, text};
use crate::{
    Error, Result,
    earth::check_crs,
    read::{
        items::Sink,
        rows::Rows,
        types::{Column, Type},
    },
};

/// The first geometry is looked for in this many rows.
const FIRST_WITHIN: usize = 100;

/// A row with its line.
type Row = (u64, Vec<String>);

/// PostGIS puts the coordinate system first, as `SRID=4326;`.
fn split_system(field: &str) -> (Option<&str>, &str) {
    let split = field.split_once(';').and_then(|(head, rest)| Some((head.split_once('=')?.1, rest)));
    split.map_or((None, field), |(system, rest)| (Some(system), rest))
}

fn parse(text: &str) -> Result<Geometry> {
    // The parser goes down into each collection.
    Error::check_size("the geometry", text.to_uppercase().matches("GEOMETRYCOLLECTION").count(), 100, "collections")?;
    // It also passes over whatever follows the geometry.
    let mut depth = 0;
    let end = text.find(|letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        letter == ')' && depth == 0
    });
    if end.is_some_and(|end| end + 1 < text.len()) {
        return Err(Error::invalid("its geometry is not valid WKT: more follows its last bracket"));
    }
    Geometry::try_from_wkt_str(text).map_err(|error| Error::invalid(format!("its geometry is not valid WKT: {error}")))
}

fn rows(text: &str, separator: u8, count: usize) -> Result<Vec<Row>> {
    let mut rows = Rows::new(text.as_bytes(), separator);
    let mut all = Vec::new();
    while all.len() < count
        && let Some(row) = rows.read()?
    {
        if !row.is_empty() {
            all.push((row.line, row.fields().unwrap_or_default().into_iter().map(str::to_owned).collect()));
        }
    }
    Ok(all)
}

/// The row and column of the first line or polygon.
fn locate(text: &str, separator: u8) -> Option<(usize, usize)> {
    let rows = rows(text, separator, FIRST_WITHIN).ok()?;
    let is_area = |field: &String| parse(split_system(field).1).is_ok_and(|found| !matches!(found, Geometry::Point(_)));
    rows.iter().enumerate().find_map(|(row, (_, fields))| Some((row, fields.iter().position(is_area)?)))
}

/// Returns whether the file is of this kind.
pub fn read(file: &[u8], sink: Sink<Value>) -> Result<bool> {
    let text = text(file, None)?;
    let candidates = b",\t|;".iter().filter_map(|&separator| Some((separator, locate(&text, separator)?)));
    let Some((separator, (first, geometry_at))) = candidates.min_by_key(|(_, (first, _))| *first) else {
        return Ok(false);
    };
    let rows = rows(&text, separator, usize::MAX)?;
    // A title has fewer fields than the header, and a bad row comes after it.
    let filled = |row: &usize| rows[*row].1.iter().filter(|field| !field.is_empty()).count();
    let header =
        (0..first).rev().max_by_key(filled).ok_or_else(|| Error::invalid("it has no header to name its columns"))?;
    let names = &rows[header].1;
    let rows = &rows[header + 1..];
    let types =
        if separator == b',' { &[Type::POINT, Type::Boolean][..] } else { &[Type::POINT, Type::COMMA, Type::Boolean] };
    let mut columns = vec![Column::new(types); names.len()];
    for (line, fields) in rows {
        columns.iter_mut().zip(fields).for_each(|(column, field)| column.observe(*line, field));
    }
    for (line, fields) in rows {
        let (system, shape) = split_system(fields.get(geometry_at).map_or("", String::as_str));
        let others = names.iter().zip(&columns).zip(fields).enumerate().filter(|(at, _)| *at != geometry_at);
        let properties = others.filter_map(|(_, ((name, column), field))| Some((name.clone(), column.value(field)?)));
        let shape = check_crs(&system.into()).and_then(|()| parse(shape));
        sink(*line, shape.map(|shape| feature(Some(&shape), properties.collect())))?;
    }
    Ok(true)
}
