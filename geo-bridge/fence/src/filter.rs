//! Conditions on a feature's properties, such as `{"route": "14", "speed": {"gt": 5}}`. All must hold.

use std::cmp::Ordering;

use serde_json::{Map, Value};

use crate::{Error, Result, error::excerpt};

const TERMS_MAX: usize = 1000;

#[derive(Debug, Clone)]
enum Test {
    /// Which of less, equal and greater pass.
    Order([bool; 3], Value),
    Among(Vec<Value>),
    Not(Value),
    Exists(bool),
}

#[derive(Debug, Clone, Default)]
pub struct Filter(Vec<(String, Test)>);

/// A number compares with text that spells a number, since files do not say which of the two `14` is.
fn compare(one: &Value, other: &Value) -> Option<Ordering> {
    fn digits(value: &Value) -> Option<&str> {
        value.as_str().or_else(|| Some(value.as_number()?.as_str()))
    }
    if let (Value::String(one), Value::String(other)) = (one, other) {
        return Some(one.cmp(other));
    }
    let Some((one, other)) = digits(one).zip(digits(other)) else { return (one == other).then_some(Ordering::Equal) };
    match (one.parse::<i128>(), other.parse::<i128>()) {
        (Ok(one), Ok(other)) => Some(one.cmp(&other)),
        _ => one.parse::<f64>().ok()?.partial_cmp(&other.parse().ok()?),
    }
}

impl Test {
    fn new(operator: &str, operand: Value) -> Result<Self> {
        Ok(match (operator, operand) {
            ("eq", value) => Self::Among(vec![value]),
            ("ne", value) => Self::Not(value),
            ("lt", value) => Self::Order([true, false, false], value),
            ("le", value) => Self::Order([true, true, false], value),
            ("gt", value) => Self::Order([false, false, true], value),
            ("ge", value) => Self::Order([false, true, true], value),
            ("in", Value::Array(values)) => Self::Among(values),
            ("exists", Value::Bool(exists)) => Self::Exists(exists),
            _ => {
                let known = "eq, ne, lt, le, gt, ge, in (with a list) and exists (with true or false)";
                return Err(Error::invalid(format!(
                    "the filter cannot use {} in this way; it has {known}",
                    excerpt(operator)
                )));
            }
        })
    }

    /// An absent property is null.
    fn passes(&self, found: &Value) -> bool {
        let equals = |wanted| compare(found, wanted) == Some(Ordering::Equal);
        match self {
            Self::Order(passing, bound) => {
                compare(found, bound).is_some_and(|order| passing[(order as i8 + 1) as usize])
            }
            Self::Among(values) => values.iter().any(equals),
            Self::Not(value) => !equals(value),
            Self::Exists(exists) => found.is_null() != *exists,
        }
    }
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
    pub fn new(filter: Option<Value>) -> Result<Self> {
        let object = match filter {
            None | Some(Value::Null) => Map::new(),
            Some(Value::Object(object)) => object,
            Some(_) => {
                return Err(Error::invalid(r#"a filter is an object, such as {"route": "14", "speed": {"gt": 5}}"#));
            }
        };
        let mut tests = Vec::new();
        for (name, condition) in object {
            let Value::Object(operators) = condition else {
                tests.push((name, Test::new("eq", condition)?));
                continue;
            };
            for (operator, operand) in operators {
                tests.push((name.clone(), Test::new(&operator, operand)?));
            }
        }
        let terms = tests.iter().map(|(_, test)| if let Test::Among(values) = test { values.len().max(1) } else { 1 });
        Error::check_size("the filter", terms.sum(), TERMS_MAX, "terms")?;
        Ok(Self(tests))
    }

    pub fn passes(&self, properties: &str) -> bool {
        self.0.is_empty()
            || serde_json::from_str(properties)
                .is_ok_and(|object: Value| self.0.iter().all(|(name, test)| test.passes(&object[name])))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_operator_passes_what_it_should() {
        let properties = r#"{"route":14,"name":"b","speed":2.5,"id":9007199254740993,"on":true}"#;
        let passes = |filter: Value| Filter::new(Some(filter)).unwrap().passes(properties);
        for filter in [
            json!({"route": "14", "name": "b", "on": true, "gone": null}),
            json!({"speed": {"gt": 2, "le": 2.5}, "name": {"ge": "b", "lt": "c"}}),
            json!({"route": {"in": [1, 14.0], "exists": true}, "gone": {"exists": false, "ne": 1}}),
        ] {
            assert!(passes(filter.clone()), "{filter}");
        }
        for filter in [
            json!({"route": 14, "name": "B"}),
            json!({"speed": {"gt": 2.5}}),
            json!({"name": {"lt": 5}}),
            json!({"gone": {"lt": 5}}),
            json!({"id": 9007199254740992u64}),
            json!({"route": {"ne": "14"}}),
        ] {
            assert!(!passes(filter.clone()), "{filter}");
        }
        assert!(Filter::new(Some(json!({"a": {"like": 1}}))).unwrap_err().message.contains("like"));
    }
}
