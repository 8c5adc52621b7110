//! A table's watches, by id and by place.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fabriq_client::{WatchInfo, WatchList};
use fabriq_fence::needs::{COMPANION_MARK, RELAY_MARK};
use fabriq_protocol::table::MOVES_SUFFIX;
use jiff::Timestamp;
use rstar::{
    RTree,
    primitives::{GeomWithData, Rectangle},
};

use crate::{
    earth::Point,
    watch::{FEED_DEFINITION, Fence},
};

type Bound = GeomWithData<Rectangle<[f64; 2]>, u64>;

pub struct Entry {
    /// Without its definition.
    pub info: WatchInfo,
    /// `None` for a feed, and for a watch that something else has added.
    pub fence: Option<Fence>,
    /// The watch with its name and queue that ended at the version that added it, and the one that so followed it.
    earlier: Option<u64>,
    pub later: Option<u64>,
}

impl Entry {
    /// A watch with a note was cut off, and hears of nothing more.
    pub(crate) fn covers(&self, stamp: u64) -> bool {
        self.spans(stamp) && self.info.note.is_empty()
    }

    fn spans(&self, stamp: u64) -> bool {
        (self.info.added..self.info.ended.unwrap_or(u64::MAX)).contains(&stamp)
    }

    pub fn is_near(&self) -> bool {
        self.fence.as_ref().is_some_and(|fence| fence.near.is_some())
    }

    /// Whether it has the moves of rows with this stamp sent to a log. A `near` watch does even once it is cut off, so that
    /// its features leave there.
    pub(crate) fn tracks(&self, stamp: u64) -> bool {
        self.spans(stamp) && (self.info.note.is_empty() || self.is_near())
    }

    fn expiry(&self) -> Option<(Timestamp, u64)> {
        Some((self.fence.as_ref()?.expires_at?, self.info.id))
    }

    fn bounds(&self) -> impl Iterator<Item = Bound> {
        let rects = self.fence.iter().flat_map(|fence| fence.area.iter().flat_map(|area| area.bounds(fence.margin)));
        rects.map(|rect| {
            Bound::new(Rectangle::from_corners([rect.west, rect.south], [rect.east, rect.north]), self.info.id)
        })
    }
}

#[derive(Default)]
pub struct Watches {
    pub version: u64,
    entries: HashMap<u64, Entry>,
    tree: RTree<Bound>,
    feeds: Vec<u64>,
    /// The `near` watches, and the companions of those of other tables.
    trackers: BTreeSet<u64>,
    /// By queue, the id and the first version of each live [relay](fabriq_fence::needs::Relay).
    relays: BTreeMap<String, (u64, u64)>,
    /// Some watch has had a dwell or a silence.
    pub has_timed: bool,
    expiries: BTreeSet<(Timestamp, u64)>,
    /// The last change of each that has ended.
    pub ended: BTreeMap<u64, u64>,
}

impl Watches {
    pub fn update(&mut self, WatchList { version, is_complete, watches, .. }: WatchList) {
        if is_complete {
            let is_gone = |id: &u64| watches.binary_search_by_key(id, |watch| watch.id).is_err();
            self.entries.keys().copied().filter(is_gone).collect::<Vec<_>>().into_iter().for_each(|id| self.remove(id));
        }
        let mut bounds = Vec::new();
        // One change ends a watch and adds its successor, so a list has both, and the older first.
        let mut ended = HashMap::new();
        for mut info in watches {
            let definition = std::mem::take(&mut info.definition);
            let id = info.id;
            let seam = |version| (info.name.clone(), info.target.clone(), version);
            let earlier = if ended.is_empty() { None } else { ended.remove(&seam(info.added)) };
            if let Some(version) = info.ended {
                ended.insert(seam(version), id);
                self.ended.insert(id, info.changed);
            }
            if let Some(queue) =
                definition.strip_prefix(RELAY_MARK.as_bytes()).and_then(|queue| str::from_utf8(queue).ok())
            {
                self.relays.retain(|_, (known, _)| *known != id);
                self.relays.extend(info.ended.is_none().then(|| (queue.to_owned(), (id, info.added))));
            }
            let entry = self.entries.entry(id).or_insert_with(|| {
                // The cluster has checked the right to push to the target, and to nothing that the definition names.
                self.feeds.extend((definition == FEED_DEFINITION && info.name == info.target).then_some(id));
                let fence = Fence::stored(&definition).filter(|fence| fence.queue == info.target);
                let entry = Entry { info: info.clone(), fence, earlier: None, later: None };
                bounds.extend(entry.bounds());
                let is_companion =
                    definition.starts_with(COMPANION_MARK.as_bytes()) && info.target.ends_with(MOVES_SUFFIX);
                self.trackers.extend((is_companion || entry.is_near()).then_some(id));
                self.has_timed |= entry.fence.as_ref().is_some_and(Fence::is_timed);
                self.expiries.extend(entry.expiry());
                entry
            });
            if let Some(expiry) = entry.expiry().filter(|_| info.ended.is_some()) {
                self.expiries.remove(&expiry);
            }
            entry.info = info;
            entry.earlier = entry.earlier.or(earlier);
            if let Some(earlier) = earlier.and_then(|earlier| self.entries.get_mut(&earlier)) {
                earlier.later = Some(id);
            }
        }
        self.feeds.sort_unstable();
        if bounds.len() > self.tree.size() {
            bounds.extend(self.tree.drain());
            self.tree = RTree::bulk_load(bounds);
        } else {
            bounds.into_iter().for_each(|bound| self.tree.insert(bound));
        }
        self.version = version;
    }

