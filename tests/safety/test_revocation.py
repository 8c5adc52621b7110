"""A revoked key takes the keys that it made with it, and what else it made is named."""

import subprocess

import pytest

from calls import Api, fabriq, key_of
from harness import eventually, stop


class Key:
    """A key with all rights, made by `maker`."""

    def __init__(self, dev, maker, name):
        url = maker.ok("key", "create", name, "--admin", "").strip()
        self.cli, self.api, self.id = fabriq(url), Api(dev.port, key_of(url)), key_of(url).partition(":")[0]

    def works(self):
        status = self.api("GET", "/v1/key").status
        assert (status, self.cli.run("queue", "list").returncode) in [(200, 0), (401, 1)]
        return status == 200


@pytest.fixture
def line(dev, cli, name):
    """Three keys, each made by the one before."""
    keys = [Key(dev, cli, name)]
    for suffix in ("child", "grandchild"):
        keys.append(Key(dev, keys[-1].cli, f"{name}-{suffix}"))
    return keys


@pytest.fixture
def links(cli, queue, line):
    """The first key subscribes a queue to a topic, and the last gives that queue a dead-letter queue."""
    topic, dead = f"{queue}-topic", f"{queue}-dead"
    cli.ok("topic", "create", topic)
    cli.ok("queue", "create", dead)
    line[0].cli.ok("topic", "subscribe", topic, queue)
    line[2].cli.ok("queue", "set", queue, "--max-attempts=3", "--dead-letter", dead)
    return [{"kind": "dead_letter", "from": queue, "to": dead}, {"kind": "subscription", "from": topic, "to": queue}]


def test_the_keys_that_a_key_made_go_with_it_and_are_named(dev, cli, name, line):
    sibling = Key(dev, cli, f"{name}-sibling")
    printed = cli.ok("key", "revoke", line[0].id)
    assert [key.works() for key in [*line, sibling]] == [False, False, False, True]
    assert [key.id in printed for key in [*line[1:], sibling]] == [True, True, False]


def test_the_key_that_made_a_revoked_one_stays(cli, line):
    cli.ok("key", "revoke", line[1].id)
    assert [key.works() for key in line] == [True, False, False]


def test_a_consumer_with_a_descendants_key_is_ended(cli, api, queue, line):
    cli.ok("push", queue, "before")
    consumer = line[2].cli.start("pop", queue, "--follow", stdout=subprocess.DEVNULL)
    try:
        eventually(lambda: api.stats(queue)["acked"] == 1, "the consumer to begin")
        cli.ok("key", "revoke", line[0].id)
        assert consumer.wait(15) == 1
    finally:
        stop(consumer)


@pytest.mark.parametrize("by_itself", [False, True], ids=["by the root key", "by itself"])
def test_the_command_names_the_keys_that_go_and_the_links_that_stand(cli, line, links, by_itself):
    printed = (line[0].cli if by_itself else cli).ok("key", "revoke", line[0].id).splitlines()
    for parts in [*([f"`{link['from']}`", f"`{link['to']}`"] for link in links), [line[1].id], [line[2].id]]:
        assert any(all(part in each for part in parts) for each in printed), (parts, printed)
    assert len(printed) == 4


@pytest.mark.parametrize("by_itself", [False, True], ids=["by the root key", "by itself"])
def test_the_answer_names_the_keys_that_go_and_the_links_that_stand(api, line, links, by_itself):
    answer = (line[0].api if by_itself else api)("DELETE", f"/v1/keys/{line[0].id}")
    assert [key.works() for key in line] == [False] * 3
    assert answer.status == 200
    assert {key["id"] for key in answer.json()["keys"]} == {line[1].id, line[2].id}
    assert sorted(answer.json()["links"], key=lambda link: link["kind"]) == links


def test_links_that_are_gone_or_are_now_anothers_are_not_named(cli, api, queue, line, links):
    cli.ok("topic", "unsubscribe", f"{queue}-topic", queue)
    cli.ok("topic", "subscribe", f"{queue}-topic", queue)
    api.ok("PATCH", f"/v1/queues/{queue}", {"max_attempts": None, "dead_letter": None})
    assert api("DELETE", f"/v1/keys/{line[2].id}").status == 204
    assert api.ok("DELETE", f"/v1/keys/{line[0].id}")["links"] == []
