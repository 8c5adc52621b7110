//! `fabriq key`.

use anyhow::Result;
use fabriq_client::{Client, KeyInfo, Right, Scope};
use serde_json::Value;

use super::output;
use crate::views;

#[derive(clap::Subcommand)]
pub enum Key {
    /// Make an access key, and print its URL. Its secret is never shown again
    #[command(group = clap::ArgGroup::new("rights").required(true).multiple(true))]
    Create {
        /// What it is for
        name: String,
        /// Let it push to the names that start with this; '' for all. May be repeated, as may the others
        #[arg(long, value_name = "PREFIX", group = "rights")]
        push: Vec<String>,
        /// Let it pop, settle and peek
        #[arg(long, value_name = "PREFIX", group = "rights")]
        pop: Vec<String>,
        /// Let it do both, and make, change and delete. With '', also manage keys, nodes and backups
        #[arg(long, value_name = "PREFIX", group = "rights")]
        admin: Vec<String>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// List the keys, without their secrets
    List {
        /// Print an array
        #[arg(long)]
        json: bool,
    },
    /// Revoke a key, and end its connections
    Revoke {
        /// Its id, as `list` shows it
        id: String,
    },
}

impl Key {
    pub async fn run(self, client: &Client, own_url: &str) -> Result<()> {
        match self {
            Self::Create { name, push, pop, admin, json } => {
                let scopes = [(Scope::Push, push), (Scope::Pop, pop), (Scope::Admin, admin)].into_iter();
                let rights = scopes
                    .flat_map(|(scope, prefixes)| prefixes.into_iter().map(move |prefix| Right::new(scope, prefix)));
                let key = client.create_key(&name, rights).await?;
                let url = format!(
                    "fabriq://{}:{}@{}",
                    key.id,
                    key.secret,
                    own_url.trim().rsplit('@').next().unwrap_or_default()
                );
                if json {
                    let mut key = views::new_key(client, key).await?;
                    key["url"] = url.into();
                    output::print(key)?;
                } else {
                    output::print(url)?;
                }
            }
            Self::List { json: true } => {
                output::print(client.list_keys().await?.iter().map(views::key).collect::<Value>())?
            }
            Self::List { json: false } => {
                let row = |key: KeyInfo| {
                    let rights =
                        key.rights.iter().map(|right| format!("{} '{}'", views::scope(right.scope), right.prefix));
                    vec![key.id, key.name, rights.collect::<Vec<_>>().join(", ")]
                };
                let rows = client.list_keys().await?.into_iter().map(row);
                output::table(
                    &[output::headings(&["ID", "NAME", "RIGHTS"])].into_iter().chain(rows).collect::<Vec<_>>(),
                )?;
            }
            Self::Revoke { id } => client.revoke_key(&id).await?,
        }
        Ok(())
    }
}
