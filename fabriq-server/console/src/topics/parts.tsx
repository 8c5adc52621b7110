// What the list of topics and a topic's page both show.

import { ActionButton } from "../actions/button";
import type { Subscription, Topic } from "../api/types";
import { headerLines } from "../messages/text";
import { type Column, QueueLink, Table } from "../widgets";
import { changeFilter, deleteTopic, publish, subscribe, unsubscribe } from "./actions";
import { changeRetention } from "./retention";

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

export const Subscriptions = ({ topic: { name, subscriptions, retention } }: { topic: Topic }) =>
  (subscriptions.length
    ? <Table columns={columnsOf(name)} rows={subscriptions} identify={({ queue }) => queue} />
    : <p class="muted footer">No queue subscribes{retention ? "" : ", so pushes are refused"}.</p>);

export const Controls = ({ topic }: { topic: Topic }) => (
  <div class="tagged">
    <ActionButton action={() => publish(topic)}>Push</ActionButton>
    <ActionButton action={() => subscribe(topic)}>Subscribe</ActionButton>
    <ActionButton action={() => changeRetention(topic)}>Retention</ActionButton>
    <ActionButton action={() => deleteTopic(topic)}>Delete</ActionButton>
  </div>
);
