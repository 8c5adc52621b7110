// One group: where it stands in each partition of its topics.

import { ActionButton } from "../actions/button";
import { readGroup } from "../api/routes";
import type { GroupOffset, ReaderGroup } from "../api/types";
import { plural, sum, whole } from "../format";
import { Live } from "../live/live";
import { useReading } from "../live/reading";
import { addressOfRecords } from "../records/view";
import { Badge, type Column, Empty, Heading, PageHeading, Table, TopicLink } from "../widgets";
import { deleteGroup, resetGroup } from "./actions";
import { missedOf, offsetsIn, topicsOf } from "./offsets";

function offsetOf({ topic, partition, offset }: GroupOffset) {
  if (offset === null) return <span class="muted">none</span>;
  const address = addressOfRecords(topic, { partition: String(partition), offset: String(offset) });
  return <a class="name" href={address} title="The records that it reads next">{whole(offset)}</a>;
}

const COLUMNS: Column<GroupOffset>[] = [
  {
    title: "Partition",
    cell: (row) => <div class="tagged">{row.partition}{missedOf(row) > 0 && <Badge tone="bad">overtaken</Badge>}</div>,
  },
  { title: "Start", look: "number medium", cell: ({ start }) => whole(start) },
  { title: "Offset", look: "number", cell: offsetOf },
  { title: "End", look: "number", cell: ({ end }) => whole(end) },
  { title: "Lag", look: "number", cell: ({ lag }) => whole(lag) },
];

function TopicCard({ group, topic }: { group: ReaderGroup; topic: string }) {
  const offsets = offsetsIn(group, topic);
  const missed = sum(offsets, missedOf);
  return (
    <section class="card">
      <Heading title={<TopicLink name={topic} />}>
        <span class="muted summary">{plural(sum(offsets, ({ lag }) => lag), "record")} behind</span>
        <ActionButton action={() => resetGroup(group.name, topic)}>Reset</ActionButton>
      </Heading>
      {missed > 0 && (
        <p class="notice bad">
          Retention has dropped {plural(missed, "record")} that the group had not read. Reset it to go on.
        </p>
      )}
      <div class="scrolls figures">
        <Table columns={COLUMNS} rows={offsets} identify={({ partition }) => String(partition)} />
      </div>
    </section>
  );
}

export function GroupPage({ name }: { name: string }) {
  const reading = useReading(name, (signal) => readGroup(name, signal));
  const { value, isFresh } = reading;
  return (
    <>
      <PageHeading title={name}>
        <span class={isFresh ? "muted summary" : "muted summary stale"}>
          {value && plural(value.readers, "reader")}
        </span>
        {value && <ActionButton action={() => deleteGroup(value)}>Delete</ActionButton>}
      </PageHeading>
      <Live reading={reading}>
        {(group) => (group.offsets.length
          ? topicsOf(group).map((topic) => <TopicCard key={topic} group={group} topic={topic} />)
          : <div class="card"><Empty title="No offsets">It has none in a topic that exists.</Empty></div>)}
      </Live>
    </>
  );
}
