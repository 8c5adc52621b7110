// One message in a list: a line that opens to all of it.

import { useMemo, useState } from "preact/hooks";
import { ActionButton } from "../actions/button";
import type { Holder, Message } from "../api/types";
import { bytes, moment, plural, span, whole } from "../format";
import { Fact, QueueLink } from "../widgets";
import { correct, deleteMessage, release, reschedule } from "./actions";
import { base64Of, causeOf, headerLines, isBinary, nameOfHolder, sizeOf, startOf, type WithBody } from "./text";

/** Laying out more than this at once makes a browser stall. */
const SHOWN_CHARACTERS = 20_000;

export function Verbatim({ text }: { text: string }) {
  const [isWhole, setWhole] = useState(false);
  const isCut = !isWhole && text.length > SHOWN_CHARACTERS;
  return (
    <>
      <pre>{isCut ? text.slice(0, SHOWN_CHARACTERS) : text}</pre>
      {isCut && <button onClick={() => setWhole(true)}>Show all {whole(text.length)} characters</button>}
    </>
  );
}

export function Body({ message }: { message: WithBody }) {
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

/** The start of a body and its size, for the line that opens. */
export function Glimpse({ message }: { message: WithBody }) {
  const size = useMemo(() => sizeOf(message), [message]);
  const standIn = useMemo(() => (isBinary(message) ? "binary" : !message.body && "empty"), [message]);
  return (
    <>
      <span class={standIn ? "body muted" : "body"}>{standIn || startOf(message.body)}</span>
      <span class="muted">{bytes(size)}</span>
    </>
  );
}

const HolderFacts = ({ holder: { key, key_name, address, client, since, until } }: { holder: Holder }) => (
  <>
    <Fact title="Holder's client">{client}</Fact>
    <Fact title="Holder's address">{address}</Fact>
    <Fact title="Holder's access key">{key ? `${key_name} (${key})` : "revoked or unknown"}</Fact>
    <Fact title="Leased since">{moment(since)}</Fact>
    <Fact title="Lease ends">{moment(until)}, unless it is renewed</Fact>
  </>
);

function Inside({ message }: { message: Message }) {
  const { id, key, attempt, priority, headers, stored_at, tenant, origin, holder, delayed_until } = message;
  const lines = headerLines(headers).join("\n");
  return (
    <dl class="facts">
      <Body message={message} />
      {holder && <HolderFacts holder={holder} />}
      <Fact title="Due">{delayed_until && moment(delayed_until)}</Fact>
      <Fact title="Error">{origin?.error && <Verbatim text={origin.error} />}</Fact>
      <Fact title="Came from">
        {origin && <><QueueLink name={origin.queue} />, after {plural(origin.attempts, "attempt")}</>}
      </Fact>
      <Fact title="Headers">{lines && <Verbatim text={lines} />}</Fact>
      <Fact title="Key">{key}</Fact>
      <Fact title="Tenant">{tenant}</Fact>
      <Fact title="Priority">{priority > 0 && String(priority)}</Fact>
      <Fact title="Attempt">{String(attempt)}</Fact>
      <Fact title="Stored">{moment(stored_at)}</Fact>
      <Fact title="Id">{id}</Fact>
    </dl>
  );
}

interface Props {
  queue: string;
  message: Message;
}

const Controls = ({ queue, message }: Props) => (
  <div class="tagged controls">
    {message.holder
      ? <ActionButton action={() => release(queue, message)}>Release</ActionButton>
      : <ActionButton action={() => reschedule(queue, message)}>Reschedule</ActionButton>}
    {message.origin && !message.holder && <ActionButton action={() => correct(queue, message)}>Correct</ActionButton>}
    <ActionButton action={() => deleteMessage(queue, message)}>Delete message</ActionButton>
  </div>
);

/** Nothing, for one that is ready. */
function Standing({ message: { state, holder, delayed_until } }: { message: Message }) {
  if (holder) {
    const heldFor = span(Date.now() - Date.parse(holder.since));
    return <span class="standing leased">leased to {nameOfHolder(holder)}, {heldFor} ago</span>;
  }
  if (delayed_until) return <span class="standing delayed">delayed until {moment(delayed_until)}</span>;
  return state === "behind-key" ? <span class="standing delayed">behind its key</span> : null;
}

export function Entry({ queue, message, startsOpen }: Props & { startsOpen: boolean }) {
  const { origin, stored_at } = message;
  const [isOpen, setOpen] = useState(startsOpen);
  return (
    <details class="message" open={startsOpen} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <Glimpse message={message} />
        <span class="muted number medium">{span(Date.now() - Date.parse(stored_at))} old</span>
        <Standing message={message} />
        {origin?.error && <span class="error">{causeOf(origin.error)}</span>}
      </summary>
      {isOpen && <><Inside message={message} /><Controls queue={queue} message={message} /></>}
    </details>
  );
}
