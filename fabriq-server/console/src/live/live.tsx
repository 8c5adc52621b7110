import type { ComponentChildren } from "preact";
import { explain } from "../api/errors";
import { clock } from "../format";
import { isLost, type Reading } from "./reading";

interface Props<T> {
  reading: Reading<T>;
  children: (value: T) => ComponentChildren;
}

/** Shows a reading's value. One that is not fresh is dimmed, under a notice that gives its time. */
export function Live<T>({ reading, children }: Props<T>) {
  const { value, at, error, isFresh } = reading;
  return (
    <div class="stack">
      {isLost(reading) && (
        <p class="notice warn" role="status">
          {error ? explain(error) : "Waiting for an answer."}
          {at && ` These figures are from ${clock(at)}.`}
        </p>
      )}
      {value === undefined
        ? !isLost(reading) && <p class="empty">Reading…</p>
        : <div class={isFresh ? "stack" : "stack stale"}>{children(value)}</div>}
    </div>
  );
}
