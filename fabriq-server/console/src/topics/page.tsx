// One topic: its records, partitions, groups and subscriptions.

import { readTopic } from "../api/routes";
import type { Partition, TopicContents } from "../api/types";
import { bytes, whole } from "../format";
import { GroupsOfTopic } from "../groups/list";
import { Live } from "../live/live";
import { useReading } from "../live/reading";
import { PAGE_SIZES } from "../messages/view";
import { RecordPanel } from "../records/panel";
import { addressOfRecords } from "../records/view";
import { type Column, Empty, Heading, PageHeading, Table } from "../widgets";
import { Controls, Subscriptions } from "./parts";
import { describeContents, describeRetention } from "./retention";

function columnsOf(topic: string): Column<Partition>[] {
  function link(partition: number, shown: number, title: string, offset?: number) {
    const address = addressOfRecords(topic, { partition: String(partition), offset: offset?.toString() });
    return <a class="name" href={address} title={title} onClick={() => scrollTo(0, 0)}>{whole(shown)}</a>;
  }
  return [
    { title: "No.", cell: ({ partition }) => partition },
    { title: "Start", look: "number", cell: ({ partition, start }) => link(partition, start, "Its first records") },
    {
      title: "End",
      look: "number",
      cell: ({ partition, start, end }) =>
        link(partition, end, "Its last records", Math.max(start, end - PAGE_SIZES[0])),
    },
    { title: "Records", look: "number", cell: ({ start, end }) => whole(end - start) },
    { title: "Size", look: "number", cell: (partition) => bytes(partition.bytes) },
  ];
}

const Retained = ({ topic: { name, contents } }: { topic: TopicContents }) => (
  <div class="split broad">
    <RecordPanel name={name} partitions={contents.length} />
    <div class="stack">
      <section id="partitions" class="card">
        <Heading title="Partitions"><span class="muted summary">{describeContents(contents)}</span></Heading>
        <div class="scrolls figures">
          <Table columns={columnsOf(name)} rows={contents} identify={({ partition }) => String(partition)} />
        </div>
      </section>
      <GroupsOfTopic topic={name} />
    </div>
  </div>
);

const KeepsNothing = () => (
  <div class="card">
    <Empty title="No records">It only passes messages on to its queues. Give it a retention to keep them.</Empty>
  </div>
);

export function TopicPage({ name }: { name: string }) {
  const reading = useReading(name, (signal) => readTopic(name, signal));
  return (
    <>
      <PageHeading title={name}>
        <span class={reading.isFresh ? "muted summary" : "muted summary stale"}>
          {reading.value && describeRetention(reading.value)}
        </span>
        {reading.value && <Controls topic={reading.value} />}
      </PageHeading>
      <Live reading={reading}>
        {(topic) => (
          <>
            {topic.retention ? <Retained topic={topic} /> : <KeepsNothing />}
            <section class="card scrolls"><Heading title="Subscriptions" /><Subscriptions topic={topic} /></section>
          </>
        )}
      </Live>
    </>
  );
}
