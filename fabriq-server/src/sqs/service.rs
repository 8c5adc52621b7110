//! What the requests and the move tasks of one node share.

use std::sync::{Arc, Mutex};

use fabriq_broker::{Broker, Key, Keys};

use super::{
    cluster::{Cluster, Known},
    options::Options,
};

pub(super) struct Sqs {
    pub options: Options,
    pub scheme: &'static str,
    pub broker: Arc<Broker>,
    known: Mutex<Arc<Known>>,
}

impl Sqs {
    pub fn new(options: Options, scheme: &'static str, broker: Arc<Broker>) -> Self {
        Self { options, scheme, broker, known: Mutex::default() }
    }

    /// `key` is one of `keys`.
    pub fn cluster<'a>(&'a self, keys: &'a Keys, key: &'a Key) -> Cluster<'a> {
        Cluster { broker: &self.broker, key, root: keys.root(), known: &self.known }
    }
}
