//! Pushes the messages of the schedules that are due.

use fabriq_protocol::{Micros, batch::Batch, fault::Fault};

use super::{
    admission::Admission,
    parts::Parts,
    proposals::Completion,
    proposer::Proposer,
    timetable::{DueTick, Timetable},
};
use crate::{
    context::Context,
    event::Event,
    schedule,
    state::op::{ForgetTicks, Tick},
};

/// Further ones wait until these are applied.
const TICKS_AT_ONCE: usize = 16;

pub(super) fn push_due(
    timetable: &mut Timetable,
    now: Micros,
    proposer: &mut Proposer,
    parts: &mut Parts,
    context: &mut Context,
) {
    let schedules = timetable.update(parts.id, context.config.shards, &parts.state.ticks, &context.metadata);
    if !schedules.is_empty() {
        proposer.propose(&ForgetTicks { schedules }, Completion::Maintenance, parts, context);
    }
    for _ in 0..TICKS_AT_ONCE {
        let Some(tick) = timetable.take_due(now) else { break };
        match push(&tick, proposer, parts, context) {
            Ok(()) => timetable.pushed(&tick),
            Err(fault) if timetable.refused(&tick, now) => {
                context.log(parts.id, Event::TickRefused(tick.entry.schedule.name, fault.detail));
            }
            Err(_) => {}
        }
    }
}

fn push(
    DueTick { entry, at }: &DueTick,
    proposer: &mut Proposer,
    parts: &mut Parts,
    context: &mut Context,
) -> Result<(), Fault> {
    let batch = Batch::parse(schedule::message_of(&entry.schedule, *at)?.into())?;
    let mut admission = Admission::new(&parts.group, context);
    let targets = admission.tick(&entry.schedule.target, &batch)?;
    let effects = admission.into_effects(&parts.state);
    let tick = Tick { schedule: entry.id, at: *at, targets, batch: batch.bytes().clone() };
    proposer.propose_with(&tick, Completion::Maintenance, effects, parts, context);
    Ok(())
}
