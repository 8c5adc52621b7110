//! Features from rows with a longitude and a latitude. The other columns become properties.

use std::io::BufRead;

use serde_json::{Map, Value};

use super::{
    header::Header,
    items::{Found, NOT_UTF8, Remark, Sink},
    rows::{Row, Rows},
    time::{self, DateOrder},
    types::{Column, Type},
};
use crate::{Error, Result, earth::Point, error::excerpt, feature::NewFeature};

#[derive(Clone)]
struct Property {
    at: usize,
    name: String,
    column: Column,
}

#[derive(Clone)]
pub struct Csv {
    header: Header,
    properties: Vec<Property>,
    /// The last line whose values have had their say in the columns' types.
    surveyed: u64,
}

/// The types that a column may have. The decimal mark of the first coordinate that has one is the file's own.
fn likely_types(header: &Header, head: &str) -> Vec<Type> {
    let mut rows = Rows::new(head.as_bytes(), header.separator);
    let mut has_comma = None;
    while has_comma.is_none()
        && let Ok(Some(row)) = rows.read()
    {
        let fields =
            row.fields().filter(|fields| row.line > header.line && header.has_point(fields)).unwrap_or_default();
        let mut marks = [&header.lon, &header.lat].into_iter().flat_map(|axis| axis.text(&fields).matches([',', '.']));
        has_comma = marks.next().map(|mark| mark == ",");
    }
    let point = Type::GROUPED_POINT;
    let comma = Type::GROUPED_COMMA;
    match has_comma {
        Some(true) => vec![comma, point, Type::Boolean],
        _ if header.separator == b',' => vec![point, Type::Boolean],
        Some(false) => vec![point, comma, Type::Boolean],
        None => vec![Type::POINT, Type::COMMA, point, comma, Type::Boolean],
    }
}

impl Csv {
    pub fn new(header: Header, head: &str) -> Self {
        let types = likely_types(&header, head);
        let own = [header.lon.at, header.lat.at];
        let is_property = |at: &usize| !own.contains(at) && (header.keeps_id || header.id != Some(*at));
        let property = |at: usize| {
            let is_text = header.texts.contains(&at) || header.id == Some(at);
            Property { at, name: header.names[at].clone(), column: Column::new(if is_text { &[] } else { &types }) }
        };
        let properties = (0..header.names.len()).filter(is_property).map(property).collect();
        Self { surveyed: header.line, header, properties }
    }

    /// Lets every row of a text have its say in the columns' types. The reading proper reports the faults.
    pub fn survey(&mut self, text: impl BufRead, is_whole: bool, remark: Remark) {
        let mut rows = Rows::new(text, self.header.separator);
        while let Ok(Some(row)) = rows.read() {
            if row.line <= self.surveyed || !row.is_ended && !is_whole {
                continue;
            }
            self.surveyed = row.line;
            if let Some(fields) = self.fields(&row).ok().filter(|fields| self.header.has_point(fields)) {
                for Property { at, column, .. } in &mut self.properties {
                    column.observe(row.line, fields.get(*at).unwrap_or(&""));
                }
            }
        }
        for Property { name, column, .. } in &self.properties {
            if let Some((line, field)) = column.misfit() {
                let name = excerpt(name);
                remark(format!("line {line}: {field} makes the column {name} text, though most of it is numbers"));
            }
        }
    }

    fn fields<'a>(&self, row: &Row<'a>) -> Result<Vec<&'a str>> {
        let not_utf8 = || Error::invalid(format!("it {NOT_UTF8}"));
        let fields = row.fields().ok_or_else(not_utf8)?;
        let Header { separator, names, .. } = &self.header;
        let inner_lines = fields.iter().flat_map(|field| field.split(['\r', '\n']).skip(1));
        let is_row = |line: &&str| {
            self.header
                .has_point(&line.split(char::from(*separator)).take(names.len()).map(str::trim).collect::<Vec<_>>())
        };
        if let swallowed @ 1.. = inner_lines.filter(is_row).count() {
            return Err(Error::invalid(format!(
                "a quote in it is not closed on its line, and takes in {swallowed} of the rows after it; close it"
            )));
        }
        if fields.iter().skip(names.len()).any(|field| !field.is_empty()) {
            return Err(Error::invalid(format!("it has {} fields, and the header has {}", fields.len(), names.len())));
        }
        Ok(fields)
    }

    fn properties(&mut self, line: u64, fields: &[&str], remark: Remark) -> String {
        let mut properties = Map::new();
        for Property { at, name, column } in &mut self.properties {
            let Some(field) = fields.get(*at) else { break };
            if line > self.surveyed {
                let was_typed = column.is_typed();
                column.observe(line, field);
                if was_typed && !column.is_typed() {
                    let field = excerpt(field);
                    let name = excerpt(&name);
                    remark(format!(
                        "line {line}: {field} makes the column {name} text from here on; --text makes it so from the start"
                    ));
                }
            }
            if let Some(value) = column.value(field) {
                let is_free = !name.is_empty() && !properties.contains_key(name);
                properties.insert(if is_free { name.clone() } else { format!("{name}_{}", *at + 1) }, value);
            }
        }
        Value::Object(properties).to_string()
    }

    fn feature(&mut self, row: &Row, order: Option<DateOrder>, remark: Remark) -> Result<Found> {
        let fields = self.fields(row)?;
        let header = &self.header;
        let required = |at: usize| {
            let field = fields.get(at).filter(|field| !field.is_empty());
            field.copied().ok_or_else(|| Error::invalid(format!("its `{}` is empty", header.names[at])))
        };
        let point = Point::new(header.lon.degrees(&fields)?, header.lat.degrees(&fields)?)?;
        let time = header.time.map(|at| time::parse(required(at)?, order)).transpose()?;
        let id = header.id.map(required).transpose()?.map(str::to_owned);
        let has_id = id.is_some();
        Ok(Found { new_feature: NewFeature::new(id, point, self.properties(row.line, &fields, remark), time)?, has_id })
    }

    pub fn read(
        mut self,
        text: impl BufRead,
        order: Option<DateOrder>,
        sink: Sink<Found>,
        remark: Remark,
    ) -> Result<()> {
        let mut rows = Rows::new(text, self.header.separator);
        while let Some(row) = rows.read()? {
            if row.line > self.header.line && !row.is_empty() {
                sink(row.line, self.feature(&row, order, remark))?;
            }
        }
        Ok(())
    }
}
