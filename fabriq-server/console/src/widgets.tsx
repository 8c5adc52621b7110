// Small pieces that several pages share.

import type { ComponentChildren } from "preact";
import { addressOf } from "./shell/route";

export type Tone = "good" | "warn" | "bad";

interface Titled {
  title: string;
  children?: ComponentChildren;
}

export const QueueLink = ({ name }: { name: string }) =>
  <a class="name" href={`#/queues/${encodeURIComponent(name)}`}>{name}</a>;

export const TopicLink = ({ name }: { name: string }) => <a class="name" href={addressOf("topics", name)}>{name}</a>;

export const GroupLink = ({ name }: { name: string }) => <a class="name" href={addressOf("groups", name)}>{name}</a>;

export const Badge = ({ tone, children }: { tone: Tone; children: string }) =>
  <span class={`badge ${tone}`}>{children}</span>;

export const Empty = ({ title, children }: Titled) => <div class="empty"><h3>{title}</h3>{children}</div>;

export const Heading = ({ title, children }: { title: ComponentChildren; children?: ComponentChildren }) =>
  <div class="heading"><h2 class="name">{title}</h2>{children}</div>;

export const PageHeading = ({ title, children }: Titled) =>
  <div class="heading"><h1 class="name">{title}</h1>{children}</div>;

/** A line of `<dl class="facts">`. It is left out if it has no value. */
export const Fact = ({ title, children }: Titled) => (children ? <><dt>{title}</dt><dd>{children}</dd></> : null);

export interface Column<Row> {
  title: string;
  /** Its cells' classes. `medium` and `wide` hide it in narrower windows. */
  look?: string;
  cell: (row: Row) => ComponentChildren;
}

interface TableProps<Row> {
  columns: Column<Row>[];
  rows: Row[];
  /** A row keeps its elements, and so the focus, while others come and go. */
  identify: (row: Row) => string;
}

export function Table<Row>({ columns, rows, identify }: TableProps<Row>) {
  return (
    <table>
      <thead><tr>{columns.map(({ title, look }) => <th class={look} scope="col">{title}</th>)}</tr></thead>
      <tbody>
        {rows.map((row) => (
          <tr key={identify(row)}>{columns.map(({ look, cell }) => <td class={look}>{cell(row)}</td>)}</tr>
        ))}
      </tbody>
    </table>
  );
}
