// The dead-letter queues, with the letters of one of them.

import { useRef, useState } from "preact/hooks";
import type { Queue } from "../api/types";
import { oldest, plural, whole } from "../format";
import { Live } from "../live/live";
import { isLost, useReading } from "../live/reading";
import { MessagePanel } from "../messages/panel";
import { Filter, usePrefix } from "../shell/filter";
import { addressOf, route } from "../shell/route";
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

const linkTo = (name: string) => addressOf("dead-letters", name, route.value.query);

const columnsOf = (open: string | undefined): Column<DeadLetterQueue>[] => [
  {
    title: "Dead-letter queue",
    cell: ({ name }) => <a class="name" href={linkTo(name)} aria-current={name === open || undefined}>{name}</a>,
  },
  { title: "Takes from", look: "medium", cell: sourcesOf },
  { title: "Letters", look: "number", cell: ({ queue }) => (queue ? whole(queue.ready) : "unknown") },
  { title: "Oldest", look: "number", cell: ({ queue }) => (queue ? oldest(queue) : "–") },
];

const Nothing = ({ prefix }: { prefix: string }) => (prefix
  ? <Empty title={`No dead-letter queue, or source of one, starts with “${prefix}”`} />
  : (
    <Empty title="No dead-letter queues found">
      Name one in a queue's settings, and the messages that keep failing will wait there with their errors.
    </Empty>
  ));

/** The fullest at first. It then stays, so that the letters do not change under the reader. */
function useDefaultQueue(found: DeadLetterQueue[]) {
  const name = useRef<string>();
  if (!found.some((each) => each.name === name.current)) {
    name.current = found.toSorted((a, b) => (b.queue?.ready ?? 0) - (a.queue?.ready ?? 0)).at(0)?.name;
  }
  return name.current;
}

export function DeadLettersPage({ chosen }: { chosen: string }) {
  const prefix = usePrefix();
  const verdicts = useRef<Verdicts>(new Map()).current;
  const reading = useReading(prefix, (signal) => findDeadLetterQueues(prefix, verdicts, signal), EVERY_MS);
  const { found = [], isPartial, unexamined = 0 } = reading.value ?? {};
  const byDefault = useDefaultQueue(found);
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
      {open && <MessagePanel key={open} title={`Messages in ${open}`} name={open} onCounted={setCounted} />}
    </>
  );
}
