//! A router that writes its own OpenAPI document. A route's parameters, body and answers follow from its handler's types.

use axum::{
    Router,
    extract::{State, WebSocketUpgrade},
    handler::Handler,
    http::{HeaderName, Method, header, request::Parts},
    routing::{MethodFilter, get, on},
};
use schemars::{
    JsonSchema, Schema, SchemaGenerator,
    generate::SchemaSettings,
    transform::{RecursiveTransform, Transform},
};
use serde_json::{Map, Value, json};

use crate::error::Error;

pub(crate) const JSON_HEADERS: [(HeaderName, &str); 3] = [
    (header::CONTENT_TYPE, "application/json"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

/// What a handler's types cannot say of its route.
pub struct Operation {
    members: Value,
    answers: Vec<(Option<&'static str>, &'static str)>,
}

impl Operation {
    pub fn new(id: &str, summary: &str) -> Self {
        Self { members: json!({ "operationId": id, "summary": summary }), answers: Vec::new() }
    }

    pub fn with(mut self, member: &str, value: impl Into<Value>) -> Self {
        self.members[member] = value.into();
        self
    }

    pub fn details(self, text: &str) -> Self {
        self.with("description", text)
    }

    pub fn without_key(self) -> Self {
        self.with("security", json!([]))
    }

    pub fn with_optional_key(self) -> Self {
        self.with("security", json!([{}, { "bearer": [] }, { "basic": [] }]))
    }

    /// Says what the next of the handler's answers means.
    pub fn answers(mut self, meaning: &'static str) -> Self {
        self.answers.push((None, meaning));
        self
    }

    /// The same for an answer that several routes share under a name.
    pub fn shares(mut self, (name, meaning): (&'static str, &'static str)) -> Self {
        self.answers.push((Some(name), meaning));
        self
    }
}

/// What a handler's types say of its route.
#[derive(Default)]
pub struct Shape {
    parameters: Vec<Value>,
    body: Option<Value>,
    /// Each status with its content.
    answers: Vec<(u16, Option<Value>)>,
    may_fail: bool,
    schemas: Map<String, Value>,
}

impl Shape {
    fn generate(&mut self, settings: SchemaSettings, schema: impl FnOnce(&mut SchemaGenerator) -> Schema) -> Value {
        let mut generator =
            settings.with(|settings| settings.definitions_path = "/components/schemas".into()).into_generator();
        let schema = schema(&mut generator);
        let definitions = generator.take_definitions(false).into_iter();
        self.schemas.extend(definitions.map(|(name, schema)| (name, plain(schema))));
        plain(schema.into())
    }

    /// The members of `P` are the query parameters.
    pub fn query<P: JsonSchema>(&mut self) {
        let mut object = self.generate(SchemaSettings::draft2020_12(), P::json_schema);
        let required = object["required"].take();
        for (name, schema) in object["properties"].as_object_mut().into_iter().flatten() {
            let is_required = required.as_array().is_some_and(|required| required.contains(&json!(name)));
            let mut parameter = json!({ "name": name, "in": "query", "required": is_required });
            if let Some(description) = schema.as_object_mut().and_then(|schema| schema.remove("description")) {
                parameter["description"] = description;
            }
            never_null(schema);
            parameter["schema"] = schema.take();
            self.parameters.push(parameter);
        }
    }

    /// An optional header of the request.
    pub fn header(&mut self, name: &str, description: &str) {
        let schema = json!({ "type": "string" });
        self.parameters.push(json!({ "name": name, "in": "header", "description": description, "schema": schema }));
    }

    pub fn body<T: JsonSchema>(&mut self, is_required: bool) {
        let schema = self.generate(SchemaSettings::draft2020_12(), SchemaGenerator::subschema_for::<T>);
        self.body = Some(json!({ "required": is_required, "content": { "application/json": { "schema": schema } } }));
    }

    fn json(&mut self, schema: impl FnOnce(&mut SchemaGenerator) -> Schema) -> Value {
        json!({ "application/json": { "schema": self.generate(SchemaSettings::draft2020_12().for_serialize(), schema) } })
    }

    pub fn answer_json<T: JsonSchema>(&mut self, status: u16) {
        let content = self.json(SchemaGenerator::subschema_for::<T>);
        self.answers.push((status, Some(content)));
    }

    /// With no media type, the answer has no body.
    pub fn answer(&mut self, status: u16, media_type: Option<&str>) {
        self.answers.push((status, media_type.map(|media_type| json!({ media_type: {} }))));
    }
}

/// Leaves out what only Rust's types would add.
fn plain(schema: Value) -> Value {
    let mut schema = Schema::try_from(schema).expect("it was generated");
    let mut transform = RecursiveTransform(|part: &mut Schema| {
        if part.get("enum").or(part.get("const")).is_some() {
            part.remove("type");
        }
        if part.get("format").and_then(Value::as_str).is_some_and(|format| format != "date-time") {
            part.remove("format");
        }
    });
    transform.transform(&mut schema);
    schema.into()
}

fn never_null(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    if let Some(Value::Array(types)) = schema.get("type")
        && let [only, null] = &types[..]
        && null == "null"
    {
        schema.insert("type".to_owned(), only.clone());
    } else if let Some(Value::Object(only)) = schema.get("anyOf").map(|forms| forms[0].clone()) {
        schema.remove("anyOf");
        schema.extend(only);
    }
}

/// For a struct whose optional members are left out, and never null.
pub fn absent_unless_given(schema: &mut Schema) {
    let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let members = schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten();
    members.filter(|(name, _)| !required.contains(&json!(name))).for_each(|(_, member)| never_null(member));
}

/// An argument of a handler.
pub trait Input {
    fn describe(_: &mut Shape) {}
}

impl<S> Input for State<S> {}
impl Input for Parts {}
impl Input for WebSocketUpgrade {}

/// What a handler returns.
pub trait Output {
    fn describe(shape: &mut Shape);
}

impl<T: Output> Output for Result<T, Error> {
    fn describe(shape: &mut Shape) {
        T::describe(shape);
        shape.may_fail = true;
    }
}

impl Output for &'static str {
    fn describe(shape: &mut Shape) {
        shape.answer(200, Some("text/plain"));
    }
}

impl Output for String {
    fn describe(shape: &mut Shape) {
        <&str>::describe(shape);
    }
}

/// A handler whose arguments are `Inputs`.
pub trait Described<Inputs> {
    fn shape() -> Shape;
}

macro_rules! described {
    ($(($($input:ident),*))+) => {$(
        impl<F, Work, $($input: Input),*> Described<($($input,)*)> for F
        where
            F: FnOnce($($input),*) -> Work,
            Work: Future<Output: Output>,
        {
            fn shape() -> Shape {
                let mut shape = Shape::default();
                $($input::describe(&mut shape);)*
                <Work::Output as Output>::describe(&mut shape);
                shape
            }
        }
    )+};
}

described! { () (A) (A, B) (A, B, C) (A, B, C, D) }

/// Routes with their descriptions.
pub struct Api<S> {
    router: Router<S>,
    routes: Vec<(Method, &'static str, Operation, Shape)>,
}

impl<S: Clone + Send + Sync + 'static> Default for Api<S> {
    fn default() -> Self {
        Self { router: Router::new(), routes: Vec::new() }
    }
}

impl<S: Clone + Send + Sync + 'static> Api<S> {
    pub fn route<H, T: 'static, Inputs>(
        mut self,
        method: Method,
        path: &'static str,
        handler: H,
        about: Operation,
    ) -> Self
    where
        H: Handler<T, S> + Described<Inputs>,
    {
        let filter = MethodFilter::try_from(method.clone()).expect("it is one of HTTP's own");
        self.router = self.router.route(path, on(filter, handler));
        self.routes.push((method, path, about, H::shape()));
        self
    }

    /// Adds the files of a web page, of which only the page itself is described.
    pub fn page(mut self, path: &'static str, files: Router<S>, about: Operation) -> Self {
        let mut shape = Shape { may_fail: true, ..Shape::default() };
        shape.answer(200, Some("text/html"));
        self.routes.push((Method::GET, path, about, shape));
        self.undescribed(files)
    }

    pub fn undescribed(self, router: Router<S>) -> Self {
        Self { router: self.router.merge(router), ..self }
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.routes.extend(other.routes);
        self.undescribed(other.router)
    }

    pub fn with_state(self, state: S) -> Api<()> {
        Api { router: self.router.with_state(state), routes: self.routes }
    }
}

