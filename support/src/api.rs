//! What the HTTP APIs of nodes and bridges share: keys, JSON bodies, errors and embedded pages.

use std::{marker::PhantomData, time::Duration};

use axum::{
    Router,
    extract::{FromRequest, Query, Request},
    http::{Extensions, HeaderValue, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::get,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use fabriq_protocol::search::ClientInfo;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::{
    body::{self, Unread},
    error::{Code, Error, Failure, Result, excerpt},
    openapi::{Input, JSON_HEADERS, Output, Shape},
    tls::InTheClear,
};

const BODY_WITHIN: Duration = Duration::from_secs(20);
/// Bounds the memory of a parsed body, which its size alone does not. The largest polygon has 300,000.
const VALUES_MAX: usize = 1_000_000;

/// Refuses a request that has crossed a network unencrypted, so that no client is ever set up to send a key that way.
pub fn check_encrypted(request: &Extensions) -> Result<()> {
    let advice = "this port is plain HTTP, and takes no key from another machine; give the server --http-cert and \
                  --http-key, or --behind-tls-proxy if a proxy encrypts for it";
    if request.get::<InTheClear>().is_some() { Err(Error::new(Code::Forbidden, advice)) } else { Ok(()) }
}

pub fn denied() -> Error {
    Error::new(Code::Denied, "give one of the cluster's access keys, as `Authorization: Bearer KEY:SECRET`")
}

/// The `KEY:SECRET` that a request gives.
pub fn credentials(request: &Parts) -> Result<String> {
    check_encrypted(&request.extensions)?;
    let given = request.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let key = given.and_then(|(scheme, key)| match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(key.trim().to_owned()),
        "basic" => String::from_utf8(BASE64_STANDARD.decode(key.trim()).ok()?).ok(),
        _ => None,
    });
    let key = key.ok_or_else(denied)?;
    // A browser may remember a key that was typed into an address, and attach it to another site's requests.
    if request.headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site" || site == "same-site") {
        return Err(Error::new(Code::Forbidden, "pages of other sites may not use this API"));
    }
    Ok(key)
}

/// Where a request comes from, and its `User-Agent`.
pub fn client_info(request: &Parts) -> ClientInfo {
    let address = request.extensions.get::<std::net::SocketAddr>().map(ToString::to_string);
    let name = request.headers.get(header::USER_AGENT).and_then(|name| name.to_str().ok());
    ClientInfo::new(address.unwrap_or_default(), name.unwrap_or_default())
}

/// Whether a scrape of metrics brings a key, which must then be good.
pub fn has_credentials(request: &Parts) -> bool {
    request.headers.contains_key(header::AUTHORIZATION)
}

/// The query parameters of a route that takes none.
#[derive(serde::Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoParameters {}

/// A request's query parameters. `T` must deny unknown fields.
pub fn parameters<T: DeserializeOwned>(request: &Parts) -> Result<T> {
    let invalid = |error: axum::extract::rejection::QueryRejection| {
        let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
        Error::invalid(format!("the query parameters do not fit this route: {cause:.200}"))
    };
    Query::try_from_uri(&request.uri).map(|Query(parameters)| parameters).map_err(invalid)
}

/// The JSON of a `T`.
pub struct Json<T>(pub Bytes, PhantomData<fn() -> T>);

impl<T> Json<T> {
    pub fn of(answer: &T) -> Self
    where
        T: Serialize,
    {
        Self::rendered(serde_json::to_vec(answer).expect("an answer's keys are text"))
    }

    /// Text that the caller has written in the form of a `T`.
    pub fn rendered(text: impl Into<Bytes>) -> Self {
        Self(text.into(), PhantomData)
    }
}

impl<T: JsonSchema> Output for Json<T> {
    fn describe(shape: &mut Shape) {
        shape.answer_json::<T>(200);
    }
}

/// An answer that has only its status.
pub struct Status<const CODE: u16>;

pub type Done = Status<204>;

impl<const CODE: u16> IntoResponse for Status<CODE> {
    fn into_response(self) -> Response {
        StatusCode::from_u16(CODE).expect("it is a status").into_response()
    }
}

impl<const CODE: u16> Output for Status<CODE> {
    fn describe(shape: &mut Shape) {
        shape.answer(CODE, None);
    }
}

pub struct Created<T>(pub Json<T>);

impl<T> IntoResponse for Created<T> {
    fn into_response(self) -> Response {
        (StatusCode::CREATED, self.0).into_response()
    }
}

