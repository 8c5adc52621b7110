//! The changes that make a cluster what a manifest says, in an order that the cluster takes.

use std::{cmp::Reverse, collections::BTreeSet};

use fabriq_calls::{Caller, Leaders};
use fabriq_fence::{
    needs::{Companion, Need, QUEUE_PATIENCE, Relay, companion_definition},
    watch::{Definition, describe},
};
use fabriq_protocol::{
    fault,
    request::{Change, CreateQueue, CreateTopic, DeleteQueue, DeleteTopic, SetQueue, Subscribe, Unsubscribe},
    schedule::{DeleteSchedule, PutSchedule},
    settings::{Setting, Settings},
    table::{self, AddWatches, CreateTable, EndWatches, NewWatch, PutWatches},
    topic::{FOREVER, Intent, PutTopic},
};
use fabriq_support::error::{Code, Error, Result, excerpt};
use serde_json::{Map, Value};

use super::{
    Manifest, Topic,
    file::{self, history_members, queue_members, retention_members, schedule_members, subscription_members},
    live::{self, Live},
    off_thread,
};

/// One line of the diff, and what makes it so.
struct Step {
    line: String,
    /// Comes first, and may be refused as a conflict. Any other refusal shows that the last change would fail.
    trial: Option<Change>,
    changes: Vec<Change>,
}

#[derive(Default)]
pub struct Plan {
    steps: Vec<Step>,
    deleted_queues: Vec<String>,
    /// Those that are retained.
    deleted_topics: Vec<String>,
}

/// Each member that differs, with both of its values.
fn differences(old: &Map<String, Value>, new: &Map<String, Value>) -> String {
    let shown =
        |value: Option<&Value>| value.map_or_else(|| "none".to_owned(), |value| format!("{:.80}", value.to_string()));
    let names: BTreeSet<&String> =
        old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)).collect();
    let each = names.into_iter().map(|name| format!("{name} {} -> {}", shown(old.get(name)), shown(new.get(name))));
    each.collect::<Vec<_>>().join(", ")
}

/// The settings that turn a queue's `old` ones into `new`.
fn settings_between(old: &Settings, new: &Settings) -> Vec<Setting> {
    let no_pace = [Setting::RATE, Setting::MAX_LEASED].map(|key| Setting::number(key, 0));
    let dropped_notes = old.notes.keys().map(|name| Setting::note(Setting::NO_NOTE, name, ""));
    let no_webhook = Setting::text(Setting::WEBHOOK, String::new());
    let mut settings: Vec<Setting> =
        no_pace.into_iter().chain([no_webhook]).chain(dropped_notes).chain(new.to_list()).collect();
    // Naming a dead-letter queue takes a right on it, and someone may pause the queue meanwhile.
    settings.retain(|setting| match setting.key {
        Setting::DEAD_LETTER => old.dead_letter != new.dead_letter,
        Setting::PAUSED => old.paused != new.paused,
        _ => true,
    });
    settings
}

impl Manifest {
    /// How many dead-letter queues follow this one.
    fn chain_length(&self, queue: &str) -> Result<usize> {
        let next = |name: &&str| {
            self.queues.get(*name).map(|settings| settings.dead_letter.as_str()).filter(|name| !name.is_empty())
        };
        let length = std::iter::successors(Some(queue), next).take(self.queues.len() + 2).count() - 1;
        if length > self.queues.len() {
            return Err(Error::invalid(format!("queue `{queue}`: its `dead_letter` leads into a cycle")));
        }
        Ok(length)
    }
}

struct Planner {
    live: Live,
    wanted: Manifest,
    prunes: bool,
}

impl Planner {
    fn will_have_queue(&self, name: &str) -> bool {
        self.wanted.queues.contains_key(name) || !self.prunes && self.live.manifest.queues.contains_key(name)
    }

