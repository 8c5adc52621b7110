"""A queue's webhook gets each message, signed, by the queue's own rules, and only where the operator allows it."""

import base64
import contextlib
import json
import time
from itertools import pairwise
from urllib.parse import parse_qsl, unquote

import pytest

from calls import Api, call, fabriq, key_of
from harness import EC_KEY, DevCluster, certify, eventually
from nodes import Cluster
from receiver import Receiver, Reply

CALLS_FROM_EACH_NODE, LEASE_SECONDS = 16, 6
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return certify(tmp_path_factory.mktemp("tls") / "authority.pem", key=EC_KEY)


@pytest.fixture(scope="module")
def receivers(authority):
    """Those that the operator allows."""
    stranger = certify(authority.with_name("stranger.pem"), key=EC_KEY)
    certificates = {
        "plain": None,
        "trusted": certify(authority.with_name("trusted.pem"), authority, key=EC_KEY),
        "untrusted": certify(authority.with_name("untrusted.pem"), stranger, key=EC_KEY),
        "misnamed": certify(authority.with_name("misnamed.pem"), authority, "127.0.0.2", EC_KEY),
    }
    with contextlib.ExitStack() as stack:
        yield {kind: stack.enter_context(Receiver(certificate)) for kind, certificate in certificates.items()}


@pytest.fixture(scope="module")
def dev(tmp_path_factory, authority, receivers):
    hosts = ",".join(receiver.address for receiver in receivers.values())
    with DevCluster(tmp_path_factory.mktemp("dev"), 3, FABRIQ_WEBHOOK_TO=hosts, SSL_CERT_FILE=str(authority)) as dev:
        yield dev


@pytest.fixture
def receiver(receivers):
    return receivers["plain"]


@pytest.fixture
def hook(receiver):
    return receiver.hook()


@pytest.fixture
def hooked(api, name, hook):
    """The name of a new queue that delivers to `hook`."""
    api.ok("PUT", f"/v1/queues/{name}", {"webhook": hook.url})
    return name


@pytest.fixture
def dead_letter(api, queue):
    """Has a message fail at a URL until its attempts are spent, and returns where the dead letter says it is from."""

    def dead_letter(url, attempts=1, **settings):
        source = f"{queue}-source"
        api.ok(
            "PUT", f"/v1/queues/{source}", {"webhook": url, "max_attempts": attempts, "dead_letter": queue, **settings}
        )
        api.push(source, {"body": "b"})
        [letter] = api.pop(queue, wait="20s")
        return letter["origin"]

    return dead_letter


def change(api, queue, **settings):
    api.ok("PATCH", f"/v1/queues/{queue}", settings)


def secret_of(api, queue):
    return api.ok("GET", f"/v1/queues/{queue}/webhook-secret")["secret"]


def numbered(count):
    return [{"body": str(number)} for number in range(count)]


def await_acks(api, queue, count):
    eventually(lambda: api.stats(queue)["acked"] == count, f"{count} acks", within=30)


def take_a_turn(api, receiver, queue):
    """Has another queue deliver, which gives the nodes the time to make a call that they should not."""
    other = receiver.hook()
    api.ok("PUT", f"/v1/queues/{queue}-other", {"webhook": other.url})
    api.push(f"{queue}-other", {"body": "b"})
    await_acks(api, f"{queue}-other", 1)


def test_each_message_is_posted_once_as_it_is_and_the_standard_library_verifies_it(cli, api, queue, hook):
    cli.ok("queue", "set", queue, "--webhook", f"{hook.url}?a=b%20c")
    secret = cli.ok("queue", "webhook-secret", queue).strip()
    types = dict.fromkeys([b"", b"text", b"\xff\x00\r\n", b"x" * (1 << 20)], "application/octet-stream")
    types['{"city": "Zürich"}'.encode()] = "application/json"
    api.push(queue, *({"body_base64": base64.b64encode(body).decode()} for body in types))
    await_acks(api, queue, len(types))

    assert {each.body: each.headers["content-type"] for each in hook.calls} == types
    assert len({each.id for each in hook.calls}) == len(hook.calls) == len(types)
    for each in hook.calls:
        assert each.is_signed_with(secret)
        assert not each._replace(body=each.body + b" ").is_signed_with(secret)
        assert (each.target.partition("?")[2], each.headers["fabriq-queue"], each.attempt) == ("a=b%20c", queue, 1)


