import asyncio
import base64
import hmac
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import fabriq
from harness import DevCluster, eventually


def test_queues_are_set_listed_redriven_purged_and_deleted(client, queue, other):
    client.set_queue(queue, max_attempts=1, dead_letter=other, lease=timedelta(minutes=1))
    assert client.get_queue(queue)["settings"]["max_attempts"] == 1
    assert [each["name"] for each in client.list_queues(queue)] == [queue, other]

    client.push(queue, "bad")
    client.pop(queue).nack("é" * 2000 + "!")
    letter = client.pop(other, wait=10)
    assert letter.origin == fabriq.Origin(queue, 1, "é" * 1023 + "!")
    letter.release()
    assert client.redrive(other)["moved"] == 1
    eventually(lambda: client.get_queue(queue)["ready"], "the letter's return")

    client.purge_queue(queue)
    assert client.pop(queue) is None
    client.delete_queue(queue)
    with pytest.raises(fabriq.Error) as raised:
        client.get_queue(queue)
    assert raised.value.kind == "not_found"


def test_a_webhook_is_set_and_its_secret_signs_the_calls(tmp_path):
    calls = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append((self.headers, self.rfile.read(int(self.headers["content-length"])).decode()))
            self.send_response(204)
            self.end_headers()

    async def read_secret(url):
        async with await fabriq.aio.connect(url) as client:
            return await client.webhook_secret("orders")

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        receiver.timeout = 15
        host = f"127.0.0.1:{receiver.server_port}"
        with DevCluster(tmp_path, nodes=1, FABRIQ_WEBHOOK_TO=host) as cluster, fabriq.connect(cluster.url) as client:
            client.create_queue("orders", webhook=f"http://{host}/orders")
            assert client.get_queue("orders")["settings"]["webhook"] == f"http://{host}/orders"
            secret = client.webhook_secret("orders")
            assert asyncio.run(read_secret(cluster.url)) == secret

            client.push("orders", "paid")
            receiver.handle_request()
            [(headers, body)] = calls
            signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.{body}".encode()
            mac = hmac.digest(base64.b64decode(secret.removeprefix("whsec_")), signed, "sha256")
            assert headers["webhook-signature"] == f"v1,{base64.b64encode(mac).decode()}"

            client.set_queue("orders", webhook=None)
            assert client.get_queue("orders")["settings"]["webhook"] is None
            with pytest.raises(fabriq.Error) as raised:
                client.webhook_secret("orders")
            assert raised.value.kind == "not_found"


def test_a_topic_filters(client, queue):
    topic = f"{queue}-topic"
    client.create_topic(topic)
    client.subscribe(topic, queue, {"region": "eu"})
    (listed,) = (each for each in client.list_topics() if each["name"] == topic)
    assert (listed["subscriptions"], listed["retention"]) == ([{"queue": queue, "filter": {"region": "eu"}}], None)
    for region in ("us", "eu"):
        client.push(topic, region, headers={"region": region})
    assert (client.pop(queue).text, client.get_queue(queue)["pushed"]) == ("eu", 1)
    client.unsubscribe(topic, queue)
    client.delete_topic(topic)
    assert topic not in [each["name"] for each in client.list_topics()]


def test_any_route_can_be_called_and_shows_the_clients_name(cluster, queue):
    with fabriq.connect(cluster.url, name="mill\r\nX: y") as client:
        client.push(queue, "x")
        held = client.pop(queue)
        assert client.request("GET", f"/v1/queues/{queue}/messages/{held.id}")["holder"]["client"] == "mill??X: y"
        assert client.request("GET", "queues", query={"prefix": "a&limit=x"})["queues"] == []
        with pytest.raises(fabriq.Error, match="a path must be"):
            client.request("GET", "queues HTTP/1.1\r\n")
    with pytest.raises(fabriq.Error, match="closed"):
        client.push(queue, "x")


def test_rows_are_written_on_conditions_and_scanned_in_pages(client, name):
    table = client.create_table(name, "counts")
    key, now = "a&b=/ +é", datetime.now(timezone.utc)
    written = table.put(key, b"\xff", index=2**64 - 1, time=2**63, ttl=3600)
    row = table.get(key)
    assert (row.value, row.version, row.index, row.time) == (b"\xff", written.version, 2**64 - 1, 2**63)
    assert abs(row.expires_at - now - timedelta(hours=1)) < timedelta(seconds=30)
    assert table.put(key, "x", if_version=0) == fabriq.Written("conflict", written.version)
    assert table.put(key, "x", time=1).outcome == "outdated"
    assert table.put("clock", "x", at=now + timedelta(hours=1)).outcome == "ahead"

    for write in [table.send(f"k{number}", "v", index=number) for number in range(1200)]:
        assert write.result().outcome == "done"
    assert len(table.scan(limit=5).rows) <= 5
    assert sorted(row.index for row in table.scan_all([(100, 1199)])) == list(range(100, 1200))
    assert table.delete(key).outcome == "done"
    assert (table.get(key), table.stats()["rows"]) == (None, 1200)

    assert [each["kind"] for each in client.list_tables() if each["name"] == name] == ["counts"]
    client.delete_table(name)
    assert name not in [each["name"] for each in client.list_tables()]


def test_a_watch_makes_changes_until_it_is_forgotten(client, name, other):
    table = client.create_table(name)
    table.add_watches([fabriq.Watch("all", b"\xff", target=other), fabriq.Watch("few", "text", [(1, 2)])])
    watches = {watch["name"]: watch for watch in table.watches()["watches"]}
    assert (watches["all"]["definition"], watches["all"]["target"]) == (b"\xff", other)

    written = table.put("k", "v", index=1)
    delivery = client.pop(table.change_queue, wait=10)
    change = delivery.change
    assert (change.cause, change.version, change.old, change.new.value) == ("written", written.version, None, b"v")
    delivery.ack()

    table.remove_watch("all")
    table.end_watches([watches["few"]["id"]], "enough")
    assert all(watch["ended"] for watch in table.watches()["watches"])
    table.forget_watches(watch["id"] for watch in watches.values())
    assert table.watches()["watches"] == []
