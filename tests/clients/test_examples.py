"""The example clients in geo-bridge/clients."""

import json
from contextlib import ExitStack

import pytest

from features import HERE
from harness import ROOT, need
from programs import PATIENCE, Bridge, Program

BUILT = ROOT / "target/clients"
CSHARP = BUILT / "csharp/bin/Client/debug/Client.dll"
DOTNET = BUILT / "dotnet/lib/dotnet/dotnet"
# Where each creates its feature, and where it moves it.
PLACES = {
    "java": ([106.85, -6.21], [106.86, -6.22]),
    "csharp": ([-122.33, 47.61], [-122.34, 47.62]),
    "javascript": ([2.35, 48.86], [2.36, 48.87]),
}


def start(language, bridge, key):
    command = {
        "java": ["java", "-cp", f"{BUILT}/java/classes:{BUILT}/java/lib/*", "Client"],
        "csharp": [DOTNET, CSHARP],
        "javascript": ["node", "--experimental-websocket", ROOT / "geo-bridge/clients/javascript/client.js"],
    }[language]
    thrift = [bridge.thrift_url] if language == "java" else []
    return Program(*command, bridge.url, bridge.table, *thrift, GEO_KEY=key)


def can_run(language):
    return language != "csharp" or (CSHARP.exists() and DOTNET.exists())


def parse(line):
    word, feature_id, state, point, properties = line.split(" ")
    assert word == "change"
    return feature_id, state, json.loads(point), json.loads(properties)


def test_each_client_hears_every_create_edit_and_revert(node):
    with Bridge(node) as bridge, ExitStack() as stack:
        clients = {name: stack.enter_context(start(name, bridge, node.key)) for name in filter(can_run, PLACES)}
        for client in clients.values():
            assert client.line().startswith("ready")

        for author, writer in clients.items():
            writer.process.stdin.write("\n")
            output = {name: [client.line() for _ in range(3 + (client is writer))] for name, client in clients.items()}
            (created,) = (line for line in output[author] if line.startswith("created "))
            output[author].remove(created)
            feature_id, (place, moved) = created.removeprefix("created "), PLACES[author]
            new = (feature_id, "clean", place, {"by": author, "note": "new"})
            edit = (feature_id, "dirty", moved, {"by": author, "note": "moved"})
            heard = {name: [parse(line) for line in lines] for name, lines in output.items()}
            assert heard == dict.fromkeys(clients, [new, edit, new])

        # A message of this size reaches a client in several parts.
        large = bridge.client().createFeature(HERE, "x" * 29_000)
        assert bridge.client().deleteFeature(large)
        for client in clients.values():
            assert parse(client.line())[3] == {"payload": large.payload}
            assert client.line() == f"change {large.id} gone"
            client.process.stdin.close()
            assert client.process.wait(PATIENCE) == 0
    need(can_run("csharp"), ".NET")


@pytest.mark.parametrize("language", PLACES)
def test_a_client_fails_on_a_wrong_key_and_when_its_bridge_stops(node, language, capfd):
    need(can_run(language), ".NET")
    with Bridge(node) as bridge:
        with start(language, bridge, node.key + "wrong") as client:
            assert (client.line(), client.process.wait(PATIENCE)) == (None, 1)
        assert "denied" in capfd.readouterr().err
        with start(language, bridge, node.key) as client:
            assert client.line().startswith("ready")
            bridge.process.terminate()
            assert client.process.wait(PATIENCE) == 1
