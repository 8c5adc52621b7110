//! `geo-bridge watch`.

use std::{
    collections::{HashMap, HashSet},
    io::Write,
};

use anyhow::{Result, bail};
use fabriq_client::{Client, WatchInfo};
use fabriq_support::{Consent, error::excerpt};
use serde_json::{Map, Value, json};

use super::area::AreaFlags;
use crate::{
    Layer,
    watch::{self, Definition, Event},
};

#[derive(clap::Subcommand)]
pub enum Watch {
    /// Send an area's changes to a queue, starting with what is inside. With --polygons, a watch for each feature
    Add(Box<Add>),
    /// Print each watch as a line of JSON
    List {
        /// The table
        table: String,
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
    /// Which notifications to send
    #[arg(long, value_delimiter = ',', ignore_case = true, default_value = "enter,update,exit")]
    events: Vec<Event>,
    /// Against wobble: a feature that has entered leaves only when it is this far outside
    #[arg(long, value_name = "METRES", default_value_t = 0.0)]
    margin: f64,
    /// The watch's name [default: from the area; with --polygons, each feature's name or id]
    #[arg(long, conflicts_with = "polygons")]
    name: Option<String>,
    /// Name each polygon's watch after this property
    #[arg(long, value_name = "PROPERTY", conflicts_with_all = ["bbox", "circle"])]
    name_from: Option<String>,
    /// Start each name with this, as when another queue already watches the same file
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    prefix: String,
    /// Replace the watches that have these names and another definition. Features inside exit, and enter anew
    #[arg(long)]
    replace: bool,
}

/// Numbers the names that repeat, as `yard`, `yard (2)`.
fn number_repeats(watches: &mut [(String, Definition)]) {
    let mut used = HashSet::new();
    let mut numbers = HashMap::<String, u64>::new();
    for (name, _) in watches {
        let stem = name.clone();
        while !used.insert(name.clone()) {
            let number = numbers.entry(stem.clone()).and_modify(|number| *number += 1).or_insert(2);
            *name = format!("{stem} ({number})");
        }
    }
}

/// What [`number_repeats`] made a name of.
fn stem(name: &str) -> Option<&str> {
    let (stem, number) = name.strip_suffix(')')?.rsplit_once(" (")?;
    number.parse::<u64>().is_ok().then_some(stem)
}

impl Watch {
    pub async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Add(add) => add.run(client).await,
            Self::List { table } => {
                let watches = Layer::open(client, &table).await?.watches().await?;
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
        let named = |(number, shape): (u64, crate::read::Shape)| {
            let name = shape.name.map_or_else(|| format!("polygon {number}"), |name| format!("{name:.100}"));
            (name, Map::from_iter([("polygons".to_owned(), shape.geometry)]))
        };
        let areas: Vec<(String, Map<String, Value>)> = match self.flags.shapes(self.name_from.as_deref())? {
            Some(shapes) => (1..).zip(shapes).map(named).collect(),
            None => {
                let members = self.flags.members();
                vec![(members.iter().map(|(kind, numbers)| format!("{kind} {numbers}")).collect(), members)]
            }
        };
        anyhow::ensure!(self.margin.is_finite(), "the margin must be a number of metres");
        let shared =
            json!({ "queue": self.queue, "events": self.events, "margin": self.margin, "filter": self.flags.filter });
        let define = |(name, mut object): (String, Map<String, Value>)| {
            object.extend(shared.as_object().cloned().unwrap_or_default());
            Ok((format!("{}{}", self.prefix, self.name.as_ref().unwrap_or(&name)), Definition::new(object)?))
        };
        areas.into_iter().map(define).collect()
    }

    /// The ids of the live watches that must make way for these.
    fn replaced(&self, live: &[WatchInfo], watches: &[(String, Definition)]) -> Result<Vec<u64>> {
        let new: HashMap<&str, &str> = watches.iter().map(|(name, definition)| (&**name, &*definition.json)).collect();
        let differs =
            |watch: &&WatchInfo| new.get(&*watch.name).is_some_and(|json| json.as_bytes() != watch.definition);
        if let Some(first) = live.iter().find(differs).filter(|_| !self.replace) {
            bail!(
                "the watch {} exists with another definition, so nothing was added; pass --replace, or --prefix to keep both",
                excerpt(&first.name)
            );
        }
        // A name that the file once had more often than now.
        let is_left_over = |watch: &WatchInfo| {
            let is_repeat = stem(&watch.name).is_some_and(|stem| new.contains_key(stem));
            self.replace && is_repeat && watch.target == self.queue && !new.contains_key(&*watch.name)
        };
        Ok(live.iter().filter(|watch| differs(watch) || is_left_over(watch)).map(|watch| watch.id).collect())
    }

    async fn run(self, client: &Client) -> Result<()> {
        let mut watches = self.definitions()?;
        number_repeats(&mut watches);
        let layer = Layer::create(client, &self.table).await?;
        let replaced = self.replaced(&layer.watches().await?, &watches)?;
        let names: Vec<String> = watches.iter().map(|(name, _)| name.replace(char::is_control, " ")).collect();
        layer.replace_watches(&replaced, watches).await?;
        Ok(names.iter().try_for_each(|name| writeln!(std::io::stdout(), "{name}"))?)
    }
}
