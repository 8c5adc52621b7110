//! `fabriq key`.

use anyhow::Result;
use fabriq_client::{Client, KeyInfo, Link, Right, Scope};
use fabriq_support::Consent;

use super::output;
use crate::views::keys;

#[derive(clap::Subcommand)]
pub enum Key {
    /// Make an access key, and print its URL. Its secret is never shown again
    #[command(group = clap::ArgGroup::new("rights").required(true).multiple(true))]
    Create {
        /// What it is for
        name: String,
        /// Let it push to this name, to those that start with 'PREFIX*', or with '*' to all. May be repeated, as may the others
        #[arg(long, value_name = "NAME", group = "rights")]
        push: Vec<String>,
        /// Let it pop, settle and peek
        #[arg(long, value_name = "NAME", group = "rights")]
        pop: Vec<String>,
        /// Let it do both, and make, change and delete. With '*', also manage keys, nodes and backups
        #[arg(long, value_name = "NAME", group = "rights")]
        admin: Vec<String>,
        /// Let it only see names, counts and metrics
        #[arg(long, value_name = "NAME", group = "rights")]
        see: Vec<String>,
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
    /// Revoke a key and the keys that it made, end their connections, and print the links that they leave
    Revoke {
        /// Its id, as `list` shows it
        id: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Key {
    pub async fn run(self, client: &Client, own_url: &str) -> Result<()> {
        match self {
            Self::Create { name, push, pop, admin, see, json } => {
                if [&push, &pop, &admin, &see].into_iter().flatten().any(String::is_empty) {
                    eprintln!("an empty name covers every name, as '*' does; if that is not meant, revoke this key");
                }
                let scopes =
                    [(Scope::Push, push), (Scope::Pop, pop), (Scope::Admin, admin), (Scope::See, see)].into_iter();
                let rights =
                    scopes.flat_map(|(scope, names)| names.into_iter().map(move |name| Right::new(scope, name)));
                let key = client.create_key(&name, rights).await?;
                let url = format!(
                    "fabriq://{}:{}@{}",
                    key.id,
                    key.secret,
                    own_url.trim().rsplit('@').next().unwrap_or_default()
                );
                if json {
                    let mut key = serde_json::to_value(keys::new_key(
                        &client.list_keys().await.unwrap_or_default(),
                        &key.id,
                        &key.secret,
                    ))?;
                    key["url"] = url.into();
                    output::print(key)?;
                } else {
                    output::print(url)?;
                }
            }
            Self::List { json: true } => {
                output::json(client.list_keys().await?.iter().map(keys::key).collect::<Vec<_>>())?
            }
            Self::List { json: false } => {
                let row = |key: KeyInfo| {
                    let rights =
                        key.rights.iter().map(|right| format!("{} '{}'", keys::scope(right.scope), right.pattern()));
                    vec![key.id, key.name, rights.collect::<Vec<_>>().join(", ")]
                };
                let rows = client.list_keys().await?.into_iter().map(row);
                output::table(
                    &[output::headings(&["ID", "NAME", "RIGHTS"])].into_iter().chain(rows).collect::<Vec<_>>(),
                )?;
            }
            Self::Revoke { id, consent } => revoke(client, &id, &consent).await?,
        }
        Ok(())
    }
}

async fn revoke(client: &Client, id: &str, consent: &Consent) -> Result<()> {
    let question = async || {
        let key = client.list_keys().await?.into_iter().find(|key| key.id == id);
        Ok(format!("Revoke key `{}`, and the keys that it made?", key.as_ref().map_or(id, |key| &key.name)))
    };
    consent.ask(question).await?;
    let revocation = client.revoke_key_with_report(id).await?;
    for key in revocation.keys {
        output::print(format_args!("also revoked: key {} ({})", key.id, key.name))?;
    }
    for link in revocation.links {
        let what = match link {
            Link::Subscription { topic, queue } => format!("the subscription of `{queue}` to topic `{topic}`"),
            Link::DeadLetter { queue, dead_letter } => format!("`{dead_letter}` as the dead-letter queue of `{queue}`"),
            Link::Webhook { queue, url } => format!("the webhook of `{queue}`, at {url:?}"),
            Link::Watch { table, name, target } => {
                format!("watch {name:?} of table `{table}`, which notifies `{target}`")
            }
            Link::Schedule { name, target } => format!("schedule `{name}`, which pushes to `{target}`"),
            other => format!("{other:?}"),
        };
        output::print(format_args!("still stands: {what}"))?;
    }
    Ok(())
}
