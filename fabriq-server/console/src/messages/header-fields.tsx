// Headers as rows of fields, for a message or for a subscription's filter.

import { Rows, rowsOf } from "../actions/fields";
import type { Headers } from "../api/types";
import { base64Of } from "./text";

export const HeaderFields = ({ title, initial = [] }: { title: string; initial?: [string, string][] }) => (
  <Rows title={title} noun="header" initial={initial} blank={["", ""]}>
    {([name, value]) => (
      <>
        <input name="header_name" aria-label="Header's name" placeholder="name" defaultValue={name} required />
        <input name="header_value" aria-label="Header's value" placeholder="value" defaultValue={value} />
      </>
    )}
  </Rows>
);

export const headerRowsIn = (form: FormData) => rowsOf(form, "header_name", "header_value");

export const headersOf = (form: FormData) => headersFrom(headerRowsIn(form));

/** A name that is repeated keeps all its values. */
export function headersFrom(rows: [string, string][]): Headers {
  const values = new Map<string, string[]>();
  for (const [name, value] of rows) {
    values.set(name, [...values.get(name) ?? [], value]);
  }
  return Object.fromEntries([...values].map(([name, all]) =>
    [name, all.length === 1 ? all[0] : { base64: all.map(base64Of) }]));
}
