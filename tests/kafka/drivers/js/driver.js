// Carries out orders with kafkajs. The contract is in tests/kafka/clients.py.
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as pause } from "node:timers/promises";

import kafkajs from "kafkajs";

const { AssignerProtocol, CompressionTypes, ConfigResourceTypes, Kafka, Partitioners, logLevel } = kafkajs;
const SASL_AUTHENTICATION_FAILED = 58;

const tell = (order, kind, what) => console.log(JSON.stringify([order.id, kind, what ?? null]));

function connect(order) {
  const { mechanism, user: username, password } = order;
  return new Kafka({
    brokers: order.servers.split(","),
    sasl: mechanism ? { mechanism: mechanism.toLowerCase(), username, password } : undefined,
    ssl: order.ca ? { ca: [readFileSync(order.ca)] } : undefined,
    requestTimeout: order.timeout_ms,
    connectionTimeout: order.timeout_ms,
    authenticationTimeout: order.timeout_ms,
    retry: { initialRetryTime: 50, maxRetryTime: 500 },
    logLevel: logLevel.WARN,
    logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
  });
}

async function using(client, work) {
  try {
    await client.connect();
    return await work(client);
  } finally {
    await client.disconnect();
  }
}

function producer(order, options) {
  return connect(order).producer({ createPartitioner: Partitioners.DefaultPartitioner, ...options });
}

function entryOf(partition, { key, value, headers, timestamp, offset }) {
  return {
    key: key?.toString() ?? null,
    value: value?.toString() ?? null,
    headers: Object.entries(headers).flatMap(([name, values]) => [values].flat().map((each) => [name, `${each}`])),
    time: Number(timestamp),
    partition,
    offset: Number(offset),
  };
}

function messageOf({ key, value, headers, time, partition }) {
  const grouped = {};
  headers.forEach(([name, text]) => (grouped[name] ??= []).push(text));
  return { key, value, headers: grouped, timestamp: time ?? undefined, partition: partition ?? undefined };
}

/** Runs a consumer until `ended` settles, or it crashes for good. kafkajs has no consumer outside a group. */
function consume(order, groupId, ended, begin) {
  const timeout = order.session_ms ?? 30_000;
  const options = { groupId, sessionTimeout: timeout, rebalanceTimeout: timeout, heartbeatInterval: 200 };
  return using(connect(order).consumer({ ...options, maxWaitTimeInMs: 100 }), async (consumer) => {
    const crashed = new Promise((resolve) => {
      consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || resolve(payload.error));
    });
    await consumer.subscribe({ topic: order.topic, fromBeginning: true });
    await begin(consumer);
    const failure = await Promise.race([ended, crashed]);
    if (failure) throw failure;
  });
}

const actions = {
  produce(order) {
    const { topic, acks, transactional_id: transactionalId } = order;
    const options = { idempotent: acks === -1, retry: { retries: 5 }, transactionalId: transactionalId ?? undefined };
    return using(producer(order, options), async (client) => {
      if (transactionalId) return client.transaction().then(() => []);
      const compression = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[order.compression];
      await client.send({ topic, acks, compression, messages: order.records.map(messageOf) });
      return null; // It tells only where each partition's batch begins.
    });
  },

  stream(order) {
    const options = { idempotent: true, maxInFlightRequests: 1, retry: { retries: Number.MAX_SAFE_INTEGER } };
    return using(producer(order, options), async (client) => {
      let sent = 0;
      for (let round = 0; !order.isStopped; round++) {
        const messages = Array.from({ length: order.count }, () => ({ key: `k${round % 8}`, value: `${sent++}` }));
        const [{ partition, baseOffset }] = await client.send({ topic: order.topic, messages });
        messages.forEach(({ value }, at) => tell(order, "confirmed", [partition, Number(baseOffset) + at, value]));
        await pause(order.time);
      }
      return sent;
    });
  },

  async read(order) {
    const entries = [];
    await consume(order, randomUUID(), order.stopped, async (consumer) => {
      const eachMessage = async ({ partition, message }) => {
        if (partition !== order.partition || Number(message.offset) < order.offset) return;
        if (entries.push(entryOf(partition, message)) === order.count) order.stop();
      };
      await consumer.run({ autoCommit: false, eachMessage });
    });
    return entries.slice(0, order.count);
  },

  member(order) {
    return consume(order, order.group, order.stopped, (consumer) => {
      let held = [];
      consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
        tell(order, "revoked", held);
        held = payload.memberAssignment[order.topic] ?? [];
        tell(order, "assigned", held);
      });
      const eachMessage = async ({ partition, message }) => tell(order, "record", entryOf(partition, message));
      return consumer.run({ eachMessage });
    });
  },
};

