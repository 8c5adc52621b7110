"""Of one move's notifications the exits come first, so that nothing is ever in two places."""

import pytest

from bridges import box, changes, collection, notifications, snapshot

pytest_plugins = ["geo_fixtures"]

EAST, WEST = [3, 0, 5, 2], [0, 0, 2, 2]


@pytest.mark.parametrize("margin", [0, 50])
def test_a_queue_gets_a_moves_exits_before_its_enters_and_updates(cli, table, margin):
    for name, bbox in [("both", [0, 0, 5, 2]), ("east", EAST), ("west", WEST)]:
        table.watch(name, bbox=bbox, margin=margin)
    for lon in (1, 4, 1):
        table.put("van", lon, 1)
    assert [f"{event} {watch}" for event, watch, _ in notifications(cli, table.queue, 8)] == [
        *("enter both", "enter west"),
        *("exit west", "update both", "enter east"),
        *("exit east", "update both", "enter west"),
    ]


def test_the_feed_lists_a_moves_exits_before_its_enters(table):
    table.watch("east", bbox=EAST)
    table.watch("west", bbox=WEST)
    table.put("van", 1, 1)
    table.wait_until_matched()
    with table.socket() as socket:
        snapshot(socket)
        table.put("van", 4, 1)
        [change] = changes(socket, 1)
    assert [(fence["event"], fence["watch"]) for fence in change["fences"]] == [("exit", "west"), ("enter", "east")]


def test_a_change_of_properties_leaves_one_filter_before_it_enters_another(cli, table):
    for state in ("busy", "free"):
        table.watch(state, bbox=WEST, filter={"state": state})
    for state in ("free", "busy"):
        table.put("van", 1, 1, properties={"state": state})
    heard = notifications(cli, table.queue, 3)
    assert heard == [("enter", "free", "van"), ("exit", "free", "van"), ("enter", "busy", "van")]


def test_the_order_holds_for_a_move_with_too_many_notifications_for_one_step(cli, table):
    names = {side: [f"{side}-{number}" for number in range(510)] for side in ("east", "west")}
    zones = [
        {"type": "Feature", "id": name, "geometry": box(*bbox)}
        for side, bbox in [("east", EAST), ("west", WEST)]
        for name in names[side]
    ]
    table.cli.ok("watch", "add", table.name, "--queue", table.queue, "--polygons", table.file(collection(*zones)))
    table.put("van", 1, 1)
    table.wait_until_matched()
    cli.ok("queue", "purge", table.queue)
    table.put("van", 4, 1)
    expected = [(event, name, "van") for event, side in [("exit", "west"), ("enter", "east")] for name in names[side]]
    assert notifications(cli, table.queue, len(expected)) == expected
    table.wait_until_matched()
    assert cli.ok("pop", table.queue) == ""
