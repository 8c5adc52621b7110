// What can be done to one message, by its id.

import { type Action, done, warning } from "../actions/action";
import { textOf } from "../actions/fields";
import { change } from "../api/request";
import { messagePath } from "../api/routes";
import type { Message } from "../api/types";
import { BodyFields, bodyOf, describeTime, DueFields, dueOf } from "./fields";
import { base64Of, isBinary, nameOfHolder } from "./text";

const holderWarning = ({ holder }: Message) =>
  holder && <p>It is leased to {nameOfHolder(holder)}, which may be at work on it, and whose ack will be refused.</p>;

export const deleteMessage = (queue: string, message: Message): Action => ({
  title: `Delete message ${message.id}?`,
  verb: "Delete",
  isDestructive: true,
  body: <><p>It is dropped from {queue} for good.</p>{holderWarning(message)}</>,
  async run(signal) {
    await change("DELETE", messagePath(queue, message.id), signal);
    return done(`Deleted message ${message.id}.`);
  },
});

export const release = (queue: string, message: Message): Action => ({
  title: `Release message ${message.id}?`,
  verb: "Release",
  body: <><p>Its lease ends with no attempt spent, and any consumer can take it.</p>{holderWarning(message)}</>,
  async run(signal) {
    await change("POST", `${messagePath(queue, message.id)}/release`, signal);
    return done(`Released message ${message.id}.`);
  },
});

export const reschedule = (queue: string, { id }: Message): Action => ({
  title: `Reschedule message ${id}`,
  verb: "Reschedule",
  body: <><p>With neither a delay nor a time, it is due now.</p><DueFields otherwise="none" /></>,
  async run(signal, form) {
    const { delay, at } = dueOf(form);
    await change("POST", `${messagePath(queue, id)}/reschedule`, signal, delay || at ? { delay, at } : { delay: 0 });
    return done(`Message ${id} ${at ? describeTime(at) : `is due ${delay ? `in ${delay}` : "now"}`}.`);
  },
});

export function correct(queue: string, message: Message): Action {
  const { id, body, body_base64 } = message;
  // A text area would turn each carriage return into a line feed.
  const isBase64 = isBinary(message) || body.includes("\r");
  const text = isBase64 ? body_base64 ?? base64Of(body) : body;
  return {
    title: `Correct message ${id}`,
    verb: "Save",
    body: <><p>The old body is replaced for good. All else stays.</p><BodyFields text={text} isBase64={isBase64} /></>,
    async run(signal, form) {
      if (textOf(form, "body") === text && form.has("is_base64") === isBase64) {
        return warning("The body was not changed, so nothing was saved.");
      }
      await change("PATCH", messagePath(queue, id), signal, bodyOf(form));
      return done(`Corrected message ${id}. It stays in ${queue} until you redrive it.`);
    },
  };
}
