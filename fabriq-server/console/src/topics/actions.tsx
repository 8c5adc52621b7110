// What can be done to topics and their subscriptions.

import { type Action, done } from "../actions/action";
import { NameField, textOf } from "../actions/fields";
import { ApiError } from "../api/errors";
import { change } from "../api/request";
import { listTopics, topicPath } from "../api/routes";
import type { Subscription, Topic } from "../api/types";
import { plural } from "../format";
import { HeaderFields, headersOf } from "../messages/header-fields";
import { pushMessage } from "../messages/push";
import { PointField, pointOf } from "../records/point";
import { addressOf, route } from "../shell/route";
import { NewRetentionFields, settingsOf } from "./retention";

const FILTER_TITLE = "Only messages with all of these headers";

const subscriptionPath = (topic: string, queue: string) =>
  `${topicPath(topic)}/subscriptions/${encodeURIComponent(queue)}`;

const findTopic = async (name: string, signal: AbortSignal) =>
  (await listTopics(signal)).find((topic) => topic.name === name);

export const createTopic = (): Action => ({
  title: "New topic",
  verb: "Create",
  body: <><NameField name="name" label="Name" /><NewRetentionFields /></>,
  async run(signal, form) {
    const name = textOf(form, "name");
    // The API answers alike whether it made the topic or found it.
    if (await findTopic(name, signal)) throw new ApiError("conflict", `the topic \`${name}\` exists already`);
    const settings = form.has("is_retained") ? settingsOf(form) : undefined;
    await change("PUT", topicPath(name), signal, settings);
    return done(`Created ${name}. It ${settings ? "keeps what is pushed" : "takes messages once a queue subscribes"}.`);
  },
});

export const deleteTopic = ({ name, subscriptions, retention }: Topic): Action => ({
  title: `Delete ${name}?`,
  verb: "Delete",
  isDestructive: true,
  body: (
    <p>
      The topic goes, with {retention && "all its records, its groups' offsets and "}
      its {plural(subscriptions.length, "subscription")}. Queues keep their messages.
    </p>
  ),
  async run(signal) {
    await change("DELETE", topicPath(name), signal);
    if (route.value.name === name) location.hash = addressOf("topics");
    return done(`Deleted ${name}.`);
  },
});

export const publish = ({ name, retention }: Topic) =>
  pushMessage(name, topicPath(name), retention ? "" : "Only queues whose filter it matches get it.");

export const subscribe = ({ name: topic, retention }: Topic): Action => ({
  title: `Subscribe a queue to ${topic}`,
  verb: "Subscribe",
  body: (
    <>
      <NameField name="queue" label="Queue" hint="It must exist" />
      {retention && <PointField name="from" label="From" initial="latest" />}
      <HeaderFields title={FILTER_TITLE} />
    </>
  ),
  async run(signal, form) {
    const queue = textOf(form, "queue");
    // The API would replace its filter without a word.
    if ((await findTopic(topic, signal))?.subscriptions.some((each) => each.queue === queue)) {
      throw new ApiError("conflict", `\`${queue}\` is subscribed already; change its filter instead`);
    }
    const from = retention ? pointOf(form, "from") : "latest";
    await change("PUT", subscriptionPath(topic, queue), signal, { filter: headersOf(form), from });
    const replay = from === "latest" ? "" : " It gets the earlier records first.";
    return done(`Subscribed ${queue} to ${topic}.${replay}`);
  },
});

export function changeFilter(topic: string, { queue, filter }: Subscription): Action {
  const texts = Object.entries(filter).filter((header): header is [string, string] => typeof header[1] === "string");
  return {
    title: `What ${queue} gets from ${topic}`,
    verb: "Save",
    body: (
      <>
        {texts.length < Object.keys(filter).length && (
          <p class="notice warn">The filter has binary or repeated headers, which are not shown. Saving drops them.</p>
        )}
        <HeaderFields title={FILTER_TITLE} initial={texts} />
      </>
    ),
    async run(signal, form) {
      await change("PUT", subscriptionPath(topic, queue), signal, { filter: headersOf(form) });
      return done(`Saved the filter of ${queue}.`);
    },
  };
}

export const unsubscribe = (topic: string, queue: string): Action => ({
  title: `Unsubscribe ${queue} from ${topic}?`,
  verb: "Unsubscribe",
  isDestructive: true,
  body: <p>The queue keeps its messages, and gets no more from this topic.</p>,
  async run(signal) {
    await change("DELETE", subscriptionPath(topic, queue), signal);
    return done(`Unsubscribed ${queue} from ${topic}.`);
  },
});