const resourceOf = (order) => ({ type: ConfigResourceTypes.TOPIC, name: order.topic });
const configsOf = (order) => Object.entries(order.configs).map(([name, value]) => ({ name, value }));

const adminActions = {
  list_topics: (admin) => admin.listTopics(),
  list_groups: async (admin) => (await admin.listGroups()).groups.map((group) => group.groupId),

  async create_topic(admin, order) {
    const { topic, partitions: numPartitions, copies: replicationFactor } = order;
    const topics = [{ topic, numPartitions, replicationFactor, configEntries: configsOf(order) }];
    if (!(await admin.createTopics({ topics, waitForLeaders: false }))) {
      throw Object.assign(new Error("the topic exists"), { code: 36 });
    }
  },

  async describe_topic(admin, { topic }) {
    const { topics } = await admin.fetchTopicMetadata({ topics: [topic] });
    return topics[0].partitions.map((partition) => partition.replicas.length);
  },

  async describe_configs(admin, order) {
    const { resources } = await admin.describeConfigs({ resources: [resourceOf(order)] });
    return Object.fromEntries(resources[0].configEntries.map((entry) => [entry.configName, entry.configValue]));
  },

  async alter_configs(admin, order) {
    await admin.alterConfigs({ resources: [{ ...resourceOf(order), configEntries: configsOf(order) }] });
  },

  async add_partitions(admin, { topic, partitions: count }) {
    await admin.createPartitions({ topicPartitions: [{ topic, count }] });
  },

  async delete_records(admin, { topic, partition, offset }) {
    await admin.fetchTopicOffsets(topic); // The next call does not load the topic's metadata.
    await admin.deleteTopicRecords({ topic, partitions: [{ partition, offset: `${offset}` }] });
  },

  async delete_topic(admin, { topic }) {
    await admin.deleteTopics({ topics: [topic] });
  },

  async offset_at(admin, { topic, partition, time }) {
    const all = await (time < 0 ? admin.fetchTopicOffsets(topic) : admin.fetchTopicOffsetsByTimestamp(topic, time));
    const found = all.find((each) => each.partition === partition);
    return Number(time === -2 ? found.low : found.offset);
  },

  async describe_group(admin, { group, topic }) {
    const [{ state, members }] = (await admin.describeGroups([group])).groups;
    const held = (member) => AssignerProtocol.MemberAssignment.decode(member.memberAssignment)?.assignment[topic];
    return { state, members: members.map((member) => held(member) ?? []) };
  },

  async group_offsets(admin, { group: groupId }) {
    const partitions = (await admin.fetchOffsets({ groupId })).flatMap((topic) => topic.partitions);
    return partitions.map(({ partition, offset }) => [partition, Number(offset)]);
  },

  async delete_group(admin, { group }) {
    await admin.deleteGroups([group]);
  },
};

/** The error, and all that it wraps. */
function causesOf(error) {
  const wrapped = [error.cause, error.error, error.errors, error.groups, error.partitions].flat().filter(Boolean);
  return [error, ...wrapped.flatMap(causesOf)];
}

async function carryOut(order) {
  const administer = () => using(connect(order).admin(), (admin) => adminActions[order.action](admin, order));
  try {
    tell(order, "result", await (actions[order.action] ?? administer)(order));
  } catch (error) {
    const causes = causesOf(error);
    const isLogin = causes.some((each) => each.name === "KafkaJSSASLAuthenticationError");
    const code = isLogin ? SASL_AUTHENTICATION_FAILED : causes.find((each) => Number.isInteger(each.code))?.code;
    tell(order, "error", { code: code ?? -1, text: causes.map((each) => each.message).join(": ") });
  }
}

const orders = new Map();
for await (const line of createInterface({ input: process.stdin })) {
  const order = JSON.parse(line);
  if (order.action === "stop") {
    orders.get(order.id).stop();
    continue;
  }
  order.stopped = new Promise((resolve) => {
    order.stop = () => {
      order.isStopped = true;
      resolve();
    };
  });
  orders.set(order.id, order);
  carryOut(order);
}
process.exit(0);