    fn will_have(&self, name: &str) -> bool {
        self.will_have_queue(name)
            || self.wanted.topics.contains_key(name)
            || !self.prunes && self.live.manifest.topics.contains_key(name)
    }

    fn missing(&self, place: String, name: &str) -> Error {
        let where_not =
            if self.prunes { "is not in the file, which prunes" } else { "is neither in the file nor in the cluster" };
        Error::invalid(format!("{place} names {}, which {where_not}", excerpt(name)))
    }

    fn check_names(&self) -> Result<()> {
        let Live { manifest: live, internal } = &self.live;
        let conflict = |detail: String| Err(Error::new(Code::Conflict, detail));
        for name in self.wanted.queues.keys().chain(self.wanted.topics.keys()) {
            if internal.contains(name) {
                return conflict(format!("`{name}` belongs to a table or a bridge, and cannot be in a manifest"));
            }
            if [live, &self.wanted].iter().any(|one| one.queues.contains_key(name))
                && [live, &self.wanted].iter().any(|one| one.topics.contains_key(name))
            {
                return conflict(format!("`{name}` cannot be both a queue and a topic; delete the one that is to go"));
            }
        }
        Ok(())
    }

    fn queues(&self, plan: &mut Plan) -> Result<()> {
        let with_length = |(name, settings)| Ok((self.wanted.chain_length(String::as_str(name))?, name, settings));
        let mut queues: Vec<(usize, &String, &Settings)> =
            self.wanted.queues.iter().map(with_length).collect::<Result<_>>()?;
        queues.sort_by_key(|(length, ..)| *length);
        for (_, name, new) in queues {
            let old = self.live.manifest.queues.get(name);
            // SQS lets a queue go on naming a dead-letter queue that is gone.
            let dangles = old.is_some_and(|old| {
                old.dead_letter == new.dead_letter && !self.live.manifest.queues.contains_key(&old.dead_letter)
            });
            if !new.dead_letter.is_empty() && !self.will_have_queue(&new.dead_letter) && !dangles {
                return Err(self.missing(format!("the `dead_letter` of queue `{name}`"), &new.dead_letter));
            }
            let name = name.clone();
            match old {
                None => plan.add(format!("+ queue {name}"), CreateQueue { name, settings: new.to_list() }),
                Some(old) if queue_members(old) == queue_members(new) => {}
                Some(old) => {
                    let line = format!("~ queue {name}: {}", differences(&queue_members(old), &queue_members(new)));
                    plan.add(line, SetQueue { name, settings: settings_between(old, new) });
                }
            }
        }
        Ok(())
    }

    fn topics(&self, plan: &mut Plan) -> Result<()> {
        for (topic, Topic { subscriptions, retained }) in &self.wanted.topics {
            let live = self.live.manifest.topics.get(topic);
            match (live, retained) {
                (None, None) => plan.add(format!("+ topic {topic}"), CreateTopic { name: topic.clone() }),
                (None, Some(new)) => plan.add(format!("+ topic {topic}"), new.clone()),
                (Some(live), Some(new)) => change_retention(live.retained.as_ref(), new, plan)?,
                (Some(_), None) => {}
            }
            let old = live.map(|live| &live.subscriptions);
            for new in subscriptions {
                // The key may not see the queue of a subscription that stays as it is.
                let is_unseen =
                    !self.live.manifest.queues.contains_key(&new.queue) && old.is_some_and(|old| old.contains(new));
                if !self.will_have_queue(&new.queue) && !is_unseen {
                    return Err(self.missing(format!("a subscription of topic `{topic}`"), &new.queue));
                }
                let what = format!("subscription of {} to {topic}", new.queue);
                let line = match old.into_iter().flatten().find(|old| old.queue == new.queue) {
                    None => format!("+ {what}"),
                    Some(old) if old == new => continue,
                    Some(old) => {
                        format!("~ {what}: {}", differences(&subscription_members(old), &subscription_members(new)))
                    }
                };
                plan.add(line, Subscribe { topic: topic.clone(), subscription: new.clone() });
            }
        }
        Ok(())
    }

