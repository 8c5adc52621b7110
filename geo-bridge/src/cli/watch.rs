//! `geo-bridge watch`.

use std::{collections::HashMap, io::Write};

use anyhow::Result;
use fabriq_client::Client;
use serde_json::{Map, Value, json};

use super::AreaFlags;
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
}

impl Watch {
    pub async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Add(add) => add.run(client).await,
            Self::List { table } => {
                let watches = Layer::open(client, &table).await?.watches().await?;
                Ok(watches.iter().try_for_each(|watch| writeln!(std::io::stdout(), "{}", watch::describe(watch)))?)
            }
            Self::Remove { table, names } => {
                let layer = Layer::open(client, &table).await?;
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
        let areas: Vec<(String, Map<String, Value>)> = match self.flags.shapes()? {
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
            Ok((name, Definition::new(object)?))
        };
        areas.into_iter().map(define).collect()
    }

    async fn run(self, client: &Client) -> Result<()> {
        let definitions = self.definitions()?;
        let layer = Layer::create(client, &self.table).await?;
        // A name that is another watch's gets a number. The same watch keeps its name, so a repeat adds nothing.
        let taken: HashMap<_, _> =
            layer.watches().await?.into_iter().map(|watch| (watch.name, watch.definition)).collect();
        let (mut watches, mut used, mut numbers) = (Vec::new(), std::collections::HashSet::new(), HashMap::new());
        for (stem, definition) in definitions {
            let number: &mut u64 = numbers.entry(stem.clone()).or_default();
            let name = self.name.clone().unwrap_or_else(|| {
                loop {
                    *number += 1;
                    let name = if *number == 1 { stem.clone() } else { format!("{stem} ({number})") };
                    if taken.get(&name).is_none_or(|other| *other == definition.json.as_bytes())
                        && used.insert(name.clone())
                    {
                        break name;
                    }
                }
            });
            watches.push((name, definition));
        }
        let names: Vec<String> = watches.iter().map(|(name, _)| name.replace(char::is_control, " ")).collect();
        layer.add_watches(watches).await?;
        Ok(names.iter().try_for_each(|name| writeln!(std::io::stdout(), "{name}"))?)
    }
}
