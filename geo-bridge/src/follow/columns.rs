//! What the columns of a Cassandra row mean.

use anyhow::{Context, Result, bail};
use scylla::{
    cluster::metadata::{ColumnKind, ColumnType, NativeType, Table},
    value::CqlValue,
};

use super::sighting::{GRID, Sighting};
use crate::{Error, earth::Point, error::excerpt, feature::NewFeature, payload};

const KEYS: Types = (
    &[NativeType::Text, NativeType::Ascii, NativeType::Int, NativeType::BigInt, NativeType::Uuid, NativeType::Timeuuid],
    "text, ascii, int, bigint, uuid or timeuuid",
);
const TEXTS: Types = (&[NativeType::Text, NativeType::Ascii], "text or ascii");
const NUMBERS: Types = (&[NativeType::Double, NativeType::Float], "double or float");
const STATES: Types = (
    &[NativeType::Text, NativeType::Ascii, NativeType::Int, NativeType::SmallInt, NativeType::TinyInt],
    "text, ascii, int, smallint or tinyint",
);

/// Some types, and their names.
type Types = (&'static [NativeType], &'static str);

#[derive(clap::Args)]
#[command(next_help_heading = "Columns")]
pub struct Names {
    /// The grid cell, by which the source is partitioned
    #[arg(long, value_name = "NAME", default_value = "grid")]
    grid_column: String,
    /// The feature's id
    #[arg(long, value_name = "NAME", default_value = "feature_id")]
    id_column: String,
    /// Any text. The members of a JSON object become properties
    #[arg(long, value_name = "NAME", default_value = "payload")]
    payload_column: String,
    /// The longitude
    #[arg(long, value_name = "NAME", default_value = "x")]
    x_column: String,
    /// The latitude
    #[arg(long, value_name = "NAME", default_value = "y")]
    y_column: String,
    /// CLEAN or DIRTY, or 1 or 2
    #[arg(long, value_name = "NAME", default_value = "state")]
    state_column: String,
}

/// A name from the schema, as CQL.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// As in CQL, a name that is not found as it is written is taken in lower case.
pub fn spelt(name: &str, exists: impl Fn(&str) -> bool) -> String {
    if exists(name) { name.to_owned() } else { name.to_lowercase() }
}

pub struct Column {
    pub name: String,
    pub kind: NativeType,
    is_key: bool,
}

impl Column {
    pub fn find(table: &Table, name: &str, (types, wanted): Types) -> Result<Self> {
        let name = spelt(name, |name| table.columns.contains_key(name));
        let column = table.columns.get(&name).with_context(|| {
            let mut names: Vec<&str> = table.columns.keys().map(String::as_str).collect();
            names.sort_unstable();
            format!("it has no column `{name}`; there are {}", names.join(", "))
        })?;
        match &column.typ {
            ColumnType::Native(kind) if types.contains(kind) => {
                let is_key = matches!(column.kind, ColumnKind::PartitionKey | ColumnKind::Clustering);
                Ok(Self { name, kind: kind.clone(), is_key })
            }
            ColumnType::Native(kind) => {
                bail!("its column `{name}` is {}, and must be {wanted}", format!("{kind:?}").to_lowercase())
            }
            _ => bail!("its column `{name}` is of a compound type, and must be {wanted}"),
        }
    }

    /// The column of this name in another table.
    pub fn counterpart(&self, table: &Table) -> Result<Self> {
        Self::find(table, &self.name, KEYS)
    }

    pub fn time(table: &Table, name: &str) -> Result<Self> {
        Self::find(table, name, (&[NativeType::Timeuuid], "timeuuid"))
    }

    /// The value that [`text`] spells so. `None` means that the column can hold none.
    pub fn value(&self, text: &str) -> Option<CqlValue> {
        Some(match self.kind {
            NativeType::Int => CqlValue::Int(text.parse().ok()?),
            NativeType::BigInt => CqlValue::BigInt(text.parse().ok()?),
            NativeType::Uuid => CqlValue::Uuid(text.parse().ok()?),
            NativeType::Timeuuid => CqlValue::Timeuuid(text.parse().ok()?),
            NativeType::Ascii => CqlValue::Ascii(text.is_ascii().then(|| text.to_owned())?),
            _ => CqlValue::Text(text.to_owned()),
        })
    }
}

pub fn text(value: Option<CqlValue>) -> Option<String> {
    match value? {
        CqlValue::Text(text) | CqlValue::Ascii(text) => Some(text),
        CqlValue::Empty => None,
        other => Some(other.to_string()),
    }
}

fn degrees(value: Option<CqlValue>) -> Option<f64> {
    match value? {
        CqlValue::Double(degrees) => Some(degrees),
        // By way of its shortest spelling, so that 37.77 stays that.
        CqlValue::Float(degrees) => degrees.to_string().parse().ok(),
        _ => None,
    }
}

pub struct Columns {
    pub grid: Column,
    pub id: Column,
    others: [Column; 4],
}

impl Columns {
    pub fn new(table: &Table, names: &Names) -> Result<Self> {
        let find = |name, types| Column::find(table, name, types);
        let grid = find(&names.grid_column, KEYS)?;
        let id = find(&names.id_column, KEYS)?;
        let others = [
            find(&names.payload_column, TEXTS)?,
            find(&names.x_column, NUMBERS)?,
            find(&names.y_column, NUMBERS)?,
            find(&names.state_column, STATES)?,
        ];
        Ok(Self { grid, id, others })
    }

    /// What to select, for [`sighting`].
    pub fn selection(&self) -> String {
        let all = || [&self.grid, &self.id].into_iter().chain(&self.others);
        let times = all().filter(|column| !column.is_key).map(|column| format!("WRITETIME({})", quoted(&column.name)));
        all().map(|column| quoted(&column.name)).chain(times).collect::<Vec<_>>().join(", ")
    }
}

pub fn sighting(row: Vec<Option<CqlValue>>) -> Sighting {
    let mut values = row.into_iter();
    let [grid, id, payload, x, y, state] = [(); 6].map(|()| values.next().flatten());
    let time = values.filter_map(|time| time?.as_bigint()?.try_into().ok()).max().unwrap_or(0);
    let grid = text(grid).unwrap_or_default();
    let id = text(id).unwrap_or_default();
    let is_nowhere = x.is_none() && y.is_none();
    let read = || {
        let (lon, lat) = degrees(x).zip(degrees(y)).ok_or_else(|| Error::invalid("its x or y is null"))?;
        let is_dirty = match text(state).unwrap_or_default().trim().to_lowercase().as_str() {
            "" | "1" | "clean" => false,
            "2" | "dirty" => true,
            other => return Err(Error::invalid(format!("its state {} is neither CLEAN nor DIRTY", excerpt(other)))),
        };
        let mut properties = text(payload).map(|text| payload::members(&text)).unwrap_or_default();
        properties.insert(GRID.to_owned(), grid.as_str().into());
        let properties = serde_json::Value::Object(properties).to_string();
        Ok((NewFeature::new(Some(id.clone()), Point::new(lon, lat)?, properties, None)?, is_dirty))
    };
    Sighting { feature: read(), id, grid, time, is_nowhere }
}