    fn schedules(&self, plan: &mut Plan) -> Result<()> {
        for (name, new) in &self.wanted.schedules {
            if !self.will_have(&new.target) {
                return Err(self.missing(format!("the `to` of schedule `{name}`"), &new.target));
            }
            let old = self.live.manifest.schedules.get(name);
            let line = match old {
                None => format!("+ schedule {name}"),
                Some(old) if old == new => continue,
                Some(old) => {
                    format!("~ schedule {name}: {}", differences(&schedule_members(old), &schedule_members(new)))
                }
            };
            let delete = old.filter(|old| old.key != new.key).map(|_| DeleteSchedule { name: name.clone() }.into());
            let trial = delete.as_ref().map(|_| PutSchedule { schedule: new.clone(), may_replace: false }.into());
            let put = PutSchedule { schedule: new.clone(), may_replace: old.is_some() };
            plan.steps.push(Step { line, trial, changes: delete.into_iter().chain([put.into()]).collect() });
        }
        Ok(())
    }

    fn histories(&self, plan: &mut Plan) -> Result<()> {
        for (table, &history) in &self.wanted.histories {
            let old = self.live.manifest.histories.get(table).copied().unwrap_or(0);
            if history < old {
                let detail = format!("table `{table}` keeps more than that; change it with `geo-bridge table set`");
                return Err(Error::new(Code::Conflict, detail));
            }
            if history > old {
                let line =
                    format!("~ table {table}: {}", differences(&history_members(old), &history_members(history)));
                let set = SetQueue {
                    name: table::change_queue(table).map_err(Error::invalid)?,
                    settings: vec![Setting::number(Setting::HISTORY, history)],
                };
                plan.steps.push(Step {
                    line,
                    trial: None,
                    changes: vec![provide(Need::Features(table.clone())), set.into()],
                });
            }
        }
        Ok(())
    }

    fn watches(&self, plan: &mut Plan) -> Result<()> {
        let mut made = BTreeSet::new();
        for (place @ (table, name), members) in &self.wanted.watches {
            let what = format!("watch {name:?} of {table}");
            let old = self.live.manifest.watches.get(place);
            // A watch of format 1 may have edges that no new one can.
            let definition = match Definition::new(members.clone()) {
                Err(_)
                    if old.is_some_and(|old| {
                        old.iter().all(|(name, value)| is_same_member(value, members.get(name)))
                    }) =>
                {
                    continue;
                }
                definition => definition.map_err(|error| error.at(&what))?,
            };
            let Definition { fence, json } = definition;
            if old.is_none() && fence.expires_at.is_some_and(|at| at <= jiff::Timestamp::now()) {
                continue;
            }
            if !self.will_have(&fence.queue) {
                return Err(self.missing(format!("the `queue` of {what}"), &fence.queue));
            }
            let new = describe(json.as_bytes()).unwrap_or_default();
            let line = match old {
                None => format!("+ {what}"),
                Some(old) if *old == new => continue,
                Some(old) => format!("~ {what}: {}", differences(old, &new)),
            };
            let needs = [Need::Features(table.clone())].into_iter().chain(fence.needs(table));
            let mut changes: Vec<Change> = needs.filter(|need| made.insert(need.clone())).map(provide).collect();
            let companion = fence.companion(table);
            let relay = fence.relay(table).map(|Relay { name, definition, log }| NewWatch {
                name,
                target: log,
                definition: definition.into(),
                ranges: Vec::new(),
            });
            let ranges = table::merged(fence.cells().into_iter().map(std::ops::RangeInclusive::into_inner));
            let watch = NewWatch { name: name.clone(), target: fence.queue, definition: json.into_bytes(), ranges };
            let add = AddWatches { table: table.clone(), watches: [watch].into_iter().chain(relay).collect() };
            changes.push(PutWatches { add, may_replace: old.is_some(), has_more: false }.into());
            changes.extend(companion.map(accompany));
            plan.steps.push(Step { line, trial: None, changes });
        }
        Ok(())
    }

