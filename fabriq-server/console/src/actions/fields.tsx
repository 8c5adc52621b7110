// The fields of an action. They hold their own values, which `run` gets by name.

import type { ComponentChildren, InputHTMLAttributes } from "preact";
import { useState } from "preact/hooks";

type FieldProps = InputHTMLAttributes<HTMLInputElement> & { name: string; label: string; hint?: string };

export const Field = ({ label, hint, ...input }: FieldProps) => (
  <label class="field">
    {label}
    <input spellcheck={false} autocapitalize="off" {...input} />
    {hint && <small class="muted">{hint}</small>}
  </label>
);

/** For the name of a queue, topic or key. */
export const NameField = (props: FieldProps) => (
  <Field required maxLength={128} pattern="[\w\-][\w.\-]*" hint="Letters, digits, “_”, “-” and “.”" {...props} />
);

const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

function inZone(time: string) {
  const date = new Date(time);
  if (Number.isNaN(date.getTime())) return "";
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

/** A time in the browser's zone. Read it with `timeOf`. */
export const TimeField = ({ initial = "", ...props }: FieldProps & { initial?: string }) => (
  <Field
    type="datetime-local" step={1} max="9999-12-31T00:00" hint={`In ${ZONE}`} defaultValue={inZone(initial)} {...props}
  />
);

export const Check = ({ label, ...input }: FieldProps) =>
  <label class="check"><input type="checkbox" {...input} />{label}</label>;

interface RowsProps<T> {
  title: string;
  /** What one row is, as in "Add a header". */
  noun: string;
  initial: T[];
  blank: T;
  children: (row: T) => ComponentChildren;
}

/** A list of fields that can grow and shrink. Read it with `rowsOf`. */
export function Rows<T>({ title, noun, initial, blank, children }: RowsProps<T>) {
  const [rows, setRows] = useState(() => initial.map((values) => ({ values })));
  return (
    <fieldset class="rows">
      <legend>{title}</legend>
      {rows.map((row) => (
        <div key={row} class="row">
          {children(row.values)}
          <button type="button" class="quiet" onClick={() => setRows(rows.filter((other) => other !== row))}>
            Remove
          </button>
        </div>
      ))}
      <button type="button" class="repeatable" onClick={() => setRows([...rows, { values: blank }])}>
        Add a {noun}
      </button>
    </fieldset>
  );
}

/** Exactly as it was typed. */
export const textOf = (form: FormData, name: string) => String(form.get(name) ?? "");

/** As the API takes it, or empty. */
export const timeOf = (form: FormData, name: string) =>
  textOf(form, name) && new Date(textOf(form, name)).toISOString();

/** The values of two fields, for each of the rows that have them. */
export function rowsOf(form: FormData, first: string, second: string): [string, string][] {
  const seconds = form.getAll(second);
  return form.getAll(first).map((value, index) => [String(value), String(seconds[index])]);
}
