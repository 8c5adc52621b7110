//! How commands print: messages, tables, JSON and progress.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use fabriq_client::StoredMessage;

use serde_json::{Map, Value, json};

pub fn print(text: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

pub fn table(rows: &[Vec<String>]) -> io::Result<()> {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    rows.iter().try_for_each(|row| {
        let cells: Vec<String> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        print(cells.join("  ").trim_end())
    })
}

pub fn headings(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| name.to_string()).collect()
}

/// Text that is not UTF-8 is shown with replacement characters, and a body then also comes whole as `body_base64`.
pub fn message_json(message: &StoredMessage) -> Value {
    let headers: Map<_, _> =
        message.headers().map(|(name, value)| (name.to_owned(), String::from_utf8_lossy(value).into())).collect();
    let mut json = json!({
        "id": message.id().to_string(),
        "body": String::from_utf8_lossy(message.body()),
        "key": message.key(),
        "attempt": message.attempt(),
        "priority": message.priority(),
        "headers": headers,
        "stored_at": humantime::format_rfc3339_millis(message.stored_at()).to_string(),
    });
    if str::from_utf8(message.body()).is_err() {
        json["body_base64"] = BASE64_STANDARD.encode(message.body()).into();
    }
    if let Some(tenant) = message.tenant() {
        json["tenant"] = tenant.into();
    }
    if let Some(origin) = message.origin() {
        json["origin"] = json!({ "queue": origin.queue, "attempts": origin.attempts, "error": origin.error });
    }
    json
}
