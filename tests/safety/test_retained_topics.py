"""A retained topic keeps what is pushed to it, by whichever way, and gives it back from any offset or time."""

import json
import time

import pytest

from calls import Api, fabriq, key_of
from harness import eventually
from retained import (
    Group,
    Topic,
    assert_no_gap,
    bodies,
    by_key,
    following,
    id_of,
    in_place,
    jsonl,
    keyed,
    seconds,
)


def settings(topic):
    shown = topic.show()
    return shown["retention"], shown["max_bytes"], shown["partitions"]


def test_a_topic_is_made_shown_changed_and_deleted(cli, api, name):
    topic = Topic(api, name)
    cli.ok("topic", "create", name, "--max-bytes=1MiB")
    assert settings(topic) == ("7days", 1 << 20, 8)
    cli.ok("topic", "set", name, "--retention=forever", "--max-bytes=0", "--partitions=9")
    assert settings(topic) == ("forever", None, 9)
    cli.ok("push", name, "a", "b")
    assert cli.lines("topic", "show", name, "--json") == [topic.show()]
    assert sum(topic.column("end")) == 2
    assert all(word in cli.ok("topic", "show", name) for word in ("forever", "PARTITION"))
    [listed] = [each for each in json.loads(cli.ok("topic", "list", "--json")) if each["name"] == name]
    assert listed["partitions"] == 9
    assert listed in api.ok("GET", "/v1/topics")["topics"]

    group = Group(topic, name)
    group.reset("latest")
    cli.ok("topic", "delete", name)
    assert "does not exist" in cli.fails("topic", "read", name)
    assert topic.create(partitions=2).records() == []
    assert topic.push({"body": "new", "key": "k"})[0].endswith("-0-0")
    assert cli.ok("topic", "read", name, "--group", group.name) == "new\n"


def test_making_a_topic_again_never_makes_it_keep_less(cli, retained):
    cli.ok("topic", "create", retained.name)
    for less in ("--retention=1h", "--max-bytes=1GiB", "--partitions=3"):
        cli.fails("topic", "create", retained.name, less)
    assert "taken away" in cli.fails("topic", "set", retained.name, "--partitions=3")
    assert settings(retained) == ("7days", None, 4)
    cli.ok("topic", "create", retained.name, "--retention=8d")
    assert settings(retained) == ("8days", None, 4)
    retained.set(max_bytes="1MiB")
    assert "keeps more" in cli.fails("topic", "create", retained.name, "--partitions=8")


@pytest.mark.parametrize("way", ["command line", "HTTP", "HTTP with an Idempotency-Key"])
def test_a_push_gives_the_place_at_which_its_record_is_read(cli, retained, way):
    messages = keyed(range(200)) + [{"body": f"loose {number}"} for number in range(50)]
    if way == "command line":
        ids = cli.ok("push", retained.name, "--jsonl", "--print-ids", feed=jsonl(messages)).split()
    else:
        ids = retained.push(*messages, once=None if way == "HTTP" else "first")
    records = retained.records(max=37)
    assert {id_of(record): record["body"] for record in records} == dict(zip(ids, bodies(messages), strict=True))
    assert {**by_key(records), None: []} == {**by_key(messages), None: []}
    assert len({(record["key"], record["partition"]) for record in records if record["key"]}) == 8
    assert in_place(cli.lines("topic", "read", retained.name, "--json")) == records
    assert all(abs(seconds(record) - time.time()) < 60 for record in records)


def test_a_record_keeps_its_bytes(cli, retained):
    odd = {"body_base64": "/wAK", "key": "é", "headers": {"text": "t", "bytes": {"base64": "/w=="}}}
    retained.push(odd, {"body": "", "key": "é"}, *[{"body": "x" * (1 << 20), "key": "é"}] * 5)
    first, empty, *large = retained.records()
    assert {member: first[member] for member in odd} == odd
    assert [len(record["body"]) for record in [empty, *large]] == [0] + [1 << 20] * 5
    assert cli.run("topic", "read", retained.name, "--count=2").stdout == b"\xff\0\n\n\n"


def test_a_repeat_with_an_idempotency_key_is_stored_once_though_partitions_were_added(retained):
    messages = [*keyed(range(40), keys=20), "loose"]
    ids = retained.push(*messages, once="one")
    assert retained.push(*messages, once="one") == ids
    retained.set(partitions=7)
    assert retained.push(*messages, once="one") == ids
    later = retained.push(*messages, once="two")
    assert retained.push(*messages, once="two") == later
    assert sorted(map(id_of, retained.records())) == sorted(ids + later)


def test_a_repeat_with_a_deduplication_id_gets_the_first_records_id(cli, retained):
    messages = [{"body": "a", "dedup_id": "1"}, {"body": "b", "dedup_id": "1", "key": "k"}]
    retained.push(*keyed(range(20)))
    ids = retained.push(*messages, *messages)
    assert ids[:2] == ids[2:] == retained.push(*messages, once="again")
    assert cli.ok("push", retained.name, "other", "--dedup-id=1", "--print-ids").split() == ids[:1]
    stored = {id_of(record): record["body"] for record in retained.records()}
    assert (len(stored), stored[ids[0]], stored[ids[1]]) == (22, "a", "b")


