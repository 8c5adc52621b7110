import { type Action, done } from "../actions/action";
import { Check, Field, textOf } from "../actions/fields";
import { change } from "../api/request";
import { HeaderFields, headersOf } from "./header-fields";

function messageOf(form: FormData) {
  const body = textOf(form, "body");
  return {
    ...(form.has("is_base64") ? { body_base64: body.replace(/\s/g, "") } : { body }),
    key: textOf(form, "key") || undefined,
    delay: textOf(form, "delay").trim() || undefined,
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
      <label class="field whole">Body<textarea name="body" rows={5} spellcheck={false} /></label>
      <Check name="is_base64" label="The body is given in Base64" />
      <Field name="key" label="Key" hint="A key's messages come in order" />
      <Field name="delay" label="Delay" placeholder="the queue's" hint="Such as 30s or 2h" />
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
    return done(`${name} confirmed message ${id}. ${doubt} ${caveat}`);
  },
});
