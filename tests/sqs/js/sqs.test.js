// Drives a cluster with the AWS SDK for JavaScript, which checks the digest of every body it sends or receives.
// SQS_ENDPOINTS holds the base URLs of three nodes, separated by commas.

import assert from "node:assert/strict";
import { createHash, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";

import { QueueDoesNotExist, QueueNameExists, ReceiptHandleIsInvalid, SQS } from "@aws-sdk/client-sqs";

const TEXT = "Grüße, 世界 🦀\r\n\t<a href=\"x\">&amp;</a> ]]> \\u0041 + %20\r";
const TRACE = "Root=1-5759e988-bd862e3fe1be46a994272793;Sampled=1";
const ATTRIBUTES = {
  "app.text": { DataType: "String", StringValue: TEXT },
  "app.count": { DataType: "Number.int", StringValue: "42" },
  "Blob": { DataType: "Binary.raw", BinaryValue: Uint8Array.of(0, 13, 128, 255) },
};

/** Without an endpoint the SDK would follow the host in QueueUrl, and with retries it would hide a failed call. */
function connect(endpoint) {
  assert.match(endpoint, /^https?:\/\/(127(\.\d+){3}|localhost|\[::1\]):\d+\/?$/, "endpoints must be on loopback");
  return new SQS({ endpoint, maxAttempts: 1 });
}

const endpoints = process.env.SQS_ENDPOINTS?.split(",");
assert.equal(endpoints?.length, 3, "set SQS_ENDPOINTS to the base URLs of three nodes, separated by commas");
const [sender, receiver, deleter] = endpoints.map(connect);

/** Declares a test that has a queue of its own. */
function queueTest(name, body, Attributes = {}) {
  test(name, { timeout: 60_000 }, async (t) => {
    const QueueName = `js-${randomUUID()}${Attributes.FifoQueue ? ".fifo" : ""}`;
    const { QueueUrl } = await sender.createQueue({ QueueName, Attributes });
    t.after(() => deleter.deleteQueue({ QueueUrl }));
    await body(QueueUrl, QueueName);
  });
}

/** Long-polls until `count` messages have come, and fails on an empty poll. */
async function receive(QueueUrl, count, options = {}) {
  const messages = [];
  while (messages.length < count) {
    const MaxNumberOfMessages = count - messages.length;
    const { Messages } = await receiver.receiveMessage({
      QueueUrl, MaxNumberOfMessages, WaitTimeSeconds: 10, ...options,
    });
    assert.ok(Messages?.length, `only ${messages.length} of ${count} messages came`);
    messages.push(...Messages);
  }
  return messages;
}

async function assertNothingVisible(QueueUrl) {
  assert.equal((await receiver.receiveMessage({ QueueUrl, WaitTimeSeconds: 0 })).Messages, undefined);
}

async function assertEmpty(QueueUrl) {
  const AttributeNames = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"];
  const { Attributes } = await deleter.getQueueAttributes({ QueueUrl, AttributeNames });
  assert.deepEqual(Object.values(Attributes), ["0", "0"]);
}

async function deleteAll(QueueUrl, messages) {
  const Entries = messages.map(({ ReceiptHandle }, i) => ({ Id: `d${i}`, ReceiptHandle }));
  assert.equal((await deleter.deleteMessageBatch({ QueueUrl, Entries })).Successful.length, messages.length);
}

queueTest("a message is sent, received and deleted on three different nodes", async (QueueUrl) => {
  const { MessageId } = await sender.sendMessage({ QueueUrl, MessageBody: TEXT, MessageAttributes: ATTRIBUTES });
  const [message] = await receive(QueueUrl, 1, { MessageAttributeNames: ["All"] });
  assert.equal(message.MessageId, MessageId);
  assert.equal(message.Body, TEXT);
  assert.deepEqual(message.MessageAttributes, ATTRIBUTES);
  await deleter.deleteMessage({ QueueUrl, ReceiptHandle: message.ReceiptHandle });
  await assertEmpty(QueueUrl);
});

queueTest("a batch keeps its bodies and attributes", async (QueueUrl) => {
  const bodies = Array.from({ length: 10 }, (_, i) => `${i} ${TEXT}`);
  const Entries = bodies.map((MessageBody, i) => ({ Id: `m${i}`, MessageBody, MessageAttributes: ATTRIBUTES }));
  const sent = await sender.sendMessageBatch({ QueueUrl, Entries });
  assert.equal(sent.Successful.length, 10);
  assert.equal(sent.Failed, undefined);
  const messages = await receive(QueueUrl, 10, { MessageAttributeNames: ["All"] });
  assert.deepEqual(messages.map((message) => message.Body).sort(), bodies);
  messages.forEach((message) => assert.deepEqual(message.MessageAttributes, ATTRIBUTES));
  await deleteAll(QueueUrl, messages);
  await assertEmpty(QueueUrl);
});

queueTest("a number loses its trailing zeros and keeps its label", async (QueueUrl) => {
  const price = (StringValue) => ({ price: { DataType: "Number.java.math.BigDecimal", StringValue } });
  await sender.sendMessage({ QueueUrl, MessageBody: "m", MessageAttributes: price("10.500") });
  const [message] = await receive(QueueUrl, 1, { MessageAttributeNames: ["All"] });
  assert.deepEqual(message.MessageAttributes, price("10.5"));
});

queueTest("a trace header comes back as a system attribute", async (QueueUrl) => {
  const MessageSystemAttributes = { AWSTraceHeader: { DataType: "String", StringValue: TRACE } };
  const sent = await sender.sendMessage({ QueueUrl, MessageBody: "m", MessageSystemAttributes });
  assert.match(sent.MD5OfMessageSystemAttributes, /^[0-9a-f]{32}$/);
  assert.equal(sent.MD5OfMessageAttributes, undefined);
  const [message] = await receive(QueueUrl, 1, { MessageSystemAttributeNames: ["AWSTraceHeader"] });
  assert.deepEqual(message.Attributes, { AWSTraceHeader: TRACE });
});

for (const [MessageAttributeNames, expected] of [
  [[], undefined],
  [["absent"], undefined],
  [["Blob"], ["Blob"]],
  [["app.*"], ["app.count", "app.text"]],
  [[".*"], ["Blob", "app.count", "app.text"]],
]) {
  queueTest(`the filter [${MessageAttributeNames}] selects ${expected ?? "nothing"}`, async (QueueUrl) => {
    await sender.sendMessage({ QueueUrl, MessageBody: "m", MessageAttributes: ATTRIBUTES });
    const [{ MessageAttributes, MD5OfMessageAttributes }] = await receive(QueueUrl, 1, { MessageAttributeNames });
    assert.deepEqual(MessageAttributes && Object.keys(MessageAttributes).sort(), expected);
    assert.equal(MD5OfMessageAttributes === undefined, expected === undefined);
  });
}

queueTest("a FIFO group keeps its order and drops a duplicate", async (QueueUrl) => {
  const send = (node, MessageBody, MessageDeduplicationId) =>
    node.sendMessage({ QueueUrl, MessageBody, MessageDeduplicationId, MessageGroupId: "g" });
  const first = await send(sender, "one", "1");
  const second = await send(receiver, "two", "2");
  const duplicate = await send(deleter, "one, reworded", "1");
  await send(deleter, "three", "3");
  assert.ok(BigInt(first.SequenceNumber) < BigInt(second.SequenceNumber));

  const head = await receive(QueueUrl, 1);
  await assertNothingVisible(QueueUrl);
  await deleteAll(QueueUrl, head);
  const tail = await receive(QueueUrl, 2);
  assert.deepEqual([...head, ...tail].map((message) => message.Body), ["one", "two", "three"]);
  await deleteAll(QueueUrl, tail);
  await assertEmpty(QueueUrl);
  assert.deepEqual([duplicate.MessageId, duplicate.SequenceNumber], [first.MessageId, first.SequenceNumber]);
}, { FifoQueue: "true" });

queueTest("a visibility of zero brings a message back", async (QueueUrl) => {
  await sender.sendMessage({ QueueUrl, MessageBody: "m" });
  const [{ ReceiptHandle }] = await receive(QueueUrl, 1, { VisibilityTimeout: 600 });
  await assertNothingVisible(QueueUrl);
  await deleter.changeMessageVisibility({ QueueUrl, ReceiptHandle, VisibilityTimeout: 0 });
  const [again] = await receive(QueueUrl, 1, { MessageSystemAttributeNames: ["All"] });
  assert.equal(again.Attributes.ApproximateReceiveCount, "2");
  assert.notEqual(again.ReceiptHandle, ReceiptHandle);
});

queueTest("a body may be 1 MiB, counted in bytes", async (QueueUrl) => {
  const MessageBody = "é".repeat(512 * 1024);
  await sender.sendMessage({ QueueUrl, MessageBody });
  const [message] = await receive(QueueUrl, 1);
  assert.equal(message.MD5OfBody, createHash("md5").update(MessageBody).digest("hex"));
  await assert.rejects(sender.sendMessage({ QueueUrl, MessageBody: `${MessageBody}x` }), {
    Code: "InvalidParameterValue",
  });
});

queueTest("errors have their types, legacy codes and statuses", async (QueueUrl, QueueName) => {
  const rejects = (call, type, code, status) => assert.rejects(call, (error) => {
    assert.ok(error instanceof type, error);
    assert.deepEqual([error.Code, error.$metadata.httpStatusCode], [code, status]);
    return true;
  });
  await rejects(receiver.getQueueUrl({ QueueName: `${QueueName}-absent` }),
    QueueDoesNotExist, "AWS.SimpleQueueService.NonExistentQueue", 400);
  await rejects(receiver.createQueue({ QueueName, Attributes: { VisibilityTimeout: "7" } }),
    QueueNameExists, "QueueAlreadyExists", 400);
  await rejects(deleter.deleteMessage({ QueueUrl, ReceiptHandle: "garbage" }),
    ReceiptHandleIsInvalid, "ReceiptHandleIsInvalid", 404);
});

test("the SDK refuses a wrong digest, so the tests above do check digests", async (t) => {
  const mock = createServer((request, response) => {
    request.resume();
    response.writeHead(200, { "Content-Type": "application/x-amz-json-1.0", "Connection": "close" });
    response.end(JSON.stringify({ MessageId: randomUUID(), MD5OfMessageBody: "0".repeat(32) }));
  });
  await once(mock.listen(0, "127.0.0.1"), "listening");
  t.after(() => mock.close());
  const endpoint = `http://127.0.0.1:${mock.address().port}`;
  const sent = connect(endpoint).sendMessage({ QueueUrl: `${endpoint}/000000000000/q`, MessageBody: "m" });
  await assert.rejects(sent, /InvalidChecksumError/);
});