def test_the_copies_of_a_topics_message_have_ids_and_secrets_of_their_own(api, hooked, hook):
    queues, topic = [hooked, f"{hooked}-too"], f"{hooked}-topic"
    api.ok("PUT", f"/v1/queues/{queues[1]}", {"webhook": hook.url})
    api.ok("PUT", f"/v1/topics/{topic}")
    for queue in queues:
        api.ok("PUT", f"/v1/topics/{topic}/subscriptions/{queue}")
    api.push(topic, {"body": "b"})
    calls = hook.called(2)
    assert calls[0].id != calls[1].id
    for each in calls:
        assert [queue for queue in queues if each.is_signed_with(secret_of(api, queue))] == [
            each.headers["fabriq-queue"]
        ]


def test_retries_back_off_with_one_id_and_the_dead_letter_has_the_answer(api, queue, hook, dead_letter):
    hook.answer = lambda each: Reply(503, f"no stock at try {each.attempt}".encode() + b"\xff" * 100_000)
    origin = dead_letter(hook.url, attempts=3, backoff="400ms")
    assert origin["attempts"] == 3
    assert origin["error"].startswith("the webhook answered 503 Service Unavailable: no stock at try 3")
    assert [(each.id, each.attempt) for each in hook.calls] == [(hook.calls[0].id, attempt) for attempt in (1, 2, 3)]
    assert all(each.is_signed_with(secret_of(api, origin["queue"])) for each in hook.calls)
    first, second = (later.at - earlier.at for earlier, later in pairwise(hook.calls))
    # Jitter takes up to half off.
    assert first >= 0.2
    assert second >= 0.4


def test_a_receiver_that_hangs_up_has_failed(hook, dead_letter):
    hook.answer = lambda _: None
    assert "cannot be reached" in dead_letter(hook.url)["error"]
    assert len(hook.calls) == 1


@pytest.mark.parametrize("status", [302, 307])
def test_no_redirect_is_followed_even_to_an_allowed_host(receiver, hook, dead_letter, status):
    elsewhere = receiver.hook()
    hook.answer = lambda _: Reply(status, location=elsewhere.url)
    error = dead_letter(hook.url)["error"]
    assert str(status) in error
    assert "no redirect is followed" in error
    assert not elsewhere.calls


def test_https_reaches_a_receiver_whose_certificate_is_trusted(api, queue, receivers):
    hook = receivers["trusted"].hook()
    change(api, queue, webhook=hook.url)
    api.push(queue, {"body": "b"})
    await_acks(api, queue, 1)
    assert hook.calls[0].is_signed_with(secret_of(api, queue))


@pytest.mark.parametrize(("kind", "reason"), [("untrusted", "UnknownIssuer"), ("misnamed", "not valid for name")])
def test_https_sends_nothing_to_any_other(receivers, dead_letter, kind, reason):
    hook = receivers[kind].hook()
    assert reason in dead_letter(hook.url)["error"]
    assert not hook.calls


def test_the_rate_holds_for_all_nodes_together(api, hooked, hook):
    change(api, hooked, rate="20/s")
    began = time.monotonic()
    api.push(hooked, *numbered(30))
    # One, and a tenth of a second's worth, may go at once.
    assert all(number <= 3 + 20 * (each.at - began) for number, each in enumerate(hook.called(30), 1))


def test_the_cap_on_leases_holds_for_all_nodes_together(api, receiver, hooked, hook):
    change(api, hooked, max_leased=2)
    hook.gate.clear()
    api.push(hooked, *numbered(10))
    hook.called(2)
    take_a_turn(api, receiver, hooked)
    assert len(hook.calls) == 2
    hook.gate.set()
    await_acks(api, hooked, 10)


def test_a_keys_next_message_waits_until_the_one_before_has_succeeded(api, hooked, hook):
    hook.answer = lambda each: Reply(500 if each.attempt == 1 else 204)
    api.push(hooked, *({"body": str(number), "key": key} for number in range(5) for key in "abcd"))
    await_acks(api, hooked, 20)
    for key in "abcd":
        seen = [(int(each.body), each.attempt) for each in hook.calls if each.headers["fabriq-key"] == key]
        assert seen == [(number, attempt) for number in range(5) for attempt in (1, 2)]


