// The groups, each with its lag: all of them, or those of one topic.

import { listGroups } from "../api/routes";
import type { ReaderGroup } from "../api/types";
import { sum, whole } from "../format";
import { Live } from "../live/live";
import { useReading } from "../live/reading";
import { Filter, usePrefix } from "../shell/filter";
import { Badge, type Column, Empty, GroupLink, Heading, PageHeading, Table, TopicLink } from "../widgets";
import { missedOf, offsetsIn, topicsOf } from "./offsets";

/** A list asks every shard, and every partition that has a group. */
const LIST_EVERY_MS = 5000;

const NAME: Column<ReaderGroup> = {
  title: "Group",
  cell: ({ name, offsets }) => (
    <div class="tagged"><GroupLink name={name} />{offsets.some(missedOf) && <Badge tone="bad">overtaken</Badge>}</div>
  ),
};
const TOPICS: Column<ReaderGroup> = {
  title: "Topics",
  look: "medium",
  cell: (group) => <div class="tagged">{topicsOf(group).map((topic) => <TopicLink name={topic} />)}</div>,
};
const FIGURES: Column<ReaderGroup>[] = [
  { title: "Readers", look: "number", cell: ({ readers }) => whole(readers) },
  { title: "Lag", look: "number", cell: ({ offsets }) => whole(sum(offsets, ({ lag }) => lag)) },
];

const identify = ({ name }: ReaderGroup) => name;

export function GroupsOfTopic({ topic }: { topic: string }) {
  const reading = useReading("groups", listGroups, LIST_EVERY_MS);
  return (
    <section id="groups" class="card scrolls">
      <Heading title="Groups" />
      <Live reading={reading}>
        {(groups) => {
          const narrowed = groups.map((group) => ({ ...group, offsets: offsetsIn(group, topic) }));
          const shown = narrowed.filter(({ offsets }) => offsets.length);
          if (!shown.length) return <p class="muted footer">No group has stored an offset here.</p>;
          return <Table columns={[NAME, ...FIGURES]} rows={shown} identify={identify} />;
        }}
      </Live>
    </section>
  );
}

export function GroupList() {
  const prefix = usePrefix();
  const reading = useReading("groups", listGroups, LIST_EVERY_MS);
  return (
    <>
      <PageHeading title="Groups"><span class="summary" /><Filter /></PageHeading>
      <Live reading={reading}>
        {(groups) => {
          const shown = groups.filter(({ name }) => name.startsWith(prefix));
          return (
            <div class="card scrolls">
              {shown.length ? <Table columns={[NAME, TOPICS, ...FIGURES]} rows={shown} identify={identify} /> : (
                <Empty title={prefix ? `No group starts with “${prefix}”` : "No groups"}>
                  A group's readers share a retained topic's partitions. It is listed once it has stored an offset in
                  a topic on which you have a right.
                </Empty>
              )}
            </div>
          );
        }}
      </Live>
    </>
  );
}
