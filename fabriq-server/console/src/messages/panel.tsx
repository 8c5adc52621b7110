// A look into a queue's ready messages, which leases none of them.

import { useLayoutEffect, useRef } from "preact/hooks";
import { ActionButton } from "../actions/button";
import type { Message, Queue } from "../api/types";
import { clock, whole } from "../format";
import { Live } from "../live/live";
import { refreshAll, useReading } from "../live/reading";
import { redrive } from "../queues/actions";
import { route, setQuery } from "../shell/route";
import { useStore } from "../store";
import { type Column, Empty, Heading, QueueLink, Table } from "../widgets";
import { Entry } from "./entry";
import { type Listing, readListing, shortfallOf } from "./listing";
import { causeOf } from "./text";

const COUNTS = [20, 100, 1000];
const CAUSES_SHOWN = 5;

interface Cause {
  id: string;
  queue: string;
  error: string;
  count: number;
}

const CAUSE_COLUMNS: Column<Cause>[] = [
  { title: "Commonest errors here", look: "error", cell: ({ error }) => error || "no reason given" },
  { title: "From", cell: ({ queue }) => <QueueLink name={queue} /> },
  { title: "Letters", look: "number", cell: ({ count }) => whole(count) },
];

function Causes({ messages }: { messages: Message[] }) {
  const causes = new Map<string, Cause>();
  for (const origin of messages.flatMap((message) => message.origin ?? [])) {
    const error = causeOf(origin.error);
    const id = `${origin.queue} ${error}`;
    causes.set(id, { id, queue: origin.queue, error, count: (causes.get(id)?.count ?? 0) + 1 });
  }
  const rows = [...causes.values()].sort((a, b) => b.count - a.count).slice(0, CAUSES_SHOWN);
  return rows.length ? <Table columns={CAUSE_COLUMNS} rows={rows} identify={(cause) => cause.id} /> : null;
}

function Messages({ listing }: { listing: Listing }) {
  const { messages, at, now, heldBecause } = listing;
  const shortfall = shortfallOf(listing);
  return (
    <div>
      {heldBecause && (
        <p class="notice warn" role="status">
          The queue has changed, and has {whole(now.ready)} ready now. This list is from {clock(at)}, and stays
          because {heldBecause}. <button onClick={refreshAll}>Refresh</button>
        </p>
      )}
      <Causes messages={messages} />
      {messages.map((message) => <Entry key={message.id} message={message} />)}
      {messages.length
        ? shortfall && <p class="muted footer">{shortfall}</p>
        : <Empty title="No messages to show">{shortfall}</Empty>}
    </div>
  );
}

interface Props {
  title: string;
  name: string;
  /** Is told the queue's counts while they are fresh. */
  onCounted?: (queue: Queue | undefined) => void;
}

const ask = (count: string) => setQuery({ count: [count] });

export function MessagePanel({ title, name, onCounted }: Props) {
  const { query } = useStore(route);
  const asked = COUNTS.find((count) => String(count) === query.get("count")) ?? COUNTS[0];
  const panel = useRef<HTMLElement>(null);
  const isStudied = () => Boolean(panel.current?.querySelector("details[open]"));
  const reading = useReading<Listing>(`${name} ${asked}`, (signal, previous) =>
    readListing({ name, asked, isStudied }, signal, previous));
  const { value: listing, isFresh } = reading;
  useLayoutEffect(() => onCounted?.(isFresh ? listing?.now : undefined), [listing, isFresh]);
  return (
    <section ref={panel} id="messages" class="card">
      <Heading title={title}>
        <p class={isFresh && !listing?.heldBecause ? "muted summary" : "muted summary stale"}>
          {listing && `${whole(listing.messages.length)} shown of ${whole(listing.then.ready)} ready`}
        </p>
        <select aria-label="How many" value={asked} onChange={(event) => ask(event.currentTarget.value)}>
          {COUNTS.map((count) => <option value={count}>First {count}</option>)}
        </select>
        {listing?.messages.some(({ origin }) => origin) && (
          <ActionButton action={() => redrive(name)} look="primary">Redrive</ActionButton>
        )}
      </Heading>
      <Live reading={reading}>{(value) => <Messages listing={value} />}</Live>
    </section>
  );
}
