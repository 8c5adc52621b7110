//! A WebSocket on a viewport: a snapshot, and then changes.

use std::{collections::HashMap, sync::LazyLock, time::Duration};

use axum::{
    extract::{
        State, WebSocketUpgrade,
        ws::{CloseFrame, Message, WebSocket},
    },
    http::{Method, request::Parts},
    response::{IntoResponse, Response},
};
use fabriq_client::Row;
use fabriq_support::{
    api::{NoParameters, check_encrypted, check_used, denied, parameters, parse_object, take},
    openapi::{Api, Operation, Output, Shape},
};
use serde_json::{Map, Value, json};
use tokio::{
    sync::Semaphore,
    time::{Instant, interval_at, sleep_until, timeout},
};

use super::{
    access::Admitted,
    call::{Names, Shared, json_list},
    hub::{Item, Rounds},
};
use crate::{
    Code, Error, Layer, Result,
    earth::{Area, Point},
    feature::Feature,
    filter::Filter,
    query::Page,
};

const HELLO_WITHIN: Duration = Duration::from_secs(5);
const SEND_WITHIN: Duration = Duration::from_secs(5);
/// A socket that has not answered one ping by the next is closed.
const PING_EVERY: Duration = Duration::from_secs(20);
const MESSAGE_BYTES_MAX: usize = 64 << 10;
const FEATURES_IN_VIEW_MAX: usize = 250_000;
/// A socket with nothing else to say says so this often, since a page cannot see pings.
const HEARTBEAT_EVERY: Duration = Duration::from_secs(2);
const SNAPSHOT_PAGE: usize = 2000;
/// The changes of half a minute wait for a snapshot to end.
const ROUNDS_IN_SNAPSHOT_MAX: usize = 600;
/// Tells the client to connect again, and so to get a new snapshot.
const RESYNCHRONISE: u16 = 4008;

static SOCKETS_MAX: LazyLock<usize> = LazyLock::new(|| fabriq_support::file_share(4, 10_000));
static SOCKETS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*SOCKETS_MAX));

pub fn report() {
    let open = *SOCKETS_MAX - SOCKETS.available_permits();
    fabriq_support::observe::report("geo_bridge_sockets", "Open WebSockets.", &[], open as f64);
}

struct View {
    area: Area,
    filter: Filter,
    /// The versions in the snapshot that the feed has not yet caught up with.
    ahead: HashMap<String, u64>,
}

impl View {
    fn new(mut object: Map<String, Value>) -> Result<Self> {
        let area = Area::take(&mut object)?;
        let filter = Filter::new(object.remove("filter"))?;
        check_used(&object).map(|()| Self { area, filter, ahead: HashMap::new() })
    }

    fn shows(&self, point: Option<Point>, row: &Option<Row>) -> bool {
        point.is_some_and(|point| self.area.contains(point))
            && row.as_ref().and_then(Feature::of).is_some_and(|feature| self.filter.passes(feature.content.properties))
    }

    /// What the viewport is told of a change, if anything.
    fn news<'a>(&mut self, item: &'a Item) -> Option<&'a str> {
        let is_in_view = self.shows(item.points[1], &item.change.new);
        if !is_in_view && !self.shows(item.points[0], &item.change.old) {
            return None;
        }
        match self.ahead.get(&item.id) {
            Some(&seen) if item.change.version < seen || item.change.version == seen && !item.has_crossed() => {
                return None;
            }
            Some(_) => drop(self.ahead.remove(&item.id)),
            None => {}
        }
        Some(item.json(is_in_view))
    }
}

/// With when it last sent something.
struct Socket(WebSocket, Instant);

fn behind() -> Error {
    Error::new(Code::Unavailable, "the socket has fallen behind its feed; connect again")
}

impl Socket {
    async fn send(&mut self, message: impl Into<Message>) -> Result<()> {
        self.1 = Instant::now();
        timeout(SEND_WITHIN, self.0.send(message.into())).await.ok().and_then(Result::ok).ok_or_else(behind)
    }

