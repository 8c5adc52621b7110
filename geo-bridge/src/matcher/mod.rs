//! Which watches a change concerns, and how. The answer depends only on the change, the watches as of its stamps, and
//! the feature's [past](Past), so any bridge gives the same one.

mod index;
mod timing;

use fabriq_client::{Cause, Row, RowChange, WatchInfo};
use fabriq_protocol::Micros;

use self::timing::Step;
pub use self::{
    index::{Entry, Watches},
    timing::{Stay, Timer, Timing},
};
use crate::{
    earth::Place,
    feature::{Feature, OrNull, Quoted},
    watch::{Event, Fence},
};

/// The order of one change's notifications. What time has brought about happened before the change did.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Dwell,
    Silent,
    Resumed,
    Exit,
    Other,
    /// What follows from the change itself.
    LateDwell,
    LateSilent,
}

/// What is known of a feature beside its change.
#[derive(Default)]
pub struct Past {
    /// When the change happened, by the cluster's clock.
    pub at: Micros,
    /// The watches in whose margin the old feature was still counted as inside.
    pub lingered: Vec<u64>,
    pub stays: Vec<Stay>,
}

pub struct Notice<'a> {
    pub phase: Phase,
    pub watch: &'a WatchInfo,
    pub fence: &'a Fence,
    pub event: Event,
    pub reason: &'static str,
}

impl Notice<'_> {
    /// Whether the watch has asked for this kind of event.
    pub fn is_wanted(&self) -> bool {
        self.phase == Phase::Resumed || self.fence.events.contains(&self.event)
    }
}

#[derive(Default)]
pub struct Verdict<'a> {
    /// By phase, and then by the id of their watch.
    pub notices: Vec<Notice<'a>>,
    /// The watches in whose margin the feature now lingers.
    pub lingering: Vec<u64>,
    /// The verdict depends on where the feature lingered before.
    pub needs_past: bool,
    pub timing: Timing,
}

impl Watches {
    pub fn judge(&self, change: &RowChange, past: &Past) -> Verdict<'_> {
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
            let was_in = before.is_inside() || is_in_margin(&before) && past.lingered.contains(&was.info.id);
            let lingers = was_in && is_in_margin(&after);
            verdict.lingering.extend(lingers.then_some(now.info.id));
            let has_moved = old.map(|old| old.content.point) != new.map(|new| new.content.point);
            let is_replaced = was.info.id != now.info.id;
            let is_in = after.is_inside() || lingers;
            let entry = if after.is_covered { now } else { was };
            let Some(fence) = entry.fence.as_ref().filter(|_| was_in || is_in) else { continue };
            let mut notify =
                |phase, event, reason| verdict.notices.push(Notice { phase, watch: &entry.info, fence, event, reason });
            let step = Step { change, ids: [was.info.id, now.info.id], was_in, is_in };
            let was_timed = was.fence.as_ref().is_some_and(Fence::is_timed);
            let has_resumed = (fence.is_timed() || was_timed) && verdict.timing.follow(&step, fence, past, &mut notify);
            let (event, reason) = match (was_in, is_in) {
                (false, false) => continue,
                (true, true) if change.cause == Cause::Restamped || has_resumed => continue,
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
            notify(if event == Event::Exit { Phase::Exit } else { Phase::Other }, event, reason);
        }
        verdict.notices.sort_by_key(|notice| notice.phase);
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
        let place = fence.area.as_ref().map_or(Place::Outside, |area| area.place(content.point, fence.margin));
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
pub fn subject(id: &str, version: u64, rows: [Option<&Row>; 2]) -> String {
    let [old, new] = rows.map(|row| OrNull(row.and_then(Feature::of)));
    format!(r#""id":{},"version":{version},"old":{old},"new":{new}"#, Quoted(id))
}
