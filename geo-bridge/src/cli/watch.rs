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
    #[arg(long, value_name = "FILE,METRES", group = "area", value_parser = corridor)]
    line: Option<(PathBuf, f64)>,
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
    #[arg(long, value_name = "PROPERTY", conflicts_with_all = ["bbox", "circle"])]
    name_from: Option<String>,
    /// Start each name with this, as when another queue already watches the same file
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    prefix: String,
    /// Replace the watches that have these names and another definition. Only features that thereby enter or exit are notified
    #[arg(long)]
    replace: bool,
}

fn corridor(text: &str) -> Result<(PathBuf, f64), &'static str> {
    let parts = text.rsplit_once(',').and_then(|(file, metres)| Some((file.into(), metres.trim().parse().ok()?)));
    parts.ok_or("expected a file, a comma and a number of metres")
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
            None => {
                let members = self.flags.members();
                vec![(members.iter().map(|(kind, numbers)| format!("{kind} {numbers}")).collect(), members, Map::new())]
            }
        };
        let expires_at = self.ttl.map(|ttl| jiff::Timestamp::now().checked_add(ttl)).transpose()?;
        anyhow::ensure!(self.margin.is_finite(), "the margin must be a number of metres");
        let shared = json!({ "queue": self.queue, "events": self.events, "margin": self.margin, "filter": self.flags.filter, "expires_at": expires_at.map(|at| at.to_string()) });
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
        let ours = live.iter().filter(|watch| self.replace && watch.target == self.queue);
        let ids: HashMap<&str, u64> = ours.map(|watch| (&*watch.name, watch.id)).collect();
        let repeats = new.keys().flat_map(|stem| {
            let names = (2..).map(move |number| numbered(stem, number));
            names.map_while(|name| ids.get_key_value(&*name))
        });
        Ok(repeats.filter(|(name, _)| !new.contains_key(*name)).map(|(_, id)| *id).collect())
    }

    async fn run(self, client: &Client) -> Result<()> {
        let mut watches = self.definitions()?;
        number_repeats(&mut watches);
        let layer = Layer::create(client, &self.table).await?;
        let live = layer.watches(None).await?;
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