    async fn report(&mut self, error: &Error) -> Result<()> {
        self.send(json!({ "type": "error", "error": error }).to_string()).await
    }

    async fn snapshot(&mut self, layer: &Layer, rounds: &mut Rounds, mut view: View) -> Result<View> {
        let mut meanwhile = Vec::new();
        self.send(r#"{"type":"reset"}"#).await?;
        let mut from = None;
        loop {
            let Page { rows, next } = layer.query(&view.area, &view.filter, from, SNAPSHOT_PAGE).await?;
            view.ahead.extend(rows.iter().map(|row| (row.key().to_owned(), row.version())));
            Error::check_size("the viewport", view.ahead.len(), FEATURES_IN_VIEW_MAX, "features")?;
            if !rows.is_empty() {
                let features = json_list(rows.iter().filter_map(Feature::of));
                self.send(format!(r#"{{"type":"snapshot","features":{features}}}"#)).await?;
            }
            while !rounds.is_empty() {
                meanwhile.push(
                    rounds.recv().await.ok().filter(|_| meanwhile.len() < ROUNDS_IN_SNAPSHOT_MAX).ok_or_else(behind)?,
                );
            }
            from = next;
            if from.is_none() {
                break;
            }
        }
        self.send(r#"{"type":"ready"}"#).await?;
        for round in meanwhile {
            self.tell(&mut view, &round).await?;
        }
        Ok(view)
    }

    /// A viewport that cannot be shown is reported, and leaves the socket open for another.
    async fn show(
        &mut self,
        layer: &Layer,
        rounds: &mut Rounds,
        request: Result<Map<String, Value>>,
    ) -> Result<Option<View>> {
        match async { self.snapshot(layer, rounds, View::new(request?)?).await }.await {
            Err(error) if matches!(error.code, Code::Invalid | Code::TooLarge) => {
                self.report(&error).await.map(|()| None)
            }
            view => view.map(Some),
        }
    }

    async fn tell(&mut self, view: &mut View, round: &[Item]) -> Result<()> {
        let news: Vec<&str> = round.iter().filter(|item| !item.is_of_pair).filter_map(|item| view.news(item)).collect();
        if !news.is_empty() {
            self.send(format!(r#"{{"type":"changes","changes":[{}]}}"#, news.join(","))).await?;
        }
        let is_shown =
            |item: &&Item| view.shows(item.points[0], &item.change.old) || view.shows(item.points[1], &item.change.new);
        let pairs: Vec<String> =
            round.iter().filter(|item| item.is_of_pair).filter(is_shown).map(Item::crossing).collect();
        if !pairs.is_empty() {
            self.send(format!(r#"{{"type":"pairs","pairs":[{}]}}"#, pairs.join(","))).await?;
        }
        Ok(())
    }

    async fn greet(&mut self, app: &Shared) -> Result<(Admitted, Map<String, Value>)> {
        let denied = || Error::new(Code::Denied, r#"the first message must be {"auth": "KEY:SECRET", "bbox": [...]}"#);
        let Ok(Some(Ok(Message::Text(hello)))) = timeout(HELLO_WITHIN, self.0.recv()).await else {
            return Err(denied());
        };
        let mut hello = parse_object(hello.as_bytes()).map_err(|_| denied())?;
        let key: String = take(&mut hello, "auth").ok().flatten().ok_or_else(denied)?;
        Ok((app.access.admit(&key).await?, hello))
    }

    async fn serve(&mut self, app: &Shared, table: &str) -> Result<()> {
        let (Admitted { client, mut revoked }, hello) = self.greet(app).await?;
        let layer = app.access.layer(&client, table).await?;
        // Any read shows whether the key may hear of the changes.
        layer.table.get(table).await?;
        let mut rounds = app.hubs.subscribe(table).await?;
        let mut view = self.show(&layer, &mut rounds, Ok(hello)).await?;
        let mut pings = interval_at(Instant::now() + PING_EVERY, PING_EVERY);
        let mut has_answered = true;
        loop {
            tokio::select! {
                biased;
                _ = revoked.changed() => return Err(denied()),
                message = self.0.recv() => match message {
                    Some(Ok(Message::Text(text))) => view = self.show(&layer, &mut rounds, parse_object(text.as_bytes())).await?,
                    Some(Ok(Message::Close(_)) | Err(_)) | None => return Ok(()),
                    Some(Ok(_)) => has_answered = true,
                },
                _ = pings.tick() => {
                    std::mem::take(&mut has_answered).then_some(()).ok_or_else(behind)?;
                    self.send(Message::Ping(Default::default())).await?;
                }
                () = sleep_until(self.1 + HEARTBEAT_EVERY) => self.send(r#"{"type":"heartbeat"}"#).await?,
                round = rounds.recv() => {
                    let round = round.map_err(|_| behind())?;
                    if let Some(view) = &mut view {
                        self.tell(view, &round).await?;
                    }
                }
            }
        }
    }
}

/// The key comes in the first message, since a browser cannot put it in a header.
pub fn routes() -> Api<Shared> {
    Api::default().route(
        Method::GET,
        "/v1/tables/{table}/feed",
        open,
        Operation::new("feed", "Follow a viewport over a WebSocket")
            .without_key()
            .details(
                "A WebSocket of JSON text messages. The key goes in the first message, and no header is read for \
                 it.\n\n**From the client**, up to 64 KiB each. The first must come within 5 s, and is a `Hello`: \
                 `{\"auth\": \"KEY:SECRET\", \"bbox\": [W, S, E, N]}`. Each later one is a `Viewport`, without \
                 `auth`, and replaces the one before.\n\n**From the bridge**, each a `FeedMessage`. A viewport is \
                 answered by `reset`, then a `snapshot` for each page of up to 2,000 features, then `ready`. \
                 After that, `changes` and `pairs` come at most every 50 ms, or else a `heartbeat` every 2 s. A change whose `feature` is null has left the \
                 viewport, stopped passing its filter, or gone. A viewport that is invalid or holds over 250,000 \
                 features gets an `error` and no changes, and the socket stays open for another.\n\n**Closing.** \
                 Code 4008 means: connect again for a new snapshot. It follows a socket that is 128 rounds of \
                 changes behind, does not take a message in 5 s or leaves a ping (sent every 20 s) unanswered \
                 until the next, and also the end of the feed or an `unavailable` error. Any other error, such as \
                 `denied`, `forbidden` or `not_found`, comes as an `error` message and then code 1008.",
            )
            .answers("The socket is open."),
    )
}

struct Upgraded(Response);

impl IntoResponse for Upgraded {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Output for Upgraded {
    fn describe(shape: &mut Shape) {
        shape.answer(101, None);
    }
}

async fn open(State(app): State<Shared>, names: Names, upgrade: WebSocketUpgrade, request: Parts) -> Result<Upgraded> {
    check_encrypted(&request.extensions)?;
    parameters::<NoParameters>(&request)?;
    let place = SOCKETS.try_acquire().map_err(|_| Error::new(Code::Full, "this bridge has too many sockets"))?;
    let response = upgrade.max_message_size(MESSAGE_BYTES_MAX).read_buffer_size(4096).on_upgrade(async move |socket| {
        let mut socket = Socket(socket, Instant::now());
        let _place = place;
        if let Err(error) = socket.serve(&app, &names.table).await
            && (error == behind() || socket.report(&error).await.is_ok())
        {
            let code = if error.code == Code::Unavailable { RESYNCHRONISE } else { 1008 };
            let _ = socket.send(Message::Close(Some(CloseFrame { code, reason: Default::default() }))).await;
        }
    });
    Ok(Upgraded(response))
}
