// Moves the backlog of an SQS queue here. The node works for a moment at each request, and keeps nothing in between.

import { useLayoutEffect, useState } from "preact/hooks";
import { type Action, done, type Outcome, warning } from "../actions/action";
import { Field, textOf } from "../actions/fields";
import { ApiError, explain, hasCode } from "../api/errors";
import { longChange } from "../api/request";
import { queuePath } from "../api/routes";
import type { ImportStep } from "../api/types";
import { clock, plural, whole } from "../format";

/** A step takes about 2 s, unless the source is slow. */
const OVERDUE_AFTER_MS = 5000;
const AGE_CHECK_MS = 250;
/** How an error tells of what its own step had done. */
const MOVED_BEFORE = /; (\d[\d,]*) (?:was|were) moved before that\.?$/;

const MEMBERS = ["from_sqs", "access_key_id", "secret_access_key", "session_token", "region"];

const SourceFields = () => (
  <>
    <Field name="from_sqs" label="Queue URL" placeholder="https://sqs.REGION.amazonaws.com/ACCOUNT/NAME" required />
    <Field name="access_key_id" label="Access key ID" required />
    <Field name="secret_access_key" label="Secret access key" type="password" autocomplete="off" required />
    <Field name="session_token" label="Session token" type="password" autocomplete="off" placeholder="none" />
    <Field name="region" label="Region" placeholder="the one in the URL" />
  </>
);

function Tally({ moved, last, at }: { moved: number; last: ImportStep; at: number }) {
  const [now, setNow] = useState(at);
  useLayoutEffect(() => {
    // By the wall clock, since timers stand still while a laptop sleeps.
    const timer = setInterval(() => setNow(Date.now()), AGE_CHECK_MS);
    return () => clearInterval(timer);
  }, []);
  return (
    <p id="tally" class={now - at < OVERDUE_AFTER_MS ? "notice" : "notice stale"}>
      {whole(moved)} moved, and about {whole(last.left)} left, at {clock(at)}.
      {!last.moved && " The last step got none: the rest may be in flight or delayed at the source."}
    </p>
  );
}

const wereMoved = (count: number, name: string) => `${plural(count, "message was", "messages were")} moved to ${name}.`;

const DEAD_LETTERS = (
  <p>
    The source has a <code>RedrivePolicy</code>, so some of its messages may be in its dead-letter queue. Import that
    queue too.
  </p>
);

function finished(name: string, moved: number, last: ImportStep) {
  const text = `${wereMoved(moved, name)} The source has none left.`;
  if (last.has_redrive_policy) return warning(text, DEAD_LETTERS);
  return done(text, <p>What is sent to the source from now on stays there.</p>);
}

function unfinished(text: string, last: ImportStep | undefined): Outcome {
  const advice = <p>Nothing is lost or doubled. Import again to go on with the rest.</p>;
  return { ...warning(text, <>{advice}{last?.has_redrive_policy && DEAD_LETTERS}</>), isUnfinished: true };
}

/** Reports a failure that came after `before` were moved. If nothing at all can have been, it throws the refusal. */
function failed(name: string, before: number, last: ImportStep | undefined, error: unknown) {
  if (!(error instanceof ApiError)) throw error;
  const moved = before + Number(MOVED_BEFORE.exec(error.message)?.[1].replaceAll(",", "") ?? 0);
  // It is the host that is forbidden, so the key's rights would explain nothing.
  const code = hasCode(error, "forbidden") ? "invalid" : error.code;
  const cause = new ApiError(code, error.message.replace(MOVED_BEFORE, ""));
  if (!moved && !error.outcomeUnknown) throw cause;
  const count = moved
    ? `${error.outcomeUnknown ? "At least " : ""}${wereMoved(moved, name)}`
    : `Some messages may have been moved to ${name}.`;
  return unfinished(`Cut short at ${clock(Date.now())}: ${explain(cause)} ${count}`, last);
}

export const importFromSqs = (name: string): Action => ({
  title: `Import from SQS into ${name}`,
  verb: "Import",
  hasSteps: true,
  body: (
    <>
      <p>Each message is stored here, and then deleted at the source. The import goes on while this tab is open.</p>
      <SourceFields />
      <p class="muted">The node calls the source with these credentials. Neither it nor the console stores them.</p>
    </>
  ),
  async run(signal, form, steps) {
    const source = Object.fromEntries(MEMBERS.map((member) => [member, textOf(form, member).trim() || undefined]));
    let moved = 0;
    let last: ImportStep | undefined;
    while (!steps.isStopping) {
      try {
        last = await longChange<ImportStep>(`${queuePath(name)}/import`, signal, source);
      } catch (error) {
        return failed(name, moved, last, error);
      }
      moved += last.moved;
      if (last.done) return finished(name, moved, last);
      steps.show(<Tally moved={moved} last={last} at={Date.now()} />);
    }
    const left = last ? ` The source had about ${whole(last.left)} left.` : "";
    return unfinished(`Stopped. ${wereMoved(moved, name)}${left}`, last);
  },
});
