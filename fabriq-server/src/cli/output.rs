//! How commands print: lines and tables.

use std::io::{self, Write};

use serde_json::Value;

/// A longer cell does not widen its column.
const WIDTH_MAX: usize = 200;

pub fn json(value: impl serde::Serialize) -> io::Result<()> {
    print(serde_json::to_string(&value)?)
}

pub fn print(text: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

/// Spells out the characters that a terminal would act on.
fn shown(text: &str) -> String {
    text.chars().map(|one| if one.is_control() { one.escape_debug().to_string() } else { one.to_string() }).collect()
}

/// An object's members on a line each, and those of the objects in it after their names.
pub fn fields(object: &Value) -> io::Result<()> {
    fn rows(prefix: &str, value: &Value) -> Vec<Vec<String>> {
        match value {
            Value::Null => Vec::new(),
            Value::Object(members) => {
                members.iter().flat_map(|(name, value)| rows(&format!("{prefix} {name}"), value)).collect()
            }
            _ => vec![vec![
                prefix.trim_start().to_owned(),
                value.as_str().map_or_else(|| value.to_string(), str::to_owned),
            ]],
        }
    }
    table(&rows("", object))
}

pub fn table(rows: &[Vec<String>]) -> io::Result<()> {
    let rows: Vec<Vec<String>> = rows.iter().map(|row| row.iter().map(|cell| shown(cell)).collect()).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(WIDTH_MAX);
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    rows.iter().try_for_each(|row| {
        let cells: Vec<String> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        print(cells.join("  ").trim_end())
    })
}

pub fn headings(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| name.to_string()).collect()
}
