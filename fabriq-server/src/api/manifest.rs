//! The routes that give and take a cluster's manifest.

use bytes::Bytes;
use fabriq_support::{
    api::{Json, NoMembers, Object, check_used, take},
    error::{Code, Error, Result},
};
use serde_json::json;
use tokio::sync::Semaphore;

use super::call::Call;
use crate::manifest::{self, Plan};

/// Each request holds the whole manifest in memory, so they take turns.
static TURNS: Semaphore = Semaphore::const_new(1);

pub async fn export(call: Call, _: NoMembers) -> Result<Json<Bytes>> {
    call.broker.unsent().room_for(&call.key).await;
    let _turn = TURNS.acquire().await;
    Ok(call.counted(&json!({ "toml": manifest::export(call.session().admin()).await? })))
}

pub async fn apply(call: Call, Object(mut body): Object) -> Result<Json> {
    let text = take(&mut body, "toml")?.ok_or_else(|| Error::invalid("give the manifest as `toml`"))?;
    let prunes = take(&mut body, "prune")?.unwrap_or(false);
    let is_dry_run = take(&mut body, "dry_run")?.unwrap_or(false);
    let expected: Option<Vec<String>> = take(&mut body, "changes")?;
    check_used(&body)?;
    let turn = TURNS.acquire().await;
    let plan = Plan::make(call.session().admin(), text, prunes).await?;
    drop(turn);
    if expected.is_some_and(|expected| !plan.lines().eq(&expected)) {
        return Err(Error::new(
            Code::Conflict,
            "the cluster has changed since the dry run; look at the differences again",
        ));
    }
    let changes = json!({ "changes": plan.lines().collect::<Vec<_>>() });
    if !is_dry_run {
        plan.carry_out(call.session().admin()).await?;
    }
    Ok(changes.into())
}
