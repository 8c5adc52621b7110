// Polls the queue at the given URL, with the SDK's own retries, until a message comes. Prints the status of each
// answer, and then the message's body.

import assert from "node:assert/strict";

import { SQS } from "@aws-sdk/client-sqs";

const QueueUrl = process.argv[2];
const { origin, hostname } = new URL(QueueUrl);
assert.equal(hostname, "127.0.0.1", "the queue must be on loopback");

const sqs = new SQS({ endpoint: origin });
const printStatus = (next) => async (request) => {
  const answer = await next(request);
  console.log(String(answer.response.statusCode));
  return answer;
};
sqs.middlewareStack.add(printStatus, { step: "deserialize", priority: "low" });

let Messages;
while (!Messages) {
  ({ Messages } = await sqs.receiveMessage({ QueueUrl, WaitTimeSeconds: 1 }));
}
console.log(Messages[0].Body);
