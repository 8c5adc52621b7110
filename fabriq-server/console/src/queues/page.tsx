// One queue: its charts, messages, totals and settings.

import { ActionButton } from "../actions/button";
import { queuePath, readQueue } from "../api/routes";
import { managesCluster } from "../api/session";
import type { Queue } from "../api/types";
import { QueueCharts } from "../charts/charts";
import { record, samplesOf } from "../charts/history";
import { bytes, whole } from "../format";
import { Live } from "../live/live";
import { useReading } from "../live/reading";
import { MessagePanel } from "../messages/panel";
import { pushMessage } from "../messages/push";
import { addressOf } from "../shell/route";
import { Badge, Fact, Heading, PageHeading } from "../widgets";
import { changeQueue, deleteQueue, purgeQueue, revealWebhookSecret, setPaused } from "./actions";
import { importFromSqs } from "./import";
import { SettingFacts } from "./settings";

const Totals = ({ queue }: { queue: Queue }) => (
  <dl class="facts">
    <Fact title="Pushed">{whole(queue.pushed)}</Fact>
    <Fact title="Acked">{whole(queue.acked)}</Fact>
    <Fact title="Dead-lettered">{whole(queue.dead_lettered)}</Fact>
    <Fact title="Expired">{whole(queue.expired)}</Fact>
    <Fact title="Now behind a key">{whole(queue.behind_key)}</Fact>
    <Fact title="Size now">{bytes(queue.bytes)}</Fact>
  </dl>
);

function Controls({ queue }: { queue: Queue }) {
  const { name, settings: { paused } } = queue;
  return (
    <div class="tagged">
      <ActionButton action={() => pushMessage(name, queuePath(name))} look="primary">Push</ActionButton>
      <ActionButton action={() => setPaused(name, !paused)}>{paused ? "Resume" : "Pause"}</ActionButton>
      {managesCluster() && <ActionButton action={() => importFromSqs(name)}>Import from SQS</ActionButton>}
      <ActionButton action={() => purgeQueue(queue)}>Purge</ActionButton>
      <ActionButton action={() => deleteQueue(queue)}>Delete</ActionButton>
    </div>
  );
}

export function QueuePage({ name }: { name: string }) {
  const reading = useReading(name, async (signal) => {
    const queue = await readQueue(name, signal);
    record([queue]);
    return queue;
  });
  return (
    <>
      <PageHeading title={name}>
        <span class={reading.isFresh ? "summary" : "summary stale"}>
          {reading.value?.settings.paused && <Badge tone="warn">paused</Badge>}
        </span>
        {reading.value && <Controls queue={reading.value} />}
      </PageHeading>
      <Live reading={reading}>
        {(queue) => (
          <>
            <QueueCharts samples={samplesOf(name)} />
            <div class="split">
              <MessagePanel title="Messages" name={name}>
                <a class="name" href={addressOf("dead-letters", name)}>Group by error</a>
              </MessagePanel>
              <div class="stack">
                <section class="card"><Heading title="Totals" /><Totals queue={queue} /></section>
                <section class="card">
                  <Heading title="Settings">
                    <span class="summary" />
                    {queue.settings.webhook && (
                      <ActionButton action={() => revealWebhookSecret(name)}>Webhook secret</ActionButton>
                    )}
                    <ActionButton action={() => changeQueue(queue)}>Change</ActionButton>
                  </Heading>
                  <SettingFacts settings={queue.settings} />
                </section>
              </div>
            </div>
          </>
        )}
      </Live>
    </>
  );
}
