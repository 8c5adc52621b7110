import { setQuery } from "./route";

interface Props {
  /** One for each page after the first, up to the one that is shown. */
  cursors: string[];
  next: string | null;
}

export function Pager({ cursors, next }: Props) {
  if (!next && !cursors.length) return null;
  const back = () => setQuery({ cursor: cursors.slice(0, -1) });
  const forward = () => next && setQuery({ cursor: [...cursors, next] });
  return (
    <div class="heading pager">
      <button class="repeatable" aria-disabled={!cursors.length} onClick={back}>Previous</button>
      <button class="repeatable" aria-disabled={!next} onClick={forward}>Next</button>
    </div>
  );
}
