// The fields for a point in each partition of a topic.

import { useState } from "preact/hooks";
import { Field, textOf, TimeField, timeOf } from "../actions/fields";

const KINDS = { earliest: "The earliest record", latest: "Now", time: "A time", ago: "Some time ago" };

function kindOf(point: string) {
  if (point === "earliest" || point === "latest") return point;
  return /^\d{4}-/.test(point) ? "time" : "ago";
}

interface Props {
  name: string;
  label: string;
  /** As the API takes it. */
  initial: string;
}

/** Read it with `pointOf`. */
export function PointField({ name, label, initial }: Props) {
  const [kind, setKind] = useState<string>(kindOf(initial));
  const given = kind === kindOf(initial) ? initial : "";
  return (
    <>
      <label class="field">
        {label}
        <select name={name} value={kind} onInput={(event) => setKind(event.currentTarget.value)}>
          {Object.entries(KINDS).map(([value, text]) => <option value={value}>{text}</option>)}
        </select>
      </label>
      {kind === "time" && <TimeField name={`${name}_time`} label="Time" required initial={given} />}
      {kind === "ago" && (
        <Field name={`${name}_ago`} label="How long ago" placeholder="such as 2h" required defaultValue={given} />
      )}
    </>
  );
}

export function pointOf(form: FormData, name: string) {
  const kind = textOf(form, name);
  if (kind === "time") return timeOf(form, `${name}_time`);
  return kind === "ago" ? textOf(form, `${name}_ago`).trim() : kind;
}
