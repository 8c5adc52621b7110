//! The one type of a CSV column's values.

use serde_json::{Number, Value};

/// How tools write that a number or a boolean is missing.
const MISSING: [&str; 8] = ["-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"];
/// A longer whole number is an id, which readers of JSON would round.
const WHOLE_DIGITS_MAX: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    /// `1,234.5`
    DecimalPoint,
    /// `1.234,5`
    DecimalComma,
    Boolean,
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Codes such as `007`, `1e5` and `+4930` are no numbers.
fn number(field: &str, decimal_mark: char, thousands_mark: char) -> Option<Number> {
    let unsigned = field.strip_prefix(['-', '−']);
    let (mantissa, exponent) = split(unsigned.unwrap_or(field), &['e', 'E']);
    let (whole, fraction) = split(mantissa, &[decimal_mark]);
    let whole = if whole.is_empty() && fraction.is_some() { "0" } else { whole };
    let (lead, thousands) = split(whole, &[thousands_mark]);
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
    fn read(self, field: &str) -> Option<Value> {
        match self {
            Self::DecimalPoint => number(field, '.', ',').map(Value::Number),
            Self::DecimalComma => number(field, ',', '.').map(Value::Number),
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
    has_values: bool,
}

fn is_missing(field: &str) -> bool {
    MISSING.iter().any(|word| field.eq_ignore_ascii_case(word))
}

impl Column {
    pub fn new(types: &[Type]) -> Self {
        Self { types: types.to_vec(), has_values: false }
    }

    pub fn observe(&mut self, field: &str) {
        if !self.types.is_empty() && !field.is_empty() && !is_missing(field) {
            self.types.retain(|kind| kind.read(field).is_some());
            self.has_values = true;
        }
    }

    pub fn is_typed(&self) -> bool {
        self.has_values && !self.types.is_empty()
    }

    /// `None` for a missing value.
    pub fn value(&self, field: &str) -> Option<Value> {
        if self.is_typed() { self.types[0].read(field) } else { (!field.is_empty()).then(|| field.into()) }
    }
}
