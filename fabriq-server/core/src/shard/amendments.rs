//! Turns an operator's change of messages into an entry: resolves its names, and checks its rights and limits.

use fabriq_protocol::{
    Micros,
    access::Scope,
    fault::Fault,
    limits::{self, check_size},
    search::{Amend, Amendment, PICKED_MESSAGES_MAX, PICKS_MAX},
};

use crate::{
    metadata::{Metadata, Serial},
    state::{memory::session_of, op},
};

/// `now` is the shard's time.
pub(super) fn entry(amend: Amend, key: Serial, metadata: &Metadata, now: Micros) -> Result<op::Amend, Fault> {
    let Amend { session, sequence, queue: name, amendment, includes_leased, picks } = amend;
    let messages: usize = picks.iter().map(|pick| pick.count as usize).sum();
    check_size("the change", picks.len(), PICKS_MAX, "stretches of messages")?;
    check_size("the change", messages, PICKED_MESSAGES_MAX as usize, "messages")?;
    let rights = metadata.rights(key)?;
    // Nothing else leaves a table's changes whole and in order.
    let (queue, _) =
        if amendment == Amendment::Release { metadata.queue(&name)? } else { metadata.plain_queue(&name)? };
    let (amendment, deed) = match amendment {
        Amendment::Delete => (op::Amendment::Delete, format!("deleted messages of `{name}`")),
        Amendment::Release => (op::Amendment::Release, format!("released messages of `{name}`")),
        Amendment::Reschedule { delay, at } => {
            let delay = delay.max(at.saturating_sub(now));
            limits::check_span("the delay", delay, 0, limits::DELAY_MAX)?;
            (op::Amendment::Reschedule(now + delay), format!("rescheduled messages of `{name}`"))
        }
        Amendment::Move { to: target, .. } if target == name => {
            return Err(Fault::invalid(format!("the messages are in `{name}` already")));
        }
        Amendment::Move { to: target, is_redrive, in_key_order } => {
            rights.check(Scope::PUSH, &target)?;
            let (to, _) = metadata.plain_queue(&target)?;
            let verb = if is_redrive { "redrove" } else { "moved" };
            (op::Amendment::Move { to, is_redrive, in_key_order }, format!("{verb} messages of `{name}` to `{target}`"))
        }
        Amendment::Correct(body) => {
            check_size("the correction", messages, 1, "messages")?;
            check_size("the message body", body.len(), limits::BODY_BYTES_MAX, "bytes")?;
            (op::Amendment::Correct(body), format!("corrected the body of a message of `{name}`"))
        }
    };
    let summary = format!("{} {deed}", rights.describe());
    Ok(op::Amend { session: session_of(key, session), sequence, queue, amendment, includes_leased, picks, summary })
}
