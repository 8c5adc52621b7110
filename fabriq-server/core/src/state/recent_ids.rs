//! A shard's deduplication ids, at the same cost for each however many there are.
//!
//! Ids are stored in *pages*, in the order that they came. Memory has only a fingerprint of each with the number of its
//! page, so a new id needs no read of the disk.

use std::collections::{BTreeMap, hash_map::Entry};

use fabriq_protocol::{Micros, archived, records};
use foldhash::HashMap;

use crate::store::{Space, Table, keys::TableId};

/// For all shards of a node. Each takes 10 to 40 bytes of memory. Replicas must agree on this and the next, so they are
/// part of the stored format.
const IDS_MAX: usize = 14 << 20;
const PAGE_IDS: usize = 64;
const PAGES_KEPT: usize = 8;
const PAGES_PER_READ: usize = 256;

/// The hash of an id with its queue and key.
pub(super) type Id = [u64; 2];
/// A page's number is the fingerprint of its first id, which no other has.
pub(super) type PageNumber = u32;

records! { 138 => Seen, 124 => IdPage }

archived! {
    /// The first message with a deduplication id.
    pub struct Seen {
        pub entry: u64,
        pub offset: u32,
        pub until: Micros,
    }

    /// Ids that are all remembered for as long, so that they expire at about the same time.
    pub struct IdPage {
        window: Micros,
        ids: Vec<(Id, Seen)>,
    }
}

pub(super) enum Added {
    ToPage,
    /// It is to be [expired](RecentIds::expire) in time.
    ToNewPage(PageNumber),
    /// There are too many, or another id has the same fingerprint.
    No,
}

pub(super) struct RecentIds {
    pages: Table<1, IdPage>,
    /// By fingerprint. Nothing depends on the order of this map.
    index: HashMap<u32, PageNumber>,
    /// For each window, the page that is not full.
    filling: BTreeMap<Micros, PageNumber>,
    ids_max: usize,
}

fn fingerprint([_, low]: Id) -> u32 {
    low as u32
}

impl RecentIds {
    pub async fn open(space: &Space, shards: u16) -> Self {
        let pages = space.table(TableId::IdPages, &[], PAGES_KEPT);
        let ids_max = IDS_MAX / usize::from(shards);
        let mut recent = Self { pages, index: HashMap::default(), filling: BTreeMap::new(), ids_max };
        let mut from = Some(0);
        while let Some(start) = from.take() {
            for ([number], page) in recent.pages.copy_page([start], PAGES_PER_READ).await {
                recent.index.extend(page.ids.iter().map(|&(id, _)| (fingerprint(id), number as PageNumber)));
                if page.ids.len() < PAGE_IDS {
                    recent.filling.insert(page.window, number as PageNumber);
                }
                from = Some(number + 1);
            }
        }
        recent
    }

    /// It may have expired.
    pub async fn get(&mut self, id: Id) -> Option<&Seen> {
        let number = *self.index.get(&fingerprint(id))?;
        let page = self.pages.get([number.into()]).await.expect("an id in the index has its page");
        page.ids.iter().find(|(other, _)| *other == id).map(|(_, seen)| seen)
    }

    pub async fn add(&mut self, id: Id, seen: &Seen, window: Micros) -> Added {
        if self.index.len() >= self.ids_max {
            return Added::No;
        }
        let Entry::Vacant(slot) = self.index.entry(fingerprint(id)) else { return Added::No };
        let number = *slot.insert(*self.filling.entry(window).or_insert(fingerprint(id)));
        if number == fingerprint(id) {
            self.pages.add([number.into()], IdPage { window, ids: vec![(id, seen.clone())] });
            return Added::ToNewPage(number);
        }
        let page = self.pages.get_mut([number.into()]).await.expect("it is being filled");
        page.ids.push((id, seen.clone()));
        if page.ids.len() == PAGE_IDS {
            self.filling.remove(&window);
        }
        Added::ToPage
    }

    /// Drops a page, unless it has an id that is still remembered. Then it returns when to try again.
    pub async fn expire(&mut self, number: PageNumber, now: Micros) -> Option<Micros> {
        let (_, last) = self.pages.get([number.into()]).await?.ids.last()?;
        if last.until > now {
            return Some(last.until);
        }
        let page = self.pages.remove([number.into()]).await?;
        if page.ids.len() < PAGE_IDS {
            self.filling.remove(&page.window);
        }
        for (id, _) in page.ids {
            self.index.remove(&fingerprint(id));
        }
        None
    }

    pub fn checkpoint(&mut self) {
        self.pages.checkpoint();
        if self.index.len() < self.index.capacity() / 8 {
            self.index.shrink_to(2 * self.index.len());
        }
    }
}
