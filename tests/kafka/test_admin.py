"""Each client's calls for administrators."""

import pytest

from clients import ADMINS, record, values
from harness import eventually
from servers import expected
from wire import Error

with_admins = pytest.mark.parametrize("client", ADMINS, indirect=True)


@with_admins
def test_a_topic_is_created_changed_and_deleted(client, server, name):
    def keeping():
        configs = client("describe_configs")
        return [configs[each] for each in ("retention.ms", "retention.bytes", "cleanup.policy")]

    client = client.having(topic=name)
    client("create_topic", partitions=2, copies=3, configs={"retention.ms": "3600000", "cleanup.policy": "delete"})
    server.spread(name, 2)
    assert name in client("list_topics")
    assert client("describe_topic") == [3, 3]
    assert keeping() == ["3600000", "-1", "delete"]
    assert client.refusal("create_topic", partitions=2).error == Error.TOPIC_ALREADY_EXISTS

    client("alter_configs", configs={"retention.ms": "-1", "retention.bytes": "1000000"})
    client("add_partitions", partitions=3)
    server.spread(name, 3)
    assert client("describe_topic") == [3, 3, 3]
    assert keeping() == ["-1", "1000000", "delete"]
    assert client.refusal("add_partitions", partitions=2).error == Error.INVALID_PARTITIONS

    client("produce", records=[record(value, partition=2) for value in "abc"])
    client("delete_records", partition=2, offset=2)
    assert client("offset_at", partition=2, time=-2) == 2
    assert values(client.read(1, offset=2, partition=2)) == ["c"]

    client("delete_topic")
    server.spread(name, 0)
    assert name not in client("list_topics")
    assert client.refusal("delete_topic").error == Error.UNKNOWN_TOPIC_OR_PARTITION


@with_admins
def test_compaction_is_refused_at_once(client, server, name):
    orders = {"create_topic": {"topic": name, "partitions": 1}, "alter_configs": {"topic": server.topic()}}
    client = client.having(configs={"cleanup.policy": "compact"})
    for action, members in orders.items():
        if error := expected("a compacted topic"):
            refusal = client.refusal(action, **members)
            assert refusal.error == error
            assert "compaction" in refusal.text or client.name == "kafkajs"  # It has words of its own for each code.
        else:
            client(action, **members)


@with_admins
def test_a_group_is_listed_described_and_deleted(client, server, name):
    lister = client.having(topic=server.topic(2))
    client = lister.having(group=name)
    client("produce", records=[record("a", partition=0), record("b", partition=1), record("c", partition=1)])
    member = client.start("member")
    eventually(lambda: server.committed(name) == 3, "a commit")
    assert name in lister("list_groups")
    described = client("describe_group")
    assert (described["state"], [sorted(each) for each in described["members"]]) == ("Stable", [[0, 1]])
    assert sorted(client("group_offsets")) == [[0, 1], [1, 2]]
    assert client.refusal("delete_group").error == Error.NON_EMPTY_GROUP

    member.stop()
    eventually(lambda: client("describe_group") == {"state": "Empty", "members": []}, "the group to be empty")
    client("delete_group")
    assert name not in lister("list_groups")
    assert server.committed(name) == 0
    assert client.refusal("delete_group").error == Error.GROUP_ID_NOT_FOUND


def test_what_a_new_topic_may_ask_for(server, name):
    assert server.create("no/slash") == Error.INVALID_TOPIC
    assert server.create(name, partitions=0) == Error.INVALID_PARTITIONS
    assert server.create(name, copies=4) == Error.INVALID_REPLICATION_FACTOR
    assert server.create(name, configs=[("no.such.setting", "1")]) == Error.INVALID_CONFIG
    assert server.create(name, configs=[("retention.ms", "soon")]) == Error.INVALID_CONFIG
    assert server.create(name, configs=[("segment.ms", "60000")]) == expected("a setting that fabriq does not honour")
    with server.connect() as connection:
        placement = [(0, list(connection.brokers()))]
    assert server.create(f"{name}-placed", -1, -1, placement) == expected("partitions that are placed by hand")


def test_a_topic_has_defaults(client, server, name):
    assert server.create(name, partitions=-1, copies=1) == Error.NONE
    partitions = expected("the partitions of a topic by default")
    server.spread(name, partitions)
    assert client("describe_topic", topic=name) == [expected("the copies of a topic that asks for one")] * partitions
