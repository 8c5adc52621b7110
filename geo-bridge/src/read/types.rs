//! The one type of a CSV column's values.

use serde_json::{Number, Value};

use crate::error::excerpt;

/// How tools write that a number or a boolean is missing.
const MISSING: [&str; 8] = ["-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"];
/// A longer whole number is an id, which readers of JSON would round.
const WHOLE_DIGITS_MAX: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    /// With the decimal mark, and those that may part the thousands.
    Number(char, &'static [char]),
    Boolean,
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Codes such as `007`, `1e5` and `+4930` are no numbers.
fn number(field: &str, decimal_mark: char, thousands_mark: &[char]) -> Option<Number> {
    let unsigned = field.strip_prefix(['-', '−']);
    let (mantissa, exponent) = split(unsigned.unwrap_or(field), &['e', 'E']);
    let (whole, fraction) = split(mantissa, &[decimal_mark]);
    let whole = if whole.is_empty() && fraction.is_some() { "0" } else { whole };
    let (lead, thousands) = split(whole, thousands_mark);
    let is_grouped = |rest: &str| lead.len() <= 3 && rest.split(thousands_mark).all(|group| group.len() == 3);
    if !is_digits(lead) || lead.starts_with('0') && whole != "0" || !thousands.is_none_or(is_grouped) {
        return None;
    }
    let mut json = String::from(if unsigned.is_some() { "-" } else { "" });
    json.extend(whole.split(thousands_mark));
    let is_code = match exponent {
        Some(exponent) => !exponent.starts_with(['+', '-']),
        None => json.len() > WHOLE_DIGITS_MAX,
    };
    if is_code && fraction.is_none() {
        return None;
    }
    json.extend(fraction.into_iter().flat_map(|fraction| [".", fraction]));
    json.extend(exponent.into_iter().flat_map(|exponent| ["e", exponent]));
    json.parse().ok().filter(|number: &Number| exponent.is_none() || number.as_f64().is_some())
}

fn split<'a>(text: &'a str, marks: &[char]) -> (&'a str, Option<&'a str>) {
    text.split_once(marks).map_or((text, None), |(before, after)| (before, Some(after)))
}

impl Type {
    pub const POINT: Self = Self::Number('.', &[]);
    pub const COMMA: Self = Self::Number(',', &[]);
    pub const GROUPED_POINT: Self = Self::Number('.', &[',', '\u{a0}', '\u{202f}']);
    pub const GROUPED_COMMA: Self = Self::Number(',', &['.', '\u{a0}', '\u{202f}']);

    fn read(self, field: &str) -> Option<Value> {
        match self {
            Self::Number(decimal, thousands) => number(field, decimal, thousands).map(Value::Number),
            Self::Boolean => {
                ["false", "true"].iter().position(|word| field.eq_ignore_ascii_case(word)).map(|at| (at == 1).into())
            }
        }
    }
}

/// The types that fit all of a column's values so far, the likeliest first. With none, it is text.
#[derive(Clone)]
pub struct Column {
    types: Vec<Type>,
    likeliest: Option<Type>,
    values: u64,
    /// How many of those are of the likeliest type.
    fitting: u64,
    first_misfit: Option<(u64, String)>,
}

fn is_missing(field: &str) -> bool {
    MISSING.iter().any(|word| field.eq_ignore_ascii_case(word))
}

impl Column {
    pub fn new(types: &[Type]) -> Self {
        Self { types: types.to_vec(), likeliest: types.first().copied(), values: 0, fitting: 0, first_misfit: None }
    }

    pub fn observe(&mut self, line: u64, field: &str) {
        let Some(likeliest) = self.likeliest.filter(|_| !field.is_empty() && !is_missing(field)) else { return };
        let fits = likeliest.read(field).is_some();
        self.types.retain(|kind| if *kind == likeliest { fits } else { kind.read(field).is_some() });
        self.values += 1;
        self.fitting += u64::from(fits);
        if !fits {
            self.first_misfit.get_or_insert_with(|| (line, excerpt(field)));
        }
    }

    /// The first line and value that make a column text, if most of it is numbers.
    pub fn misfit(&self) -> Option<&(u64, String)> {
        self.first_misfit.as_ref().filter(|_| self.types.is_empty() && 2 * self.fitting > self.values)
    }

    pub fn is_typed(&self) -> bool {
        self.values > 0 && !self.types.is_empty()
    }

    /// `None` for a missing value.
    pub fn value(&self, field: &str) -> Option<Value> {
        if self.is_typed() { self.types[0].read(field) } else { (!field.is_empty()).then(|| field.into()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(types: &[Type], fields: &str) -> String {
        let mut column = Column::new(types);
        fields.split(' ').for_each(|field| column.observe(1, field));
        fields.split(' ').map(|field| column.value(field).unwrap_or_default()).collect::<Value>().to_string()
    }

    #[test]
    fn all_of_a_column_s_values_have_one_type() {
        let point = [Type::GROUPED_POINT, Type::Boolean];
        let comma = [Type::GROUPED_COMMA, Type::GROUPED_POINT];
        for (types, fields, expected) in [
            (point, "1 -.5 1,234.5 13.100000000000001 1e-05 NA", "[1,-0.5,1234.5,13.100000000000001,1e-05,null]"),
            (point, "true FALSE", "[true,false]"),
            (comma, "7,25 1.234 90", "[7.25,1234,90]"),
            (comma, "7.25 1.234", "[7.25,1.234]"),
            (point, "NA", r#"["NA"]"#),
        ] {
            assert_eq!(values(&types, fields), expected);
        }
        for code in
            ["007", "1e5", "+4930", "1,2", "1,2x4", "5.", "1.2.3", "12345678901234567", "1.5e999", "true", "M15"]
        {
            assert_eq!(values(&point, &format!("1 {code}")), format!(r#"["1","{code}"]"#));
        }
    }
}
