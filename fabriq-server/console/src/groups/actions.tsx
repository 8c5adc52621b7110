// What can be done to a group.

import { type Action, done } from "../actions/action";
import { change } from "../api/request";
import { groupPath, offsetsAt, readGroup } from "../api/routes";
import type { ReaderGroup } from "../api/types";
import { plural, sum, whole } from "../format";
import { PointField, pointOf } from "../records/point";
import { addressOf } from "../shell/route";
import { offsetsIn, topicsOf } from "./offsets";

export const resetGroup = (name: string, topic: string): Action => ({
  title: `Reset ${name} in ${topic}`,
  verb: "Reset",
  isDestructive: true,
  body: (
    <>
      <p>It moves in all the topic's partitions. Its readers must have stopped.</p>
      <PointField name="to" label="To" initial="earliest" />
    </>
  ),
  async count(signal, form) {
    const targets = await offsetsAt(topic, pointOf(form, "to"), signal);
    const group = await readGroup(name, signal);
    if (group.readers) return { count: 0, text: `It has ${plural(group.readers, "reader")}. Stop them first.` };
    const moves = offsetsIn(group, topic).map(({ partition, offset, start, end }) => {
      const to = targets.get(partition) ?? start;
      return { isMove: to !== offset, by: to - Math.max(offset ?? start, start), lag: Math.max(0, end - to) };
    });
    const count = moves.filter(({ isMove }) => isMove).length;
    if (!count) return { count, text: "It is there already." };
    const again = plural(sum(moves, ({ by }) => Math.max(0, -by)), "record");
    const skipped = whole(sum(moves, ({ by }) => Math.max(0, by)));
    const lag = whole(sum(moves, (move) => move.lag));
    return { count, text: `It would go back by ${again}, and skip ${skipped}. Its lag would be ${lag}.` };
  },
  async run(signal, form) {
    await change("POST", `${groupPath(name)}/reset`, signal, { topic, to: pointOf(form, "to") });
    return done(`Reset ${name} in ${topic}.`);
  },
});

export const deleteGroup = (group: ReaderGroup): Action => ({
  title: `Delete ${group.name}?`,
  verb: "Delete",
  isDestructive: true,
  body: (
    <p>
      Its offsets in {topicsOf(group).join(", ") || "every topic"} are forgotten, so its next reader begins anew. The
      records stay. Its readers must have stopped.
    </p>
  ),
  async run(signal) {
    await change("DELETE", groupPath(group.name), signal);
    location.hash = addressOf("groups");
    return done(`Deleted ${group.name}.`);
  },
});
