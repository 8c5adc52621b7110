//! Times as files spell them.

use jiff::{
    Timestamp,
    civil::DateTime,
    fmt::{rfc2822::DateTimeParser, strtime},
    tz::Offset,
};

use crate::{Error, Result, error::excerpt};

/// Commas are taken out first.
const CLOCKS: [&str; 6] = ["T%H:%M:%S%.f", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", ""];
const DATES: [&str; 10] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d %Y",
    "%B %d %Y",
    "%a %d %b %Y",
    "%a %b %d %Y",
];
/// Each pair reads one spelling in two ways.
const EITHER: [[&str; 2]; 2] = [["%d/%m/%Y", "%m/%d/%Y"], ["%d-%m-%Y", "%m-%d-%Y"]];
/// With dots the day comes first, unless the order is known.
const DOTTED: [&str; 2] = ["%d.%m.%Y", "%m.%d.%Y"];
/// With a year of two digits any part could be the year, so these need a known order.
const SHORT: [[&str; 2]; 3] = [["%d/%m/%y", "%m/%d/%y"], ["%d-%m-%y", "%m-%d-%y"], ["%d.%m.%y", "%m.%d.%y"]];
/// The year 2200. A later time is a misreading.
const MICROS_MAX: i64 = 7_258_118_400_000_000;
/// How spreadsheets count the days of the years 2000 to 2099.
const SPREADSHEET_DAYS: std::ops::Range<f64> = 36_526.0..73_051.0;

/// How to read a date such as 03/04/2026.
#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum DateOrder {
    /// The day first
    Dmy,
    /// The month first
    Mdy,
}

/// Takes an offset such as `+01`, `-0530` or `GMT+01:00` off the end of a time of day.
fn split_offset(text: &str) -> (&str, Offset) {
    let signed = || {
        let (time, offset) = text.split_at(text.rfind(['+', '-'])?);
        let offset = ["%z", "%:z", "%:::z"].iter().find_map(|form| strtime::parse(form, offset).ok())?.offset()?;
        time.contains(':').then_some((time, offset))
    };
    let (time, offset) = signed().unwrap_or((text, Offset::UTC));
    (time.trim_end_matches("UTC").trim_end_matches("GMT").trim_end_matches('Z').trim_end(), offset)
}

fn spelt(text: &str, date: &str, offset: Offset) -> Option<Timestamp> {
    let parsed = CLOCKS.iter().find_map(|clock| strtime::parse(format!("{date}{clock}"), text).ok())?;
    offset.to_timestamp(parsed.to_datetime().ok().filter(|time| time.year() >= 1000)?).ok()
}

/// A time that is not a number. The error is the end of a sentence about it.
fn written(text: &str, order: Option<DateOrder>) -> Result<Timestamp, &'static str> {
    if let Some(time) = text.parse().ok().or_else(|| DateTimeParser::new().parse_timestamp(text).ok()) {
        return Ok(time);
    }
    let (text, offset) = split_offset(text);
    if let Ok(time) = text.parse::<DateTime>() {
        return offset.to_timestamp(time).map_err(|_| "is out of range");
    }
    let words = text.split(|letter: char| letter.is_whitespace() || letter == ',').filter(|word| !word.is_empty());
    let text = &words.collect::<Vec<_>>().join(" ");
    let dotted = &DOTTED[order.map_or(0, |order| order as usize)];
    if let Some(time) = DATES.iter().chain([dotted]).find_map(|date| spelt(text, date, offset)) {
        return Ok(time);
    }
    let readings = |pairs: &[[&str; 2]]| {
        let dates = pairs.iter().flat_map(|pair| order.map_or(&pair[..], |order| &pair[order as usize..][..1]));
        let mut times: Vec<Timestamp> = dates.filter_map(|date| spelt(text, date, offset)).collect();
        times.dedup();
        times
    };
    match readings(&EITHER)[..] {
        [time] => Ok(time),
        [] => match readings(&SHORT)[..] {
            [] => Err("is not a date and time such as 2026-03-25T14:05:00Z, nor a number"),
            [time] if order.is_some() => Ok(time),
            _ => Err("is ambiguous: its year has two digits; write it as YYYY-MM-DD, or import with --date-order"),
        },
        _ => Err(
            "is ambiguous: the day or the month could come first; write it as YYYY-MM-DD, or import with --date-order",
        ),
    }
}

