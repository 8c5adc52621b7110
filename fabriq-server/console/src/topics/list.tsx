// The topics, each with its subscriptions.

import { ActionButton } from "../actions/button";
import { listTopics } from "../api/routes";
import type { Topic } from "../api/types";
import { Live } from "../live/live";
import { useReading } from "../live/reading";
import { Filter, usePrefix } from "../shell/filter";
import { Empty, Heading, PageHeading, TopicLink } from "../widgets";
import { createTopic } from "./actions";
import { Controls, Subscriptions } from "./parts";
import { describeRetention } from "./retention";

const TopicCard = ({ topic }: { topic: Topic }) => (
  <section class="card scrolls">
    <Heading title={<TopicLink name={topic.name} />}>
      <span class="muted summary">{describeRetention(topic)}</span>
      <Controls topic={topic} />
    </Heading>
    <Subscriptions topic={topic} />
  </section>
);

export function TopicList() {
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
                A topic copies each message to the queues that subscribe to it, and can keep it for replay.
              </Empty>
            </div>
          );
        }}
      </Live>
    </>
  );
}
