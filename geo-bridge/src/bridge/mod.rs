//! The sidecar's work: it pops each table's changes, and finishes each together with its notifications.
//!
//! All that it holds in memory can be read from the cluster again. So any number can run, and one that dies loses nothing.

mod companions;
pub(crate) mod feeds;
mod margins;
mod mirror;
mod outputs;
mod proximity;
mod pump;
mod snapshot;
mod stays;
mod timers;
mod turn_outputs;
mod upkeep;
mod watermarks;

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use fabriq_client::{Client, ErrorKind};
use fabriq_support::observe::report;
use tokio::{sync::watch, task::JoinSet, time::sleep};

use self::mirror::{Mirror, RETRY_AFTER};
use crate::{Code, Error, KIND, Layer, Result};

/// How often the list of tables is read, to find new ones and watches that have ended.
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// How a bridge is doing.
#[derive(Default)]
pub struct Vitals {
    is_up: AtomicBool,
    mirrors: std::sync::Mutex<Vec<Weak<Mirror>>>,
}

impl Vitals {
    /// Whether the cluster answered the last look.
    pub fn is_up(&self) -> bool {
        self.is_up.load(Relaxed)
    }

    fn mirror_of(&self, table: &str) -> Option<Arc<Mirror>> {
        crate::lock(&self.mirrors).iter().filter_map(Weak::upgrade).find(|mirror| mirror.layer.table.name() == table)
    }

    /// Of the tables, only these get series.
    pub fn report(&self, tables: &[String]) {
        report("geo_bridge_cluster_up", "1 while the cluster answers.", &[], u8::from(self.is_up()).into());
        let is_shown = |mirror: &Arc<Mirror>| tables.iter().any(|table| table == mirror.layer.table.name());
        for mirror in crate::lock(&self.mirrors).iter().filter_map(Weak::upgrade).filter(is_shown) {
            for (name, help, value) in [
                ("geo_bridge_changes_total", "Changes that this bridge has matched.", mirror.changes.load(Relaxed)),
                (
                    "geo_bridge_notifications_total",
                    "Notifications that it has pushed.",
                    mirror.notifications.load(Relaxed),
                ),
                ("geo_bridge_watches", "The table's live watches.", mirror.read().live() as u64),
            ] {
                report(name, help, &[("queue", &mirror.layer.table.change_queue())], value as f64);
            }
        }
    }
}

/// Runs `work` again whenever it ends, and says why it failed once for each new cause.
async fn persist<F: Future<Output = Result<()>>>(what: String, mut work: impl FnMut() -> F) {
    let mut last = None;
    loop {
        let error = work().await.err();
        if let Some(error) =
            error.as_ref().filter(|error| error.code != Code::NotFound && last.as_ref() != Some(*error))
        {
            tracing::warn!("{what}: {error}");
        }
        last = error;
        sleep(RETRY_AFTER).await;
    }
}

/// Serves every table of features, until its key is revoked or its URL is outdated by a new secret.
pub async fn run(client: Client, vitals: Arc<Vitals>) -> Error {
    // By table id: the version of its watches, and its tasks, which end when dropped.
    let mut served: BTreeMap<u64, (watch::Sender<u64>, JoinSet<()>)> = BTreeMap::new();
    let mut sweeper = JoinSet::new();
    let sweeping = client.clone();
    sweeper.spawn(persist("clearing out feeds".to_owned(), move || feeds::sweep(sweeping.clone())));
    let mut is_lost = false;
    loop {
        let listed = client.list_tables().await;
        vitals.is_up.store(listed.is_ok(), Relaxed);
        match listed {
            Ok(mut tables) => {
                is_lost = false;
                tables.retain(|table| table.kind == KIND);
                served.retain(|id, _| tables.iter().any(|table| table.id == *id));
                for table in tables {
                    let Ok(layer) = Layer::new(&client, &table.name) else { continue };
                    let (version, _) = served.entry(table.id).or_insert_with(|| serve(layer, table.id, &vitals));
                    version.send_if_modified(|version| {
                        std::mem::replace(version, table.watch_version) != table.watch_version
                    });
                }
            }
            Err(error) if error.kind() == ErrorKind::Denied => return error.into(),
            Err(error) if !std::mem::replace(&mut is_lost, true) => tracing::warn!("listing the tables {error}"),
            Err(_) => {}
        }
        sleep(LOOK_EVERY).await;
    }
}

fn serve(layer: Layer, table_id: u64, vitals: &Arc<Vitals>) -> (watch::Sender<u64>, JoinSet<()>) {
    let what = format!("table `{}`", layer.table.name());
    let mirror = Arc::new(Mirror::new(layer, table_id));
    let mut mirrors = crate::lock(&vitals.mirrors);
    mirrors.retain(|mirror| mirror.strong_count() > 0);
    mirrors.push(Arc::downgrade(&mirror));
    let (version, versions) = watch::channel(0);
    let mut tasks = JoinSet::new();
    let timed = mirror.clone();
    tasks.spawn(persist(what.clone(), move || timers::run(timed.clone())));
    let paired = mirror.clone();
    tasks.spawn(persist(what.clone(), move || proximity::run(paired.clone())));
    let accompanied = mirror.clone();
    let all = vitals.clone();
    tasks.spawn(persist(what.clone(), move || companions::sweep(accompanied.clone(), all.clone())));
    let pumped = mirror.clone();
    tasks.spawn(persist(what.clone(), move || pump::run(pumped.clone())));
    tasks.spawn(persist(what, move || upkeep::run(mirror.clone(), versions.clone())));
    (version, tasks)
}
