import { type Action, done } from "../actions/action";
import { Field, textOf } from "../actions/fields";
import { change } from "../api/request";
import { BodyFields, bodyOf, describeTime, DueFields, dueOf } from "./fields";
import { HeaderFields, headersOf } from "./header-fields";

function messageOf(form: FormData) {
  return {
    ...bodyOf(form),
    ...dueOf(form),
    key: textOf(form, "key") || undefined,
    priority: Number(textOf(form, "priority")) || undefined,
    dedup_id: textOf(form, "dedup_id") || undefined,
    tenant: textOf(form, "tenant") || undefined,
    headers: headersOf(form),
  };
}

/** Pushes one message to the queue or topic at `path`. `caveat` ends the report of a success. */
export const pushMessage = (name: string, path: string, caveat = ""): Action => ({
  title: `Push to ${name}`,
  verb: "Push",
  body: (
    <>
      <BodyFields />
      <DueFields otherwise="the queue's" />
      <Field name="key" label="Key" hint="A key's messages come in order" />
      <Field name="priority" label="Priority" type="number" min={0} max={255} placeholder="0" />
      <Field name="tenant" label="Tenant" />
      <Field name="dedup_id" label="Dedup id" hint="Makes it safe to push again" />
      <HeaderFields title="Headers" />
    </>
  ),
  async run(signal, form) {
    const message = messageOf(form);
    const { id } = await change<{ id: string }>("POST", `${path}/messages`, signal, message);
    // The API answers alike whether it stored the message or knew its dedup id.
    const doubt = message.dedup_id ? "If its dedup id was already known, nothing new was stored." : "";
    const due = message.at ? `, which ${describeTime(message.at)}` : "";
    return done(`${name} confirmed message ${id}${due}. ${doubt} ${caveat}`);
  },
});
