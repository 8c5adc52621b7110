//! A column of longitudes or latitudes: which one it is, and what its header and its neighbours say of its numbers.

use super::columns::{column, fold, named};
use crate::{Error, Result, error::excerpt};

/// What may follow a coordinate's name and changes nothing, as in `Latitude (decimal degrees)`.
const PLAIN_UNITS: [&str; 8] = ["deg", "degree", "degrees", "dd", "dec", "decimal", "wgs", "wgs84"];
/// With how many of each make a degree.
const UNITS: [(&str, f64); 7] = [
    ("rad", std::f64::consts::PI / 180.0),
    ("radian", std::f64::consts::PI / 180.0),
    ("radians", std::f64::consts::PI / 180.0),
    ("e6", 1e6),
    ("microdegrees", 1e6),
    ("e7", 1e7),
    ("semicircles", (1u64 << 31) as f64 / 180.0),
];
const OTHER_UNITS: [&str; 16] = [
    "dms", "ddm", "ddmm", "dddmm", "ddmmss", "minutes", "seconds", "arcsec", "gon", "m", "km", "metres", "meters",
    "ft", "feet", "utm",
];
/// How the name of a column of hemispheres ends, as in `GPSLongitudeRef`.
const SIDE_ENDINGS: [&str; 5] = ["ref", "dir", "direction", "hem", "hemisphere"];

pub struct Coordinate {
    flag: &'static str,
    /// The full name comes first.
    words: &'static [&'static str],
    letter: &'static str,
    /// The positive hemisphere, and then the negative.
    sides: [&'static str; 2],
}

pub const LON: Coordinate =
    Coordinate { flag: "lon", words: &["longitude", "lon", "lng", "long"], letter: "x", sides: ["east", "west"] };
pub const LAT: Coordinate =
    Coordinate { flag: "lat", words: &["latitude", "lat"], letter: "y", sides: ["north", "south"] };

/// The words of a name, in any of the ways to join them.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for letter in name.chars() {
        spaced.extend((letter.is_uppercase() && spaced.ends_with(char::is_lowercase)).then_some(' '));
        spaced.push(letter);
    }
    spaced.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).map(fold).collect()
}

/// A number of degrees, and the letters after it.
pub fn split_degrees(text: &str) -> Option<(f64, &str)> {
    if let Ok(number) = text.parse() {
        return Some((number, ""));
    }
    let (number, side) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    Some((number.trim_end_matches(['°', ' ']).replace(',', ".").replace('−', "-").parse().ok()?, side))
}

impl Coordinate {
    /// Whether a word or letter names the negative hemisphere, if it names one.
    fn is_negative(&self, word: &str) -> Option<bool> {
        let names = |side: &&str| word.eq_ignore_ascii_case(side) || word.eq_ignore_ascii_case(&side[..1]);
        self.sides.iter().position(names).map(|side| side == 1)
    }

    fn is_word(&self, word: &str) -> bool {
        self.words.contains(&word)
    }

    fn is_unit(&self, word: &str) -> bool {
        let is_scale = UNITS.iter().any(|(unit, _)| *unit == word);
        is_scale || PLAIN_UNITS.contains(&word) || word == "84" || self.is_negative(word).is_some()
    }

    /// A name such as `lon`, `Longitude (deg)`, `stop_lon` or `decimalLongitude`, then `x`, and only then one such as
    /// `lon_start`, which might be anything.
    pub fn find(&self, names: &[String], given: Option<&str>) -> Result<Option<usize>> {
        let after_word = |name: &str| {
            let mut words = words(name);
            words.first().is_some_and(|first| self.is_word(first)).then(|| words.split_off(1))
        };
        let tests: [&dyn Fn(&str) -> bool; 5] = [
            &|name| self.is_word(&fold(name)),
            &|name| after_word(name).is_some_and(|rest| rest.iter().all(|unit| self.is_unit(unit))),
            &|name| words(name).last().is_some_and(|last| self.is_word(last)) || fold(name).ends_with(self.words[0]),
            &|name| fold(name) == self.letter,
            &|name| after_word(name).is_some_and(|rest| rest.len() < 4) && !fold(name).starts_with("longname"),
        ];
        given.map_or_else(|| column(names, self.flag, &tests), |wanted| named(names, self.flag, wanted))
    }

