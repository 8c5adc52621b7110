//! `geo-bridge watch`.

use std::{
    collections::{HashMap, HashSet},
    io::Write,
    path::PathBuf,
    time::Duration,
};

use anyhow::{Result, bail};
use fabriq_client::{Client, WatchInfo};
use fabriq_support::{Consent, error::excerpt};
use serde_json::{Map, Value, json};

use super::area::{AreaFlags, read_shapes};
use crate::{
    Layer,
    earth::Point,
    read::shapes::{Kind, Shape},
    watch::{self, Definition, Event},
};

#[derive(clap::Subcommand)]
pub enum Watch {
    /// Send an area's changes to a queue, starting with what is inside. From a file, a watch for each feature
    Add(Box<Add>),
    /// Print each watch as a line of JSON
    List {
        /// The table
        table: String,
        /// Only those whose area holds this point
        #[arg(long, value_name = "LON,LAT", allow_hyphen_values = true)]
        at: Option<Point>,
        /// The lines are JSON with or without this
        #[arg(long)]
        json: bool,
    },
    /// End watches. Their queues get an exit for each feature inside
    Remove {
        /// The table
        table: String,
        /// The watches
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("area").required(true))]
pub struct Add {
    /// The table. A missing one is made
    table: String,
    /// The queue or topic that gets the notifications. A missing queue is made
    #[arg(long)]
    queue: String,
    #[command(flatten)]
    flags: AreaFlags,
    /// A corridor: all that is within METRES of a line. The file may be GPX, or as for --polygons
    #[arg(long, value_name = "FILE,METRES", group = "area", value_parser = with_metres::<PathBuf>)]
    line: Option<(PathBuf, f64)>,
    /// In place of an area: tell when a feature comes within METRES of one of that table, and when they part
    #[arg(long, value_name = "OTHER_TABLE,METRES", group = "area", value_parser = with_metres::<String>)]
    near: Option<(String, f64)>,
    /// Only pairs that have the same value of this property
    #[arg(long, value_name = "PROPERTY", requires = "near", conflicts_with_all = ["bbox", "circle", "polygons", "line"])]
    pair_by: Option<String>,
    /// Send `dwell` when a feature has been inside for this long
    #[arg(long, value_name = "TIME", value_parser = fabriq_support::duration)]
    dwell: Option<Duration>,
    /// Send `silent` when a feature inside has had no report for this long, and an `update` with its next
    #[arg(long, value_name = "TIME", value_parser = fabriq_support::duration)]
    silence: Option<Duration>,
    /// What its notifications carry, beside the properties that a file gives it
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
    properties: Option<Map<String, Value>>,
    /// Remove it after this long. Adding it again starts the time anew
    #[arg(long, value_name = "TIME", value_parser = fabriq_support::duration)]
    ttl: Option<Duration>,
    /// Which notifications to send
    #[arg(long, value_delimiter = ',', ignore_case = true, default_value = "enter,update,exit")]
    events: Vec<Event>,
    /// Against wobble: a feature that has entered leaves only when it is this far outside
    #[arg(long, value_name = "METRES", default_value_t = 0.0)]
    margin: f64,
    /// The watch's name [default: from the area; from a file, each feature's name or id]
    #[arg(long, conflicts_with = "polygons")]
    name: Option<String>,
    /// Name each of a file's watches after this property
    #[arg(long, value_name = "PROPERTY", conflicts_with_all = ["bbox", "circle", "near"])]
    name_from: Option<String>,
    /// Start each name with this, as when another queue already watches the same file
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    prefix: String,
    /// Replace the watches that have these names and another definition. Only features that thereby enter or exit are notified
    #[arg(long)]
    replace: bool,
}

fn with_metres<T: From<String>>(text: &str) -> Result<(T, f64), &'static str> {
    let parts =
        text.rsplit_once(',').and_then(|(file, metres)| Some((file.to_owned().into(), metres.trim().parse().ok()?)));
    parts.ok_or("expected a name, a comma and a number of metres")
}

fn numbered(stem: &str, number: u64) -> String {
    format!("{stem} ({number})")
}

/// Numbers the names that repeat, as `yard`, `yard (2)`.
fn number_repeats(watches: &mut [(String, Definition)]) {
    let mut used = HashSet::new();
    let mut numbers = HashMap::<String, u64>::new();
    for (name, _) in watches {
        let stem = name.clone();
        while !used.insert(name.clone()) {
            let number = numbers.entry(stem.clone()).and_modify(|number| *number += 1).or_insert(2);
            *name = numbered(&stem, *number);
        }
    }
}

impl Watch {
    pub async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Add(add) => add.run(client).await,
            Self::List { table, at, json: _ } => {
                let watches = Layer::open(client, &table).await?.watches(at).await?;
                Ok(watches.iter().try_for_each(|watch| writeln!(std::io::stdout(), "{}", watch::describe(watch)))?)
            }
            Self::Remove { table, names, consent } => {
                let layer = Layer::open(client, &table).await?;
                consent
                    .ask(async || Ok(format!("Remove {} from the watches of `{table}`?", excerpt(names.join(", ")))))
                    .await?;
                for name in names {
                    layer.table.remove_watch(&name).await?;
                }
                Ok(())
            }
        }
    }
}