def test_a_call_that_outlasts_its_lease_is_not_repeated(api, hooked, hook):
    change(api, hooked, lease="100ms")
    hook.answer = lambda _: time.sleep(LEASE_SECONDS + 1) or Reply()
    api.push(hooked, {"body": "b"})
    await_acks(api, hooked, 1)
    assert len(hook.calls) == 1


def test_a_key_and_headers_stay_text(api, hooked, hook):
    key = "k\r\nwebhook-id: forged\r\n\r\nü %41+"
    names = ["webhook-id", "Host", "Authorization", "Content-Length", "content-type", "tracestate", "a&b=c\r\nd: e"]
    headers = dict.fromkeys(names, "1\r\nx-added: ü&y=%41+")
    api.push(hooked, {"body": "plain"})
    [plain] = hook.called(1)
    api.push(hooked, {"body": "odd", "key": key, "headers": headers})
    _, odd = hook.called(2)
    assert sorted(odd.headers.keys()) == sorted([*plain.headers.keys(), "fabriq-key", "fabriq-headers"])
    assert [odd.headers[name] for name in ("host", "content-type")] == [
        plain.headers["host"],
        plain.headers["content-type"],
    ]
    assert unquote(odd.headers["fabriq-key"]) == key
    assert dict(parse_qsl(odd.headers["fabriq-headers"])) == headers
    assert odd.is_signed_with(secret_of(api, hooked))


def test_a_messages_type_and_trace_become_headers_of_the_call(api, hooked, hook):
    headers = {"Content-Type": "text/csv", "traceparent": TRACEPARENT, "tracestate": "shop=1"}
    api.push(hooked, {"body": "1", "headers": headers})
    [only] = hook.called(1)
    assert {name: only.headers[name] for name in headers} == headers


def test_a_pause_holds_messages_back_and_a_purge_drops_them_with_those_under_way(cli, api, receiver, hooked, hook):
    hook.gate.clear()
    hook.answer = lambda each: Reply(500 if each.body == b"under way" else 200)
    api.push(hooked, {"body": "under way"})
    hook.called(1)
    cli.ok("queue", "set", hooked, "--pause")
    api.push(hooked, {"body": "purged"})
    take_a_turn(api, receiver, hooked)
    api.ok("POST", f"/v1/queues/{hooked}/purge")
    hook.gate.set()
    api.push(hooked, {"body": "kept"})
    assert hook.bodies() == ["under way"]
    cli.ok("queue", "set", hooked, "--resume")
    await_acks(api, hooked, 1)
    assert hook.bodies() == ["under way", "kept"]


def test_a_new_url_has_a_new_secret_and_a_call_under_way_still_counts(api, receiver, hooked, hook):
    new, old_secret = receiver.hook(), secret_of(api, hooked)
    hook.gate.clear()
    api.push(hooked, {"body": "before"})
    hook.called(1)
    change(api, hooked, webhook=new.url)
    take_a_turn(api, receiver, hooked)
    api.push(hooked, {"body": "after"})
    [after] = new.called(1)
    hook.gate.set()
    await_acks(api, hooked, 2)
    assert (hook.bodies(), new.bodies()) == (["before"], ["after"])
    assert (after.is_signed_with(old_secret), after.is_signed_with(secret_of(api, hooked))) == (False, True)


def test_what_is_pushed_after_a_change_of_the_url_never_goes_to_the_old_one(api, receiver, queue):
    hooks = [receiver.hook() for _ in range(5)]
    for number, hook in enumerate(hooks):
        change(api, queue, webhook=hook.url)
        api.push(queue, {"body": str(number)})
        await_acks(api, queue, number + 1)
    assert [(hook.bodies(), {each.attempt for each in hook.calls}) for hook in hooks] == [([n], {1}) for n in "01234"]