impl<T: JsonSchema> Output for Created<T> {
    fn describe(shape: &mut Shape) {
        shape.answer_json::<T>(201);
    }
}

/// JSON, or no content if there is nothing to tell.
pub struct Maybe<T>(pub Option<Json<T>>);

impl<T> IntoResponse for Maybe<T> {
    fn into_response(self) -> Response {
        self.0.map_or_else(|| StatusCode::NO_CONTENT.into_response(), Json::into_response)
    }
}

impl<T: JsonSchema> Output for Maybe<T> {
    fn describe(shape: &mut Shape) {
        Json::<T>::describe(shape);
        Done::describe(shape);
    }
}

/// Whether a server is well.
pub struct Verdict(pub bool);

impl IntoResponse for Verdict {
    fn into_response(self) -> Response {
        if self.0 { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }.into_response()
    }
}

impl Output for Verdict {
    fn describe(shape: &mut Shape) {
        shape.answer(200, Some("text/plain"));
        shape.answer(503, Some("text/plain"));
    }
}

impl<T> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        (JSON_HEADERS, self.0).into_response()
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self.code {
            Code::Invalid => StatusCode::BAD_REQUEST,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::Denied => StatusCode::UNAUTHORIZED,
            Code::Forbidden => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Conflict => StatusCode::CONFLICT,
            Code::Full => StatusCode::TOO_MANY_REQUESTS,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        let mut response = (status, Json::of(&Failure { error: self.clone() })).into_response();
        if self.code == Code::Denied {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// The answer to a request with several items. Where none went well, the status says so, and the answer also has an `error`.
pub struct Batch<T> {
    answer: T,
    error: Option<Error>,
}

impl<T> Batch<T> {
    /// `shown` makes each result an item of the `answer`.
    pub fn new<R, I>(
        results: Vec<Result<R>>,
        shown: impl FnMut(Result<R>) -> I,
        answer: impl FnOnce(Vec<I>) -> T,
    ) -> Self {
        let errors: Option<Vec<&Error>> = results.iter().map(|result| result.as_ref().err()).collect();
        let error = errors.into_iter().flatten().max_by_key(|error| error.outcome_unknown).cloned();
        Self { answer: answer(results.into_iter().map(shown).collect()), error }
    }

    /// For a request that had one item, which went well.
    pub fn single(answer: T) -> Self {
        Self { answer, error: None }
    }
}

impl<T: Serialize> IntoResponse for Batch<T> {
    fn into_response(self) -> Response {
        let Some(error) = self.error else { return Json::of(&self.answer).into_response() };
        let mut answer = serde_json::json!(self.answer);
        answer["error"] = serde_json::json!(error);
        (error.into_response().into_parts().0, Json::of(&answer)).into_response()
    }
}

impl<T: JsonSchema> Output for Batch<T> {
    fn describe(shape: &mut Shape) {
        Json::<T>::describe(shape);
    }
}

/// A request's body: a JSON object, or nothing. The handler reads it, as `T` describes.
pub struct Object<T, const IS_REQUIRED: bool = true>(pub Map<String, Value>, pub PhantomData<fn() -> T>);

impl<T: JsonSchema, const IS_REQUIRED: bool> Input for Object<T, IS_REQUIRED> {
    fn describe(shape: &mut Shape) {
        shape.body::<T>(IS_REQUIRED);
    }
}

/// A request's body, read as a `T`, which must deny unknown fields.
pub struct Body<T, const IS_REQUIRED: bool = true>(pub T);

impl<T: JsonSchema, const IS_REQUIRED: bool> Input for Body<T, IS_REQUIRED> {
    fn describe(shape: &mut Shape) {
        shape.body::<T>(IS_REQUIRED);
    }
}

impl<S: Sync, T: DeserializeOwned, const IS_REQUIRED: bool> FromRequest<S> for Body<T, IS_REQUIRED> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        read(Object::<T>::from_request(request, state).await?.0).map(Self)
    }
}

/// Reads an object as a `T`, which must deny unknown fields. An error names its member.
pub fn read<T: DeserializeOwned>(members: Map<String, Value>) -> Result<T> {
    serde_path_to_error::deserialize(Value::Object(members)).map_err(|error| {
        let cause = format!("{:.200}", error.inner().to_string());
        match error.path().iter().next() {
            Some(_) => Error::invalid(format!("`{:.60}`: {cause}", error.path().to_string())),
            None => Error::invalid(cause),
        }
    })
}