def test_outputs_are_stored_once_and_in_their_order(api, queue, retained):
    api.push(queue, {"body": "task"})
    [task] = api.pop(queue)
    outputs = [*keyed(range(40), to=retained.name), {"to": retained.name, "body": "loose"}]
    for _ in range(2):
        api.ok("POST", f"/v1/queues/{queue}/ack-and-push", {"receipt": task["receipt"], "outputs": outputs})
    eventually(lambda: sum(retained.column("end")) >= len(outputs), "the outputs")
    retained.push(*keyed(range(40, 48)))
    assert by_key(retained.records()) == by_key(outputs + keyed(range(40, 48)))
    assert len({(record["key"], record["partition"]) for record in retained.records()}) == 9


def test_a_schedule_pushes_each_tick_once(cli, retained):
    cli.ok("schedule", "create", retained.name, "--cron", "* * * * * *", "--to", retained.name, "--key=k", "tick")
    try:
        assert "schedule" in cli.fails("topic", "delete", retained.name)
        eventually(lambda: sum(retained.column("end")) >= 2, "two ticks")
    finally:
        cli.ok("schedule", "delete", retained.name)
    ticks = [record["headers"]["scheduled-at"] for record in retained.records()]
    assert ticks == sorted(set(ticks))


def test_reading_begins_and_ends_where_it_is_told(cli, retained):
    def printed(*flags):
        return in_place(cli.lines("topic", "read", retained.name, "--json", *flags))

    def numbers(records):
        return sorted(map(int, bodies(records)))

    retained.push(*keyed(range(40)))
    second = retained.push_later(*keyed(range(40, 80)))
    third = retained.push_later(*keyed(range(80, 120)))
    for start, to, wanted in [
        (second, "latest", range(40, 120)),
        ("earliest", second, range(40)),
        (second, third, range(40, 80)),
        (third, second, []),
        ("latest", "latest", []),
        ("1h", "latest", range(120)),
        ("2999-01-01T00:00Z", "latest", []),
    ]:
        assert numbers(printed("--from", start, "--to", to)) == list(wanted), (start, to)
        assert numbers(retained.records(start, to, max=30)) == list(wanted), (start, to)

    assert numbers(printed("--key=k3")) == numbers(retained.records(key="k3")) == list(range(3, 120, 8))
    assert len(printed("--count=7")) == 7
    partition = retained.records()[0]["partition"]
    rest = [record for record in retained.records() if record["partition"] == partition][3:]
    assert printed("--partition", partition, "--offset=3") == rest
    assert retained.records(partitions=[partition], positions=[{"partition": partition, "offset": 3}]) == rest


def test_a_follower_gets_what_comes_also_in_added_partitions(cli, retained, tmp_path):
    retained.push("old")
    with following(cli, tmp_path / "out", retained.name) as (process, printed):
        eventually(printed, "the old record")
        retained.push(*keyed(range(40), keys=40))
        retained.set(partitions=9)
        retained.push(*keyed(range(40, 80), keys=40))
        eventually(lambda: len(printed()) >= 81, "the new records")
    assert process.returncode == 0
    assert_no_gap(printed())
    assert in_place(printed()) == retained.records()
    assert max(record["partition"] for record in printed()) >= 4


def test_a_read_waits_as_long_as_it_is_told(retained):
    positions, began = retained.read("latest")["positions"], time.monotonic()
    assert retained.read(positions=positions, wait="200ms") == {
        "records": [],
        "positions": positions,
        "is_at_end": False,
    }
    assert time.monotonic() - began >= 0.2


def test_old_records_go_and_a_reader_that_they_leave_behind_is_told(cli, api, name):
    topic = Topic(api, name).create(partitions=1, retention="1h")
    topic.push("a", "b", "c")
    stored_at = seconds(topic.records()[0])
    topic.set(retention="1s")
    eventually(lambda: topic.column("start") == [3], "the records to go")
    assert time.time() >= stored_at + 1
    assert (topic.records(), topic.column("bytes")) == ([], [0])

    topic.set(retention="1h")
    assert topic.push("d") == ["0-3-0"]
    assert cli.ok("topic", "read", name) == "d\n"
    for offset, complaint in ((2, "overtaken"), (5, "past its end")):
        assert complaint in cli.fails("topic", "read", name, "--partition=0", "--offset", offset)
        answer = api("POST", f"{topic.path}/read", {"positions": [{"partition": 0, "offset": offset}]})
        assert (answer.status, answer.json()["error"]["out_of_range"]) == (409, True)


def test_past_its_share_of_the_size_a_partition_drops_its_oldest(api, name):
    topic = Topic(api, name).create(partitions=2, max_bytes=40_000)
    [quiet] = topic.push({"body": "quiet", "key": "foobar"})
    ids = [topic.push({"body": f"{number:02000}", "key": "abc"})[0] for number in range(30)]
    assert quiet[0] != ids[0][0]
    eventually(lambda: max(topic.column("bytes")) <= 20_000, "the surplus to go")
    assert sorted(map(id_of, topic.records())) == sorted([quiet, *ids[-9:]])


