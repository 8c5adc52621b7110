import base64
import hmac
import json
import re

import pytest

from load import sqs, traffic
from machines import cluster
from support import bearer, eventually, http, key_of


def programs(machines):
    return [machines[0].bridge, *(machine.node for machine in machines)]


def disguises(text):
    """As text, in hexadecimal and Base64, and as Rust prints a slice of bytes."""
    data = text.encode()
    return [text, data.hex(), base64.b64encode(data).decode()[:-4], str(list(data))[1:-1]]


def leaks(log, private):
    return [text for text in private if any(form in log for form in disguises(text))]


def node_credential(secret):
    """What nodes show each other: HKDF of the cluster's secret."""
    return hmac.digest(hmac.digest(b"fabriq", secret.encode(), "sha256"), b"node secret\x01", "sha256").hex()


def groups_named(log, before, after):
    """The catalog and the shards that lines of a log name between these words."""
    lists = re.findall(f'{re.escape(before)}([^"]*?){re.escape(after)}', log)
    return set(re.findall(r"catalog|\d+", " ".join(lists)))


def hand_overs_are_logged(machines):
    """Whether each group has the leader that it is meant to have, and both sides of its hand-over have said so."""
    status = machines[0].operator.healthy()
    addresses = {node["id"]: node["address"] for node in status["nodes"]}
    logs = {machine.address: machine.node.log() for machine in machines}

    def is_logged(name, group):
        leader = addresses[group["leader"]]
        handed = groups_named("".join(logs.values()), "handing ", f" to node {leader}")
        elected = groups_named(logs[leader], "elected to lead ", ", since")
        return leader == machines[0].address or name in handed & elected

    groups = {"catalog": status["catalog"], **{str(number): shard for number, shard in enumerate(status["shards"])}}
    return all(group["placed"] and group["balanced"] and is_logged(name, group) for name, group in groups.items())


def test_logs_are_json_lines_and_a_healthy_cluster_adds_none(world, image):
    machines = cluster(world, image, **{"log-format": "json"})
    eventually(lambda: all("32 of the 32" in machine.node.log() for machine in machines[1:]), "the joins to end")
    eventually(lambda: hand_overs_are_logged(machines), "the hand-overs to end")
    before = [program.log() for program in programs(machines)]
    traffic(machines)
    assert [program.log() for program in programs(machines)] == before

    for program in programs(machines):
        assert program.stop() == 0
        lines = [json.loads(line) for line in program.log().splitlines()]
        assert lines
        assert all({"timestamp", "level"} <= line.keys() for line in lines)


def test_no_log_holds_a_secret_or_a_body(world, image):
    machines = cluster(world, image, size=2, environment={"FABRIQ_LOG": "trace"})
    first, body, mistyped = machines[0], "the-body-of-a-message", "a-secret-with-a-typing-error"
    traffic(machines, body)
    made = first.operator.run("fabriq", "key", "create", "reader", "--pop", "*").strip()
    wrong = f"fabriq://{key_of(made).split(':')[0]}:{mistyped}@{made.split('@')[1]}"
    for url, status in [(made, 200), (wrong, 401)]:
        assert (first.operator.attempt("fabriq", "--url", url, "queue", "list") is not None) == (url == made)
        assert (sqs(first.address, url, "ListQueues", {})[0] == 200) == (url == made)
        assert http(f"https://{first.address}/v1/queues", headers=bearer(url))[0] == status
        assert http(f"https://{first.bridge_address}/v1/tables", headers=bearer(url))[0] == status

    private = [body, mistyped, first.secret, node_credential(first.secret)]
    private += [key_of(url).split(":")[1] for url in (first.url(), first.bridge_url, made)]
    private += [(first.etc / name).read_text().splitlines()[1] for name in ("fabriq.key", "geo-bridge.key")]
    for program in programs(machines):
        assert program.stop() == 0
        log = program.log()
        assert "TRACE" in log
        assert not leaks(log, private)


@pytest.mark.parametrize(
    "line", ['body=b"paid!!"', "data: [7, 112, 97, 105, 100, 33, 33]", "0x706169642121", "cGFpZCEh"]
)
def test_a_planted_leak_is_found(line):
    assert leaks(line, ["paid!!", "other words"]) == ["paid!!"]