    /// Each goes before what it refers to.
    fn prune(&self, plan: &mut Plan) -> Result<()> {
        let live = &self.live.manifest;
        for name in live.schedules.keys().filter(|name| !self.wanted.schedules.contains_key(*name)) {
            plan.add(format!("- schedule {name}"), DeleteSchedule { name: name.clone() });
        }
        for (table, name) in live.watches.keys().filter(|place| !self.wanted.watches.contains_key(*place)) {
            plan.add(format!("- watch {name:?} of {table}"), end_watch(table, name));
        }
        for (topic, Topic { subscriptions, retained }) in &live.topics {
            let Some(Topic { subscriptions: kept, .. }) = self.wanted.topics.get(topic) else {
                plan.add(format!("- topic {topic}"), DeleteTopic { name: topic.clone() });
                plan.deleted_topics.extend(retained.as_ref().map(|_| topic.clone()));
                continue;
            };
            for queue in
                subscriptions.iter().map(|old| &old.queue).filter(|queue| kept.iter().all(|new| new.queue != **queue))
            {
                plan.add(
                    format!("- subscription of {queue} to {topic}"),
                    Unsubscribe { topic: topic.clone(), queue: queue.clone() },
                );
            }
        }
        let gone = live.queues.keys().filter(|name| !self.wanted.queues.contains_key(*name));
        let mut gone: Vec<_> = gone.map(|name| Ok((Reverse(live.chain_length(name)?), name))).collect::<Result<_>>()?;
        gone.sort();
        for (_, name) in gone {
            plan.add(format!("- queue {name}"), DeleteQueue { name: name.clone() });
            plan.deleted_queues.push(name.clone());
        }
        Ok(())
    }

    fn plan(&self) -> Result<Plan> {
        let mut plan = Plan::default();
        self.check_names()?;
        self.queues(&mut plan)?;
        self.topics(&mut plan)?;
        self.schedules(&mut plan)?;
        self.histories(&mut plan)?;
        self.watches(&mut plan)?;
        if self.prunes {
            self.prune(&mut plan)?;
        }
        Ok(plan)
    }
}

fn change_retention(old: Option<&PutTopic>, new: &PutTopic, plan: &mut Plan) -> Result<()> {
    let name = &new.name;
    let whole = PutTopic {
        name: name.clone(),
        intent: Intent::Change,
        retention: new.retention.or(old.and_then(|old| old.retention)),
        max_bytes: new.max_bytes.or(old.and_then(|old| old.max_bytes)),
        partitions: new.partitions.or(old.and_then(|old| old.partitions)),
    };
    if old.is_some_and(|old| whole.partitions < old.partitions) {
        return Err(Error::new(
            Code::Conflict,
            format!("topic `{name}` has more partitions than the file, and none can be taken away"),
        ));
    }
    if old != Some(&whole) {
        let line =
            format!("~ topic {name}: {}", differences(&retention_members(old), &retention_members(Some(&whole))));
        plan.add(line, whole);
    }
    Ok(())
}

async fn check_no_records(caller: &Caller<impl Leaders>, topic: &str) -> Result<()> {
    let bounds = caller.bounds(&caller.retained(topic).await?).await?;
    match bounds.iter().map(|bounds| bounds.end - bounds.start).sum::<u64>() {
        0 => Ok(()),
        held => Err(Error::new(
            Code::Conflict,
            format!(
                "topic `{topic}` is not in the file, but keeps records ({held}); delete it with `fabriq topic delete`"
            ),
        )),
    }
}

/// A file leaves out an empty filter.
fn is_same_member(stored: &Value, written: Option<&Value>) -> bool {
    written.map_or(stored.as_object().is_some_and(Map::is_empty), |written| written == stored)
}

