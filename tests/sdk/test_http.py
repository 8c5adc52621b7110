"""What the SDKs rely on in the HTTP API for queues, as a user of curl meets it."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from api import Api, at_once, unique
from exactness import assert_exact, numbered
from harness import eventually

MIB = 1 << 20
PLAIN = [{"body": str(number)} for number in range(40)]
KEYED = numbered(range(40), keys=13)
DEDUPLICATED = [message | {"dedup_id": message["body"]} for message in PLAIN]


def codes(answer):
    return [result.get("error", {}).get("code") for result in answer["results"]]


def topic_of(api, *queues):
    topic = unique()
    api.ok("PUT", f"topics/{topic}")
    for queue in queues:
        api.ok("PUT", f"topics/{topic}/subscriptions/{queue}")
    return topic


class TestIdempotentPush:
    @pytest.mark.parametrize("messages", [PLAIN, KEYED, DEDUPLICATED], ids=["plain", "keyed", "deduplicated"])
    @pytest.mark.parametrize("to_a_topic", [False, True], ids=["queue", "topic"])
    def test_the_same_key_at_all_nodes_at_once_stores_once(self, api, nodes, messages, to_a_topic):
        queues = [api.queue() for _ in range(1 + to_a_topic)]
        path = f"queues/{topic_of(api, *queues) if to_a_topic else queues[0]}/messages"
        key = unique()
        tries = [partial(node.once(key).ok, "POST", path, {"messages": messages}) for node in nodes * 2]
        first, *others = at_once(*tries)
        assert others == [first] * 5
        for queue in queues:
            received = api.drain(queue)
            assert_exact(received, messages)
            ids = {message["body"]: message["id"] for message in received}
            assert first["results"] == [{"id": ids[message["body"]]} for message in messages]

        assert tries[1]() == first
        assert [api.counts(queue, "pushed") for queue in queues] == [(len(messages),)] * len(queues)

    def test_one_message_is_stored_once_for_each_key(self, nodes, queue):
        keys = ["x", "x" * 128]
        push = ("POST", f"queues/{queue}/messages", {"body": "same"})
        ids = [{node.once(key).ok(*push)["id"] for node in nodes} for key in keys]
        assert [len(each) for each in ids] == [1, 1]
        assert nodes[0].bodies(queue) == ["same"] * 2

    def test_a_key_that_is_used_for_another_queue_loses_nothing(self, api):
        once = api.once(unique())
        for queue in [api.queue(), api.queue()]:
            once.push(queue, {"body": "each"})
            assert api.bodies(queue) == ["each"]

    def test_a_key_that_is_used_for_other_messages_confirms_none_falsely(self, api, queue):
        once = api.once(unique())
        once.push(queue, {"body": "first"})
        answer = once("POST", f"queues/{queue}/messages", {"body": "second"})
        assert api.bodies(queue) == ["first", "second"][: 1 + (answer.status == 200)]

    def test_a_key_that_is_used_with_another_priority_makes_another_request(self, api, queue):
        once = api.once(unique())
        for priority in [1, 9]:
            once.push(queue, {"body": "each", "priority": priority})
        assert api.bodies(queue) == ["each"] * 2

    def test_two_access_keys_do_not_share_their_keys(self, cluster, api, queue):
        key = unique()
        for caller in [api, Api(api.node, cluster.key(push=[queue]))]:
            caller.once(key).push(queue, {"body": "each"})
        assert api.bodies(queue) == ["each"] * 2

    def test_a_refusal_stands_when_there_is_room_again(self, api, nodes):
        queue, key = api.queue(max_messages=1), unique()
        push = ("POST", f"queues/{queue}/messages", {"messages": numbered(range(20), keys=1)})
        first = api.once(key).ok(*push)
        stored = codes(first).count(None)
        assert codes(first) == [None] * stored + ["full"] * (20 - stored) != [None] * 20
        api.ok("PATCH", f"queues/{queue}", {"max_messages": None})
        assert codes(nodes[1].once(key).ok(*push)) == codes(first)
        assert_exact(api.drain(queue), numbered(range(stored), keys=1))

    @pytest.mark.parametrize("key", ["", "x" * 129, "é"], ids=["empty", "long", "not ASCII"])
    def test_a_bad_key_is_refused(self, api, queue, key):
        assert api.once(key).refuses("POST", f"queues/{queue}/messages", {"body": "no"}) in {"invalid", "too_large"}
        assert api.once(key).refuses("POST", f"queues/{queue}/pop", {}) in {"invalid", "too_large"}
        assert api.counts(queue, "pushed") == (0,)


class TestPop:
    def test_a_message_tells_its_lease(self, api, queue):
        first = api.leased(queue, lease=7)
        assert (first["lease_ms"], first["progress"]) == (7000, 0)
        assert not first.get("needs_start")
        assert not first.get("change")
        api.settle(queue, "release", first)
        (second,) = api.pop(queue, wait=30)
        assert (second["id"], second["attempt"], second["lease_ms"]) == (first["id"], 1, 30_000)
        assert second["lease"] > first["lease"]

    def test_a_pop_takes_a_thousand(self, api, queue):
        api.push(queue, *[{"body": "x"}] * 1000)
        assert len(api.pop(queue, max=1000)) == 1000

    def test_a_prefetch_finds_messages_on_any_node(self, nodes, queue):
        nodes[0].push(queue, *KEYED[:13])
        received = []
        while len(received) < 13:
            batch = nodes[1].once(unique()).pop(queue, max=1000, wait=30, prefetch=True)
            assert batch
            received += batch
        assert_exact(received, KEYED[:13])

    @pytest.mark.parametrize(("starts", "dies"), [(False, False), (True, True)], ids=["unstarted", "started"])
    def test_a_last_attempt_after_a_crash_counts_only_once_started(self, api, nodes, starts, dies):
        dead = api.queue()
        queue = api.queue(max_attempts=2, dead_letter=dead, backoff=0)
        api.leased(queue, lease=0.1)
        (last,) = api.once(unique()).pop(queue, max=10, wait=30, prefetch=True)
        assert (last["attempt"], last["needs_start"]) == (2, True)
        for node in nodes * starts:
            node.settle(queue, "start", last)
        api.settle(queue, "renew", last, lease=0.1)
        (after,) = api.pop(dead if dies else queue, wait=30)
        assert after["id"] == last["id"]
        assert not after.get("needs_start")
        assert api.counts(queue, "dead_lettered") == (dies,)
        assert api.error("POST", f"queues/{queue}/start", {"receipts": [last["receipt"]]})["lease_lost"]


class TestCancel:
    @staticmethod
    def cancel(node, queue, key):
        assert node("POST", f"queues/{queue}/cancel", {"pop": key}).status == 204

    @staticmethod
    def assert_untouched(api, queue, sent):
        received = api.drain(queue)
        assert_exact(received, sent)
        assert {message["attempt"] for message in received} == {1}

    def test_before_its_pop(self, nodes, queue):
        key = unique()
        nodes[0].push(queue, *KEYED)
        self.cancel(nodes[1], queue, key)
        assert not nodes[0].once(key)("POST", f"queues/{queue}/pop", {"max": 100}).json().get("messages")
        self.assert_untouched(nodes[2], queue, KEYED)

    @pytest.mark.parametrize("at", [0, 1], ids=["same node", "another node"])
    def test_while_its_pop_waits(self, nodes, queue, at):
        key, home = unique(), nodes[0].node
        eventually(lambda: not home.metric("fabriq_open_pops"), "earlier pops to end")
        with ThreadPoolExecutor(1) as pool:
            pop = pool.submit(nodes[0].once(key), "POST", f"queues/{queue}/pop", {"max": 100, "wait": 3})
            eventually(lambda: home.metric("fabriq_open_pops") or pop.done(), "the pop")
            self.cancel(nodes[at], queue, key)
            nodes[0].push(queue, *KEYED)
            assert not pop.result().json().get("messages")
        self.assert_untouched(nodes[2], queue, KEYED)

    def test_after_its_pop(self, nodes, queue):
        key = unique()
        kept = nodes[0].once(unique()).leased(queue)
        nodes[0].push(queue, *KEYED)
        popped = nodes[0].once(key).pop(queue, max=100)
        assert len(popped) == 13
        for node in nodes[::-1]:
            self.cancel(node, queue, key)
        assert nodes[0].error("POST", f"queues/{queue}/ack", {"receipts": [popped[0]["receipt"]]})["lease_lost"]
        self.assert_untouched(nodes[2], queue, KEYED)
        nodes[0].settle(queue, "ack", kept)

    def test_it_spares_another_access_keys_pop(self, cluster, api, queue):
        key = unique()
        message = api.once(key).leased(queue)
        self.cancel(Api(api.node, cluster.key(pop=[queue])), queue, key)
        api.settle(queue, "ack", message)


class TestSettling:
    @pytest.mark.parametrize(("verb", "next_attempts"), [("ack", []), ("release", [1]), ("nack", [2])])
    def test_a_repeat_succeeds_and_does_no_more(self, nodes, queue, verb, next_attempts):
        message = nodes[0].leased(queue)
        for node in nodes:
            node.settle(queue, verb, message)
        again = nodes[0].pop(queue, wait=30 * len(next_attempts))
        assert [each["attempt"] for each in again] == next_attempts
        nodes[1]("POST", f"queues/{queue}/{verb}", {"receipts": [message["receipt"]]})
        assert nodes[0].counts(queue, "leased") == (len(again),)

    def test_each_receipt_has_its_own_result(self, api, queue):
        good, lost, foreign = api.leased(queue), api.leased(queue), api.leased(api.queue())
        api.ok("POST", f"queues/{queue}/messages/{lost['id']}/release")
        receipts = [good["receipt"], lost["receipt"], foreign["receipt"], "nonsense"]
        answer = api.ok("POST", f"queues/{queue}/ack", {"receipts": receipts})
        assert codes(answer) == [None, "conflict", "invalid", "invalid"]
        assert [bool(result["error"].get("lease_lost")) for result in answer["results"][1:]] == [True, False, False]

        none = api("POST", f"queues/{queue}/ack", {"receipts": receipts[1:]})
        assert none.status >= 400
        assert codes(none.json()) == codes(answer)[1:]


class TestAckAndPush:
    def test_repeats_at_all_nodes_at_once_push_once(self, api, nodes, queue):
        direct, subscriber = api.queue(), api.queue()
        rich = {"body_base64": "/wA=", "key": "k", "priority": 9, "tenant": "t", "headers": {"a": {"base64": "/w=="}}}
        outputs = [{"to": topic_of(api, subscriber), **rich}, *({"to": direct, **message} for message in KEYED)]
        request = {"receipt": api.leased(queue)["receipt"], "outputs": outputs}
        tries = [partial(node.ok, "POST", f"queues/{queue}/ack-and-push", request) for node in nodes]
        assert [*at_once(*tries), tries[0]()] == [{}] * 4
        api.reaches(direct, pushed=len(KEYED))
        assert_exact(api.drain(direct), KEYED)
        (output,) = api.pop(subscriber, max=10, wait=30)
        assert output.items() >= rich.items()
        assert api.counts(queue, "acked") == (1,)

    def test_items_succeed_or_fail_by_themselves(self, api, queue):
        to, missing = api.queue(), unique()
        outputs = {
            "one": [{"to": to, "body": "one"}],
            "none": [],
            "refused": [{"to": to, "body": "no"}, {"to": missing, "body": "no"}],
            "invalid": [{"to": to, "body": "no"}, {"to": "a/b", "body": "no"}],
            "large": [{"to": to, "body": "x" * (MIB + 1)}],
            "most": [{"to": to, "body": "most"}] * 1000,
        }
        inputs = {body: api.leased(queue, body) for body in outputs}
        items = [{"receipt": inputs[body]["receipt"], "outputs": outputs[body]} for body in outputs]
        answer = api.ok("POST", f"queues/{queue}/ack-and-push", {"items": items})
        assert codes(answer) == [None, None, "not_found", "invalid", "too_large", None]
        assert answer["results"][2]["error"]["target"] == missing
        assert api.bodies(to) == ["most"] * 1000 + ["one"]
        assert [(back["body"], back["attempt"]) for back in api.pop(queue, max=10, wait=30)] == [("refused", 1)]
        api.settle(queue, "renew", inputs["invalid"], inputs["large"], lease=30)

    @pytest.mark.parametrize("route", ["ack-and-push", "push-part"])
    @pytest.mark.parametrize("code", ["full", "forbidden", "conflict"])
    def test_a_refused_output_sends_the_input_back(self, cluster, api, queue, route, code):
        other = api.queue()
        to = topic_of(api) if code == "conflict" else api.queue(max_messages=1)
        if code == "full":
            eventually(lambda: api("POST", f"queues/{to}/messages", {"body": "x"}).status == 429, "a full queue")
        worker = Api(api.node, cluster.key(pop=[queue], push=[other] if code == "forbidden" else [other, to]))
        outputs = [{"to": other, "body": "no"}, {"to": to, "body": "no"}]
        error = worker.error("POST", f"queues/{queue}/{route}", request_for(route, api.leased(queue), outputs))
        assert error["code"] == code
        assert code == "forbidden" or error["target"] == to
        assert not error.get("lease_lost")
        (back,) = api.pop(queue, wait=20)
        assert (back["attempt"], back["progress"]) == (1, 0)
        assert api.counts(other, "pushed") == (0,)

    @pytest.mark.parametrize("route", ["ack-and-push", "push-part"])
    def test_a_lost_lease_pushes_nothing(self, api, queue, route):
        to, stale = api.queue(), api.leased(queue, lease=0.1)
        assert api.pop(queue, wait=30)
        error = api.error("POST", f"queues/{queue}/{route}", request_for(route, stale, [{"to": to, "body": "no"}]))
        assert (error["status"], error["code"], error["lease_lost"]) == (409, "conflict", True)
        assert api.counts(to, "pushed") == (0,)

    def test_each_part_is_pushed_once_by_whoever_holds_the_message(self, api, nodes, queue):
        to = api.queue()

        def push_part(message, progress):
            request = {
                "receipt": message["receipt"],
                "progress": progress,
                "outputs": [{"to": to, "body": str(progress)}],
            }
            assert [node.ok("POST", f"queues/{queue}/push-part", request) for node in nodes] == [{}] * 3

        first = api.leased(queue)
        for progress in (1, 5):
            push_part(first, progress)
        api.settle(queue, "nack", first, delay=0)
        (second,) = api.pop(queue, wait=30)
        assert second["progress"] == 5
        for progress in (4, 5, 6):
            push_part(second, progress)
        api.settle(queue, "ack", second)
        assert api.bodies(to) == ["1", "5", "6"]


def request_for(route, message, outputs):
    return {"receipt": message["receipt"], "outputs": outputs} | ({"progress": 1} if route == "push-part" else {})


def bad_requests(receipt, foreign, to):
    output = {"to": to, "body": "no"}
    yield from [("pop", body, "invalid") for body in [{"prefetch": "yes"}, {"max": 0}, {"max": "1"}, {"fetch": True}]]
    yield "pop", {"max": 1001}, "too_large"
    yield from [("cancel", body, "invalid") for body in [{}, {"pop": 7}, {"pop": ""}, {"pop": "k", "all": True}, b"{"]]
    for route in ("release", "start"):
        for body in [{}, {"receipts": receipt}, {"receipts": [7]}, {"receipts": [foreign]}]:
            yield route, body, "invalid"
        yield route, {"receipts": [receipt], "delay": 1}, "invalid"
        yield route, {"receipts": [receipt] * 1001}, "too_large"
    for route in ("ack-and-push", "push-part"):
        good = request_for(route, {"receipt": receipt}, [output])
        for change in [{"receipt": foreign}, {"receipt": None}, {"outputs": output}, {"outputs": ["x"]}, {"more": 1}]:
            yield route, good | change, "invalid"
        for change in [{"to": None}, {"to": ""}, {"to": 7}, {"headers": []}, {"priority": 256}, {"colour": "red"}]:
            yield route, good | {"outputs": [output, output | change]}, "invalid"
        for outputs in [[output] * 1001, [output | {"body": "x" * MIB}] * 4]:
            yield route, good | {"outputs": outputs}, "too_large"
    item = {"receipt": receipt, "outputs": [output]}
    for body in [{}, {"items": item}, {"items": [item], **item}, {"items": [item | {"progress": 1}]}]:
        yield "ack-and-push", body, "invalid"
    yield "ack-and-push", {"items": [item] * 1001}, "too_large"
    yield from [("push-part", item | {"progress": progress}, "invalid") for progress in [None, -1, 1.5, 2**64, "x"]]


def test_bad_input_is_refused_and_changes_nothing(api, queue):
    to, other = api.queue(), api.queue()
    held, foreign = api.leased(queue, lease=600), api.leased(other, lease=600)
    api.push(queue, {"body": "waiting"})
    requests = bad_requests(held["receipt"], foreign["receipt"], to)
    api.refuses_each(("POST", f"queues/{queue}/{route}", body, code) for route, body, code in requests)
    assert api.counts(queue, "ready", "leased", "acked") == (1, 1, 0)
    assert api.counts(to, "pushed") == (0,)
    api.settle(queue, "ack", held)
    api.settle(other, "ack", foreign)


def test_settling_needs_the_right_to_pop(cluster, api, queue):
    to, message = api.queue(), api.once("mine").leased(queue)
    pusher = Api(api.node, cluster.key(push=[queue, to]))
    requests = {
        "cancel": {"pop": "mine"},
        **{route: {"receipts": [message["receipt"]]} for route in ("release", "start")},
        **{route: request_for(route, message, [{"to": to, "body": "no"}]) for route in ("ack-and-push", "push-part")},
    }
    for route, body in requests.items():
        assert pusher.refuses("POST", f"queues/{queue}/{route}", body) == "forbidden"
    assert api.counts(to, "pushed") == (0,)
    api.settle(queue, "ack", message)
