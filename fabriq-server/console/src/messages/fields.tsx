// The fields for a message's body, and for when it is due.

import { Check, Field, textOf, TimeField, timeOf } from "../actions/fields";
import { moment } from "../format";

export const BodyFields = ({ text = "", isBase64 = false }) => (
  <>
    <label class="field whole">Body<textarea name="body" rows={5} spellcheck={false} defaultValue={text} /></label>
    <Check name="is_base64" label="The body is given in Base64" defaultChecked={isBase64} />
  </>
);

export function bodyOf(form: FormData) {
  const body = textOf(form, "body");
  return form.has("is_base64") ? { body_base64: body.replace(/\s/g, "") } : { body };
}

/** `otherwise` is the delay if neither field is filled in. */
export const DueFields = ({ otherwise }: { otherwise: string }) => (
  <>
    <Field name="delay" label="Delay" placeholder={otherwise} hint="Such as 30s or 2h" />
    <TimeField name="at" label="Or at a time" />
  </>
);

export const dueOf = (form: FormData) =>
  ({ delay: textOf(form, "delay").trim() || undefined, at: timeOf(form, "at") || undefined });

export const describeTime = (at: string) =>
  (Date.parse(at) > Date.now() ? `is due at ${moment(at)}` : `is due now, since ${moment(at)} has passed`);
