// The first page: every queue that the key can see, a page at a time.

import { ActionButton } from "../actions/button";
import { listQueues } from "../api/routes";
import { ownRights, seesEverything } from "../api/session";
import type { Queue } from "../api/types";
import { QueueCharts, Sparkline } from "../charts/charts";
import { record, type Sample, samplesOf, together } from "../charts/history";
import { bytes, oldest, plural, rate, whole } from "../format";
import { Live } from "../live/live";
import { useReading } from "../live/reading";
import { Filter, usePrefix } from "../shell/filter";
import { Pager } from "../shell/pager";
import { route } from "../shell/route";
import { useStore } from "../store";
import { Badge, type Column, Empty, PageHeading, QueueLink, Table } from "../widgets";
import { createQueue } from "./actions";

const PAGE_SIZE = 50;

type Row = Queue & { samples: Sample[]; hasLetters: boolean };

const figure = (value: number | undefined, text: string) => <span class={value ? "" : "muted"}>{text}</span>;
const count = (value: number) => figure(value, whole(value));
const flow = (value: number | undefined) => figure(value, rate(value));

const nameOf = ({ name, settings, hasLetters }: Row) => (
  <div class="tagged">
    <QueueLink name={name} />
    {settings.paused && <Badge tone="warn">paused</Badge>}
    {hasLetters && <Badge tone="bad">dead letters</Badge>}
  </div>
);

const COLUMNS: Column<Row>[] = [
  { title: "Queue", cell: nameOf },
  { title: "Ready", look: "number", cell: (row) => count(row.ready) },
  { title: "Depth", look: "wide", cell: (row) => <Sparkline samples={row.samples} measures={["ready"]} /> },
  { title: "Leased", look: "number medium", cell: (row) => count(row.leased) },
  { title: "Delayed", look: "number wide", cell: (row) => count(row.delayed) },
  { title: "Oldest", look: "number", cell: (row) => figure(row.ready, oldest(row)) },
  { title: "Pushed/s", look: "number medium", cell: (row) => flow(row.samples.at(-1)?.pushed) },
  { title: "Acked/s", look: "number medium", cell: (row) => flow(row.samples.at(-1)?.acked) },
  { title: "Rates", look: "wide", cell: (row) => <Sparkline samples={row.samples} measures={["acked", "pushed"]} /> },
  { title: "Size", look: "number wide", cell: (row) => <span class="muted">{bytes(row.bytes)}</span> },
];

/** @param cursors One for each page after the first, up to the one that is wanted. */
async function readPage(prefix: string, cursors: string[], signal: AbortSignal) {
  const { queues, next } = await listQueues({ prefix, cursor: cursors.at(-1), limit: PAGE_SIZE }, signal);
  record(queues);
  const deadLetterQueues = new Set(queues.map((queue) => queue.settings.dead_letter));
  const rows = queues.map((queue): Row =>
    ({ ...queue, samples: samplesOf(queue.name), hasLetters: deadLetterQueues.has(queue.name) && queue.ready > 0 }));
  return { prefix, cursors, next, rows, sum: together(queues) };
}

type Page = Awaited<ReturnType<typeof readPage>>;

function summaryOf({ rows, cursors, next }: Page) {
  const queues = plural(rows.length, "queue");
  return next || cursors.length ? `Page ${cursors.length + 1}: the charts cover its ${queues}` : queues;
}

function Nothing({ prefix, cursors }: Page) {
  if (cursors.length) return <Empty title="No more queues" />;
  if (prefix) return <Empty title={`No queue starts with “${prefix}”`} />;
  if (!seesEverything()) return <Empty title="No queues that this key can see" />;
  return (
    <Empty title="No queues yet">
      <p>Make one here, or on the command line.</p>
      <pre>{"fabriq queue create orders\nfabriq push orders paid packed shipped"}</pre>
    </Empty>
  );
}

export function QueueList() {
  const { query } = useStore(route);
  const prefix = usePrefix();
  const reading = useReading(String(query), (signal) => readPage(prefix, query.getAll("cursor"), signal));
  return (
    <>
      <PageHeading title="Queues">
        <p class={reading.isFresh ? "muted summary" : "muted summary stale"}>
          {reading.value && summaryOf(reading.value)}
          {!seesEverything() && <small>{ownRights()}</small>}
        </p>
        <ActionButton action={createQueue} look="primary">New queue</ActionButton>
        <Filter />
      </PageHeading>
      <Live reading={reading}>
        {(page) => (
          <>
            {page.rows.length > 0 && <QueueCharts samples={page.sum} />}
            <div class="card scrolls">
              {page.rows.length
                ? <Table columns={COLUMNS} rows={page.rows} identify={(row) => row.name} />
                : <Nothing {...page} />}
            </div>
            <Pager {...page} />
          </>
        )}
      </Live>
    </>
  );
}
