//! The broker's queues, as SQS has them.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use fabriq_broker::{Broker, Key, Session};
use fabriq_protocol::{
    access::Scope, fault::Code, limits, page::MessageId, reply::Listing, request::SetQueue, settings::Setting,
};

use super::{
    attributes::{Queue, note_of, set_note},
    error::{self, Result, no_queue},
};

/// How often an edit is tried again when another has come between.
const EDITS_MAX: usize = 20;
/// The queues that have been read of one version of the catalog.
#[derive(Default)]
pub struct Known {
    version: u64,
    queues: Mutex<HashMap<String, Arc<Queue>>>,
}

/// The cluster, for one access key.
pub struct Cluster<'a> {
    pub broker: &'a Broker,
    pub key: &'a Key,
    /// For what is done on the key's behalf, once its rights have been checked here.
    pub root: &'a Key,
    pub known: &'a Mutex<Arc<Known>>,
}

pub fn ended() -> error::Error {
    error::UNAVAILABLE.with("The node is starting or stopping.")
}

impl Cluster<'_> {
    pub fn session(&self) -> &Session {
        self.broker.session(self.key)
    }

    pub fn as_root(&self) -> Self {
        Self { key: self.root, ..*self }
    }
    pub fn check(&self, scope: Scope, name: &str) -> Result<()> {
        self.key.entry.check(scope, name).map_err(|fault| error::FORBIDDEN.with(fault.detail))
    }

    /// A message's id in the form of a UUID, which some clients insist on. Each copy that a topic has made has its own, since
    /// a program may drop a message whose id it has seen.
    pub fn uuid(&self, id: MessageId, copy: u16) -> String {
        id.to_uuid(self.broker.lineage() as u32, copy)
    }

    fn known(&self) -> Arc<Known> {
        let version = self.broker.metadata().version();
        let mut known = self.known.lock().expect("a panic ends the node");
        if known.version < version {
            *known = Arc::new(Known { version, ..Known::default() });
        }
        known.clone()
    }

    /// A queue by this node's copy of the catalog, which serves through elections. Only the leader can say there is none.
    pub async fn queue(&self, name: &str) -> Result<Arc<Queue>> {
        let known = self.known();
        if let Some(queue) = known.queues.lock().expect("a panic ends the node").get(name) {
            return Ok(queue.clone());
        }
        let Some(queue) = self.broker.metadata().describe(name).and_then(Queue::new) else {
            return self.current(name).await.map(Arc::new);
        };
        Ok(known.queues.lock().expect("a panic ends the node").entry(name.to_owned()).or_insert(queue.into()).clone())
    }

    /// A queue by the catalog's leader, and what else that says of the name.
    pub async fn look_up(&self, name: &str) -> Result<(Option<Queue>, Listing)> {
        let mut listing =
            self.session().admin().list(&name[..name.floor_char_boundary(limits::NAME_BYTES_MAX)], 1).await?;
        Ok((listing.entries.pop().filter(|listed| listed.name == name).and_then(Queue::new), listing))
    }

    pub async fn current(&self, name: &str) -> Result<Queue> {
        self.look_up(name).await?.0.ok_or_else(no_queue)
    }

    /// The queues whose dead letters go to this one, by name.
    pub fn sources_of(&self, name: &str) -> Vec<String> {
        let mut sources = self.broker.metadata().queues_where(|settings| settings.dead_letter == name);
        sources.sort_unstable();
        sources
    }

    /// Replaces a queue's note with what `edit` makes of it, as one step.
    pub async fn edit_note<T>(&self, queue: &str, note: &str, edit: impl Fn(&str) -> Result<(String, T)>) -> Result<T> {
        for _ in 0..EDITS_MAX {
            let queue = self.current(queue).await?;
            let (new, result) = edit(queue.noted(note))?;
            let settings =
                vec![Setting::note(Setting::IF_NOTE, &note_of(note), queue.noted(note)), set_note(note, &new)];
            match self.session().admin().change(SetQueue { name: queue.name, settings }).await {
                Err(error) if error.is(Code::CONFLICT) => {}
                edited => return Ok(edited.map(|()| result)?),
            }
        }
        Err(error::UNAVAILABLE.with("The queue keeps being changed by others."))
    }
}