    pub fn remove(&mut self, id: u64) {
        let entry = self.entries.remove(&id);
        for bound in entry.iter().flat_map(Entry::bounds) {
            self.tree.remove(&bound);
        }
        if let Some(expiry) = entry.and_then(|entry| entry.expiry()) {
            self.expiries.remove(&expiry);
        }
        self.feeds.retain(|feed| *feed != id);
        self.trackers.remove(&id);
        self.relays.retain(|_, (relay, _)| *relay != id);
        self.ended.remove(&id);
    }

    pub fn live(&self) -> usize {
        self.entries.len() - self.ended.len() - self.relays.len()
    }

    pub fn get(&self, id: u64) -> Option<&Entry> {
        self.entries.get(&id)
    }

    /// The watches that push to this queue, and have not been cut off.
    pub fn feeding(&self, queue: &str) -> impl Iterator<Item = &WatchInfo> {
        self.entries
            .values()
            .map(|entry| &entry.info)
            .filter(move |watch| watch.note.is_empty() && watch.target == queue)
    }

    /// The feeds that get a change with this stamp.
    pub fn feeds(&self, stamp: u64) -> impl Iterator<Item = &WatchInfo> {
        self.feeds.iter().map(|id| &self.entries[id]).filter(move |entry| entry.covers(stamp)).map(|entry| &entry.info)
    }

    /// The `near` watches, and the companions of those of other tables.
    pub fn trackers(&self) -> impl Iterator<Item = &Entry> {
        self.trackers.iter().map(|id| &self.entries[id])
    }

    /// Whether the table's log of moves has anything to notify.
    pub fn needs_turns(&self) -> bool {
        !self.relays.is_empty() || self.trackers().any(Entry::is_near)
    }

    /// The live `near` watches that have no relay, since whoever added them died first.
    pub fn lacking_relays(&self) -> impl Iterator<Item = &Fence> {
        let live = self.trackers().filter(|entry| entry.info.ended.is_none());
        live.filter_map(|entry| entry.fence.as_ref()).filter(|fence| !self.relays.contains_key(&fence.queue))
    }

    /// Whether a watch's notifications for a change with this stamp go through the log of moves.
    pub fn is_relayed(&self, watch: &WatchInfo, stamp: u64) -> bool {
        let began = self.relays.get(&watch.target).map(|&(_, added)| added);
        began.is_some_and(|began| began <= stamp && watch.ended.is_none_or(|ended| began < ended))
    }

    /// The ended watches that may still have notifications in that log, or pairs. Each gets a note once it has none.
    pub fn ending(&self) -> impl Iterator<Item = &Entry> {
        let is_in_log = |entry: &&Entry| entry.is_near() || self.is_relayed(&entry.info, u64::MAX);
        self.ended.keys().map(|id| &self.entries[id]).filter(|entry| entry.info.note.is_empty()).filter(is_in_log)
    }

    /// The relays whose queue no watch has any more, not even an ended one. Each with that queue.
    pub fn idle_relays(&self) -> Vec<(u64, String)> {
        let is_used =
            |queue: &str| self.trackers().chain(self.entries.values()).any(|entry| entry.info.target == queue);
        self.relays.iter().filter(|(queue, _)| !is_used(queue)).map(|(queue, &(id, _))| (id, queue.clone())).collect()
    }

    /// Whether this watch is live, or the last that has replaced it.
    pub fn lives_on(&self, id: u64) -> bool {
        self.get(id).is_some_and(|entry| self.as_of(entry, u64::MAX).info.ended.is_none())
    }

    /// The live watches that have expired by this time.
    pub fn expired(&self, now: Timestamp) -> Vec<u64> {
        self.expiries.range(..=(now, u64::MAX)).map(|&(_, id)| id).collect()
    }

    pub fn next_expiry(&self) -> Option<Timestamp> {
        self.expiries.first().map(|&(at, _)| at)
    }

    /// Calls `visit` with each watch whose bounds hold the point, perhaps more than once.
    pub(super) fn around<'a>(&'a self, point: Point, mut visit: impl FnMut(&'a Entry)) {
        let Point { lon, lat } = point.canonical();
        let _ = self.tree.locate_all_at_point_int([lon, lat], |bound| {
            visit(&self.entries[&bound.data]);
            std::ops::ControlFlow::<()>::Continue(())
        });
    }

    /// Of a watch and those that it has replaced or been replaced by, the one for this stamp, or else the nearest.
    pub(super) fn as_of<'a>(&'a self, mut entry: &'a Entry, stamp: u64) -> &'a Entry {
        while let Some(earlier) = entry.earlier.filter(|_| stamp < entry.info.added).and_then(|id| self.get(id)) {
            entry = earlier;
        }
        while let Some(later) = entry.later.and_then(|id| self.get(id)).filter(|later| stamp >= later.info.added) {
            entry = later;
        }
        entry
    }
}
