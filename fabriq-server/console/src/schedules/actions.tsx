// What can be done to schedules.

import { type Action, done } from "../actions/action";
import { Field, NameField, textOf } from "../actions/fields";
import { change } from "../api/request";
import type { Schedule } from "../api/types";
import { HeaderFields, headersOf } from "../messages/header-fields";

const schedulePath = (name: string) => `schedules/${encodeURIComponent(name)}`;

const TimeFields = ({ cron, time_zone, to }: Pick<Schedule, "cron" | "time_zone" | "to">) => (
  <>
    <Field name="cron" label="When" required defaultValue={cron} placeholder="0 9 * * MON-FRI"
      hint="Minute, hour, day, month and weekday" />
    <Field name="time_zone" label="Time zone" required defaultValue={time_zone} hint="Such as Europe/Paris" />
    <NameField name="to" label="Queue or topic" defaultValue={to} hint="It must exist" />
  </>
);

const timesOf = (form: FormData) =>
  Object.fromEntries(["cron", "time_zone", "to"].map((name) => [name, textOf(form, name).trim()]));

export const createSchedule = (): Action => ({
  title: "New schedule",
  verb: "Create",
  body: (
    <>
      <NameField name="name" label="Name" />
      <TimeFields cron="" time_zone={Intl.DateTimeFormat().resolvedOptions().timeZone} to="" />
      <Field name="key" label="Key" placeholder="none" hint="With one, a tick waits for the one before it" />
      <label class="field whole">Body<textarea name="body" rows={4} spellcheck={false} /></label>
      <HeaderFields title="Headers" />
    </>
  ),
  async run(signal, form) {
    const name = textOf(form, "name");
    const message = { body: textOf(form, "body"), key: textOf(form, "key") || null, headers: headersOf(form) };
    await change("PUT", schedulePath(name), signal, { ...timesOf(form), ...message });
    return done(`${name} is scheduled.`);
  },
});

export const changeSchedule = (schedule: Schedule): Action => ({
  title: `When and where ${schedule.name} pushes`,
  verb: "Save",
  body: <TimeFields {...schedule} />,
  async run(signal, form) {
    const { name, body, body_base64, key, priority, headers } = schedule;
    const message = { body, body_base64, key, priority, headers };
    await change("PUT", schedulePath(name), signal, { ...timesOf(form), ...message, replace: true });
    return done(`Saved ${name}.`);
  },
});

export const deleteSchedule = ({ name, to }: Schedule): Action => ({
  title: `Delete ${name}?`,
  verb: "Delete",
  isDestructive: true,
  body: <p>It pushes no more. What it has pushed to {to} stays.</p>,
  async run(signal) {
    await change("DELETE", schedulePath(name), signal);
    return done(`Deleted ${name}.`);
  },
});
