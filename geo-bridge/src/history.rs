//! A feature's track, from a table that keeps its changes.

use std::{fmt, time::SystemTime};

use fabriq_client::{Cause, PastRow};
use jiff::Timestamp;

use crate::{
    Error, Result,
    error::excerpt,
    feature::{Feature, Quoted},
};

/// A step of a track. It displays as a GeoJSON Feature, which has no geometry if that is where it ended.
pub struct Step<'a>(pub &'a str, pub &'a PastRow);

impl fmt::Display for Step<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self(id, PastRow { at, cause, version, row, .. }) = self;
        match row.as_ref().and_then(Feature::of) {
            Some(feature) => out.write_str(feature.to_string().strip_suffix('}').ok_or(fmt::Error)?)?,
            None => {
                let ended = if *cause == Cause::Expired { "expired" } else { "deleted" };
                let id = Quoted(id);
                write!(
                    out,
                    r#"{{"type":"Feature","id":{id},"geometry":null,"properties":{{}},"version":{version},"ended":"{ended}""#
                )?;
            }
        }
        write!(out, r#","written_at":"{}"}}"#, Timestamp::try_from(*at).map_err(|_| fmt::Error)?)
    }
}

/// A time as an import takes it, or a span such as `2h` that means so long ago.
pub fn parse_time(text: &str) -> Result<SystemTime> {
    let span = text.trim().trim_start_matches('-').trim_end_matches("ago").trim();
    if let Some(ago) = fabriq_support::duration(span).ok().filter(|_| span.contains(char::is_alphabetic)) {
        return Ok(SystemTime::now().checked_sub(ago).unwrap_or(SystemTime::UNIX_EPOCH));
    }
    let time = crate::read::time::parse(text, None)
        .map_err(|error: Error| error.at(format_args!("{} is no span such as 2h", excerpt(text))))?;
    Ok(fabriq_protocol::time_of(time))
}
