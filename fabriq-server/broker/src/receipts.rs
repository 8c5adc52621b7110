//! Receipts: a delivery's ticket, signed for one queue, so that any node can act on it.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::{Buf, BufMut};
use fabriq_protocol::{GroupId, Micros, request::QueuePosition};
use ring::hmac;
use subtle::ConstantTimeEq;

const VERSION: u8 = 1;
const TICKET_BYTES: usize = 37;
const TAG_BYTES: usize = 16;

/// All that it takes to settle one delivery.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Ticket {
    pub shard: GroupId,
    pub lease: u64,
    pub position: u32,
    pub queue_position: QueuePosition,
    pub granted_at: Micros,
}

/// A queue's name, and the time that tells it from an earlier one with that name.
type Queue<'a> = (&'a str, Micros);

/// The first key signs, and any opens.
pub struct Receipts(Vec<hmac::Key>);

fn tag(key: &hmac::Key, (name, created_at): Queue, ticket: &[u8]) -> hmac::Tag {
    hmac::sign(key, &[ticket, &created_at.to_be_bytes(), name.as_bytes()].concat())
}

impl Receipts {
    pub fn new(secrets: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Self(secrets.into_iter().map(|secret| hmac::Key::new(hmac::HMAC_SHA256, secret.as_ref())).collect())
    }

    pub fn seal(&self, queue: Queue, Ticket { shard, lease, position, queue_position, granted_at }: Ticket) -> String {
        let mut bytes = Vec::with_capacity(TICKET_BYTES + TAG_BYTES);
        bytes.put_u8(VERSION);
        [shard, queue_position.priority].into_iter().for_each(|number| bytes.put_u16(number));
        [position, queue_position.attempt].into_iter().for_each(|number| bytes.put_u32(number));
        [lease, queue_position.sequence, granted_at].into_iter().for_each(|number| bytes.put_u64(number));
        let tag = tag(&self.0[0], queue, &bytes);
        bytes.put(&tag.as_ref()[..TAG_BYTES]);
        BASE64_URL_SAFE_NO_PAD.encode(bytes)
    }

    pub fn open(&self, queue: Queue, handle: &str) -> Option<Ticket> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(handle).ok()?;
        let (mut ticket, given) = bytes.split_at_checked(TICKET_BYTES)?;
        if !self.0.iter().any(|key| tag(key, queue, ticket).as_ref()[..TAG_BYTES].ct_eq(given).into())
            || ticket.get_u8() != VERSION
        {
            return None;
        }
        let [shard, priority] = [(); 2].map(|()| ticket.get_u16());
        let [position, attempt] = [(); 2].map(|()| ticket.get_u32());
        let [lease, sequence, granted_at] = [(); 3].map(|()| ticket.get_u64());
        Some(Ticket {
            shard,
            lease,
            position,
            queue_position: QueuePosition { priority, sequence, attempt },
            granted_at,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_keeps_its_bytes_and_opens_only_whole_and_for_its_queue() {
        let handles = Receipts::new(["secret"]);
        let queue = ("q", 9);
        let ticket = Ticket {
            shard: 1,
            lease: 5,
            position: 3,
            queue_position: QueuePosition { priority: 2, sequence: 6, attempt: 4 },
            granted_at: 7,
        };
        let handle = handles.seal(queue, ticket);
        assert_eq!(handle, "AQABAAIAAAADAAAABAAAAAAAAAAFAAAAAAAAAAYAAAAAAAAAB8B0kcJapKSkfb_9y84lAdE");
        assert_eq!(handles.open(queue, &handle), Some(ticket));
        assert_eq!(handles.open(("r", 9), &handle), None);
        assert_eq!(handles.open(("q", 10), &handle), None);
        assert_eq!(Receipts::new(["newer", "secret"]).open(queue, &handle), Some(ticket));
        for at in 0..handle.len() {
            assert_eq!(handles.open(queue, &handle[..at]), None);
            let other = if &handle[at..=at] == "A" { "Q" } else { "A" };
            assert_eq!(handles.open(queue, &[&handle[..at], other, &handle[at + 1..]].concat()), None);
        }
    }
}
