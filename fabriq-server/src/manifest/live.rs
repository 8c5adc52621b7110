//! Reads the manifest of a running cluster.

use std::collections::BTreeSet;

use fabriq_calls::{Caller, Failure, Leaders};
use fabriq_protocol::{
    CATALOG,
    fault::Code,
    settings::Settings,
    table::{self, ListTables, ListWatches, Tables, Watches},
    topic::{Intent, PutTopic, Retained},
};

use super::{Manifest, Topic};
use crate::sqs;

pub(super) struct Live {
    pub manifest: Manifest,
    /// The names that belong to tables and bridges. A manifest leaves them alone.
    pub internal: BTreeSet<String>,
}

pub(super) async fn read(caller: &Caller<impl Leaders>) -> Result<Live, Failure> {
    let tables = caller.read::<Tables>(CATALOG, ListTables.into()).await?.tables;
    let is_table = |name: &str| tables.iter().any(|table| table.name == name);
    let is_internal = |name: &str| {
        name.starts_with(table::BRIDGE_PREFIX)
            || !table::is_named_as_state(name) && table::possible_owners(name).any(is_table)
    };
    let mut manifest = Manifest::default();
    let mut internal = BTreeSet::new();
    for mut listed in caller.list_all().await? {
        if is_internal(&listed.name) {
            let table = tables.iter().find(|table| {
                table.kind == fabriq_fence::KIND && table::change_queue(&table.name).as_ref() == Ok(&listed.name)
            });
            let history = table.map(|table| (table.name.clone(), Settings::from_list(&listed.settings).history));
            manifest.histories.extend(history.filter(|(_, history)| *history > 0));
            internal.insert(listed.name);
        } else if listed.is_topic {
            listed.subscriptions.sort_by(|one, other| one.queue.cmp(&other.queue));
            listed.subscriptions.iter_mut().for_each(|subscription| subscription.filter.sort());
            let retained = Retained::of(&listed).map(|Retained { name, layout, retention, max_bytes }| PutTopic {
                name,
                intent: Intent::Change,
                retention: Some(retention),
                max_bytes: Some(max_bytes),
                partitions: Some(layout.partitions),
            });
            manifest.topics.insert(listed.name, Topic { subscriptions: listed.subscriptions, retained });
        } else {
            let mut settings = Settings::from_list(&listed.settings);
            settings.notes.retain(|name, _| !sqs::is_bookkeeping(name));
            manifest.queues.insert(listed.name, settings);
        }
    }
    manifest.schedules = caller.list_schedules().await?.into_iter().map(|(one, _)| (one.name.clone(), one)).collect();
    for table in tables.iter().filter(|table| table.kind == fabriq_fence::KIND) {
        match read_watches(caller, &table.name, &mut manifest).await {
            Err(failure) if failure.is(Code::FORBIDDEN) => {}
            read => read?,
        }
    }
    Ok(Live { manifest, internal })
}

async fn read_watches(caller: &Caller<impl Leaders>, table: &str, manifest: &mut Manifest) -> Result<(), Failure> {
    let mut next = Some((0, 0));
    while let Some(from) = next {
        let page: Watches = caller.read(CATALOG, ListWatches { table: table.to_owned(), from }.into()).await?;
        for entry in page.watches.into_iter().filter(|entry| entry.ended == 0) {
            if let Some(members) = fabriq_fence::watch::describe(&entry.watch.definition) {
                manifest.watches.insert((table.to_owned(), entry.watch.name), members);
            }
        }
        next = page.next;
    }
    Ok(())
}