/// What the routes of one API have in common.
pub struct Document {
    info: Value,
    path_parameters: Map<String, Value>,
    /// By status, what a route that may fail answers then.
    failures: Map<String, Value>,
    responses: Map<String, Value>,
    shared: Shape,
}

impl Document {
    pub fn new(title: &str, description: &str) -> Self {
        let license = json!({ "name": env!("CARGO_PKG_LICENSE"), "identifier": env!("CARGO_PKG_LICENSE") });
        let version = env!("CARGO_PKG_VERSION");
        Self {
            info: json!({ "title": title, "version": version, "license": license, "description": description }),
            path_parameters: Map::new(),
            failures: Map::new(),
            responses: Map::new(),
            shared: Shape::default(),
        }
    }

    /// Describes `{name}` in every path.
    pub fn path_parameter<T: JsonSchema>(mut self, name: &str, description: &str) -> Self {
        let schema = self.shared.generate(SchemaSettings::draft2020_12(), SchemaGenerator::subschema_for::<T>);
        let parameter =
            json!({ "name": name, "in": "path", "required": true, "description": description, "schema": schema });
        self.path_parameters.insert(format!("{{{name}}}"), parameter);
        self
    }

    pub fn failure(
        mut self,
        status: &str,
        (name, meaning): (&str, &str),
        schema: impl FnOnce(&mut SchemaGenerator) -> Schema,
    ) -> Self {
        let response = json!({ "description": meaning, "content": self.shared.json(schema) });
        let reference = self.share(name, response);
        self.failures.insert(status.to_owned(), reference);
        self
    }

