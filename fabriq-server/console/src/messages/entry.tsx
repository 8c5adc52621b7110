// One message in a list: a line that opens to all of it.

import { useMemo, useState } from "preact/hooks";
import type { Message } from "../api/types";
import { bytes, plural, span, whole } from "../format";
import { Fact, QueueLink } from "../widgets";
import { base64Of, causeOf, headerLines, isBinary, sizeOf, startOf } from "./text";

/** Laying out more than this at once makes a browser stall. */
const SHOWN_CHARACTERS = 20_000;

function Verbatim({ text }: { text: string }) {
  const [isWhole, setWhole] = useState(false);
  const isCut = !isWhole && text.length > SHOWN_CHARACTERS;
  return (
    <>
      <pre>{isCut ? text.slice(0, SHOWN_CHARACTERS) : text}</pre>
      {isCut && <button onClick={() => setWhole(true)}>Show all {whole(text.length)} characters</button>}
    </>
  );
}

function Body({ message }: { message: Message }) {
  const { body, body_base64 } = message;
  const [isEncoded, setEncoded] = useState(() => isBinary(message));
  const text = useMemo(() => (isEncoded ? body_base64 ?? base64Of(body) : body), [message, isEncoded]);
  if (!text) return <Fact title="Body">empty</Fact>;
  return (
    <Fact title={isEncoded ? "Body, in Base64" : "Body"}>
      <Verbatim text={text} />
      <button onClick={() => setEncoded(!isEncoded)}>{isEncoded ? "Show as text" : "Show as Base64"}</button>
    </Fact>
  );
}

function Inside({ message }: { message: Message }) {
  const { id, key, attempt, priority, headers, stored_at, tenant, origin } = message;
  const lines = headerLines(headers).join("\n");
  return (
    <dl class="facts">
      <Body message={message} />
      <Fact title="Error">{origin?.error && <Verbatim text={origin.error} />}</Fact>
      <Fact title="Came from">
        {origin && <><QueueLink name={origin.queue} />, after {plural(origin.attempts, "attempt")}</>}
      </Fact>
      <Fact title="Headers">{lines && <Verbatim text={lines} />}</Fact>
      <Fact title="Key">{key}</Fact>
      <Fact title="Tenant">{tenant}</Fact>
      <Fact title="Priority">{priority > 0 && String(priority)}</Fact>
      <Fact title="Attempt">{String(attempt)}</Fact>
      <Fact title="Stored">{stored_at}</Fact>
      <Fact title="Id">{id}</Fact>
    </dl>
  );
}

export function Entry({ message }: { message: Message }) {
  const { body, origin, stored_at } = message;
  const [isOpen, setOpen] = useState(false);
  const size = useMemo(() => sizeOf(message), [message]);
  const standIn = useMemo(() => (isBinary(message) ? "binary" : !body && "empty"), [message]);
  return (
    <details class="message" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <span class={standIn ? "body muted" : "body"}>{standIn || startOf(body)}</span>
        <span class="muted">{bytes(size)}</span>
        <span class="muted number medium">{span(Date.now() - Date.parse(stored_at))} old</span>
        {origin?.error && <span class="error">{causeOf(origin.error)}</span>}
      </summary>
      {isOpen && <Inside message={message} />}
    </details>
  );
}
