"""A little of every kind of traffic, for a cluster of `machines`."""

import hashlib
import hmac
import json
import time

from support import bearer, http, key_of


def sqs(address, url, action, body):
    """One request of the JSON protocol, with Signature Version 4."""
    key, secret = key_of(url).split(":")
    now, target = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), f"AmazonSQS.{action}"
    signed = {"host": address, "x-amz-date": now, "x-amz-target": target}
    names, scope = ";".join(signed), f"{now[:8]}/us-east-1/sqs/aws4_request"
    lines = "".join(f"{name}:{value}\n" for name, value in signed.items())
    request = f"POST\n/\n\n{lines}\n{names}\n{hashlib.sha256(json.dumps(body).encode()).hexdigest()}"
    signature = f"AWS4{secret}".encode()
    for part in [
        *scope.split("/"),
        f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}",
    ]:
        signature = hmac.digest(signature, part.encode(), "sha256")
    authorization = f"AWS4-HMAC-SHA256 Credential={key}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
    headers = {**signed, "Authorization": authorization, "Content-Type": "application/x-amz-json-1.0"}
    return http(f"https://{address}/", "POST", body, headers)


def ok(answer):
    status, text = answer
    assert status in range(200, 300), answer
    return text


def traffic(machines, body="paid"):
    """Sends `body` through the native port, the HTTP API, SQS and the bridge, and takes it out again."""
    first, run = machines[0], machines[0].operator.run
    url, address = first.url(), machines[-1].address
    run("fabriq", "queue", "create", "orders")
    run("fabriq", "topic", "create", "events")
    run("geo-bridge", "watch", "add", "geo.buses", "--queue", "geo.depot", "--circle", "10,50,500")

    run("fabriq", "push", "orders", *[body] * 200)
    assert run("fabriq", "pop", "orders", "--count", "200", "--wait", "60s").count(body) == 200

    run("fabriq", "topic", "create", "rides", "--partitions", "1")
    run("fabriq", "push", "rides", body)
    assert body in run("fabriq", "topic", "read", "rides", "--group", "billing")
    run("fabriq", "topic", "subscribe", "rides", "orders")

    queue = f"https://{address}/v1/queues/orders"
    ok(http(f"{queue}/messages", "POST", {"body": body}, bearer(url)))
    [message] = json.loads(ok(http(f"{queue}/pop", "POST", {"wait": "30s"}, bearer(url))))["messages"]
    ok(http(f"{queue}/ack", "POST", {"receipts": [message["receipt"]]}, bearer(url)))

    ok(sqs(address, url, "SendMessage", {"QueueUrl": "orders", "MessageBody": body}))
    received = ok(sqs(address, url, "ReceiveMessage", {"QueueUrl": "orders", "WaitTimeSeconds": 20}))
    [message] = json.loads(received)["Messages"]
    ok(sqs(address, url, "DeleteMessage", {"QueueUrl": "orders", "ReceiptHandle": message["ReceiptHandle"]}))

    bus = {"type": "Feature", "geometry": {"type": "Point", "coordinates": [10, 50]}, "properties": {"note": body}}
    ok(http(f"https://{first.bridge_address}/v1/tables/geo.buses/features/bus-7", "PUT", bus, bearer(url)))
    assert body in run("fabriq", "pop", "geo.depot", "--wait", "60s")
