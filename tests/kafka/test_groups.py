"""Each client's consumer groups."""

import pytest

from clients import CLIENTS, Client, record, values

# kafkajs has neither cooperative rebalancing nor static members.
MODERN = [name for name in CLIENTS if name != "kafkajs"]
PARTITIONS = {0, 1, 2, 3}


class Group:
    """A group on a new topic."""

    def __init__(self, server, drivers, name):
        self.sent = 0
        self.members = {"topic": server.topic(len(PARTITIONS)), "group": name}
        self.producer = Client(drivers["franz"], server.members() | self.members)

    def join(self, client, **members):
        return client.start("member", **self.members, **members)

    def feed(self):
        """Adds a record to each partition, and returns their values."""
        records = [record(str(self.sent + partition), partition=partition) for partition in PARTITIONS]
        self.producer("produce", records=records)
        self.sent += len(records)
        return values(records)


@pytest.fixture
def group(server, drivers, name):
    return Group(server, drivers, name)


def share(*members):
    def have_shared():
        held = [member.held for member in members]
        return all(held) and sorted(partition for each in held for partition in each) == sorted(PARTITIONS)

    members[-1].until(have_shared, "a share of the partitions")


def assert_read_once(sent, *members):
    def read():
        return sorted(each["value"] for member in members for each in member.told["record"])

    members[-1].until(lambda: set(sent) <= set(read()), "the records")
    assert read() == sent


def test_a_group_goes_on_where_it_has_committed(client, group, server, name):
    for _ in range(2):
        sent, member = group.feed(), group.join(client)
        assert_read_once(sent, member)
        member.stop()
        assert server.committed(name) == group.sent


def test_members_share_the_partitions_and_take_over_from_one_that_leaves(client, group):
    first = group.join(client)
    share(first)
    second = group.join(client)
    share(first, second)
    sent = group.feed()
    assert_read_once(sent, first, second)
    assert {each["partition"] for each in second.records(2)} == second.held
    second.stop()
    share(first)
    sent += group.feed()
    assert_read_once(sent, second, first)


@pytest.mark.parametrize("client", MODERN, indirect=True)
def test_a_cooperative_member_gives_up_only_what_moves(client, group):
    first = group.join(client, cooperative=True)
    share(first)
    second = group.join(client, cooperative=True)
    share(first, second)
    assert sorted(sum(first.told["revoked"], [])) == sorted(second.held)
    sent = group.feed()
    assert_read_once(sent, first, second)


@pytest.mark.parametrize("client", MODERN, indirect=True)
def test_a_static_member_returns_without_a_rebalance(client, group):
    stays = group.join(client, instance="stays")
    share(stays)
    leaves = group.join(client, instance="returns")
    share(stays, leaves)
    held, rebalances = leaves.held, len(stays.told["assigned"])
    leaves.stop()
    sent, returns = group.feed(), group.join(client, instance="returns")
    assert {each["partition"] for each in returns.records(2)} == held
    assert_read_once(sent, stays, returns)
    assert len(stays.told["assigned"]) == rebalances


def test_different_clients_share_one_group(drivers, server, group):
    members = [group.join(Client(drivers[name], server.members())) for name in MODERN]
    share(*members)
    sent = group.feed()
    assert_read_once(sent, *members)
