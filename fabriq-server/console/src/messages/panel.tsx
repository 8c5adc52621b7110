// A look into a queue's messages, which leases none of them.

import type { ComponentChildren } from "preact";
import type { Queue } from "../api/types";
import { route, setQuery } from "../shell/route";
import { useStore } from "../store";
import { Heading } from "../widgets";
import { Results } from "./results";
import { FilterForm, IdForm } from "./search-forms";
import { PAGE_SIZES, pageSizeOf, subjectOf, termsOf } from "./view";

interface Props {
  title: string;
  name: string;
  /** Is told the queue's counts while they are fresh. */
  onCounted?: (queue: Queue | undefined) => void;
  /** Goes beside the title. */
  children?: ComponentChildren;
}

const ask = (count: string) => setQuery({ count: [count], cursor: [] });

export const PageSize = ({ size }: { size: number }) => (
  <select aria-label="How many" value={size} onChange={(event) => ask(event.currentTarget.value)}>
    {PAGE_SIZES.map((each) => <option value={each}>{each} a page</option>)}
  </select>
);

export function MessagePanel({ title, name, onCounted, children }: Props) {
  const { query } = useStore(route);
  const terms = termsOf(query);
  const size = pageSizeOf(query);
  const page = { name, terms, size, cursors: query.getAll("cursor") };
  return (
    <section id="messages" class="card">
      <Heading title={title}>
        <span class="summary">{children}</span>
        <IdForm terms={terms} />
        <PageSize size={size} />
      </Heading>
      <FilterForm terms={terms} />
      {/* One filter's rows must never stand beside the buttons that act on another. */}
      <Results key={subjectOf(terms)} {...page} onCounted={onCounted} />
    </section>
  );
}
