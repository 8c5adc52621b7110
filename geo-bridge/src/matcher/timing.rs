//! Dwell and silence. Both are judged at a feature's changes, by the times of those, so they keep their place in its order.
//! A timer only brings about a change where no report would.
//!
//! A span is over when either clock says so: the cluster's, or the times that the reports carry. So a track that is
//! uploaded late has a dwell wherever its reports from inside span the time.

use fabriq_client::{Cause, Row, RowChange};
use fabriq_protocol::{Micros, SECOND, micros_of};
use serde::{Deserialize, Serialize};

use super::{Past, Phase};
use crate::watch::{Event, Fence};

/// A timer runs on another shard's clock than its feature. If it comes early by up to this much, it is set again.
const SKEW_MAX: Micros = 2 * SECOND;

/// What is remembered of a feature that is inside a watch.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stay {
    watch: u64,
    /// When it entered, by the cluster's clock and by its own.
    since: Micros,
    own_since: Option<u64>,
    has_dwelt: bool,
    /// The version that it was found silent at.
    silent_version: Option<u64>,
}

/// When a feature is to be looked at.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timer {
    pub due: Micros,
    /// For silence: its span. Only the first report of each such period sets a timer, which then stands for them all.
    pub period: Option<Micros>,
}

/// One change, as one watch sees it.
pub(super) struct Step<'a> {
    pub change: &'a RowChange,
    /// The watch before and after, which differ if it was replaced.
    pub ids: [u64; 2],
    pub was_in: bool,
    pub is_in: bool,
}

#[derive(Default)]
pub struct Timing {
    /// The rest holds only if the feature's stays were given, and they must then be stored again.
    pub needs_stays: bool,
    /// It may have stays from before this change.
    pub may_have_stays: bool,
    /// The change is a report with a time of its own, by which the feature may have dwelt. Unless that is known not to be so,
    /// its stays are needed.
    pub may_dwell: bool,
    /// Where the stays were given, no report before this time of its own makes it dwell.
    pub next_dwell: Option<u64>,
    pub stays: Vec<Stay>,
    pub timers: Vec<Timer>,
}

fn written_at(row: &Row) -> Option<Micros> {
    row.written_at().map(micros_of)
}

fn is_over(span: Micros, from: Option<u64>, to: Option<u64>) -> bool {
    from.zip(to).is_some_and(|(from, to)| to.saturating_sub(from) >= span)
}

impl Step<'_> {
    /// Whether the watch has not had the feature before, as it is now defined.
    fn is_fresh(&self) -> bool {
        !self.was_in || self.ids[0] != self.ids[1]
    }

    fn is_report(&self) -> bool {
        self.change.cause == Cause::Written
    }

    /// Whether a timer for this time has come, just too early.
    fn is_early_for(&self, due: Micros, at: Micros) -> bool {
        self.change.cause == Cause::Restamped && due <= at + SKEW_MAX
    }
}

impl Timing {
    /// Returns whether the change is a report that ends a silence.
    pub(super) fn follow(
        &mut self,
        step: &Step,
        fence: &Fence,
        past: &Past,
        notify: &mut impl FnMut(Phase, Event, &'static str),
    ) -> bool {
        self.may_have_stays |= step.was_in;
        self.needs_stays |= step.ids[0] != step.ids[1];
        let own_since = step.change.new.as_ref().and_then(Row::time);
        let fresh = Stay { watch: step.ids[1], since: past.at, own_since, has_dwelt: false, silent_version: None };
        let known = past.stays.iter().find(|stay| step.was_in && stay.watch == step.ids[0]);
        let mut stay = known.map_or(fresh, |known| Stay { watch: step.ids[1], ..*known });
        if let Some(span) = fence.dwell {
            self.follow_dwell(step, span, past.at, &mut stay, notify);
        }
        let has_resumed = fence.silence.is_some_and(|span| self.follow_silence(step, span, past.at, &mut stay, notify));
        if step.is_in && (fence.dwell.is_some() || stay.silent_version.is_some()) {
            self.stays.push(stay);
        }
        has_resumed
    }

    fn follow_dwell(
        &mut self,
        step: &Step,
        span: Micros,
        at: Micros,
        stay: &mut Stay,
        notify: &mut impl FnMut(Phase, Event, &'static str),
    ) {
        let last_inside = if step.is_in { &step.change.new } else { &step.change.old };
        let own_time = last_inside.as_ref().and_then(Row::time);
        let goes_on = step.was_in && step.is_in && step.is_report();
        self.needs_stays |= !goes_on;
        self.may_dwell |= goes_on && own_time.is_some();
        stay.own_since = stay.own_since.or(own_time);
        if stay.has_dwelt {
            return;
        }
        let due = stay.since + span;
        if at >= due || is_over(span, stay.own_since, own_time) {
            stay.has_dwelt = true;
            notify(if at >= due || !step.is_in { Phase::Dwell } else { Phase::LateDwell }, Event::Dwell, "stayed");
        } else if step.is_in {
            let own_due = stay.own_since.map_or(0, |since| since.saturating_add(span));
            self.next_dwell = Some(self.next_dwell.map_or(own_due, |other| other.min(own_due)));
            self.timers.extend((step.is_fresh() || step.is_early_for(due, at)).then_some(Timer { due, period: None }));
        }
    }

    fn follow_silence(
        &mut self,
        step: &Step,
        span: Micros,
        at: Micros,
        stay: &mut Stay,
        notify: &mut impl FnMut(Phase, Event, &'static str),
    ) -> bool {
        let RowChange { old, new, .. } = step.change;
        let [before, after] = [old, new].map(|row| row.as_ref().and_then(written_at));
        let [own_before, own_after] = [old, new].map(|row| row.as_ref().and_then(Row::time));
        // One that is found inside when a watch begins may have been silent for long.
        let is_silent = (step.was_in || !step.is_report())
            && (is_over(span, before, Some(at)) || is_over(span, own_before, own_after));
        let version = old.as_ref().map(Row::version);
        let mut was_known = stay.silent_version.is_some() && stay.silent_version == version;
        self.needs_stays |= is_silent;
        if was_known && !is_silent && !step.is_report() && step.ids[0] != step.ids[1] {
            // Its watch was replaced by one that allows a longer silence.
            notify(Phase::Resumed, Event::Update, "reshaped");
            was_known = false;
        }
        if is_silent && !was_known {
            notify(if step.was_in { Phase::Silent } else { Phase::LateSilent }, Event::Silent, "no_report");
        }
        let has_resumed = step.is_report() && (is_silent || was_known);
        if has_resumed {
            notify(Phase::Resumed, Event::Update, "resumed");
        }
        stay.silent_version = version.filter(|_| !step.is_report() && (is_silent || was_known));
        if let Some(reported) = after.filter(|_| step.is_in && stay.silent_version.is_none()) {
            let is_first_of_period = before.is_none_or(|before| before / span != reported / span);
            if step.is_fresh() || is_first_of_period || step.is_early_for(reported + span, at) {
                self.timers.push(Timer { due: reported + span, period: Some(span) });
            }
        }
        has_resumed
    }
}