def test_once_the_url_is_removed_messages_wait_for_a_consumer(cli, api, receiver, hooked, hook):
    api.push(hooked, {"body": "before"})
    await_acks(api, hooked, 1)
    cli.ok("queue", "set", hooked, "--webhook", "")
    take_a_turn(api, receiver, hooked)
    api.push(hooked, {"body": "after"})
    assert [(each["body"], each["attempt"]) for each in api.pop(hooked, wait="5s")] == [("after", 1)]
    assert hook.bodies() == ["before"]
    assert "has no webhook" in api.fails(404, "GET", f"/v1/queues/{hooked}/webhook-secret")


def test_a_manifest_without_the_url_removes_it(cli, api, hooked, tmp_path):
    manifest = tmp_path / "fabriq.toml"
    manifest.write_text(f"[queues.{hooked}]\n")
    cli.ok("apply", manifest)
    assert not api.stats(hooked)["settings"].get("webhook")


def test_revoking_a_key_lists_the_webhook_that_it_set(cli, queue, hook):
    url = cli.ok("key", "create", f"{queue}-admin", "--admin", queue).strip()
    fabriq(url).ok("queue", "set", queue, "--webhook", hook.url)
    report = cli.ok("key", "revoke", key_of(url).split(":")[0], "--yes")
    assert f'still stands: the webhook of `{queue}`, at "{hook.url}"' in report


def test_a_host_that_is_not_allowed_is_refused_at_every_door(cli, api, hooked, hook, tmp_path):
    with Receiver() as other:
        url, new, manifest = other.hook().url, f"{hooked}-new", tmp_path / "fabriq.toml"
        manifest.write_text(f'[queues.{new}]\n[queues.{hooked}]\nwebhook = "{url}"\n')
        refusals = [
            cli.fails("queue", "set", hooked, "--webhook", url),
            cli.fails("queue", "create", new, "--webhook", url),
            api.fails(403, "PATCH", f"/v1/queues/{hooked}", {"webhook": url}),
            api.fails(403, "PUT", f"/v1/queues/{new}", {"webhook": url}),
        ]
        api.fails(404, "GET", f"/v1/queues/{new}")
        refusals.append(cli.fails("apply", manifest))
        refusals.append(api.fails(403, "POST", "/v1/manifest", {"toml": manifest.read_text()}))
    assert all(f"--webhook-to {other.address}" in refusal for refusal in refusals), refusals
    assert api.stats(hooked)["settings"]["webhook"] == hook.url


@pytest.mark.parametrize("url", ["{}/0", "ftp://{}/0", "http://user:word@{}/0", "http://{}/0\r\nx-added: 1"])
def test_what_is_no_plain_http_url_is_refused(api, receiver, queue, url):
    assert "URL" in api.fails(400, "PATCH", f"/v1/queues/{queue}", {"webhook": url.format(receiver.address)})


def test_only_an_admin_of_the_queue_reads_the_secret_or_sets_the_url(dev, cli, api, receiver, hooked):
    path, secret = f"/v1/queues/{hooked}", secret_of(api, hooked)
    admin = fabriq(cli.ok("key", "create", f"{hooked}-admin", "--admin", hooked).strip())
    assert admin.ok("queue", "webhook-secret", hooked).strip() == secret

    url = cli.ok("key", "create", hooked, "--push", "*", "--pop", "*", "--admin", f"{hooked}-other").strip()
    assert "admin" in fabriq(url).fails("queue", "webhook-secret", hooked)
    user = Api(dev.port, key_of(url))
    eventually(lambda: user("GET", path).status == 200, "the node to know the key")
    user.fails(403, "GET", f"{path}/webhook-secret")
    user.fails(403, "PATCH", path, {"webhook": receiver.hook().url})
    assert call(dev.port, "GET", f"{path}/webhook-secret").status == 401


def test_nothing_else_shows_the_secret(cli, api, hooked, hook):
    secret = secret_of(api, hooked).removeprefix("whsec_")
    commands = [
        ["export"],
        ["queue", "list", "--json"],
        ["queue", "stats", hooked],
        ["queue", "stats", hooked, "--json"],
    ]
    shown = [cli.ok(*command) for command in commands]
    shown += [json.dumps(api.ok("GET", f"/v1/{path}")) for path in ("manifest", "queues", f"queues/{hooked}")]
    assert all(hook.url in text for text in shown)
    shown += [cli.ok("queue", "list"), api("GET", "/metrics").text]
    assert not [text for text in shown if secret in text or "whsec_" in text]


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


