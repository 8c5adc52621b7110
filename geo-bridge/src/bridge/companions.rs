//! Ends the [companions](fabriq_fence::needs::Companion) on a table that no `near` watch needs any more.

use std::{sync::Arc, time::Duration};

use fabriq_client::ErrorKind;
use fabriq_protocol::table::MOVES_SUFFIX;
use tokio::time::sleep;

use super::{Vitals, mirror::Mirror};
use crate::{Result, matcher::Entry};

const SWEEP_AFTER: Duration = Duration::from_secs(2);

pub(super) async fn sweep(mirror: Arc<Mirror>, vitals: Arc<Vitals>) -> Result<()> {
    let is_live_companion = |entry: &&Entry| !entry.is_near() && entry.info.ended.is_none();
    let companions: Vec<_> =
        mirror.read().trackers().filter(is_live_companion).map(|entry| entry.info.clone()).collect();
    sleep(SWEEP_AFTER).await;
    for companion in companions {
        let owner = companion.target.strip_suffix(MOVES_SUFFIX).unwrap_or_default();
        let is_needed = match vitals.mirror_of(owner) {
            Some(owner) => {
                owner.sync().await?;
                let is_about_this = |entry: &Entry| {
                    let near = entry.fence.as_ref().and_then(|fence| fence.near.as_ref());
                    near.is_some_and(|near| near.table == mirror.layer.table.name())
                };
                owner.read().trackers().any(is_about_this)
            }
            None => {
                !mirror.layer.client.table(owner)?.stats().await.is_err_and(|error| error.kind() == ErrorKind::NotFound)
            }
        };
        if !is_needed {
            mirror.layer.table.end_watches(&[companion.id], "").await?;
        }
    }
    Ok(())
}
