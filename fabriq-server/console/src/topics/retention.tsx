// What a topic keeps: as text, as fields, and the action that changes it.

import { useState } from "preact/hooks";
import { type Action, done, type Outcome, warning } from "../actions/action";
import { Check, Field, textOf } from "../actions/fields";
import { ApiError, hasCode } from "../api/errors";
import { change } from "../api/request";
import { offsetsAt, readTopic, topicPath } from "../api/routes";
import type { Partition, Topic, TopicContents } from "../api/types";
import { bytes, plural, sum, whole } from "../format";

/** As the fields hold them. */
type Texts = Record<"retention" | "max_bytes" | "partitions", string>;

const DEFAULTS: Texts = { retention: "7d", max_bytes: "", partitions: "8" };
const PARTITIONS_MAX = 1024;

const textsOf = ({ retention, max_bytes, partitions }: Topic): Texts | undefined =>
  (retention ? { retention, max_bytes: max_bytes ? bytes(max_bytes) : "", partitions: String(partitions) } : undefined);

export function describeRetention({ retention, max_bytes, partitions }: Topic) {
  if (!retention) return "Keeps nothing";
  const time = retention === "forever" ? "for ever" : `for ${retention}`;
  const size = max_bytes ? `, up to ${bytes(max_bytes)},` : "";
  return `Keeps records ${time}${size} in ${plural(partitions!, "partition")}`;
}

export const describeContents = (contents: Partition[]) =>
  `${plural(sum(contents, ({ start, end }) => end - start), "record")} in ${bytes(sum(contents, (one) => one.bytes))}`;

function RetentionFields({ before }: { before?: Texts }) {
  const { retention, max_bytes, partitions } = before ?? DEFAULTS;
  return (
    <>
      <Field name="retention" label="Retention" hint="Such as 12h, 7d or forever" required defaultValue={retention} />
      <Field
        name="max_bytes" label="Max size" placeholder="no limit" defaultValue={max_bytes}
        hint="Such as 10 GiB. Each partition has an equal share"
      />
      <Field
        name="partitions" label="Partitions" type="number" min={before?.partitions ?? 1} max={PARTITIONS_MAX} required
        defaultValue={partitions} hint="None can be taken away. Adding some moves keys to other partitions"
      />
    </>
  );
}

export function NewRetentionFields() {
  const [isRetained, setRetained] = useState(false);
  return (
    <>
      <Check
        name="is_retained" label="Keep what is pushed, for replay and late readers"
        onChange={(event) => setRetained(event.currentTarget.checked)}
      />
      {isRetained && <RetentionFields />}
    </>
  );
}

/** Only those that differ from `before`, so that someone else's change to the others stands. */
export function settingsOf(form: FormData, before?: Texts) {
  function changed(name: keyof Texts) {
    const text = textOf(form, name).trim();
    return text === before?.[name] ? undefined : text;
  }
  const [retention, size, partitions] = [changed("retention"), changed("max_bytes"), changed("partitions")];
  return { retention, max_bytes: size === "" ? 0 : size, partitions: partitions ? Number(partitions) : undefined };
}

type Settings = ReturnType<typeof settingsOf>;

/** Whether the change was made. A PUT refuses a shorter retention and a smaller size, and knows all their units. */
async function putUnlessItDrops(now: TopicContents, settings: Settings, signal: AbortSignal) {
  const added = (settings.partitions ?? now.contents.length) - now.contents.length;
  if (added < 0) throw new ApiError("conflict", `it has ${now.partitions} partitions now, and none can be taken away`);
  // Each partition's share of the size shrinks.
  if (added && now.max_bytes && settings.max_bytes !== 0) return false;
  try {
    await change("PUT", topicPath(now.name), signal, settings);
    return true;
  } catch (error) {
    if (now.retention && hasCode(error, "conflict")) return false;
    throw error;
  }
}

async function askToDrop(now: TopicContents, settings: Settings, signal: AbortSignal): Promise<Outcome> {
  const { name, contents } = now;
  const { retention, max_bytes, partitions } = settings;
  const lines = [`Nothing is saved yet, since this can drop records. The topic holds ${describeContents(contents)}.`];
  if (retention && retention.toLowerCase() !== "forever") {
    const firstKept = await offsetsAt(name, retention, signal);
    const older = sum(contents, ({ partition, start }) => Math.max(0, (firstKept.get(partition) ?? start) - start));
    lines.push(`${whole(older)} of them ${older === 1 ? "is" : "are"} older than ${retention}.`);
  }
  const limit = max_bytes ?? (now.max_bytes && bytes(now.max_bytes));
  if (limit && (max_bytes || partitions)) {
    const largest = Math.max(...contents.map((each) => each.bytes));
    const shares = plural(partitions ?? contents.length, "partition");
    lines.push(`${limit} is to be shared equally by ${shares}, and the largest has ${bytes(largest)}.`);
  }
  // The consent holds only for the settings that it was asked for.
  const consent = <Check name="drops" value={JSON.stringify(settings)} label="Drop what is past the limits" />;
  return { ...warning(lines.join(" "), consent), isUnfinished: true };
}

export function changeRetention(topic: Topic): Action {
  const { name } = topic;
  const before = textsOf(topic);
  return {
    title: `What ${name} keeps`,
    verb: "Save",
    body: (
      <>
        {!before && <p>It keeps nothing now. Once it has a retention, it always has one.</p>}
        <RetentionFields before={before} />
      </>
    ),
    async run(signal, form) {
      const settings = settingsOf(form, before);
      if (JSON.stringify(settings) === "{}") return warning("No field was changed, so nothing was saved.");
      if (textOf(form, "drops") === JSON.stringify(settings)) {
        await change("PATCH", topicPath(name), signal, settings);
      } else {
        // This also fails for a topic that is gone, which a PUT would make again.
        const now = await readTopic(name, signal);
        if (!(await putUnlessItDrops(now, settings, signal))) return askToDrop(now, settings, signal);
      }
      return done(`Saved what ${name} keeps.`);
    },
  };
}
