//! The routes that give and take a cluster's manifest.

use fabriq_support::{
    api::{Json, NoMembers, Object, check_used, take},
    error::{Error, Result},
};
use serde_json::json;

use super::call::Call;
use crate::manifest::{self, Plan};

pub async fn export(call: Call, _: NoMembers) -> Result<Json> {
    Ok(json!({ "toml": manifest::export(call.session().admin()).await? }).into())
}

pub async fn apply(call: Call, Object(mut body): Object) -> Result<Json> {
    let text = take(&mut body, "toml")?.ok_or_else(|| Error::invalid("give the manifest as `toml`"))?;
    let prunes = take(&mut body, "prune")?.unwrap_or(false);
    let is_dry_run = take(&mut body, "dry_run")?.unwrap_or(false);
    check_used(&body)?;
    let plan = Plan::make(call.session().admin(), text, prunes).await?;
    let changes = json!({ "changes": plan.lines().collect::<Vec<_>>() });
    if !is_dry_run {
        plan.carry_out(call.session().admin()).await?;
    }
    Ok(changes.into())
}