def launch(cluster, count, receiver, hook):
    """Starts nodes whose queue `q` delivers to the hook."""
    for _ in range(count):
        cluster.plan("--webhook-to", receiver.address)
    nodes = cluster.launch()
    cluster.cli.ok("queue", "create", "q", "--webhook", hook.url)
    return nodes


def stats(cluster):
    return cluster.cli.lines("queue", "stats", "q", "--json")[0]


@pytest.mark.parametrize(("end", "attempt"), [("kill", 2), ("stop", 1)])
def test_the_calls_of_a_node_that_ends_are_made_again_by_the_others(cluster, receiver, hook, end, attempt):
    *_, lost = launch(cluster, 3, receiver, hook)
    hook.gate.clear()
    count = 3 * CALLS_FROM_EACH_NODE
    cluster.cli.ok("push", "q", *range(count))
    first_calls = {each.id: each.body for each in hook.called(count)}
    getattr(lost, end)()
    hook.gate.set()
    eventually(lambda: stats(cluster)["acked"] == count, "every message to be acked", within=30, every=0.25)
    again = [(first_calls[each.id] == each.body, each.attempt) for each in hook.calls[count:]]
    assert again == [(True, attempt)] * CALLS_FROM_EACH_NODE


def test_a_last_attempt_whose_node_dies_is_spent(cluster, receiver, hook):
    [node] = launch(cluster, 1, receiver, hook)
    cluster.cli.ok("queue", "create", "dead")
    cluster.cli.ok("queue", "set", "q", "--max-attempts", "2", "--dead-letter", "dead")
    hook.gate.clear()
    cluster.cli.ok("push", "q", "poison")
    for attempt in [1, 2]:
        eventually(lambda count=attempt: len(hook.calls) == count, "the call", within=30)
        node.kill()
        node.start()
    eventually(lambda: stats(cluster)["dead_lettered"] == 1, "the dead letter", within=30, every=0.25)
    assert [each.attempt for each in hook.calls] == [1, 2]


def test_a_node_that_stops_lets_a_short_call_end(cluster, receiver, hook):
    [node] = launch(cluster, 1, receiver, hook)
    hook.answer = lambda _: node.process.terminate() or time.sleep(0.5) or Reply()
    cluster.cli.ok("push", "q", "b")
    assert node.process.wait(15) == 0
    node.start().serving()
    assert (stats(cluster)["acked"], len(hook.calls)) == (1, 1)


def test_a_host_that_the_operator_takes_away_is_not_called_and_its_messages_wait(cluster, receiver, hook):
    [node] = launch(cluster, 1, receiver, hook)
    secret = cluster.cli.ok("queue", "webhook-secret", "q").strip()
    node.kill()
    node.flags = []
    node.start().serving()
    eventually(lambda: "does not deliver the messages of `q`" in node.log(), "the node to say so")
    cluster.cli.ok("push", "q", "b")
    # The URL may stay while other settings change.
    cluster.cli.ok("queue", "set", "q", "--webhook", hook.url, "--rate", "100/s")
    assert (stats(cluster)["ready"], hook.calls) == (1, [])

    node.kill()
    node.start("--webhook-to", receiver.address)
    [only] = hook.called(1)
    assert (only.attempt, only.is_signed_with(secret)) == (1, True)


def test_while_the_clusters_secret_is_rotated_a_call_is_signed_with_the_old_and_the_new(cluster, receiver, hook):
    [node] = launch(cluster, 1, receiver, hook)
    old, new = cluster.secret_file.read_text(), "a new secret of the cluster\n"
    secrets = [cluster.cli.ok("queue", "webhook-secret", "q").strip()]
    node.stop()
    (node.directory / "client.url").unlink()
    cluster.secret_file.write_text(new + old)
    cli = fabriq(node.start().serving().url())
    secrets.append(cli.ok("queue", "webhook-secret", "q").strip())
    cli.ok("push", "q", "b")
    [only] = hook.called(1)
    assert secrets[0] != secrets[1]
    assert all(map(only.is_signed_with, secrets))