    fn is_side_column(&self, name: &str, own: &str) -> bool {
        let name = fold(name);
        let [positive, negative] = self.sides;
        let both = [format!("{}{}", &positive[..1], &negative[..1]), format!("{positive}{negative}")];
        let is_ending = |ending: &str| SIDE_ENDINGS.contains(&ending) || both.iter().any(|both| both == ending);
        let mut stems = self.words.iter().copied().chain([own]);
        both.contains(&name) || stems.any(|stem| name.strip_prefix(&fold(stem)).is_some_and(is_ending))
    }
}

#[derive(Clone)]
pub struct Axis {
    pub at: usize,
    name: String,
    coordinate: &'static Coordinate,
    units_in_degree: f64,
    /// The header names the negative hemisphere.
    is_negative: bool,
    /// A column that names each row's hemisphere.
    side_at: Option<usize>,
}

impl Axis {
    /// For the column `at`, where `other` is that of the other coordinate.
    pub fn new(coordinate: &'static Coordinate, names: &[String], at: usize, other: usize) -> Result<Self> {
        let name = names[at].clone();
        let own = words(&names[at]);
        let others = words(&names[other]);
        let refuse = |cause: String| {
            Err(Error::invalid(format!("the column {} {cause}; convert it to decimal degrees", excerpt(&name))))
        };
        if let Some(unit) = own.iter().skip(1).find(|word| OTHER_UNITS.contains(&word.as_str())) {
            return refuse(format!("has the unit `{unit}`"));
        }
        let is_minutes = |name: &&String| match &words(name)[..] {
            [first, unit] => own.first() == Some(first) && ["min", "minutes"].contains(&unit.as_str()),
            _ => false,
        };
        if let Some(minutes) = names.iter().find(is_minutes).filter(|_| own.iter().any(|word| word.starts_with("deg")))
        {
            return refuse(format!("has its minutes in {}", excerpt(minutes)));
        }
        if own.iter().any(|word| word == "o" && !others.contains(word)) {
            return refuse("has the hemisphere `O`, which is east in some languages and west in others".to_owned());
        }
        // As in `Longitude (negative west)`, which is the usual way.
        let explains_sign = name.contains("(-") || own.iter().any(|word| word.starts_with("neg") || word == "minus");
        let unit = UNITS.iter().find(|(unit, _)| own.iter().any(|word| word == unit));
        // What both names have, as `lat_s` and `lon_s` for a start, is no hemisphere.
        let mut sides =
            own.iter().filter(|word| !others.contains(word)).filter_map(|word| coordinate.is_negative(word));
        Ok(Self {
            at,
            coordinate,
            units_in_degree: unit.map_or(1.0, |(_, count)| *count),
            is_negative: !explains_sign && sides.next() == Some(true) && sides.next().is_none(),
            side_at: names.iter().position(|other| coordinate.is_side_column(other, &name)),
            name,
        })
    }

    pub fn text<'a>(&self, fields: &[&'a str]) -> &'a str {
        fields.get(self.at).copied().unwrap_or_default()
    }

    pub fn degrees(&self, fields: &[&str]) -> Result<f64> {
        let text = self.text(fields);
        let fault = |cause: &str| Error::invalid(format!("its `{}` is {}, {cause}", self.name, excerpt(text)));
        if text.is_empty() {
            return Err(Error::invalid(format!("its `{}` is empty", self.name)));
        }
        let (number, side) = split_degrees(text).ok_or_else(|| fault("not a number of degrees"))?;
        let beside = self.side_at.and_then(|at| fields.get(at)).filter(|side| side.starts_with(char::is_alphabetic));
        let is_negative = match (side, beside) {
            ("", None) => self.is_negative,
            ("", Some(side)) => {
                let unknown = || fault(&format!("beside {}, which is no hemisphere of it", excerpt(side)));
                self.coordinate.is_negative(side.trim_end_matches('.')).ok_or_else(unknown)?
            }
            _ => self.coordinate.is_negative(side).ok_or_else(|| fault("not a number of degrees"))?,
        };
        if is_negative && number < 0.0 {
            let side = self.coordinate.sides[1];
            return Err(fault(&format!(
                "which is ambiguous: it is negative and marked as {side}; drop one of the two"
            )));
        }
        Ok(if is_negative { -number } else { number } / self.units_in_degree)
    }
}
