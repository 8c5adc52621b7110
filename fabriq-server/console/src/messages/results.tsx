// The messages that a search has found, and the buttons that act on a selection of them.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { ActionButton } from "../actions/button";
import type { Message, Queue, Selection } from "../api/types";
import { clock, held, plural, whole } from "../format";
import { Live } from "../live/live";
import { refreshAll, useReading } from "../live/reading";
import { Pager } from "../shell/pager";
import { Empty } from "../widgets";
import { Entry } from "./entry";
import { hasMoved, type Listing, pauseAfter, readListing, type Wanted } from "./listing";
import { deleteSelection, describe, isEverything, moveSelection, redrive } from "./selection";
import { filterOf, subjectOf, type Terms } from "./view";

function summaryOf({ messages, cursors, next, isSearching, then, at, heldBecause }: Listing) {
  const page = cursors.length || (next && !isSearching) ? `Page ${cursors.length + 1}: ` : "";
  const time = heldBecause ? `, as of ${clock(at)}` : "";
  return `${page}${whole(messages.length)} shown of ${whole(held(then))} in the queue${time}`;
}

function Nothing({ listing: { absence, cursors }, terms }: { listing: Listing; terms: Terms }) {
  if (absence) return <Empty title="No such message">{absence}</Empty>;
  if (cursors.length) return <Empty title="No more messages" />;
  return <Empty title={subjectOf(terms) ? "No message passes this filter" : "No messages"} />;
}

const SelectionButtons = ({ name, selection }: { name: string; selection: Selection }) => (
  <div class="tagged selection">
    <p class="muted summary name">Selected: {describe(selection)}</p>
    <ActionButton action={() => redrive(name, selection)}>Redrive</ActionButton>
    <ActionButton action={() => moveSelection(name, selection)}>Move</ActionButton>
    {!isEverything(selection) && (
      <ActionButton action={() => deleteSelection(name, selection)}>Delete these</ActionButton>
    )}
  </div>
);

function selectionOf(terms: Terms, messages: Message[], ticked: string[]): Selection {
  if (terms.id) return { ids: messages.map(({ id }) => id) };
  return ticked.length ? { ...filterOf(terms), ids: ticked } : filterOf(terms);
}

type Props = Omit<Wanted, "inUseBecause"> & { onCounted?: (queue: Queue | undefined) => void };

export function Results({ onCounted, ...page }: Props) {
  const { name, terms } = page;
  const position = [page.size, ...page.cursors].join(" ");
  const rows = useRef<HTMLDivElement>(null);
  const [ticks, setTicks] = useState<string[]>([]);

  function inUseBecause() {
    if (terms.id) return undefined;
    if (rows.current?.querySelector("details[open]")) return "a message is open";
    return rows.current?.querySelector(":checked") ? "a message is ticked" : undefined;
  }
  const reading = useReading<Listing>(position, (signal, previous) =>
    readListing({ ...page, inUseBecause }, signal, previous), pauseAfter);
  useLayoutEffect(() => onCounted?.(reading.isFresh ? reading.value?.now : undefined), [reading]);
  useLayoutEffect(() => setTicks([]), [position]);

  function show(listing: Listing) {
    const { messages, cursors, next, isSearching, at, now, heldBecause } = listing;
    const ticked = ticks.filter((id) => messages.some((message) => message.id === id));
    const tick = (id: string, isOn: boolean) => setTicks(isOn ? [...ticked, id] : ticked.filter((each) => each !== id));
    return (
      <div ref={rows}>
        {heldBecause && hasMoved(listing) && (
          <p class="notice warn" role="status">
            The queue has changed, and has {plural(held(now), "message")} now. This list is from {clock(at)}, and
            stays because {heldBecause}. <button onClick={refreshAll}>Refresh</button>
          </p>
        )}
        {messages.length > 0 && <SelectionButtons name={name} selection={selectionOf(terms, messages, ticked)} />}
        {messages.map((message) => (
          // Two queues of one topic can each send their copy of a message to the same dead-letter queue.
          <div key={`${message.id} ${message.origin?.queue}`} class="entry">
            <input
              type="checkbox" aria-label={`Select ${message.id}`} checked={ticked.includes(message.id)}
              onChange={(event) => tick(message.id, event.currentTarget.checked)}
            />
            <Entry queue={name} message={message} startsOpen={Boolean(terms.id)} />
          </div>
        ))}
        {!messages.length && !isSearching && <Nothing listing={listing} terms={terms} />}
        <div class="heading footer">
          <p class="muted summary">{summaryOf(listing)}</p>
          {isSearching && <p class="muted waiting" role="status">Still searching…</p>}
          {heldBecause && <button class="quiet" onClick={refreshAll}>Refresh</button>}
          <Pager cursors={cursors} next={isSearching ? null : next} />
        </div>
      </div>
    );
  }
  return <Live reading={reading}>{show}</Live>;
}
