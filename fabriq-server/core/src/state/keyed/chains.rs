//! For each key in the open batches, whether its head is there, and which of its messages wait.
//!
//! The lists share one array, so that a key costs no allocation.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

const END: u32 = u32::MAX;

/// It has a head, or some message that waits.
#[derive(Clone, Copy)]
struct Chain {
    has_head: bool,
    first: u32,
    last: u32,
}

const HEAD_ALONE: Chain = Chain { has_head: true, first: END, last: END };
const HEADLESS: Chain = Chain { has_head: false, ..HEAD_ALONE };

struct Link {
    /// The message's place in the shard's order.
    sequence: u64,
    next: u32,
}

#[derive(Default)]
struct Links {
    links: Vec<Link>,
    unused: Vec<u32>,
}

impl Links {
    fn push(&mut self, chain: &mut Chain, sequence: u64) {
        let link = Link { sequence, next: END };
        let at = match self.unused.pop() {
            Some(at) => {
                self.links[at as usize] = link;
                at
            }
            None => {
                self.links.push(link);
                self.links.len() as u32 - 1
            }
        };
        match chain.first {
            END => chain.first = at,
            _ => self.links[chain.last as usize].next = at,
        }
        chain.last = at;
    }

    fn pop(&mut self, chain: &mut Chain) -> Option<u64> {
        let &Link { sequence, next } = self.links.get(chain.first as usize)?;
        self.unused.push(std::mem::replace(&mut chain.first, next));
        Some(sequence)
    }
}

#[derive(Default)]
pub(super) struct Chains {
    /// Nothing depends on the order of this map.
    chains: HashMap<u64, Chain>,
    links: Links,
}

impl Chains {
    pub fn has(&self, key: u64) -> bool {
        self.chains.contains_key(&key)
    }

    /// Adds a key's next message, and returns whether it is its head. That takes a key that is new here and `may_lead`.
    pub fn add(&mut self, key: u64, sequence: u64, may_lead: bool) -> bool {
        match self.chains.entry(key) {
            Entry::Vacant(chain) if may_lead => {
                chain.insert(HEAD_ALONE);
                true
            }
            chain => {
                self.links.push(chain.or_insert(HEADLESS), sequence);
                false
            }
        }
    }

    /// Takes the head off a key's chain. With `promotes`, the first that waits takes its place, and is returned.
    pub fn behead(&mut self, key: u64, promotes: bool) -> Option<u64> {
        let Entry::Occupied(mut chain) = self.chains.entry(key) else { return None };
        if chain.get().first == END {
            chain.remove();
            return None;
        }
        chain.get_mut().has_head = promotes;
        if promotes { self.links.pop(chain.get_mut()) } else { None }
    }

    /// Takes out the first message that waits.
    pub fn take_waiting(&mut self, key: u64) -> Option<u64> {
        let Entry::Occupied(mut chain) = self.chains.entry(key) else { return None };
        let sequence = self.links.pop(chain.get_mut())?;
        if chain.get().first == END && !chain.get().has_head {
            chain.remove();
        }
        Some(sequence)
    }
}
