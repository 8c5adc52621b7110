//! Which watches a change concerns, and how. The answer depends only on the change, the watches as of its stamps, and
//! where the feature lingered, so any bridge gives the same one.

mod index;

use fabriq_client::{Cause, Row, RowChange, WatchInfo};

use self::index::Entry;
pub use self::index::Watches;
use crate::{
    earth::Place,
    feature::{Feature, OrNull, Quoted},
    watch::{Event, Fence},
};

pub struct Notice<'a> {
    pub watch: &'a WatchInfo,
    pub fence: &'a Fence,
    pub event: Event,
    pub reason: &'static str,
}

impl Notice<'_> {
    /// Whether the watch has asked for this kind of event.
    pub fn is_wanted(&self) -> bool {
        self.fence.events.contains(&self.event)
    }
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
    /// `lingered` are the watches in whose margin the old feature was still counted as inside.
    pub fn judge(&self, change: &RowChange, lingered: &[u64]) -> Verdict<'_> {
        let [old, new] = [&change.old, &change.new].map(|row| row.as_ref().and_then(Feature::of));
        let stamps = [old.or(new), new.or(old)].map(|feature| feature.map_or(0, |feature| feature.row.stamp()));
        // Each watch as it was for the old feature, and as it is for the new.
        let mut pairs = Vec::new();
        for feature in old.iter().chain(&new) {
            self.around(feature.content.point, |entry| pairs.push(stamps.map(|stamp| self.as_of(entry, stamp))));
        }
        pairs.sort_unstable_by_key(|[_, now]| now.info.id);
        pairs.dedup_by_key(|[_, now]| now.info.id);
        let mut verdict = Verdict::default();
        for [was, now] in pairs {
            let before = Standing::of(old, was);
            let after = Standing::of(new, now);
            let is_in_margin = |standing: &Standing| standing.counts() && standing.place == Place::Margin;
            verdict.needs_past |= is_in_margin(&before);
            let was_in = before.is_inside() || is_in_margin(&before) && lingered.contains(&was.info.id);
            let lingers = was_in && is_in_margin(&after);
            verdict.lingering.extend(lingers.then_some(now.info.id));
            let has_moved = old.map(|old| old.content.point) != new.map(|new| new.content.point);
            let is_replaced = was.info.id != now.info.id;
            let (event, reason) = match (was_in, after.is_inside() || lingers) {
                (false, false) => continue,
                (true, true) if change.cause == Cause::Restamped => continue,
                (true, true) => (Event::Update, if has_moved { "moved" } else { "changed" }),
                (false, true) if old.is_none() => (Event::Enter, "created"),
                (false, true) => match if is_replaced { Standing::of(old, now) } else { before } {
                    Standing { place: Place::Margin | Place::Outside, .. } => (Event::Enter, "moved"),
                    Standing { passes: false, .. } => (Event::Enter, "filter"),
                    _ => (Event::Enter, if is_replaced { "reshaped" } else { "snapshot" }),
                },
                (true, false) if change.cause == Cause::Expired => (Event::Exit, "expired"),
                (true, false) if new.is_none() => (Event::Exit, "deleted"),
                (true, false) if !after.is_covered => (Event::Exit, "unwatched"),
                (true, false) if is_replaced && Standing::of(new, was).passes => (Event::Exit, "reshaped"),
                (true, false) => (Event::Exit, if after.place == Place::Outside { "moved" } else { "filter" }),
            };
            let entry = if after.is_covered { now } else { was };
            verdict.notices.extend(entry.fence.as_ref().map(|fence| Notice {
                watch: &entry.info,
                fence,
                event,
                reason,
            }));
        }
        verdict.notices.sort_by_key(|notice| notice.event != Event::Exit);
        verdict
    }
}

/// How one version of a feature stands to one watch.
struct Standing {
    is_covered: bool,
    place: Place,
    /// It is in the area or its margin, and passes the filter.
    passes: bool,
}

impl Standing {
    fn of(feature: Option<Feature>, entry: &Entry) -> Self {
        let Some((Feature { row, content, .. }, fence)) = feature.zip(entry.fence.as_ref()) else {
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
pub fn notification(
    event: &str,
    reason: &str,
    table: &str,
    (watch, fence): (&str, &Fence),
    subject: Option<&str>,
) -> String {
    let subject = subject.unwrap_or(r#""id":null,"version":null,"old":null,"new":null"#);
    let (member, properties) = fence.properties.as_deref().map_or(("", ""), |all| (r#","watch_properties":"#, all));
    format!(
        r#"{{"event":"{event}","reason":"{reason}","table":"{table}","watch":{}{member}{properties},{subject}}}"#,
        Quoted(watch)
    )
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
