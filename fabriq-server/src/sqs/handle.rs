//! Receipt handles: a delivery's ticket, signed for one queue, so that any node can act on it.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::{Buf, BufMut};
use fabriq_client::internals::Ticket;
use fabriq_protocol::request::Seat;
use ring::hmac;
use subtle::ConstantTimeEq;

use super::attributes::Queue;

const VERSION: u8 = 1;
const TICKET_BYTES: usize = 37;
const TAG_BYTES: usize = 16;

pub struct Handles(hmac::Key);

impl Handles {
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    /// The time tells a queue from an earlier one with its name.
    fn tag(&self, queue: &Queue, ticket: &[u8]) -> hmac::Tag {
        hmac::sign(&self.0, &[ticket, &queue.created_at.to_be_bytes(), queue.name.as_bytes()].concat())
    }

    pub fn seal(&self, queue: &Queue, Ticket { shard, lease, position, seat, granted_at }: Ticket) -> String {
        let mut bytes = Vec::with_capacity(TICKET_BYTES + TAG_BYTES);
        bytes.put_u8(VERSION);
        [shard, seat.rank].into_iter().for_each(|number| bytes.put_u16(number));
        [position, seat.attempt].into_iter().for_each(|number| bytes.put_u32(number));
        [lease, seat.sequence, granted_at].into_iter().for_each(|number| bytes.put_u64(number));
        let tag = self.tag(queue, &bytes);
        bytes.put(&tag.as_ref()[..TAG_BYTES]);
        BASE64_URL_SAFE_NO_PAD.encode(bytes)
    }

    pub fn open(&self, queue: &Queue, handle: &str) -> Option<Ticket> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(handle).ok()?;
        let (mut ticket, tag) = bytes.split_at_checked(TICKET_BYTES)?;
        if !bool::from(self.tag(queue, ticket).as_ref()[..TAG_BYTES].ct_eq(tag)) || ticket.get_u8() != VERSION {
            return None;
        }
        let [shard, rank] = [(); 2].map(|()| ticket.get_u16());
        let [position, attempt] = [(); 2].map(|()| ticket.get_u32());
        let [lease, sequence, granted_at] = [(); 3].map(|()| ticket.get_u64());
        Some(Ticket { shard, lease, position, seat: Seat { rank, sequence, attempt }, granted_at })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_keeps_its_bytes_and_opens_only_whole_and_for_its_queue() {
        let (handles, queue) = (Handles::new(b"secret"), Queue { name: "q".into(), created_at: 9, ..Queue::default() });
        let ticket =
            Ticket { shard: 1, lease: 5, position: 3, seat: Seat { rank: 2, sequence: 6, attempt: 4 }, granted_at: 7 };
        let handle = handles.seal(&queue, ticket);
        assert_eq!(handle, "AQABAAIAAAADAAAABAAAAAAAAAAFAAAAAAAAAAYAAAAAAAAAB8B0kcJapKSkfb_9y84lAdE");
        assert_eq!(handles.open(&queue, &handle), Some(ticket));
        assert_eq!(handles.open(&Queue { name: "r".into(), ..queue.clone() }, &handle), None);
        assert_eq!(handles.open(&Queue { created_at: 10, ..queue.clone() }, &handle), None);
        for at in 0..handle.len() {
            assert_eq!(handles.open(&queue, &handle[..at]), None);
            let other = if &handle[at..=at] == "A" { "Q" } else { "A" };
            assert_eq!(handles.open(&queue, &[&handle[..at], other, &handle[at + 1..]].concat()), None);
        }
    }
}
