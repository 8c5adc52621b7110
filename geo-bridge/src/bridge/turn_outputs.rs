//! The messages that one turn is finished with: notifications, and copies for feeds.

use fabriq_client::{Message, Row};
use fabriq_protocol::{limits, table::ChangeRef};
use serde_json::json;

use super::{
    feeds::{FENCES_HEADER, PAIR_HEADER},
    mirror::Mirror,
    outputs::PART_BYTES,
};
use crate::{
    feature::{Feature, OrNull},
    matcher::{self, Entry},
    pairs::{Crossing, Relayed},
};

/// The maps of so many bridges are told of pairs.
const FEEDS_MAX: usize = 16;

#[derive(Default)]
pub(super) struct TurnOutputs {
    pub messages: Vec<(String, Message)>,
    bytes: usize,
}

impl TurnOutputs {
    pub fn is_full(&self) -> bool {
        self.messages.len() >= limits::OUTPUTS_MAX - FEEDS_MAX - 2 || self.bytes >= PART_BYTES
    }

    /// A watch that was cut off hears of nothing more.
    pub fn relay(&mut self, &Relayed { watch, id, event, reason, change, .. }: &Relayed, mirror: &Mirror) {
        if let Some(Entry { info, fence: Some(fence), .. }) =
            mirror.read().get(watch).filter(|entry| entry.info.note.is_empty())
            && let Some(ChangeRef { version, old, new, .. }) = ChangeRef::parse(change)
        {
            let rows = [old, new].map(|row| Row::from_stored(id, row));
            let subject = matcher::subject(id, version, rows.each_ref().map(Option::as_ref));
            let body =
                matcher::notification(event, reason, mirror.layer.table.name(), (&info.name, fence), Some(&subject));
            self.bytes += body.len();
            self.messages.push((fence.queue.clone(), Message::new(body).key(id)));
        }
    }

    pub fn add(&mut self, crossing: &Crossing, mirror: &Mirror) {
        let &Crossing { pairing, event, reason, id, version, rows, other, distance, .. } = crossing;
        if pairing.fence.events.contains(&event) {
            let distance = OrNull(distance.map(|metres| format!("{metres:.3}")));
            let subject = format!(
                r#"{},"other":{},"distance":{distance}"#,
                matcher::subject(id, version, rows),
                OrNull(Feature::of(other))
            );
            let watch = (pairing.watch.name.as_str(), &pairing.fence);
            let body = matcher::notification(event.name(), reason, mirror.layer.table.name(), watch, Some(&subject));
            self.bytes += body.len();
            self.messages.push((pairing.fence.queue.clone(), Message::new(body).key(id)));
        }
        let watches = mirror.read();
        for feed in watches.feeds(watches.version).take(FEEDS_MAX) {
            let [old, new] = rows.map(|row| row.map_or(&[][..], |row| row.stored()));
            let mut body = Vec::new();
            ChangeRef { cause: ChangeRef::BACKFILLED, version, stamp: 0, old, new }.write(&mut body);
            let fences =
                json!([{ "watch": pairing.watch.name, "event": event, "reason": reason, "other": other.key() }]);
            self.bytes += body.len();
            let message = Message::new(body).header(FENCES_HEADER, fences.to_string()).header(PAIR_HEADER, "").key(id);
            self.messages.push((feed.name.clone(), message));
        }
    }
}