    /// Adds a schema that no route has, such as that of a socket's messages.
    pub fn schema<T: JsonSchema>(mut self) -> Self {
        self.shared.json(SchemaGenerator::subschema_for::<T>);
        self
    }

    fn share(&mut self, name: &str, response: Value) -> Value {
        self.responses.insert(name.to_owned(), response);
        json!({ "$ref": format!("#/components/responses/{name}") })
    }

    fn operation(&mut self, Operation { mut members, answers }: Operation, shape: Shape) -> Value {
        assert_eq!(answers.len(), shape.answers.len(), "{} must say what each answer means", members["operationId"]);
        if !shape.parameters.is_empty() {
            members["parameters"] = shape.parameters.into();
        }
        if let Some(body) = shape.body {
            members["requestBody"] = body;
        }
        let mut responses = Map::new();
        for ((status, content), (name, meaning)) in shape.answers.into_iter().zip(answers) {
            let mut response = json!({ "description": meaning });
            if let Some(content) = content {
                response["content"] = content;
            }
            responses.insert(status.to_string(), name.map_or(response.clone(), |name| self.share(name, response)));
        }
        if shape.may_fail {
            responses.extend(self.failures.clone());
        }
        members["responses"] = responses.into();
        self.shared.schemas.extend(shape.schemas);
        members
    }

    /// The routes, and `/openapi.json` with their description.
    pub fn serve(mut self, mut api: Api<()>) -> Router {
        let mut own = Shape::default();
        own.answer_json::<Map<String, Value>>(200);
        let about = Operation::new("describe", "This document").without_key().answers("OpenAPI 3.1.");
        api.routes.push((Method::GET, "/openapi.json", about, own));
        let mut paths = json!({});
        for (method, path, about, shape) in api.routes {
            let names = path.split('/').filter(|part| part.starts_with('{'));
            let parameters: Vec<Value> = names.map(|name| self.path_parameters[name].clone()).collect();
            if !parameters.is_empty() {
                paths[path]["parameters"] = parameters.into();
            }
            paths[path][method.as_str().to_lowercase()] = self.operation(about, shape);
        }
        self.shared.schemas.sort_keys();
        let bearer = "An access key, as the cluster's URL has it.";
        let schemes = json!({
            "bearer": { "type": "http", "scheme": "bearer", "bearerFormat": "KEY:SECRET", "description": bearer },
            "basic": { "type": "http", "scheme": "basic", "description": "KEY as the user, and SECRET as the password." },
        });
        let document = json!({
            "openapi": "3.1.0",
            "info": self.info,
            "security": [{ "bearer": [] }, { "basic": [] }],
            "paths": paths,
            "components": { "securitySchemes": schemes, "responses": self.responses, "schemas": self.shared.schemas },
        });
        let text = bytes::Bytes::from(format!("{document:#}\n"));
        api.router.route("/openapi.json", get(async move || (JSON_HEADERS, text)))
    }
}

/// Gives a type the schema that this expression makes, which may use the generator.
#[macro_export]
macro_rules! schema {
    ($type:ty as $name:literal: |$generator:pat_param| $schema:tt) => {
        impl ::schemars::JsonSchema for $type {
            fn schema_name() -> ::std::borrow::Cow<'static, str> {
                $name.into()
            }

            fn json_schema($generator: &mut ::schemars::SchemaGenerator) -> ::schemars::Schema {
                ::schemars::json_schema!($schema)
            }
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{Body, Created, Json};

    /// A thing to make.
    #[derive(serde::Deserialize, JsonSchema)]
    #[schemars(transform = absent_unless_given)]
    struct Order {
        count: u32,
        note: Option<String>,
    }

    #[derive(serde::Serialize, JsonSchema)]
    struct Made {
        note: Option<String>,
    }

    fn shape_of<H: Described<Inputs>, Inputs>(_: H) -> Shape {
        H::shape()
    }

    #[test]
    fn a_route_is_described_by_its_handlers_types() {
        async fn make(Body(order): Body<Order>) -> Result<Created<Made>, Error> {
            Ok(Created(Json::of(&Made { note: order.note.filter(|_| order.count > 0) })))
        }
        let mut document = Document::new("", "").failure("default", ("Error", ""), |_| true.into());
        let operation = document.operation(Operation::new("make", "").answers("Done."), shape_of(make));
        assert_eq!(operation["requestBody"]["required"], true);
        assert!(operation["responses"].as_object().unwrap().keys().eq(["201", "default"]));
        let [order, made] = ["Order", "Made"].map(|name| &document.shared.schemas[name]);
        assert_eq!(
            (&order["required"], &order["properties"]["note"]),
            (&json!(["count"]), &json!({ "type": "string" }))
        );
        assert_eq!(
            (&made["required"], &made["properties"]["note"]["type"]),
            (&json!(["note"]), &json!(["string", "null"]))
        );
    }
}
