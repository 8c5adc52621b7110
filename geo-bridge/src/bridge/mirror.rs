//! A bridge's copy of one table's watches.

use std::{
    sync::{RwLock, RwLockReadGuard, RwLockWriteGuard, atomic::AtomicU64},
    time::Duration,
};

use tokio::{sync::Mutex, time::sleep};

use super::stays::Hints;
use crate::{Code, Error, Layer, Result, matcher::Watches};

pub(super) const RETRY_AFTER: Duration = Duration::from_millis(250);

/// One table, with this bridge's copy of its watches.
pub(super) struct Mirror {
    pub layer: Layer,
    pub table_id: u64,
    pub hints: Hints,
    watches: RwLock<Watches>,
    syncing: Mutex<()>,
    last_fault: std::sync::Mutex<Option<Code>>,
    pub changes: AtomicU64,
    pub notifications: AtomicU64,
}

impl Mirror {
    pub fn new(layer: Layer, table_id: u64) -> Self {
        Self {
            layer,
            table_id,
            hints: Hints::default(),
            watches: RwLock::default(),
            syncing: Mutex::new(()),
            last_fault: None.into(),
            changes: 0.into(),
            notifications: 0.into(),
        }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Watches> {
        self.watches.read().expect("nothing panics while it changes the watches")
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Watches> {
        self.watches.write().expect("nothing panics while it changes the watches")
    }

    pub async fn sync(&self) -> Result<()> {
        let _turn = self.syncing.lock().await;
        let known = self.read().version;
        let list = self.layer.table.watches(known).await?;
        if list.table_id != self.table_id {
            return Err(Error::new(Code::NotFound, "the table has been made anew"));
        }
        if list.version > known {
            self.write().update(list);
        }
        Ok(())
    }

    /// A change that was not finished comes again. This says why, once for each new cause.
    pub fn note(&self, finished: Result<()>) {
        if let Err(error) = finished
            && crate::lock(&self.last_fault).replace(error.code) != Some(error.code)
        {
            tracing::warn!("a change of `{}` will be tried again: {error}", self.layer.table.name());
        }
    }

    pub async fn reach(&self, version: u64) -> Result<()> {
        while self.read().version < version {
            self.sync().await?;
            if self.read().version < version {
                sleep(RETRY_AFTER).await;
            }
        }
        Ok(())
    }
}
