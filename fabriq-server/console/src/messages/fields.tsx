// The fields for a message's body, and for when it is due.

import { Check, Field, textOf } from "../actions/fields";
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

const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** `otherwise` is the delay if neither field is filled in. */
export const DueFields = ({ otherwise }: { otherwise: string }) => (
  <>
    <Field name="delay" label="Delay" placeholder={otherwise} hint="Such as 30s or 2h" />
    <Field name="at" label="Or at a time" type="datetime-local" step={1} max="9999-12-31T00:00" hint={`In ${ZONE}`} />
  </>
);

export function dueOf(form: FormData) {
  const at = textOf(form, "at");
  return { delay: textOf(form, "delay").trim() || undefined, at: at ? new Date(at).toISOString() : undefined };
}

export const describeTime = (at: string) =>
  (Date.parse(at) > Date.now() ? `is due at ${moment(at)}` : `is due now, since ${moment(at)} has passed`);