fn provide(need: Need) -> Change {
    match need {
        Need::Features(name) => CreateTable { name, kind: fabriq_fence::KIND.to_owned() }.into(),
        Need::State(name) => CreateTable { name, kind: fabriq_fence::OWN_KIND.to_owned() }.into(),
        Need::Queue(name) => {
            let settings =
                [Setting::LEASE, Setting::BACKOFF_MAX].map(|key| Setting::number(key, QUEUE_PATIENCE)).into();
            CreateQueue { name, settings }.into()
        }
        Need::Log(name) => {
            PutTopic { name, intent: Intent::Ensure, retention: Some(FOREVER), max_bytes: None, partitions: Some(1) }
                .into()
        }
    }
}

fn accompany(Companion { table, log }: Companion) -> Change {
    let definition = companion_definition(fastrand::u64(..)).into_bytes();
    let watch = NewWatch { name: log.clone(), target: log, definition, ranges: vec![(0, u64::MAX)] };
    PutWatches { add: AddWatches { table, watches: vec![watch] }, may_replace: true, has_more: false }.into()
}

fn end_watch(table: &str, name: &str) -> Change {
    EndWatches { table: table.to_owned(), name: Some(name.to_owned()), ids: Vec::new(), note: String::new() }.into()
}

async fn check_empty(caller: &Caller<impl Leaders>, queue: &str) -> Result<()> {
    let counts = caller.count(queue).await?;
    match counts.waiting() + counts.leased + counts.delayed {
        0 => Ok(()),
        held => Err(Error::new(
            Code::Conflict,
            format!("queue `{queue}` is not in the file, but holds messages ({held}); move or purge them first"),
        )),
    }
}

impl Plan {
    /// Works out all changes, and makes none.
    pub async fn make(caller: &Caller<impl Leaders>, text: String, prunes: bool) -> Result<Self> {
        let is_blank = text.trim().is_empty();
        let (mut wanted, names_paused) = off_thread(move || file::read(&text)).await?;
        let live = live::read(caller).await?;
        // A pause is someone's answer to an incident, so only a file that speaks of it ends it.
        for (name, settings) in wanted.queues.iter_mut().filter(|(name, _)| !names_paused.contains(*name)) {
            settings.paused = live.manifest.queues.get(name).is_some_and(|old| old.paused);
        }
        let plan = off_thread(move || Planner { live, wanted, prunes }.plan()).await?;
        // A failed export leaves an empty file.
        if is_blank && !plan.steps.is_empty() {
            return Err(Error::invalid(
                "the manifest is empty; to delete everything, give it just the line `[queues]`",
            ));
        }
        for queue in &plan.deleted_queues {
            check_empty(caller, queue).await?;
        }
        for topic in &plan.deleted_topics {
            check_no_records(caller, topic).await?;
        }
        Ok(plan)
    }

    fn add(&mut self, line: String, change: impl Into<Change>) {
        self.steps.push(Step { line, trial: None, changes: vec![change.into()] });
    }

    /// The diff.
    pub fn lines(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().map(|step| step.line.as_str())
    }

    pub async fn carry_out(self, caller: &Caller<impl Leaders>) -> Result<()> {
        for (done, Step { line, trial, changes }) in self.steps.into_iter().enumerate() {
            let stopped = |error: Error| error.at(format!("stopped at `{line}`, after {done} changes"));
            if let Some(trial) = trial
                && let Err(failure) = caller.submit(trial).await
                && !failure.is(fault::Code::CONFLICT)
            {
                return Err(stopped(failure.into()));
            }
            for change in changes {
                if let Change::DeleteQueue(DeleteQueue { name }) = &change {
                    check_empty(caller, name).await.map_err(stopped)?;
                }
                caller.change(change).await.map_err(|failure| stopped(failure.into()))?;
            }
        }
        Ok(())
    }
}
