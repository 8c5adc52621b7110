// The topics, each with its subscriptions.

import { ActionButton } from "../actions/button";
import { listTopics } from "../api/routes";
import type { Subscription, Topic } from "../api/types";
import { Live } from "../live/live";
import { useReading } from "../live/reading";
import { headerLines } from "../messages/text";
import { Filter, usePrefix } from "../shell/filter";
import { type Column, Empty, Heading, PageHeading, QueueLink, Table } from "../widgets";
import { changeFilter, createTopic, deleteTopic, publish, subscribe, unsubscribe } from "./actions";

function filterOf({ filter }: Subscription) {
  const lines = headerLines(filter);
  return lines.length ? lines.map((line) => <div><code>{line}</code></div>) : <span class="muted">every message</span>;
}

const columnsOf = (topic: string): Column<Subscription>[] => [
  { title: "Queue", look: "third", cell: ({ queue }) => <QueueLink name={queue} /> },
  { title: "Gets", look: "name third", cell: filterOf },
  {
    title: "",
    cell: (subscription) => (
      <div class="heading pager">
        <ActionButton action={() => changeFilter(topic, subscription)} look="quiet">Filter</ActionButton>
        <ActionButton action={() => unsubscribe(topic, subscription.queue)} look="quiet">Unsubscribe</ActionButton>
      </div>
    ),
  },
];

const TopicCard = ({ topic }: { topic: Topic }) => (
  <section class="card scrolls">
    <Heading title={topic.name}>
      <span class="summary" />
      <div class="tagged">
        <ActionButton action={() => publish(topic.name)}>Push</ActionButton>
        <ActionButton action={() => subscribe(topic.name)}>Subscribe</ActionButton>
        <ActionButton action={() => deleteTopic(topic)}>Delete</ActionButton>
      </div>
    </Heading>
    {topic.subscriptions.length
      ? <Table columns={columnsOf(topic.name)} rows={topic.subscriptions} identify={({ queue }) => queue} />
      : <p class="muted footer">No queue subscribes, so pushes are refused.</p>}
  </section>
);

export function TopicsPage() {
  const prefix = usePrefix();
  const reading = useReading("topics", listTopics);
  return (
    <>
      <PageHeading title="Topics">
        <span class="summary" />
        <ActionButton action={createTopic} look="primary">New topic</ActionButton>
        <Filter />
      </PageHeading>
      <Live reading={reading}>
        {(topics) => {
          const shown = topics.filter(({ name }) => name.startsWith(prefix));
          if (shown.length) return shown.map((topic) => <TopicCard key={topic.name} topic={topic} />);
          return (
            <div class="card">
              <Empty title={prefix ? `No topic starts with “${prefix}”` : "No topics"}>
                A topic copies each message to the queues that subscribe to it.
              </Empty>
            </div>
          );
        }}
      </Live>
    </>
  );
}
