//! `fabriq message`.

use std::{
    ffi::OsString,
    os::unix::ffi::OsStringExt,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use fabriq_client::{Client, ErrorKind, FoundMessage, MessageId};
use fabriq_protocol::limits;
use fabriq_support::{Consent, duration};

use super::{
    output,
    push::read_whole,
    selection::{Bulk, Filter, Selected},
};
use crate::{values, views};

/// Of a body or an error, in a line of a list.
const SHOWN_CHARACTERS: usize = 80;

#[derive(clap::Subcommand)]
pub enum Message {
    /// List a queue's messages in every state, without leasing them
    List {
        /// The queue
        queue: String,
        #[command(flatten)]
        filter: Filter,
        /// No more than so many
        #[arg(long, value_name = "N")]
        limit: Option<u64>,
        /// Print each message as JSON
        #[arg(long)]
        json: bool,
    },
    /// Show one message, and who holds it
    Get {
        /// The queue
        queue: String,
        /// As a push or a list gives it, or as SQS does
        id: MessageId,
        /// Print it as JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete messages by their ids, even if they are leased, or all that pass a filter
    Delete {
        /// The queue
        queue: String,
        /// The messages
        #[arg(value_name = "ID")]
        ids: Vec<MessageId>,
        #[command(flatten)]
        selected: Selected,
        #[command(flatten)]
        consent: Consent,
    },
    /// End the leases of messages, so that another consumer gets them. That spends no attempt
    Release {
        /// The queue
        queue: String,
        /// The messages
        #[arg(value_name = "ID", required = true)]
        ids: Vec<MessageId>,
    },
    /// Make a message ready sooner or later
    #[command(group = clap::ArgGroup::new("when").required(true))]
    Reschedule {
        /// The queue
        queue: String,
        /// The message
        id: MessageId,
        /// After this long; 0s for now
        #[arg(long, value_name = "TIME", value_parser = duration, group = "when")]
        delay: Option<Duration>,
        /// At this time, such as 2027-03-01T09:00Z or 2027-03-01T09:00[Europe/Paris]
        #[arg(long, value_name = "TIME", value_parser = values::parse_time, group = "when")]
        at: Option<SystemTime>,
    },
    /// Give a message another body. It keeps its id
    #[command(group = clap::ArgGroup::new("new").required(true))]
    Edit {
        /// The queue
        queue: String,
        /// The message
        id: MessageId,
        /// The new body
        #[arg(group = "new", allow_negative_numbers = true)]
        body: Option<OsString>,
        /// A file with the new body. `-` is standard input
        #[arg(long, value_name = "F", group = "new")]
        file: Option<PathBuf>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Move messages to another queue. They keep their ids
    Move {
        /// The queue that has them
        queue: String,
        /// The messages. With none, all that pass the filter
        #[arg(value_name = "ID")]
        ids: Vec<MessageId>,
        /// The queue that gets them
        #[arg(long, value_name = "QUEUE")]
        to: String,
        #[command(flatten)]
        selected: Selected,
    },
}

impl Message {
    pub async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::List { queue, filter, limit, json } => {
                list(client, &queue, &filter, limit.unwrap_or(u64::MAX), json).await
            }
            Self::Get { queue, id, json } => {
                let found = serde_json::to_value(views::search::found(&client.get_message(&queue, id).await?))?;
                Ok(if json { output::print(found) } else { output::fields(&found) }?)
            }
            Self::Delete { queue, ids, selected, consent } => {
                let is_by_id = selected.filter.is_empty();
                ensure!(!is_by_id || !ids.is_empty(), "name ids or a filter; `fabriq queue purge {queue}` deletes all");
                if !is_by_id || selected.dry_run || selected.limit.is_some() {
                    return selected.run(client, &queue, &ids, Bulk::Delete(&consent)).await;
                }
                consent.ask(async || Ok(format!("Delete {} messages of `{queue}`?", ids.len()))).await?;
                each(&ids, "deleted", async |id| client.delete_message(&queue, id).await).await
            }
            Self::Release { queue, ids } => {
                each(&ids, "released", async |id| client.release_message(&queue, id).await).await
            }
            Self::Reschedule { queue, id, at: Some(at), .. } => {
                Ok(client.reschedule_message_at(&queue, id, at).await?)
            }
            Self::Reschedule { queue, id, delay, .. } => {
                Ok(client.reschedule_message(&queue, id, delay.unwrap_or_default()).await?)
            }
            Self::Edit { queue, id, body, file, consent } => {
                let body = match file {
                    Some(path) if path.as_os_str() == "-" => read_whole(std::io::stdin())?,
                    Some(path) => read_whole(
                        std::fs::File::open(&path).with_context(|| format!("cannot read {}", path.display()))?,
                    )?,
                    None => body.unwrap_or_default().into_vec(),
                };
                consent.ask(async || Ok(format!("Replace the body of message {id} in `{queue}`?"))).await?;
                Ok(client.edit_message(&queue, id, body).await?)
            }
            Self::Move { queue, ids, to, selected } => selected.run(client, &queue, &ids, Bulk::Move(&to)).await,
        }
    }
}

/// Goes on past a message that is missing or in the wrong state, and fails at the end.
async fn each(
    ids: &[MessageId],
    done: &str,
    change: impl AsyncFn(MessageId) -> Result<(), fabriq_client::Error>,
) -> Result<()> {
    let mut missed = 0;
    for (before, &id) in ids.iter().enumerate() {
        match change(id).await {
            Err(error) if ids.len() > 1 && [ErrorKind::NotFound, ErrorKind::Conflict].contains(&error.kind()) => {
                eprintln!("{error}");
                missed += 1;
            }
            Err(error) if before > missed => anyhow::bail!("{error}; {} before {id} were {done}", before - missed),
            changed => changed?,
        }
    }
    ensure!(missed == 0, "{} of {} were {done}", ids.len() - missed, ids.len());
    eprintln!("{done}: {}", ids.len());
    Ok(())
}

async fn list(client: &Client, queue: &str, filter: &Filter, mut room: u64, as_json: bool) -> Result<()> {
    let filter = filter.build();
    let mut from = None;
    while room > 0 {
        let page =
            client.list_messages(queue, &filter, from.as_deref(), room.min(limits::PEEK_MAX.into()) as u32).await?;
        room = room.saturating_sub(page.messages.len() as u64);
        if as_json {
            page.messages.iter().try_for_each(|message| output::json(views::search::found(message)))?;
        } else {
            output::table(&page.messages.iter().map(row).collect::<Vec<_>>())?;
        }
        from = page.next;
        if from.is_none() {
            break;
        }
    }
    Ok(())
}

fn row(message: &FoundMessage) -> Vec<String> {
    let note = match (message.lease(), message.delayed_until(), message.origin()) {
        (Some(lease), ..) => format!(
            "held by {} since {}",
            lease.client_name.or(lease.address).unwrap_or_else(|| "a consumer".to_owned()),
            values::format_time(lease.since)
        ),
        (_, Some(until), _) => format!("until {}", values::format_time(until)),
        (.., Some(origin)) => {
            // A traceback has its cause at its end.
            let cause = origin.error.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
            format!("from {}: {cause:.SHOWN_CHARACTERS$}", origin.queue)
        }
        _ => String::new(),
    };
    vec![
        message.id().to_string(),
        values::format_state(message.state()).to_owned(),
        values::format_time(message.stored_at()),
        message.key().unwrap_or("-").to_owned(),
        format!("{:.SHOWN_CHARACTERS$}", String::from_utf8_lossy(message.body())),
        note,
    ]
}