/// Counts the commas and opening brackets outside strings.
fn count_values(text: &[u8]) -> usize {
    let mut is_quoted = false;
    let mut is_escaped = false;
    let starts_value = |&&byte: &&u8| {
        is_quoted ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        !is_quoted && matches!(byte, b',' | b'[' | b'{')
    };
    text.iter().filter(starts_value).count()
}

pub fn parse_object(text: &[u8]) -> Result<Map<String, Value>> {
    if text.len() > VALUES_MAX && count_values(text) > VALUES_MAX {
        return Err(Error::new(Code::TooLarge, format!("the JSON has too many values: the limit is {VALUES_MAX}")));
    }
    serde_json::from_slice(text).map_err(|error| Error::invalid(format!("this is not a JSON object: {error}")))
}

impl<S: Sync, T, const IS_REQUIRED: bool> FromRequest<S> for Object<T, IS_REQUIRED> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let (head, body) = request.into_parts();
        let key = credentials(&head)?;
        let body = body::read(body, key.split(':').next().unwrap_or_default(), BODY_WITHIN).await;
        let body = body.map_err(|unread| match unread {
            Unread::TooLarge => {
                Error::new(Code::TooLarge, format!("the body is too large: the limit is {} bytes", body::BYTES_MAX))
            }
            Unread::TooSlow => Error::invalid("the body came too slowly"),
            Unread::CutShort => Error::invalid("the body is cut short"),
        })?;
        parse_object(if body.trim_ascii().is_empty() { b"{}" } else { &body }).map(|members| Self(members, PhantomData))
    }
}

/// The body of a route that takes no members.
pub struct NoMembers;

impl Input for NoMembers {}

impl<S: Sync> FromRequest<S> for NoMembers {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        check_used(&Object::<()>::from_request(request, state).await?.0).map(|()| Self)
    }
}

/// Takes out a `name`, so that what was listed can be put back as it is. It must be the one in the path.
pub fn take_own_name(object: &mut Map<String, Value>, own: &str) -> Result<()> {
    match take::<String>(object, "name")? {
        Some(name) if name != own => {
            Err(Error::invalid(format!("`name` is {}, and the path names {}", excerpt(name), excerpt(own))))
        }
        _ => Ok(()),
    }
}

/// Takes a member out of an object. Null is as good as absent.
pub fn take<T: DeserializeOwned>(object: &mut Map<String, Value>, name: &str) -> Result<Option<T>> {
    let value = object.remove(name).unwrap_or_default();
    serde_json::from_value(value).map_err(|error| Error::invalid(format!("`{name}`: {:.200}", error.to_string())))
}

/// Refuses an object that has members left, since a misspelt one would otherwise be passed over.
pub fn check_used(object: &Map<String, Value>) -> Result<()> {
    object.keys().next().map_or(Ok(()), |name| Err(Error::invalid(format!("the member {} is unknown", excerpt(name)))))
}

/// Serves files that are in the binary, below `base`, under this content security policy.
pub fn pages<S: Clone + Send + Sync + 'static>(
    base: &str,
    files: &'static [(&str, &[u8])],
    policy: &'static str,
) -> Router<S> {
    files.iter().fold(Router::new(), |router, &(name, bytes)| {
        let media_type = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "application/json",
        };
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, policy),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        // A page asks for a key, and would send it the way that it came.
        let page = async move |request: Request| check_encrypted(request.extensions()).map(|()| (headers, bytes));
        router.route(&format!("{base}{}", if name == "/index.html" { "/" } else { name }), get(page))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// With serde_json's `raw_value`, the string would be parsed in turn, with a new allowance of depth.
    #[test]
    fn a_string_is_never_parsed_as_more_json() {
        let object = parse_object(br#"{"a":{"$serde_json::private::RawValue":"[0]"}}"#).unwrap();
        assert_eq!(object["a"], json!({ "$serde_json::private::RawValue": "[0]" }));
    }

    #[test]
    fn the_limit_counts_values_and_not_text() {
        let parse = |value: Value| parse_object(json!({ "quote": "\\\"\\", "a": value }).to_string().as_bytes());
        assert!(parse(",[\"".repeat(VALUES_MAX).into()).is_ok() && parse(vec![0; VALUES_MAX - 2].into()).is_ok());
        assert_eq!(parse(vec![0; VALUES_MAX].into()).unwrap_err().code, Code::TooLarge);
    }
}