/// Digits alone, in this form, that spell a time of the years 1970 to 2099.
fn compact(text: &str, form: &str) -> Option<Timestamp> {
    let time =
        strtime::parse(form, text).ok()?.to_datetime().ok().filter(|time| (1970..2100).contains(&time.year()))?;
    Offset::UTC.to_timestamp(time).ok()
}

/// A time that is a number, in microseconds. The error is the end of a sentence about it.
fn counted(text: &str, number: f64) -> Result<i64, &'static str> {
    let form = [(8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")].into_iter().find(|form| form.0 == text.len());
    if let Some(time) = form.and_then(|(_, form)| compact(text, form)) {
        return Ok(time.as_microsecond());
    }
    if text.len() == 8 && ["%d%m%Y", "%m%d%Y"].iter().any(|form| compact(text, form).is_some()) {
        return Err("is ambiguous: it may be a date with the year last; write it as YYYY-MM-DD");
    }
    if SPREADSHEET_DAYS.contains(&number) {
        return Err("is ambiguous: it may be a spreadsheet's count of days; format the column as dates, as YYYY-MM-DD");
    }
    let unit =
        [(1e11, 1e6), (1e14, 1e3), (1e17, 1.0), (1e20, 1e-3)].into_iter().find(|(below, _)| number.abs() < *below);
    Ok((number * unit.ok_or("is out of range")?.1).round() as i64)
}

/// Microseconds since 1970, and at least 1. A time without a zone is in UTC. A number counts seconds, or where it is too
/// large for that, milli-, micro- or nanoseconds.
pub fn parse(text: &str, order: Option<DateOrder>) -> Result<u64> {
    let fault = |cause: &str| Error::invalid(format!("the time {} {cause}", excerpt(text)));
    let micros = match text.replacen(',', ".", 1).parse() {
        Ok(number) => counted(text, number).map_err(fault)?,
        Err(_) => written(text, order).map_err(fault)?.as_microsecond(),
    };
    if micros >= MICROS_MAX {
        return Err(fault("is after the year 2199"));
    }
    u64::try_from(micros).map(|micros| micros.max(1)).map_err(|_| fault("is before 1970"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_time_give_one_time() {
        for text in [
            "2026-03-25T14:05:00Z",
            "2026-03-25 15:05:00+01:00",
            "2026-03-25 14:05",
            "2026-03-25 14:05:00 UTC",
            "2026/3/25 14:05:00.000",
            "25.03.2026 14:05",
            "25/03/2026 14:05:00",
            "3/25/2026 2:05 PM",
            "25 Mar 2026 14:05",
            "March 25, 2026 2:05:00 PM",
            "Wed, 25 Mar 2026 14:05:00 GMT",
            "2026/03/25 14:05:00+00",
            "2026-03-25T14:05 UTC",
            "2026-03-25 14:05:00,000 GMT",
            "2026-03-25 15:05:00 +0100",
            "2026-03-25 14:05:00.000 Z",
            "25-03-2026 08:35 -05:30",
            "3/25/2026, 2:05:00\u{202f}PM",
            "25/03/2026, 14:05",
            "Wed Mar 25 2026 07:05:00 GMT-0700",
            "20260325140500",
            "202603251405",
            "1774447500",
            "1774447500000",
            "1774447500000000000",
        ] {
            assert_eq!(parse(text, None), Ok(1_774_447_500_000_000), "{text}");
        }
        assert_eq!(parse("03.04.2026", Some(DateOrder::Mdy)), parse("2026-03-04", None));
        assert_eq!(parse("3/25/26 14:05", Some(DateOrder::Mdy)), Ok(1_774_447_500_000_000));
        assert_eq!(parse("20260304", None), parse("2026-03-04", None));
        for (text, cause) in [
            ("46085.5", "spreadsheet"),
            ("46085,5", "spreadsheet"),
            ("25032026", "year last"),
            ("03/04/2026 10:00", "ambiguous"),
            ("3/25/26", "two digits"),
            ("2026/03/25 14:05 CET", "not a date"),
            ("2026/03/25 14:05 +1", "not a date"),
            ("NaN", "range"),
            ("1969-01-01", "1970"),
            ("99999999999", "2199"),
        ] {
            assert!(parse(text, None).unwrap_err().message.contains(cause), "{text}");
        }
    }
}
