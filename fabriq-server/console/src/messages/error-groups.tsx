// All of a queue's dead letters, counted by their error.

import { useState } from "preact/hooks";
import { longRead } from "../api/request";
import { queuePath } from "../api/routes";
import type { ErrorGroups } from "../api/types";
import { clock, plural, span, whole } from "../format";
import { Live } from "../live/live";
import { EVERY_MS, useReading } from "../live/reading";
import { route } from "../shell/route";
import { useStore } from "../store";
import { type Column, Heading, QueueLink, Table } from "../widgets";
import { causeOf } from "./text";
import { groupOf, setTerms, termsOf } from "./view";

const SHOWN_AT_FIRST = 5;
const SHOWN_MORE = 100;
/** Counting reads the whole queue, so the pause after it is this many times as long. */
const PAUSE_FACTOR = 10;

/** One error, from whichever queues. */
interface Row {
  error: string;
  origins: string[];
  count: number;
  lastAt: number;
}

async function readGroups(name: string, signal: AbortSignal) {
  const began = Date.now();
  const { errors, others } = await longRead<ErrorGroups>(`${queuePath(name)}/errors`, signal);
  const rows = new Map<string, Row>();
  for (const { error, origin, count, last_at } of errors) {
    const row = rows.get(error) ?? { error, origins: [], count: 0, lastAt: 0 };
    row.origins.push(origin);
    row.count += count;
    row.lastAt = Math.max(row.lastAt, Date.parse(last_at));
    rows.set(error, row);
  }
  return { rows: [...rows.values()].sort((a, b) => b.count - a.count), others, began, tookMs: Date.now() - began };
}

type Groups = Awaited<ReturnType<typeof readGroups>>;

const pauseAfter = ({ tookMs }: Groups) => Math.max(EVERY_MS, tookMs * PAUSE_FACTOR);

function errorOf({ error }: Row, chosen: string) {
  const group = groupOf(error);
  return (
    <button class="link" title={error} aria-current={group === chosen || undefined} onClick={() => setTerms({ group })}>
      {causeOf(error) || "no reason given"}
    </button>
  );
}

const columnsOf = (chosen: string): Column<Row>[] => [
  { title: "Error", look: "error", cell: (row) => errorOf(row, chosen) },
  { title: "From", cell: (row) => <div class="tagged">{row.origins.map((name) => <QueueLink name={name} />)}</div> },
  { title: "Letters", look: "number", cell: ({ count }) => whole(count) },
  { title: "Latest", look: "number medium", cell: ({ lastAt }) => `${span(Date.now() - lastAt)} ago` },
];

export function ErrorGroupPanel({ name }: { name: string }) {
  const chosen = termsOf(useStore(route).query).group;
  const [shown, setShown] = useState(SHOWN_AT_FIRST);
  const reading = useReading(name, (signal) => readGroups(name, signal), pauseAfter);
  return (
    <section id="errors" class="card">
      <Heading title={`Errors in ${name}`} />
      <Live reading={reading}>
        {({ rows, others, began }) => (
          <div>
            {rows.length > 0 && (
              <Table columns={columnsOf(chosen)} rows={rows.slice(0, shown)} identify={(row) => row.error} />
            )}
            <div class="heading footer">
              <p class="muted summary">
                {plural(rows.length, "error")} at {clock(began)}.
                {others > 0 && ` ${plural(others, "other message is", "other messages are")} in no group.`}
              </p>
              {rows.length > shown && <button onClick={() => setShown(shown + SHOWN_MORE)}>Show more</button>}
            </div>
          </div>
        )}
      </Live>
    </section>
  );
}
