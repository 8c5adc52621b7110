//! The calls and replies of `geospatial.thrift`, over any of the library's protocols.

use thrift::{
    ApplicationError, ApplicationErrorKind, Result,
    protocol::{
        TFieldIdentifier, TInputProtocol, TListIdentifier, TMessageIdentifier, TMessageType, TOutputProtocol,
        TStructIdentifier, TType,
    },
};

use crate::{Code, Error};

pub const CLEAN: i32 = 1;
pub const DIRTY: i32 = 2;

/// A field that was not sent is `None`.
#[derive(Default, Clone, Copy)]
pub struct Point {
    pub x: Option<f64>,
    pub y: Option<f64>,
}

#[derive(Default)]
pub struct Feature {
    pub grid: String,
    pub id: String,
    pub point: Point,
    pub state: Option<i32>,
    pub payload: String,
}

pub enum Call {
    Create(Point, String),
    Get(String),
    /// The top left and the bottom right.
    InRect([Point; 2]),
    Update(Feature),
    Delete(Feature),
}

pub enum Answer {
    One(Feature),
    Many(Vec<Feature>),
    Whether(bool),
}

type Input<'a> = &'a mut dyn TInputProtocol;
type Output<'a> = &'a mut dyn TOutputProtocol;

/// Gives `read` each field's id and type. Where it reads nothing, it returns false and the field is skipped.
fn read_struct(input: Input, mut read: impl FnMut(Input, i16, TType) -> Result<bool>) -> Result<()> {
    input.read_struct_begin()?;
    while let TFieldIdentifier { id, field_type, .. } = input.read_field_begin()?
        && field_type != TType::Stop
    {
        if !read(input, id.unwrap_or(0), field_type)? {
            input.skip(field_type)?;
        }
        input.read_field_end()?;
    }
    input.read_struct_end()
}

/// Reads a struct, with `id: Type => place, reader;` for each known field.
macro_rules! fields {
    ($input:expr, { $($id:literal: $type:ident => $place:expr, $read:expr;)* }) => {
        read_struct($input, |input, id, kind| {
            match (id, kind) {
                $(($id, TType::$type) => $place = $read(input)?,)*
                _ => return Ok(false),
            }
            Ok(true)
        })?
    };
}

fn read_text(input: Input) -> Result<String> {
    input.read_string()
}

fn read_point(input: Input) -> Result<Point> {
    let mut point = Point::default();
    let number = |input: Input| input.read_double().map(Some);
    fields!(input, { 1: Double => point.x, number; 2: Double => point.y, number; });
    Ok(point)
}

fn read_rectangle(input: Input) -> Result<[Point; 2]> {
    let mut corners = [Point::default(); 2];
    fields!(input, { 1: Struct => corners[0], read_point; 2: Struct => corners[1], read_point; });
    Ok(corners)
}

fn read_feature(input: Input) -> Result<Feature> {
    let mut feature = Feature::default();
    let number = |input: Input| input.read_i32().map(Some);
    fields!(input, {
        2: String => feature.id, read_text;
        3: Struct => feature.point, read_point;
        4: I32 => feature.state, number;
        5: String => feature.payload, read_text;
    });
    Ok(feature)
}

/// `None` for a method that the service lacks.
pub fn read_call(input: Input) -> Result<(TMessageIdentifier, Option<Call>)> {
    let head = input.read_message_begin()?;
    if head.message_type != TMessageType::Call {
        return Err(ApplicationError::new(ApplicationErrorKind::InvalidMessageType, "expected a call").into());
    }
    let mut feature = Feature::default();
    let mut corners = [Point::default(); 2];
    let call = match head.name.as_str() {
        "createFeature" => {
            fields!(input, { 1: Struct => feature.point, read_point; 2: String => feature.payload, read_text; });
            Some(Call::Create(feature.point, feature.payload))
        }
        "getFeature" => {
            fields!(input, { 1: String => feature.id, read_text; });
            Some(Call::Get(feature.id))
        }
        "getFeaturesInRect" => {
            fields!(input, { 1: Struct => corners, read_rectangle; });
            Some(Call::InRect(corners))
        }
        name @ ("updateFeature" | "deleteFeature") => {
            fields!(input, { 1: Struct => feature, read_feature; });
            Some(if name == "updateFeature" { Call::Update(feature) } else { Call::Delete(feature) })
        }
        _ => input.skip(TType::Struct).map(|()| None)?,
    };
    input.read_message_end().map(|()| (head, call))
}

