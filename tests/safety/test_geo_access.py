"""A key that may read or write a table reaches none of its internal queues, and learns no other table's name."""

import pytest

from bridges import WORLD, Bridge, Table, changes, notifications, snapshot
from calls import Api, call, fabriq, geo_bridge, key_of
from harness import DevCluster, eventually

pytest_plugins = ["geo_fixtures"]


def feed_queue(cli, table):
    [queue] = [name for name in cli.ok("queue", "list").split() if name.startswith(f"{table.name}.feed.")]
    return queue


@pytest.mark.parametrize("pattern", ["{}", "{}*", "{}.*", "*", ""])
def test_push_and_pop_reach_neither_the_feed_nor_the_changes(dev, cli, table, name, pattern):
    url = cli.ok("key", "create", name, "--pop", pattern.format(name), "--push", pattern.format(name)).strip()
    other = Api(dev.port, key_of(url))
    with table.socket() as socket:
        snapshot(socket)
        for queue in (feed_queue(cli, table), f"{name}.changes"):
            other.fails(403, "POST", f"/v1/queues/{queue}/pop")
            other.fails(403, "GET", f"/v1/queues/{queue}/messages")
            other.fails(403, "POST", f"/v1/queues/{queue}/messages", {"body": "forged"})
            assert "admin" in fabriq(url).fails("pop", queue)
        table.put("van", 1, 1)
        assert [change["id"] for change in changes(socket, 1)] == ["van"]


def test_push_and_pop_reach_neither_the_margins_nor_the_register_of_feeds(dev, cli, table, name):
    table.watch("yard", circle=[1, 1, 100], margin=50)
    other = Api(dev.port, key_of(cli.ok("key", "create", name, "--pop", "", "--push", "")))
    with table.socket() as socket:
        snapshot(socket)
        for state in (f"{name}.margins", "_geo-bridge.feeds"):
            other.fails(403, "POST", f"/v1/queues/{state}.changes/pop")
            other.fails(403, "GET", f"/v1/queues/{state}.changes/messages")


def test_a_feed_cannot_be_made_the_target_of_another_tables_watch(cli, table, name):
    url = cli.ok("key", "create", name, "--admin", f"own-{name}", "--push", "").strip()
    with table.socket() as socket:
        snapshot(socket)
        words = ["watch", "add", f"own-{name}", "--circle=1,1,100", "--queue", feed_queue(cli, table)]
        assert "admin" in geo_bridge(url).fails(*words)


def test_a_pop_key_follows_the_feed_and_the_admin_of_the_table_may_look_into_it(dev, cli, table, name):
    reader, admin = (key_of(cli.ok("key", "create", name, scope, name)) for scope in ("--pop", "--admin"))
    with table.socket(key=reader) as socket:
        snapshot(socket)
        table.put("van", 1, 1)
        assert [change["id"] for change in changes(socket, 1)] == ["van"]
        Api(dev.port, admin).ok("GET", f"/v1/queues/{feed_queue(cli, table)}/messages")


def test_a_bridge_works_with_a_key_for_just_its_table_its_queue_and_the_register(tmp_path):
    with DevCluster(tmp_path / "data", nodes=1) as cluster:
        cli, rights = fabriq(cluster.url), ["--admin=vans", "--admin=vans-events", "--admin=_geo-bridge.*"]
        with Bridge(cli.ok("key", "create", "bridge", *rights).strip(), tmp_path) as bridge:
            table = Table(bridge, cluster.url, "vans", tmp_path)
            table.watch("yard", circle=[1, 1, 100], margin=500)
            with table.socket() as socket:
                snapshot(socket)
                for lat in (1, 1.002, 2):
                    table.put("van", 1, lat)
                assert [event for event, *_ in notifications(cli, table.queue, 3)] == ["enter", "update", "exit"]
                assert changes(socket, 1)[0]["id"] == "van"


def scrape(bridge, key):
    answer = call(bridge.port, "GET", "/metrics", key)
    assert answer.status == 200, answer
    return answer.text


def test_metrics_name_a_table_only_to_a_key_that_may_see_it(cli, bridge, table, name):
    table.watch("all", bbox=WORLD)
    eventually(lambda: name in scrape(bridge, table.api.key), "the table's series")
    assert "geo_bridge_cluster_up 1" in scrape(bridge, None)
    assert name not in scrape(bridge, None)
    assert name not in scrape(bridge, key_of(cli.ok("key", "create", name, "--admin", f"other-{name}")))
    assert name in scrape(bridge, key_of(cli.ok("key", "create", name, "--see", name)))
    assert name not in scrape(bridge, None)


def test_a_scrape_with_a_wrong_key_is_refused(bridge, table):
    assert call(bridge.port, "GET", "/metrics", table.api.key + "x").status == 401
