// The dead-letter queues, with the letters of one of them.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Queue } from "../api/types";
import { held, oldest, plural, whole } from "../format";
import { Live } from "../live/live";
import { isLost, useReading } from "../live/reading";
import { ErrorGroupPanel } from "../messages/error-groups";
import { MessagePanel } from "../messages/panel";
import { subjectOf, termsOf } from "../messages/view";
import { Filter, usePrefix } from "../shell/filter";
import { addressOf, route, setQuery } from "../shell/route";
import { useStore } from "../store";
import { type Column, Empty, PageHeading, QueueLink, Table } from "../widgets";
import { type DeadLetterQueue, findDeadLetterQueues, SEARCHED_MAX, type Verdicts } from "./dead-letter-search";

/** A search reads every queue. */
const EVERY_MS = 5000;
const SOURCES_SHOWN = 3;

const sourcesOf = ({ sources }: DeadLetterQueue) => (
  <div class="tagged">
    {sources.slice(0, SOURCES_SHOWN).map((source) => <QueueLink key={source} name={source} />)}
    {sources.length > SOURCES_SHOWN && `and ${whole(sources.length - SOURCES_SHOWN)} more`}
    {!sources.length && <span class="muted">no source found</span>}
  </div>
);

/** One queue's filter and position mean nothing in another. */
const linkTo = (name: string) =>
  addressOf("dead-letters", name, new URLSearchParams([...route.value.query].filter(([each]) => each === "prefix")));

const columnsOf = (open: string | undefined): Column<DeadLetterQueue>[] => [
  {
    title: "Dead-letter queue",
    cell: ({ name }) => <a class="name" href={linkTo(name)} aria-current={name === open || undefined}>{name}</a>,
  },
  { title: "Takes from", look: "medium", cell: sourcesOf },
  { title: "Letters", look: "number", cell: ({ queue }) => (queue ? whole(held(queue)) : "unknown") },
  { title: "Oldest", look: "number", cell: ({ queue }) => (queue ? oldest(queue) : "–") },
];

const Nothing = ({ prefix }: { prefix: string }) => (prefix
  ? <Empty title={`No dead-letter queue, or source of one, starts with “${prefix}”`} />
  : (
    <Empty title="No dead-letter queues found">
      Name one in a queue's settings, and the messages that keep failing will wait there with their errors.
    </Empty>
  ));

/**
 * The fullest at first. It then stays, so that the letters do not change under the reader. While they are filtered or
 * paged, the address names it, so that a reload cannot apply that to another queue.
 */
function useDefaultQueue(found: DeadLetterQueue[], chosen: string) {
  const { query } = useStore(route);
  const fullest = useRef<string>();
  if (!found.some((each) => each.name === fullest.current)) {
    fullest.current = found.toSorted((a, b) => (b.queue?.ready ?? 0) - (a.queue?.ready ?? 0)).at(0)?.name;
  }
  const named = query.get("queue") ?? "";
  const name = named || fullest.current || "";
  const toName = !chosen && (subjectOf(termsOf(query)) || query.has("cursor")) ? name : "";
  useLayoutEffect(() => {
    if (named) fullest.current = named;
    if (toName !== named) setQuery({ queue: [toName] });
  }, [toName, named]);
  return name;
}

export function DeadLettersPage({ chosen }: { chosen: string }) {
  const prefix = usePrefix();
  const verdicts = useRef<Verdicts>(new Map()).current;
  const reading = useReading(prefix, (signal) => findDeadLetterQueues(prefix, verdicts, signal), EVERY_MS);
  const { found = [], isPartial, unexamined = 0 } = reading.value ?? {};
  const byDefault = useDefaultQueue(found, chosen);
  // The letters wait for the list above them, which would push their buttons from under the pointer.
  const open = reading.value || isLost(reading) ? chosen || byDefault : undefined;
  // The open queue's row takes its count from the same reading as the letters below it.
  const [counted, setCounted] = useState<Queue>();
  const rows = found.map((row) => (row.name === open && counted?.name === open ? { ...row, queue: counted } : row));
  return (
    <>
      <PageHeading title="Dead letters">
        <p class="muted summary">
          {isPartial && `Only ${whole(SEARCHED_MAX)} queues are searched at a time. Filter to reach the rest. `}
          {unexamined > 0 && `Still looking for letters in ${plural(unexamined, "more queue")}.`}
        </p>
        <Filter />
      </PageHeading>
      <Live reading={reading}>
        {(search) => (
          <div id="dead-letter-queues" class="card scrolls short">
            {rows.length
              ? <Table columns={columnsOf(open)} rows={rows} identify={(row) => row.name} />
              : <Nothing prefix={search.prefix} />}
          </div>
        )}
      </Live>
      {open && (
        <div key={open} class="stack">
          <ErrorGroupPanel name={open} />
          <MessagePanel title={`Messages in ${open}`} name={open} onCounted={setCounted} />
        </div>
      )}
    </>
  );
}
