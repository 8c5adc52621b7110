// The records that a search has found, and how far it has come.

import { useRef, useState } from "preact/hooks";
import { plural, whole } from "../format";
import { Live } from "../live/live";
import { EVERY_MS, useReading } from "../live/reading";
import { Pager } from "../shell/pager";
import { Empty } from "../widgets";
import { RecordEntry } from "./entry";
import { extend, isSearching, type Listing, nextCursorOf, progressOf, type Wanted } from "./listing";
import { subjectOf } from "./view";

interface Step {
  /** Which page it is of. */
  position: string;
  listing: Listing;
  isStopped: boolean;
}

const pauseAfter = ({ listing, isStopped }: Step) => (isSearching(listing) && !isStopped ? 0 : EVERY_MS);

function SearchProgress({ listing, isStopped, toggle }: { listing: Listing; isStopped: boolean; toggle: () => void }) {
  const { searched, total } = progressOf(listing);
  return (
    <div class="search">
      <p class={isStopped ? "warn" : "muted waiting"}>
        {isStopped ? "Stopped after" : "Searched"} {whole(searched)} of {plural(total, "record")}
      </p>
      <progress aria-label="Records searched" value={searched} max={total} />
      <button onClick={toggle}>{isStopped ? "Go on" : "Stop"}</button>
    </div>
  );
}

function summaryOf(listing: Listing, { terms }: Wanted) {
  const { records, cursors, isFull, isOpenEnded } = listing;
  const page = cursors.length || nextCursorOf(listing) ? `Page ${cursors.length + 1}: ` : "";
  const searched = terms.key ? `, of ${whole(progressOf(listing).searched)} searched` : "";
  const follows = isOpenEnded && !isFull && !isSearching(listing) ? ". New ones are added as they come" : "";
  return `${page}${plural(records.length, "record")}${searched}${follows}`;
}

function Nothing({ terms, cursors }: Wanted) {
  if (cursors.length) return <Empty title="No more records" />;
  return <Empty title={subjectOf(terms) ? "No record fits this search" : "No records"} />;
}

export function Results(wanted: Wanted) {
  const position = [wanted.size, ...wanted.cursors].join(" ");
  const [stoppedAt, setStoppedAt] = useState<string>();
  const isStopped = stoppedAt === position;
  // Records never change, so a search outlives a stop and any action, which both start the reading anew.
  const last = useRef<Step>();
  const reading = useReading<Step>(`${position} ${isStopped}`, async (signal) => {
    const previous = last.current?.position === position ? last.current.listing : undefined;
    const listing = isStopped && previous ? previous : await extend(wanted, signal, previous);
    signal.throwIfAborted();
    return (last.current = { position, listing, isStopped });
  }, pauseAfter);

  function show({ listing }: Step) {
    const { records, cursors, isOvertaken } = listing;
    const toggle = () => setStoppedAt(isStopped ? undefined : position);
    return (
      <div>
        {isOvertaken && (
          <p class="notice warn" role="status">
            Retention has dropped some of the records that were asked for. The list goes on with those that are left.
          </p>
        )}
        {wanted.terms.key && isSearching(listing) && (
          <SearchProgress listing={listing} isStopped={isStopped} toggle={toggle} />
        )}
        {records.map((record) =>
          <RecordEntry key={`${record.partition} ${record.offset}`} topic={wanted.name} record={record} />)}
        {!records.length && !isSearching(listing) && <Nothing {...wanted} />}
        <div class="heading footer">
          <p class="muted summary">{summaryOf(listing, wanted)}</p>
          {!wanted.terms.key && isSearching(listing) && <p class="muted waiting">Still reading…</p>}
          <Pager cursors={cursors} next={nextCursorOf(listing)} />
        </div>
      </div>
    );
  }
  return <Live reading={reading}>{show}</Live>;
}
