// What can be done to a queue as a whole.

import { type Action, done, warning } from "../actions/action";
import { NameField, textOf } from "../actions/fields";
import { ApiError, hasCode } from "../api/errors";
import { change, longChange } from "../api/request";
import { queuePath, readQueue } from "../api/routes";
import type { Queue } from "../api/types";
import { plural, whole } from "../format";
import { addressOf } from "../shell/route";
import { changedSettings, DEFAULTS, SettingFields } from "./settings";

const SPANS = <p class="muted">A time is written like <code>30s</code>, <code>1h 30m</code> or <code>7d</code>.</p>;

const sizeOf = ({ ready, leased, delayed }: Queue) => ready + leased + delayed;

const exists = (name: string, signal: AbortSignal) =>
  readQueue(name, signal).then(() => true, (error) => (hasCode(error, "not_found") ? false : Promise.reject(error)));

export const createQueue = (): Action => ({
  title: "New queue",
  verb: "Create",
  body: <><NameField name="name" label="Name" />{SPANS}<SettingFields settings={DEFAULTS} /></>,
  async run(signal, form) {
    const name = textOf(form, "name");
    // The API answers alike whether it made the queue or found it.
    if (await exists(name, signal)) throw new ApiError("conflict", `the queue \`${name}\` exists already`);
    await change("PUT", queuePath(name), signal, changedSettings(form, DEFAULTS).body);
    location.hash = addressOf("queues", name);
    return done(`Created ${name}.`);
  },
});

export const changeQueue = ({ name, settings }: Queue): Action => ({
  title: `Settings of ${name}`,
  verb: "Save",
  body: <>{SPANS}<SettingFields settings={settings} /></>,
  async run(signal, form) {
    const { body, labels } = changedSettings(form, settings);
    if (!labels.length) return warning("No field was changed, so nothing was saved.");
    await change("PATCH", queuePath(name), signal, body);
    return done(`Changed in ${name}: ${labels.join(", ").toLowerCase()}.`);
  },
});

export const setPaused = (name: string, paused: boolean): Action => ({
  title: `${paused ? "Pause" : "Resume"} ${name}?`,
  verb: paused ? "Pause" : "Resume",
  body: <p>{paused ? "Consumers get no more messages. Pushes are still taken." : "Consumers get messages again."}</p>,
  async run(signal) {
    await change("PATCH", queuePath(name), signal, { paused });
    return done(`Deliveries from ${name} ${paused ? "are paused" : "go on"}.`);
  },
});

export const purgeQueue = (queue: Queue): Action => ({
  title: `Purge ${queue.name}?`,
  verb: "Purge",
  isDestructive: true,
  body: (
    <p>
      All its messages are dropped for good, leased and delayed ones too: {whole(sizeOf(queue))} at the last count.
      Its totals and deduplication ids start again.
    </p>
  ),
  async run(signal) {
    await change("POST", `${queuePath(queue.name)}/purge`, signal);
    return done(`Purged ${queue.name}.`);
  },
});

export const deleteQueue = (queue: Queue): Action => ({
  title: `Delete ${queue.name}?`,
  verb: "Delete",
  isDestructive: true,
  body: <p>The queue goes for good, with its messages: {whole(sizeOf(queue))} at the last count.</p>,
  async run(signal) {
    await change("DELETE", queuePath(queue.name), signal);
    location.hash = addressOf("queues");
    return done(`Deleted ${queue.name}.`);
  },
});

const WHY_LETTERS_STAY = (
  <p>
    A message stays if it is no dead letter, is leased or backing off, or died during the redrive; if its queue is gone
    or closed to this key; or if it waits behind such a message with the same key.
  </p>
);

export const redrive = (name: string): Action => ({
  title: `Redrive ${name}?`,
  verb: "Redrive",
  body: (
    <p>
      Every ready dead letter, shown here or not, goes to the tail of the queue that it came from, with its attempts
      reset. Those whose queue is gone stay.
    </p>
  ),
  async run(signal) {
    const { moved } = await longChange<{ moved: number }>(`${queuePath(name)}/redrive`, signal);
    const sent = moved ? `Sent ${plural(moved, "dead letter")} back.` : "Nothing was sent back.";
    const left = await readQueue(name, signal).then(sizeOf, () => undefined);
    if (left === undefined) return warning(`${sent} What is left in ${name} could not be counted.`);
    if (left > 0) return warning(`${sent} ${name} still holds ${plural(left, "message")}.`, WHY_LETTERS_STAY);
    return (moved ? done : warning)(`${sent} ${name} is empty.`);
  },
});
