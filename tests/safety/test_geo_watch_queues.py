"""A watch does not vanish, or lose a notification, because of what happens to its queue."""

import json

import boto3
import pytest
from botocore.exceptions import ClientError

from bridges import WORLD, Bridge, Table, notifications
from calls import fabriq
from harness import DevCluster, eventually, stop

pytest_plugins = ["geo_fixtures"]


def test_the_queue_of_a_watch_cannot_be_deleted_until_the_watch_is_removed(cli, api, table):
    table.watch("yard", bbox=WORLD)
    assert "yard" in cli.fails("queue", "delete", table.queue)
    assert table.name in api.fails(409, "DELETE", f"/v1/queues/{table.queue}")
    table.put("van", 1, 1)
    assert notifications(cli, table.queue, 1) == [("enter", "yard", "van")]
    table.ok("DELETE", "/watches/yard")
    cli.ok("queue", "delete", table.queue)


def test_nor_can_it_be_deleted_over_sqs(dev, api, table):
    table.watch("yard", bbox=WORLD)
    keys = {"aws_access_key_id": dev.access_key, "aws_secret_access_key": dev.secret_key}
    sqs = boto3.client("sqs", endpoint_url=f"http://127.0.0.1:{dev.port}", region_name="us-east-1", **keys)
    with pytest.raises(ClientError, match="yard"):
        sqs.delete_queue(QueueUrl=sqs.get_queue_url(QueueName=table.queue)["QueueUrl"])
    assert api.stats(table.queue)["ready"] == 0


def test_the_topic_of_a_watch_cannot_be_deleted_until_its_table_is_gone(cli, api, table):
    cli.ok("topic", "create", table.queue)
    table.watch("yard", bbox=WORLD)
    assert "yard" in cli.fails("topic", "delete", table.queue)
    assert "yard" in api.fails(409, "DELETE", f"/v1/topics/{table.queue}")
    table.ok("DELETE", "")
    cli.ok("topic", "delete", table.queue)


def test_exits_for_a_deleted_queue_hold_up_no_other_watch(cli, table, name):
    table.watch("old", bbox=WORLD, queue=f"{name}-old")
    table.watch("yard", bbox=WORLD)
    table.load("id,lon,lat\n" + "".join(f"van-{number},1,1\n" for number in range(2000)))
    table.ok("DELETE", "/watches/old")
    cli.ok("queue", "delete", f"{name}-old")
    table.wait_until_matched()
    assert cli.lines("queue", "stats", table.queue, "--json")[0]["ready"] == 2000


def test_notifications_wait_until_their_topic_has_a_subscription(cli, bridge, table, name):
    cli.ok("topic", "create", table.queue)
    table.watch("yard", bbox=[0, 0, 2, 2])
    for place in (1, 5):
        table.put("van", place, place)
    eventually(lambda: table.queue in bridge.log.read_text(), "the bridge to warn")
    cli.ok("queue", "create", f"{name}-late")
    cli.ok("topic", "subscribe", table.queue, f"{name}-late")
    assert notifications(cli, f"{name}-late", 2) == [("enter", "yard", "van"), ("exit", "yard", "van")]


@pytest.fixture
def barred(tmp_path):
    """A cluster whose only bridge may push to `open`, but not to `closed`, for which `yard` has notifications."""
    with DevCluster(tmp_path / "data", nodes=1) as cluster:
        rights = ["--admin=vans", "--admin=open", "--admin=_geo-bridge.feeds"]
        url = fabriq(cluster.url).ok("key", "create", "bridge", *rights).strip()
        with Bridge(url, tmp_path) as bridge:
            table = Table(bridge, cluster.url, "vans", tmp_path)
            table.watch("yard", bbox=[0, 0, 2, 2], queue="closed")
            table.watch("region", bbox=[0, 0, 20, 20], queue="open")
            for place in (1, 5):
                table.put("van", place, place)
            eventually(lambda: "`closed`" in bridge.log.read_text(), "the bridge to warn")
            yield cluster, bridge, table


def test_a_watch_whose_queue_is_closed_to_the_bridge_loses_nothing(barred, tmp_path):
    cluster, bridge, table = barred
    cli = fabriq(cluster.url)
    table.put("bus", 10, 10)
    assert notifications(cli, "open", 1) == [("enter", "region", "bus")]
    assert table.watches().keys() == {"yard", "region"}
    stop(bridge.process)
    with Bridge(cluster.url, tmp_path):
        assert notifications(cli, "closed", 2) == [("enter", "yard", "van"), ("exit", "yard", "van")]
        assert notifications(cli, "open", 2) == [("enter", "region", "van"), ("update", "region", "van")]


def test_removing_such_a_watch_lets_the_others_go_on(barred):
    cluster, _, table = barred
    table.ok("DELETE", "/watches/yard")
    heard = notifications(fabriq(cluster.url), "open", 2)
    assert heard == [("enter", "region", "van"), ("update", "region", "van")]


def test_a_retained_topic_keeps_a_watchs_notifications_in_their_order(table, retained):
    table.cli.ok("watch", "add", table.name, "--queue", retained.name, "--bbox=0,0,2,2")
    for lon in (1, 1.5, 3):
        table.put("van", lon, 1)
    eventually(lambda: len(retained.records()) >= 3, "the notifications")
    assert [json.loads(record["body"])["event"] for record in retained.records()] == ["enter", "update", "exit"]
