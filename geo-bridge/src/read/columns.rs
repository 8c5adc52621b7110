//! The columns of a file, as the user names them.

use encoding_rs::Encoding;

use super::time::DateOrder;
use crate::{Error, Result, error::excerpt};

/// What the user has said of a file's columns, or in GeoJSON its properties.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Columns {
    /// The column or property that names each feature [default: `id`, else each row is a feature of its own]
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
    /// Keep a CSV column as text, though it looks like numbers or booleans. Repeat it for more
    #[arg(long, value_name = "COLUMN")]
    pub text: Vec<String>,
    /// The file's encoding, such as windows-1252 [default: UTF-8, or what a byte-order mark names]
    #[arg(long, value_name = "NAME", value_parser = fabriq_support::text::encoding)]
    pub encoding: Option<&'static Encoding>,
}

/// A name without its case, spaces and punctuation.
pub(super) fn fold(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The one column that the first of `tests` to fit any fits.
pub fn column(names: &[String], flag: &str, tests: &[&dyn Fn(&str) -> bool]) -> Result<Option<usize>> {
    let fitting = |test: &&dyn Fn(&str) -> bool| (0..names.len()).filter(|&at| test(&names[at])).collect::<Vec<_>>();
    match tests.iter().map(fitting).find(|found| !found.is_empty()).as_deref() {
        None => Ok(None),
        Some(&[only]) => Ok(Some(only)),
        Some(found) => {
            let one = excerpt(&names[found[0]]);
            let other = excerpt(&names[found[1]]);
            Err(Error::invalid(format!(
                "both {one} and {other} could be the column for --{flag}; name one with that flag"
            )))
        }
    }
}

pub fn named(names: &[String], flag: &str, wanted: &str) -> Result<Option<usize>> {
    column(names, flag, &[&|name| name == wanted, &|name| fold(name) == fold(wanted)])
}
