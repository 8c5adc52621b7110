"""The readers of a group share a topic's partitions, and go on from the offsets that the group has stored."""

import subprocess
from urllib.parse import quote

import pytest

from calls import Api, fabriq, key_of
from harness import eventually
from retained import Group, Reader, Topic, bodies, following, id_of, in_place, keyed


@pytest.fixture
def group(retained, name):
    return Group(retained, name)


def read(cli, group, *flags):
    return cli.lines("topic", "read", group.topic.name, "--group", group.name, "--json", *flags)


def metric(api, name, group):
    lines = api("GET", "/metrics").text.splitlines()
    return [float(line.split()[-1]) for line in lines if line.startswith(f"{name}{{") and f'"{group.name}"' in line]


def test_a_group_goes_on_where_it_stopped_until_it_is_reset_or_deleted(cli, api, retained, group):
    retained.push(*keyed(range(40)))
    first = read(cli, group, "--count=15")
    assert cli.lines("group", "show", group.name, "--json") == [group.show()]
    assert (group.show()["lag"], group.show()["readers"]) == (25, 0)
    assert group.show() in cli.lines("group", "list", "--json")
    assert group.show() in api.ok("GET", "/v1/groups")["groups"]
    assert [group.name, "0", "25", retained.name] in map(str.split, cli.ok("group", "list").splitlines())
    assert len(cli.ok("group", "show", group.name).splitlines()) == 1 + 4
    assert in_place(first + read(cli, group, "--from=latest")) == retained.records()
    assert read(cli, group) == []

    later = retained.push_later(*keyed(range(40, 50)))
    for to, count in (("latest", 0), (later, 10), ("earliest", 50)):
        cli.ok("group", "reset", group.name, "--topic", retained.name, "--to", to)
        assert group.show()["lag"] == len(read(cli, group)) == count
    cli.ok("group", "delete", group.name)
    assert "no group" in cli.fails("group", "show", group.name)
    assert len(read(cli, group)) == 50
    api.ok("DELETE", group.path)
    api.fails(404, "DELETE", group.path)


def test_a_group_that_begins_at_the_end_misses_nothing_after_it(cli, retained, group):
    retained.push(*keyed(range(20)))
    assert read(cli, group, "--from=latest") == []
    retained.set(partitions=9)
    ids = retained.push(*keyed(range(40), keys=40))
    assert group.show()["lag"] == 40
    assert sorted(map(id_of, read(cli, group, "--from=latest"))) == sorted(ids)


def test_a_group_stores_only_what_a_pipe_has_taken(cli, retained, group):
    retained.push(*keyed(range(20)))
    process = cli.start("topic", "read", retained.name, "--group", group.name, stdout=subprocess.PIPE, bufsize=0)
    first = process.stdout.readline().decode().strip()
    process.stdout.close()
    assert process.wait(30) == 0
    assert sorted(map(int, [first, *bodies(read(cli, group))])) == list(range(20))


def test_two_readers_share_the_partitions_and_one_takes_over_from_a_killed_one(cli, retained, group, tmp_path):
    group.reset("earliest")
    ids = []

    def push():
        ids.extend(retained.push(*keyed(range(32), keys=32)))

    words = retained.name, "--group", group.name
    with following(cli, tmp_path / "a", *words) as (doomed, one), following(cli, tmp_path / "b", *words) as (_, other):
        eventually(lambda: push() or (one() and other()), "both to get records", every=0.1)
        eventually(lambda: group.show()["lag"] == 0, "both to catch up")
        assert sorted(map(id_of, one() + other())) == sorted(ids)
        assert group.show()["readers"] == 2
        assert "has readers" in cli.fails("group", "reset", group.name, "--topic", retained.name, "--to=earliest")
        assert "has readers" in cli.fails("group", "delete", group.name)

        doomed.kill()
        doomed.wait()
        push()
        eventually(lambda: group.show()["lag"] == 0, "the other to take over", within=30)
    assert sorted(map(id_of, one() + other())) == sorted(ids)
    assert group.show()["readers"] == 0


def test_over_http_a_partition_changes_hands_at_its_stored_offset(retained, group):
    retained.push(*keyed(range(64), keys=32))
    one, other = Reader(group, "one"), Reader(group, "other")
    records = one.read(max=8)
    one.commit()
    assert other.read() == []
    for reader in (one, other):
        records += reader.read(max=8)
        reader.commit()
    assert (len(one.partitions()), one.partitions() | other.partitions()) == (2, {0, 1, 2, 3})
    assert len(other.partitions()) == 2

    assert one.read(max=8)
    one.leave()
    assert in_place(records + other.read()) == retained.records()
    other.commit()
    assert group.offsets() == retained.column("end")