enum Field<'a> {
    Text(&'a str),
    Double(f64),
    Int(i32),
    Bool(bool),
    Struct(Vec<(i16, Field<'a>)>),
    Structs(Vec<Field<'a>>),
}

impl<'a> Field<'a> {
    fn feature(Feature { grid, id, point, state, payload }: &'a Feature) -> Self {
        let numbered = |fields: Vec<Self>| Self::Struct((1..).zip(fields).collect());
        let point = numbered([point.x, point.y].map(|number| Self::Double(number.unwrap_or_default())).into());
        numbered(vec![Self::Text(grid), Self::Text(id), point, Self::Int(state.unwrap_or(CLEAN)), Self::Text(payload)])
    }

    fn kind(&self) -> TType {
        match self {
            Self::Text(_) => TType::String,
            Self::Double(_) => TType::Double,
            Self::Int(_) => TType::I32,
            Self::Bool(_) => TType::Bool,
            Self::Struct(_) => TType::Struct,
            Self::Structs(_) => TType::List,
        }
    }

    fn write(&self, output: Output) -> Result<()> {
        match self {
            Self::Text(text) => output.write_string(text),
            Self::Double(number) => output.write_double(*number),
            Self::Int(number) => output.write_i32(*number),
            Self::Bool(whether) => output.write_bool(*whether),
            Self::Struct(fields) => {
                output.write_struct_begin(&TStructIdentifier::new(""))?;
                for (id, field) in fields {
                    output.write_field_begin(&TFieldIdentifier::new("", field.kind(), *id))?;
                    field.write(output).and(output.write_field_end())?;
                }
                output.write_field_stop().and(output.write_struct_end())
            }
            Self::Structs(items) => {
                output.write_list_begin(&TListIdentifier::new(TType::Struct, items.len() as i32))?;
                items.iter().try_for_each(|item| item.write(output)).and(output.write_list_end())
            }
        }
    }
}

/// `None` answers a method that the service lacks.
pub fn write_reply(output: Output, call: &TMessageIdentifier, result: Option<crate::Result<Answer>>) -> Result<()> {
    let kind = if result.is_some() { TMessageType::Reply } else { TMessageType::Exception };
    output.write_message_begin(&TMessageIdentifier::new(&call.name, kind, call.sequence_number))?;
    let Some(result) = result else {
        let error = ApplicationError::new(ApplicationErrorKind::UnknownMethod, "Geospatial has no such method");
        return thrift::Error::write_application_error_to_out_protocol(&error, output).and(output.write_message_end());
    };
    let field = match &result {
        Ok(Answer::One(feature)) => (0, Field::feature(feature)),
        Ok(Answer::Many(features)) => (0, Field::Structs(features.iter().map(Field::feature).collect())),
        Ok(Answer::Whether(whether)) => (0, Field::Bool(*whether)),
        Err(Error { code, message, outcome_unknown, .. }) => {
            let message = (1, Field::Text(message));
            match code {
                Code::Invalid | Code::TooLarge => (1, Field::Struct(vec![message])),
                Code::NotFound if call.name == "getFeature" => (3, Field::Struct(vec![message])),
                _ => (2, Field::Struct(vec![message, (2, Field::Bool(*outcome_unknown))])),
            }
        }
    };
    Field::Struct(vec![field]).write(output).and(output.write_message_end())
}
