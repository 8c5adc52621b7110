//! The messages that one change is finished with: notifications, copies for feeds, timers and moves.

use fabriq_client::{Cause, Delivery, Message, RowChange, WatchInfo};
use fabriq_protocol::{
    micros_of,
    table::{MOVES_SUFFIX, TIMERS_SUFFIX},
};
use serde_json::{Value, json};

use super::{feeds::FENCES_HEADER, mirror::Mirror, timers};
use crate::{
    matcher::{self, Notice, Phase, Timer, Verdict, Watches},
    pairs::{Move, Relayed},
    watch::Event,
};

/// A change with more outputs than this is finished in parts.
const PART_OUTPUTS: usize = 500;
pub(super) const PART_BYTES: usize = 1 << 20;
/// A feed is told of this many crossings for one change.
const CROSSINGS_MAX: usize = 100;
/// An output's position is a number above one of the stages, which begin here.
const FIRST_STAGE: u64 = 1 << 62;
const TIMERS: u64 = 14;
const MOVES: u64 = 15;

/// The next outputs of a change, in the order of their positions.
pub(super) struct Part {
    pub outputs: Vec<(String, Message)>,
    /// How many of them are notifications, or copies for feeds.
    pub notifications: usize,
    /// If more follow, the position of the last.
    pub until: Option<u64>,
}

enum Output<'a> {
    Notice(&'a Notice<'a>),
    Feed(&'a WatchInfo),
    Timer(Timer),
    /// For this log, and whether that is to go on tracking the feature.
    Move(String, bool),
}

pub(super) struct Outputs<'a> {
    pub mirror: &'a Mirror,
    pub watches: &'a Watches,
    pub delivery: &'a Delivery,
    pub change: &'a RowChange,
    pub verdict: &'a Verdict<'a>,
}

impl<'a> Outputs<'a> {
    fn crossings(&self) -> impl Iterator<Item = &'a Notice<'a>> {
        self.verdict.notices.iter().filter(|notice| notice.event != Event::Update || notice.phase == Phase::Resumed)
    }

    /// The logs that have or want the feature, each with the first watch that says so.
    fn moves(&self) -> Vec<(u64, String, bool)> {
        let RowChange { old, new, cause, .. } = self.change;
        let mut moves: Vec<(u64, String, bool, bool)> = Vec::new();
        for entry in self.watches.trackers() {
            let [had, has] = [old, new].map(|row| row.as_ref().is_some_and(|row| entry.tracks(row.stamp())));
            if !had && !has {
                continue;
            }
            let is_news = *cause != Cause::Restamped || had != has;
            let log =
                if entry.is_near() { self.mirror.layer.name_with(MOVES_SUFFIX) } else { entry.info.target.clone() };
            match moves.iter_mut().find(|(_, known, ..)| *known == log) {
                Some((_, _, is_tracked, was_news)) => {
                    *is_tracked |= has;
                    *was_news |= is_news;
                }
                None => moves.push((entry.info.id, log, has, is_news)),
            }
        }
        moves
            .into_iter()
            .filter(|(.., is_news)| *is_news)
            .map(|(id, log, is_tracked, _)| (id, log, is_tracked))
            .collect()
    }

    /// All outputs whose position is above `after`, in order.
    fn remaining(&self, after: u64) -> Vec<(u64, Output<'a>)> {
        // Format 1 orders by id alone, and a change that has begun so must go on so.
        let position = |stage: u64, number| {
            if (1..FIRST_STAGE).contains(&after) { number } else { FIRST_STAGE + (stage << 56) + number }
        };
        let is_news = self.change.cause != Cause::Restamped || self.crossings().next().is_some();
        let notices = self.verdict.notices.iter().filter(|notice| notice.is_wanted());
        let mut all: Vec<_> =
            notices.map(|notice| (position(notice.phase as u64, notice.watch.id), Output::Notice(notice))).collect();
        let feeds = self.watches.feeds(self.change.stamp).filter(|_| is_news);
        all.extend(feeds.map(|feed| (position(Phase::Other as u64, feed.id), Output::Feed(feed))));
        let mut timers = self.verdict.timing.timers.clone();
        timers.sort_unstable();
        timers.dedup();
        all.extend(
            timers.into_iter().map(|timer| {
                (position(TIMERS, 2 * timer.due + u64::from(timer.period.is_some())), Output::Timer(timer))
            }),
        );
        all.extend(
            self.moves().into_iter().map(|(id, log, is_tracked)| (position(MOVES, id), Output::Move(log, is_tracked))),
        );
        all.retain(|(position, _)| *position > after);
        all.sort_by_key(|(position, _)| *position);
        all
    }

    /// The next outputs whose position is above `after`.
    pub fn part(&self, after: u64) -> Part {
        let Self { mirror, delivery, change, .. } = *self;
        let table = mirror.layer.table.name();
        let id = delivery.key().unwrap_or_default();
        let time = micros_of(delivery.stored_at());
        let mut part = Part { outputs: Vec::new(), notifications: 0, until: None };
        let mut bytes = 0;
        let mut subject = None;
        let mut last = after;
        for (position, output) in self.remaining(after) {
            if position > last && (part.outputs.len() >= PART_OUTPUTS || bytes >= PART_BYTES) {
                return Part { until: Some(last), ..part };
            }
            part.outputs.push(match output {
                Output::Notice(Notice { watch, event, reason, .. }) if self.watches.is_relayed(watch, change.stamp) => {
                    let (stamp, event) = (change.stamp, event.name());
                    bytes += delivery.body().len();
                    let relayed = Relayed { time, stamp, watch: watch.id, id, event, reason, change: delivery.body() };
                    (mirror.layer.name_with(MOVES_SUFFIX), Message::new(relayed.encode()))
                }
                Output::Notice(Notice { watch, fence, event, reason, .. }) => {
                    let rows = [change.old.as_ref(), change.new.as_ref()];
                    let subject = subject.get_or_insert_with(|| matcher::subject(id, change.version, rows));
                    let body = matcher::notification(event.name(), reason, table, (&watch.name, fence), Some(subject));
                    part.notifications += 1;
                    bytes += body.len();
                    (fence.queue.clone(), Message::new(body).key(id))
                }
                Output::Feed(feed) => {
                    let crossing = |notice: &Notice| json!({ "watch": notice.watch.name, "event": notice.event, "reason": notice.reason });
                    let fences = self.crossings().take(CROSSINGS_MAX).map(crossing).collect::<Value>().to_string();
                    part.notifications += 1;
                    bytes += delivery.body().len() + fences.len();
                    (feed.name.clone(), Message::new(delivery.body()).header(FENCES_HEADER, fences).key(id))
                }
                Output::Timer(timer) => {
                    (mirror.layer.name_with(TIMERS_SUFFIX), timers::message(id, timer, time))
                }
                Output::Move(log, is_tracked) => {
                    let RowChange { cause, version, new, .. } = change;
                    let row = new.as_ref().map_or(&[][..], |row| row.stored());
                    bytes += row.len();
                    let moved = Move { table, table_id: mirror.table_id, id, cause: *cause, time, version: *version, is_tracked, row };
                    (log, Message::new(moved.encode()))
                }
            });
            last = position;
        }
        part
    }
}
