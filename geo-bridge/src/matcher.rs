//! Which watches a change concerns, and how. The answer depends only on the change, the watches as of its stamps, and
//! where the feature lingered, so any bridge gives the same one.

use std::collections::{BTreeMap, HashMap};

use fabriq_client::{Cause, Row, RowChange, WatchInfo, WatchList};
use rstar::{
    RTree,
    primitives::{GeomWithData, Rectangle},
};

use crate::{
    earth::{Place, Point},
    feature::{Feature, OrNull, Quoted},
    watch::{Event, FEED_DEFINITION, Fence},
};

type Bound = GeomWithData<Rectangle<[f64; 2]>, u64>;

pub struct Entry {
    /// Without its definition.
    pub info: WatchInfo,
    /// `None` for a feed, and for a watch that something else has added.
    pub fence: Option<Fence>,
}

impl Entry {
    /// A watch with a note was cut off, and hears of nothing more.
    fn covers(&self, stamp: u64) -> bool {
        (self.info.added..self.info.ended.unwrap_or(u64::MAX)).contains(&stamp) && self.info.note.is_empty()
    }

    fn bounds(&self) -> impl Iterator<Item = Bound> {
        let rects = self.fence.iter().flat_map(|fence| fence.area.bounds(fence.margin));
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
    /// The last change of each that has ended.
    pub ended: BTreeMap<u64, u64>,
}

pub struct Notice<'a> {
    pub watch: &'a WatchInfo,
    pub queue: &'a str,
    pub event: Event,
    pub reason: &'static str,
    /// Whether the watch has asked for this kind of event.
    pub is_wanted: bool,
}

#[derive(Default)]
pub struct Verdict<'a> {
    /// The exits and then the others, each by the id of their watch.
    pub notices: Vec<Notice<'a>>,
    /// The watches in whose margin the feature now lingers.
    pub lingering: Vec<u64>,
    /// The verdict depends on where the feature lingered before.
    pub needs_past: bool,
}

impl Watches {
    pub fn update(&mut self, WatchList { version, is_complete, watches, .. }: WatchList) {
        if is_complete {
            let is_gone = |id: &u64| watches.binary_search_by_key(id, |watch| watch.id).is_err();
            self.entries.keys().copied().filter(is_gone).collect::<Vec<_>>().into_iter().for_each(|id| self.remove(id));
        }
        let mut bounds = Vec::new();
        for mut info in watches {
            let definition = std::mem::take(&mut info.definition);
            self.ended.extend(info.ended.map(|_| (info.id, info.changed)));
            if let Some(entry) = self.entries.get_mut(&info.id) {
                entry.info = info;
                continue;
            }
            // The cluster has checked the right to push to the target, and to nothing that the definition names.
            self.feeds.extend((definition == FEED_DEFINITION && info.name == info.target).then_some(info.id));
            let fence = Fence::stored(&definition).filter(|fence| fence.queue == info.target);
            let entry = Entry { info, fence };
            bounds.extend(entry.bounds());
            self.entries.insert(entry.info.id, entry);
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
        for bound in self.entries.remove(&id).iter().flat_map(Entry::bounds) {
            self.tree.remove(&bound);
        }
        self.feeds.retain(|feed| *feed != id);
        self.ended.remove(&id);
    }

    pub fn live(&self) -> usize {
        self.entries.len() - self.ended.len()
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

    /// `lingered` are the watches in whose margin the old feature was still counted as inside.
    pub fn judge(&self, change: &RowChange, lingered: &[u64]) -> Verdict<'_> {
        let [old, new] = [&change.old, &change.new].map(|row| row.as_ref().and_then(Feature::of));
        let mut ids = Vec::new();
        for Point { lon, lat } in old.iter().chain(&new).map(|feature| feature.content.point.canonical()) {
            let _ = self.tree.locate_all_at_point_int([lon, lat], |bound| {
                ids.push(bound.data);
                std::ops::ControlFlow::<()>::Continue(())
            });
        }
        ids.sort_unstable();
        ids.dedup();
        let mut verdict = Verdict::default();
        for entry in ids.iter().map(|id| &self.entries[id]) {
            let Some(fence) = &entry.fence else { continue };
            let [before, after] = [old, new].map(|feature| Standing::of(feature, entry, fence));
            let is_in_margin = |standing: &Standing| standing.counts() && standing.place == Place::Margin;
            verdict.needs_past |= is_in_margin(&before);
            let was_in = before.is_inside() || is_in_margin(&before) && lingered.contains(&entry.info.id);
            let lingers = was_in && is_in_margin(&after);
            verdict.lingering.extend(lingers.then_some(entry.info.id));
            let has_moved = old.map(|old| old.content.point) != new.map(|new| new.content.point);
            let (event, reason) = match (was_in, after.is_inside() || lingers) {
                (false, false) => continue,
                (true, true) if change.cause == Cause::Restamped => continue,
                (true, true) => (Event::Update, if has_moved { "moved" } else { "changed" }),
                (false, true) if old.is_none() => (Event::Enter, "created"),
                (false, true) if before.place != Place::Inside => (Event::Enter, "moved"),
                (false, true) => (Event::Enter, if before.passes { "snapshot" } else { "filter" }),
                (true, false) if change.cause == Cause::Expired => (Event::Exit, "expired"),
                (true, false) if new.is_none() => (Event::Exit, "deleted"),
                (true, false) if !after.is_covered => (Event::Exit, "unwatched"),
                (true, false) => (Event::Exit, if after.place == Place::Outside { "moved" } else { "filter" }),
            };
            let is_wanted = fence.events.contains(&event);
            verdict.notices.push(Notice { watch: &entry.info, queue: &fence.queue, event, reason, is_wanted });
        }
        verdict.notices.sort_by_key(|notice| notice.event != Event::Exit);
        verdict
    }
}

/// How one version of a feature stands to one watch.
struct Standing {
    is_covered: bool,
    place: Place,
    passes: bool,
}

impl Standing {
    fn of(feature: Option<Feature>, entry: &Entry, fence: &Fence) -> Self {
        let Some(Feature { row, content, .. }) = feature else {
            return Self { is_covered: false, place: Place::Outside, passes: false };
        };
        let place = fence.area.place(content.point, fence.margin);
        let passes = place != Place::Outside && fence.filter.passes(content.properties);
        Self { is_covered: entry.covers(row.stamp()), place, passes }
    }

    fn counts(&self) -> bool {
        self.is_covered && self.passes
    }

    fn is_inside(&self) -> bool {
        self.counts() && self.place == Place::Inside
    }
}

/// A notification. `subject` is what [`subject`] gave, or `None` for the end of a watch.
pub fn notification(event: &str, reason: &str, table: &str, watch: &str, subject: Option<&str>) -> String {
    let subject = subject.unwrap_or(r#""id":null,"version":null,"old":null,"new":null"#);
    format!(r#"{{"event":"{event}","reason":"{reason}","table":"{table}","watch":{},{subject}}}"#, Quoted(watch))
}

/// The members that all notifications of a change share.
pub fn subject(id: &str, change: &RowChange) -> String {
    fn feature(row: &Option<Row>) -> OrNull<Feature<'_>> {
        OrNull(row.as_ref().and_then(Feature::of))
    }
    let old = feature(&change.old);
    let new = feature(&change.new);
    format!(r#""id":{},"version":{},"old":{old},"new":{new}"#, Quoted(id), change.version)
}