def test_a_reader_that_stayed_away_cannot_commit_and_offsets_never_go_back(api, retained, group):
    retained.push(*keyed(range(40)))
    slow, other = Reader(group, "slow", absence="100ms"), Reader(group, "other")
    assert len(slow.read()) == 40
    eventually(lambda: other.read(max=4) and len(other.partitions()) == 4, "the partitions to change hands")
    refusal = api(*slow.commit_request())
    assert (refusal.status, refusal.json()["error"]["lease_lost"]) == (409, True)
    api.fails(404, "GET", group.path)

    early = other.commit_request()
    other.read()
    other.commit()
    api.ok(*early)
    assert group.offsets() == retained.column("end")


def test_a_reader_from_before_a_reset_starts_over_though_it_repeats_its_read(api, retained, group):
    retained.push(*keyed(range(40)))
    stale = Reader(group, "stale", absence="100ms")
    stale.read()
    stale.commit()
    before = stale.positions
    eventually(lambda: group.show()["readers"] == 0, "the reader to lapse")
    group.reset("earliest")
    api.fails(409, *stale.commit_request())
    stale.members = {}
    for _ in range(2):
        stale.positions = before
        assert len(stale.read()) == 40
    stale.commit()
    assert stale.read() == []


def test_lag_is_measured_and_an_overtaken_group_is_told_until_it_is_reset(cli, api, name):
    group = Group(Topic(api, name).create(partitions=1), name)
    group.reset("earliest")
    for number in range(5):
        group.topic.push(f"{number:01000}")
    read(cli, group, "--count=1")
    names = ["fabriq_group_lag", "fabriq_group_overtaken", "fabriq_group_readers"]
    assert [metric(api, each, group) for each in names] == [[4], [0], [0]]

    group.topic.set(max_bytes=2500)
    eventually(lambda: group.topic.column("start") == [3], "the oldest to go")
    assert [metric(api, each, group) for each in names] == [[4], [2], [0]]
    assert "overtaken" in cli.ok("group", "show", name)
    for _ in range(2):
        assert "fabriq group reset" in cli.fails("topic", "read", name, "--group", name)
    group.reset("earliest")
    assert [record["offset"] for record in read(cli, group)] == [3, 4]
    assert [metric(api, each, group) for each in names] == [[0], [0], [0]]


def test_a_key_sees_and_moves_a_group_only_in_its_own_topics(dev, cli, api, name, retained, group):
    def holder(*rights):
        url = cli.ok("key", "create", name, *rights).strip()
        return fabriq(url), Api(dev.port, key_of(url))

    hidden = Group(Topic(api, f"{name}-hidden").create(), group.name)
    retained.push("a")
    for each in (group, hidden):
        each.reset("earliest")
    before = group.show()

    stranger, http = holder("--admin", f"{name}-other")
    assert stranger.ok("group", "list", "--json") == ""
    http.fails(404, "GET", group.path)
    assert metric(http, "fabriq_group_lag", group) == metric(Api(dev.port, None), "fabriq_group_lag", group) == []

    watcher, http = holder("--see", retained.name)
    assert {each["topic"] for each in http.ok("GET", group.path)["offsets"]} == {retained.name}
    assert metric(http, "fabriq_group_lag", group) == [1]
    assert "lacks the scope" in watcher.fails("topic", "read", retained.name, "--group", group.name)
    place = {"positions": [{"partition": 0, "offset": 0}]}
    for verb, body in (("reset", {"to": "latest"}), ("commit", {"reader": "r", **place}), ("leave", {"reader": "r"})):
        http.fails(403, "POST", f"{group.path}/{verb}", {"topic": retained.name, **body})

    reader, _ = holder("--pop", retained.name)
    reader.fails("group", "delete", group.name)
    assert group.show() == before
    assert bodies(read(reader, group)) == ["a"]
    reader.ok("group", "reset", group.name, "--topic", retained.name, "--to=earliest")


def test_a_groups_name_may_be_any_text(cli, api, name, retained):
    odd = f'{name} "é"/\\%'
    cli.ok("group", "reset", odd, "--topic", retained.name, "--to=latest")
    assert api.ok("GET", f"/v1/groups/{quote(odd, safe='')}")["name"] == odd
    cli.ok("group", "delete", odd)


def test_a_bad_request_about_a_group_stores_nothing(cli, api, queue, retained, group):
    for bad in ("", "a\nb", "g" * 256):
        cli.fails("group", "reset", bad, "--topic", retained.name, "--to=earliest")
    for topic, to in ((queue, "earliest"), ("missing", "earliest"), (retained.name, "soon")):
        cli.fails("group", "reset", group.name, "--topic", topic, "--to", to)
    for status, place in ((404, {"partition": 4, "offset": 0}), (409, {"partition": 1, "offset": 1})):
        body = {"topic": retained.name, "reader": "r", "positions": [{"partition": 0, "offset": 0}, place]}
        api.fails(status, "POST", f"{group.path}/commit", body)
    api.fails(404, "GET", group.path)
