// What can be done to a queue as a whole.

import { type Action, done, warning } from "../actions/action";
import { NameField, textOf } from "../actions/fields";
import { Secret } from "../actions/secret";
import { ApiError, hasCode } from "../api/errors";
import { change, read } from "../api/request";
import { queuePath, readQueue } from "../api/routes";
import type { Queue } from "../api/types";
import { held, whole } from "../format";
import { addressOf } from "../shell/route";
import { changedSettings, DEFAULTS, SettingFields } from "./settings";

const SPANS = <p class="muted">A time is written like <code>30s</code>, <code>1h 30m</code> or <code>7d</code>.</p>;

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

export const revealWebhookSecret = (name: string): Action => ({
  title: `Webhook secret of ${name}`,
  verb: "Reveal",
  body: <p>The receiver checks the signature of each call with it. Whoever has it can forge a call.</p>,
  async run(signal) {
    const { secret } = await read<{ secret: string }>(`${queuePath(name)}/webhook-secret`, signal);
    return done("It holds for this queue and this URL.", <Secret text={secret} />);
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
      All its messages are dropped for good, leased and delayed ones too: {whole(held(queue))} at the last count.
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
  body: <p>The queue goes for good, with its messages: {whole(held(queue))} at the last count.</p>,
  async run(signal) {
    await change("DELETE", queuePath(queue.name), signal);
    location.hash = addressOf("queues");
    return done(`Deleted ${queue.name}.`);
  },
});
