// Usage: node bench.mjs fabriq|aws QUEUE SECONDS
// Pushes, receives and acks in one process, and prints how many messages went through in what time.
// SQS_SENDERS sets how many requests AWS's side sends at once. It receives with twice as many.

import { randomBytes } from "node:crypto";
import { Agent } from "node:http";

const BODY_BYTES = 200;
const UNDER_WAY_MAX = 12_000;
const SQS_BATCH = 10;
const SQS_SENDERS = Number(process.env.SQS_SENDERS ?? 16);
const SQS_RECEIVERS = SQS_SENDERS * 2;

/** Makes the bodies, bounds what is under way, and checks that each comes once. */
class Run {
  #deadline;
  #start = performance.now();
  #end = 0;
  #expected = new Set();
  #sent = 0;
  #acked = 0;
  #random = "";
  #senders = [];
  #isSending = true;
  #finished = new AbortController();

  constructor(seconds) {
    this.#deadline = this.#start + seconds * 1000;
  }

  /** Aborted at the last ack. */
  get signal() {
    return this.#finished.signal;
  }

  /** The next bodies to push, once there is room. There are none when the time is up. */
  async take(count) {
    while (this.#sent + count - this.#acked > UNDER_WAY_MAX) await new Promise((wake) => this.#senders.push(wake));
    if (performance.now() >= this.#deadline) return undefined;
    this.#sent += count;
    return Array.from({ length: count }, () => this.#body());
  }

  received(body) {
    if (!this.#expected.delete(body)) throw new Error("a message came twice, or was never sent");
  }

  acked(count) {
    this.#acked += count;
    this.#end = performance.now();
    this.#senders.splice(0).forEach((wake) => wake());
    this.#finishIfDone();
  }

  allSent() {
    this.#isSending = false;
    this.#finishIfDone();
  }

  result() {
    if (this.#expected.size > 0) throw new Error(`${this.#expected.size} messages never came`);
    return { messages: this.#acked, seconds: (this.#end - this.#start) / 1000 };
  }

  #finishIfDone() {
    if (!this.#isSending && this.#acked === this.#sent) this.#finished.abort();
  }

  #body() {
    if (this.#random === "") this.#random = randomBytes((BODY_BYTES / 2) * 1000).toString("hex");
    const body = this.#random.slice(0, BODY_BYTES);
    this.#random = this.#random.slice(BODY_BYTES);
    this.#expected.add(body);
    return body;
  }
}

async function fabriq(queue, seconds) {
  const { connect } = await import("../../../sdk/typescript/dist/index.js");
  const client = await connect();
  const run = new Run(seconds);

  async function send() {
    const producer = client.producer(queue);
    for (let bodies; (bodies = await run.take(100)); ) {
      for (const body of bodies) await producer.send(body);
    }
    await producer.flush();
    run.allSent();
  }

  async function receive() {
    const acked = () => run.acked(1);
    for await (const delivery of client.consume(queue, { signal: run.signal })) {
      run.received(delivery.text);
      delivery.ack().then(acked);
    }
  }

  await Promise.all([send(), receive()]);
  await client.close();
  return run.result();
}

async function aws(queue, seconds) {
  const { SQS } = await import("@aws-sdk/client-sqs");
  const endpoint = process.env.SQS_ENDPOINT;
  if (!endpoint) throw new Error("set SQS_ENDPOINT");
  const httpAgent = new Agent({ keepAlive: true });
  const sqs = new SQS({ endpoint, region: "us-east-1", md5: false, requestHandler: { httpAgent } });
  const { QueueUrl } = await sqs.getQueueUrl({ QueueName: queue });
  const run = new Run(seconds);

  function check({ Failed = [] }) {
    if (Failed.length > 0) throw new Error(Failed[0].Message);
  }

  async function send() {
    for (let bodies; (bodies = await run.take(SQS_BATCH)); ) {
      const Entries = bodies.map((MessageBody, index) => ({ Id: `${index}`, MessageBody }));
      check(await sqs.sendMessageBatch({ QueueUrl, Entries }));
    }
  }

  async function receive() {
    const poll = { QueueUrl, MaxNumberOfMessages: SQS_BATCH, WaitTimeSeconds: 1 };
    while (!run.signal.aborted) {
      const { Messages = [] } = await sqs.receiveMessage(poll);
      if (Messages.length === 0) continue;
      Messages.forEach((message) => run.received(message.Body));
      const Entries = Messages.map(({ ReceiptHandle }, index) => ({ Id: `${index}`, ReceiptHandle }));
      check(await sqs.deleteMessageBatch({ QueueUrl, Entries }));
      run.acked(Entries.length);
    }
  }

  const sending = Promise.all(Array.from({ length: SQS_SENDERS }, send)).then(() => run.allSent());
  await Promise.all([sending, ...Array.from({ length: SQS_RECEIVERS }, receive)]);
  sqs.destroy();
  return run.result();
}

const [side, queue, seconds] = process.argv.slice(2);
const measure = new Map(Object.entries({ fabriq, aws })).get(side);
if (!measure || !(seconds > 0)) throw new Error("usage: node bench.mjs fabriq|aws QUEUE SECONDS");
console.log(JSON.stringify(await measure(queue, Number(seconds))));