def test_each_use_of_a_topic_needs_its_right(dev, cli, name, queue, retained):
    uses = {
        "show": (["topic", "show", retained.name], "GET", "", None),
        "push": (["push", retained.name, "b"], "POST", "/messages", {"body": "b"}),
        "read": (["topic", "read", retained.name], "POST", "/read", None),
        "set": (["topic", "set", retained.name, "--retention=9d"], "PATCH", "", {"retention": "9d"}),
        "replay": (
            ["topic", "subscribe", retained.name, queue, "--from=earliest"],
            "PUT",
            f"/subscriptions/{queue}",
            {"from": "earliest"},
        ),
    }
    retained.push("secret")
    for rights, allowed in [
        (["--admin", queue], set()),
        (["--see", retained.name], {"show"}),
        (["--push", retained.name], {"show", "push"}),
        (["--pop", retained.name, "--admin", queue], {"show", "read"}),
        (["--admin", retained.name], {"show", "push", "read", "set"}),
        (["--admin", retained.name, "--admin", queue], set(uses)),
    ]:
        url = cli.ok("key", "create", name, *rights).strip()
        for use, (words, method, path, body) in uses.items():
            assert (fabriq(url).run(*words).returncode == 0) == (use in allowed), (rights, use)
            status = Api(dev.port, key_of(url))(method, retained.path + path, body).status
            assert status in ((200, 204) if use in allowed else (403,)), (rights, use)


def test_a_manifest_has_the_settings_and_drops_no_record_unasked(dev, cli, name, queue, retained):
    admin = fabriq(cli.ok("key", "create", name, "--admin", f"{name}*").strip())
    retained.set(retention="forever", max_bytes="1MiB")
    retained.subscribe(queue, "earliest", filter={"region": "eu"})
    retained.push("kept")
    exported = admin.ok("export")
    assert admin.ok("apply", "-", feed=exported) == ""
    assert "keeps records (1)" in admin.fails("apply", "-", "--prune", feed=f"[queues.{queue}]")
    assert "partitions" in admin.fails("apply", "-", feed=f"[topics.{retained.name}]\npartitions = 2")
    assert admin.ok("apply", "-", feed=f"[topics.{retained.name}]") == ""

    more = f"[topics.{retained.name}]\npartitions = 6"
    assert admin.ok("apply", "-", "--dry-run", feed=more).startswith(f"~ topic {retained.name}")
    assert settings(retained) == ("forever", 1 << 20, 4)
    admin.ok("apply", "-", feed=more)
    assert (settings(retained), bodies(retained.records())) == (("forever", 1 << 20, 6), ["kept"])

    cli.ok("topic", "delete", retained.name)
    admin.ok("apply", "-", feed=exported)
    assert admin.ok("export") == exported


def test_bad_settings_are_refused_and_make_no_topic(cli, api, name, queue):
    topic = f"{name}-topic"
    for flag in ("--partitions=0", "--partitions=1025", "--retention=0s", "--retention=soon", "--max-bytes=-1"):
        cli.fails("topic", "create", topic, flag)
    for body in ({"partitions": 0}, {"partitions": 1 << 16}, {"retention": "9999d"}, {"max_bytes": -1}):
        api.fails(400, "PUT", f"/v1/topics/{topic}", body)
    api.fails(404, "PATCH", f"/v1/topics/{topic}", {"partitions": 2})
    api.fails(404, "GET", f"/v1/topics/{topic}")
    assert "queue" in cli.fails("topic", "create", queue, "--retention=1h")
    assert "is a queue" in cli.fails("topic", "read", queue)

    cli.ok("topic", "create", topic)
    assert "--retention" in cli.fails("topic", "set", topic)
    api.fails(400, "PATCH", f"/v1/topics/{topic}", {})
    assert "keeps nothing" in cli.fails("topic", "read", topic)
    assert "keeps nothing" in cli.fails("topic", "subscribe", topic, queue, "--from=earliest")
    assert Topic(api, topic).show()["subscriptions"] == []


def test_a_bad_read_is_refused(cli, api, retained):
    for flags in (["--from=yesterday"], ["--offset=1"], ["--partition=4"], ["--group=g", "--key=k"], ["--group="]):
        cli.fails("topic", "read", retained.name, *flags)
    for status, body in [
        (400, {"from": "2027-03-01T09:00"}),
        (400, {"max": 0}),
        (413, {"max": 10_001}),
        (400, {"wait": "61s"}),
        (400, {"group": "g"}),
        (400, {"group": "g", "reader": "r", "key": "k"}),
        (400, {"group": "g", "reader": "r", "absence": "2h"}),
        (400, {"positions": [{"partition": 0, "offset": -1}]}),
        (404, {"positions": [{"partition": 4, "offset": 0}]}),
        (409, {"positions": [{"partition": 0, "offset": (1 << 64) - 1}]}),
        (404, {"partitions": [4]}),
    ]:
        api.fails(status, "POST", f"{retained.path}/read", body)
    assert "topic" in cli.fails("pop", retained.name)