impl Add {
    /// Each watch, with the name that it would like.
    fn definitions(&self) -> Result<Vec<(String, Definition)>> {
        let polygons = self.flags.polygons.as_ref().map(|path| (path, Kind::Polygons));
        let file = polygons.or(self.line.as_ref().map(|(path, metres)| (path, Kind::Lines(*metres))));
        let areas: Vec<_> = match file {
            Some((path, kind)) => {
                let named = |(number, Shape { name, members, properties, .. }): (u64, Shape)| {
                    let name = name.map_or_else(|| format!("{} {number}", kind.noun()), |name| format!("{name:.100}"));
                    (name, members, properties)
                };
                (1..).zip(read_shapes(path, kind, self.name_from.as_deref())?).map(named).collect()
            }
            None if let Some((table, metres)) = &self.near => {
                anyhow::ensure!(metres.is_finite(), "the distance must be a number of metres");
                let near = json!({ "table": table, "metres": metres, "pair_by": self.pair_by });
                let pairing = self.pair_by.as_ref().map_or_else(String::new, |property| format!(" by {property:.100}"));
                vec![(
                    format!("near {table} {metres}{pairing}"),
                    Map::from_iter([("near".to_owned(), near)]),
                    Map::new(),
                )]
            }
            None => {
                let members = self.flags.members();
                vec![(members.iter().map(|(kind, numbers)| format!("{kind} {numbers}")).collect(), members, Map::new())]
            }
        };
        let expires_at = self.ttl.map(|ttl| jiff::Timestamp::now().checked_add(ttl)).transpose()?;
        anyhow::ensure!(self.margin.is_finite(), "the margin must be a number of metres");
        let shared = json!({ "queue": self.queue, "events": self.events, "margin": self.margin, "filter": self.flags.filter,
            "dwell": self.dwell.map(|span| span.as_secs_f64()), "silence": self.silence.map(|span| span.as_secs_f64()),
            "expires_at": expires_at.map(|at| at.to_string()) });
        let define = |(name, mut object, mut properties): (String, Map<String, Value>, Map<String, Value>)| {
            properties.extend(self.properties.clone().unwrap_or_default());
            object.insert("properties".to_owned(), properties.into());
            object.extend(shared.as_object().cloned().unwrap_or_default());
            Ok((format!("{}{}", self.prefix, self.name.as_ref().unwrap_or(&name)), Definition::new(object)?))
        };
        areas.into_iter().map(define).collect()
    }

    /// Refuses to change a live watch unasked. Returns the ids of those that a replacement leaves over.
    fn check(&self, live: &[WatchInfo], watches: &[(String, Definition)]) -> Result<Vec<u64>> {
        let new: HashMap<&str, &Definition> = watches.iter().map(|(name, definition)| (&**name, definition)).collect();
        let differs = |watch: &&WatchInfo| new.get(&*watch.name).is_some_and(|new| !new.renews(&watch.definition));
        if !self.replace
            && let Some(first) = live.iter().find(differs)
        {
            bail!(
                "the watch {} exists with another definition, so nothing was added; pass --replace, or --prefix to keep both",
                excerpt(&first.name)
            );
        }
        // A name that the file once had more often than now. Repeats are numbered without a gap.
        // One that has its number in its own properties is no repeat.
        let is_own_name = |watch: &WatchInfo| {
            let members = fabriq_fence::watch::describe(&watch.definition).unwrap_or_default();
            let mut values = members.get("properties").and_then(Value::as_object).into_iter().flat_map(Map::values);
            values.any(|value| value.as_str().is_some_and(|text| watch.name.strip_prefix(&self.prefix) == Some(text)))
        };
        let ours = live.iter().filter(|watch| self.replace && watch.target == self.queue);
        let ids: HashMap<&str, &WatchInfo> = ours.map(|watch| (&*watch.name, watch)).collect();
        let repeats = new.keys().flat_map(|stem| {
            let names = (2..).map(move |number| numbered(stem, number));
            names.map_while(|name| ids.get_key_value(&*name))
        });
        Ok(repeats
            .filter(|(name, watch)| !new.contains_key(*name) && !is_own_name(watch))
            .map(|(_, watch)| watch.id)
            .collect())
    }

    async fn run(self, client: &Client) -> Result<()> {
        let mut watches = self.definitions()?;
        number_repeats(&mut watches);
        let layer = Layer::create(client, &self.table).await?;
        let live = match &watches[..] {
            [(name, _)] if !self.replace || self.flags.polygons.is_none() && self.line.is_none() => {
                Vec::from_iter(layer.table.find_watch(name).await?)
            }
            _ => layer.watches(None).await?,
        };
        let left_over = self.check(&live, &watches)?;
        let names: Vec<String> = watches.iter().map(|(name, _)| name.replace(char::is_control, " ")).collect();
        let known = live.iter().map(|watch| &*watch.name).collect::<HashSet<_>>();
        if watches.iter().any(|(name, _)| known.contains(&**name)) {
            layer.replace_watches(watches).await?;
        } else {
            layer.add_watches(watches).await?;
        }
        if !left_over.is_empty() {
            layer.table.end_watches(&left_over, "").await?;
        }
        Ok(names.iter().try_for_each(|name| writeln!(std::io::stdout(), "{name}"))?)
    }
}
