//! Times as files spell them.

use jiff::{Timestamp, civil::DateTime, fmt::strtime, tz::Offset};

use crate::{Error, Result, error::excerpt};

const CLOCKS: [&str; 7] = ["T%H:%M:%S%.f", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", ", %H:%M:%S", ""];
const DATES: [&str; 11] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%a, %d %b %Y",
    "%a %b %d %Y",
];
/// Each pair reads one spelling in two ways.
const EITHER: [[&str; 2]; 2] = [["%d/%m/%Y", "%m/%d/%Y"], ["%d-%m-%Y", "%m-%d-%Y"]];
/// With dots the day comes first, unless the order is known.
const DOTTED: [&str; 2] = ["%d.%m.%Y", "%m.%d.%Y"];
/// The year 2200. A later time is a misreading, and would make a feature ignore every true report.
const MICROS_MAX: i64 = 7_258_118_400_000_000;

/// How to read a date such as 03/04/2026.
#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum DateOrder {
    /// The day first
    Dmy,
    /// The month first
    Mdy,
}

fn spelt(text: &str, date: &str) -> Option<Timestamp> {
    let parsed = CLOCKS.iter().find_map(|clock| strtime::parse(format!("{date}{clock}"), text).ok())?;
    Offset::UTC.to_timestamp(parsed.to_datetime().ok().filter(|time| time.year() >= 1000)?).ok()
}

/// Microseconds since 1970, and at least 1. A time without a zone is in UTC. A number counts seconds, or where it is too
/// large for that, milli-, micro- or nanoseconds.
pub fn parse(text: &str, order: Option<DateOrder>) -> Result<u64> {
    let fault = |cause: &str| Error::invalid(format!("the time {} {cause}", excerpt(text)));
    let compact = Some(text).filter(|text| text.len() == 14).and_then(|text| spelt(text, "%Y%m%d%H%M%S"));
    let micros = if let Some(time) = compact {
        time.as_microsecond()
    } else if let Ok(number) = text.parse::<f64>() {
        let unit =
            [(1e11, 1e6), (1e14, 1e3), (1e17, 1.0), (1e20, 1e-3)].into_iter().find(|(below, _)| number.abs() < *below);
        (number * unit.ok_or_else(|| fault("is out of range"))?.1).round() as i64
    } else {
        let bare = text.trim_end_matches(" UTC").trim_end_matches(" GMT");
        let iso = bare.parse().ok().or_else(|| Offset::UTC.to_timestamp(bare.parse::<DateTime>().ok()?).ok());
        let mail = || jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok();
        let dotted = &DOTTED[order.map_or(0, |order| order as usize)];
        let mut readings = Vec::from_iter(
            iso.or_else(mail).or_else(|| DATES.iter().chain([dotted]).find_map(|date| spelt(bare, date))),
        );
        if readings.is_empty() {
            let dates = EITHER.iter().flat_map(|pair| order.map_or(&pair[..], |order| &pair[order as usize..][..1]));
            readings.extend(dates.filter_map(|date| spelt(bare, date)));
            readings.dedup();
        }
        match readings[..] {
            [time] => time.as_microsecond(),
            [] => return Err(fault("is not a date and time such as 2026-03-25T14:05:00Z, nor a number")),
            _ => {
                return Err(fault(
                    "is ambiguous: the day or the month could come first; write it as YYYY-MM-DD, or import with --date-order",
                ));
            }
        }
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
            "20260325140500",
            "1774447500",
            "1774447500000",
            "1774447500000000000",
        ] {
            assert_eq!(parse(text, None), Ok(1_774_447_500_000_000), "{text}");
        }
        assert_eq!(parse("03.04.2026", Some(DateOrder::Mdy)), parse("2026-03-04", None));
        for (text, cause) in [
            ("03/04/2026 10:00", "ambiguous"),
            ("3/25/26", "not a date"),
            ("NaN", "range"),
            ("1969-01-01", "1970"),
            ("99999999999", "2199"),
        ] {
            assert!(parse(text, None).unwrap_err().message.contains(cause), "{text}");
        }
    }
}
