// What can be done to a selection of messages. A dry run counts them first, and no more than it counted are changed.

import type { ComponentChildren } from "preact";
import { type Action, done, type Outcome, warning } from "../actions/action";
import { Field, NameField, textOf } from "../actions/fields";
import { longChange, longRead } from "../api/request";
import { queuePath, readQueue } from "../api/routes";
import type { Selection } from "../api/types";
import { held, plural, whole } from "../format";
import { causeOf, headerLines } from "./text";

export const isEverything = (selection: Selection) => !Object.keys(selection).length;

export function describe({ ids, state, key, headers = {}, error, exact_error, older_than, newer_than }: Selection) {
  if (ids) return plural(ids.length, "chosen message");
  const conditions = [
    key && `with the key “${key}”`,
    ...headerLines(headers).map((line) => `with the header “${line}”`),
    error && `with “${causeOf(error)}” in its error`,
    exact_error !== undefined && `with the error “${causeOf(exact_error)}”`,
    older_than && `older than ${older_than}`,
    newer_than && `newer than ${newer_than}`,
  ];
  return `every ${state ? `${state} ` : ""}message ${conditions.filter(Boolean).join(", ") || "in the queue"}`;
}

interface Kind {
  route: string;
  verb: string;
  isDestructive?: boolean;
  noun: string;
  /** As in "3 messages would be moved". */
  participle: string;
  /** What will happen, and the fields. */
  body: ComponentChildren;
  whySkipped: string;
}

interface BulkCounts {
  moved?: number;
  deleted?: number;
  skipped: number;
}

const changedIn = ({ moved, deleted }: BulkCounts) => moved ?? deleted ?? 0;

const LEASED_STAY = "A leased message is skipped, unless the filter's state is Leased.";

async function reportOn(name: string, isToEmpty: boolean, said: Outcome, signal: AbortSignal): Promise<Outcome> {
  const left = await readQueue(name, signal).then(held, () => undefined);
  if (left === undefined) return warning(`${said.text} What is left in ${name} could not be counted.`, said.details);
  const text = `${said.text} ${name} ${left ? `still holds ${plural(left, "message")}` : "is empty"}.`;
  return isToEmpty && left ? warning(text, said.details) : { ...said, text };
}

function onSelection(name: string, selection: Selection, kind: Kind): Action {
  const { route, verb, isDestructive, noun, participle, body, whySkipped } = kind;
  const path = `${queuePath(name)}/${route}`;
  const limitOf = (form: FormData) => Number(textOf(form, "limit")) || undefined;
  const requestOf = (form: FormData) => ({ ...selection, to: textOf(form, "to") || undefined, limit: limitOf(form) });
  const where = (form: FormData) => (form.has("to") ? ` to ${textOf(form, "to")}` : "");
  let counted: BulkCounts;
  return {
    title: `${verb} from ${name}?`,
    verb,
    isDestructive,
    body: (
      <>
        <p>Selected: {describe(selection)}{!selection.ids && ", shown here or not"}.</p>
        {body}
        <Field name="limit" label="At most" type="number" min={1} placeholder="all of them" />
      </>
    ),
    async count(signal, form) {
      counted = await longRead<BulkCounts>(path, signal, { ...requestOf(form), dry_run: true });
      const count = changedIn(counted);
      const skipped = counted.skipped ? ` ${whole(counted.skipped)} would be skipped. ${whySkipped}` : "";
      return { count, text: `${plural(count, noun)} would be ${participle}${where(form)}.${skipped}` };
    },
    async run(signal, form) {
      const limit = changedIn(counted);
      const counts = await longChange<BulkCounts>(path, signal, { ...requestOf(form), limit });
      const changed = changedIn(counts);
      // The limit ends the search, perhaps before it has come to all that it would skip.
      const skipped = Math.max(counts.skipped, counted.skipped);
      const sentences = [
        `${plural(changed, `${noun} was`, `${noun}s were`)} ${participle}${where(form)}.`,
        changed < limit && `The count had found ${whole(limit)}, but the queue has changed since.`,
        skipped > 0 && `${plural(skipped, "was", "were")} skipped.`,
      ].filter(Boolean);
      const said = (sentences.length > 1 ? warning : done)(sentences.join(" "), skipped > 0 && <p>{whySkipped}</p>);
      return reportOn(name, isEverything(selection) && !limitOf(form), said, signal);
    },
  };
}

export const redrive = (name: string, selection: Selection) => onSelection(name, selection, {
  route: "redrive",
  verb: "Redrive",
  noun: "dead letter",
  participle: "sent back",
  body: <p>Each dead letter goes to the tail of the queue that it came from, with its id, and its attempts reset.</p>,
  whySkipped:
    `A message is skipped if it is no dead letter, or if its queue is gone or closed to this key. ${LEASED_STAY}`,
});

export const moveSelection = (name: string, selection: Selection) => onSelection(name, selection, {
  route: "move",
  verb: "Move",
  noun: "message",
  participle: "moved",
  body: (
    <>
      <p>Each goes to the tail of another queue, with its id, and its attempts reset. A dead letter stays one.</p>
      <NameField name="to" label="To the queue" hint="It must exist" />
    </>
  ),
  whySkipped: LEASED_STAY,
});

export const deleteSelection = (name: string, selection: Selection) => onSelection(name, selection, {
  route: "delete-messages",
  verb: "Delete",
  isDestructive: true,
  noun: "message",
  participle: "deleted",
  body: <p>They are dropped for good.</p>,
  whySkipped: LEASED_STAY,
});
