"""Runs `geo-bridge serve`, and works on one table through its commands, its HTTP API and its feed."""

import json
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

from websockets.sync.client import connect

from calls import Api, Program, geo_bridge, key_of
from harness import BRIDGE, eventually, stop

WORLD = [-180, -90, 180, 90]


def point(lon, lat, **members):
    return {"type": "Feature", "geometry": {"type": "Point", "coordinates": [lon, lat]}, "properties": {}, **members}


def polygon(*corners):
    return {"type": "Polygon", "coordinates": [[*map(list, corners), list(corners[0])]]}


def box(west, south, east, north):
    return polygon((west, south), (east, south), (east, north), (west, north))


def collection(*features, **members):
    return {"type": "FeatureCollection", "features": list(features), **members}


class Bridge:
    """Serves on loopback with the key of `url`, for the length of a `with` block. `program` stands for geo-bridge."""

    def __init__(self, url, directory, program=(BRIDGE,)):
        self.url, self.log, self.program = url, directory / "bridge.log", program

    def __enter__(self):
        first, *words = *self.program, "serve", "--listen=127.0.0.1:0"
        with self.log.open("ab") as log:
            self.process = Program(first, self.url).start(*words, stdout=subprocess.PIPE, stderr=log)
        with self.process.stdout as output:
            self.port = urlsplit(output.readline().decode().strip()).port
        assert self.port, self.log.read_text()
        return self

    def __exit__(self, *_):
        stop(self.process)


class Table:
    """A new table of features. `queue` is a name for its watches' queue."""

    def __init__(self, bridge, url, name, directory):
        self.name, self.queue, self.path = name, f"{name}-events", f"/v1/tables/{name}"
        self.api, self.cli, self.directory = Api(bridge.port, key_of(url)), geo_bridge(url), directory
        self.ok("PUT", "")

    def ok(self, method, path, body=None):
        return self.api.ok(method, self.path + path, body)

    def fails(self, status, method, path, body=None):
        return self.api.fails(status, method, self.path + path, body)

    def file(self, content):
        """A file with these bytes, this text, or this as JSON."""
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        path = self.directory / "input"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def load(self, content, *flags):
        """What an import that succeeds says."""
        done = self.cli.run("import", self.name, self.file(content), *flags)
        assert done.returncode == 0, done.stderr.decode()
        return done.stderr.decode()

    def load_fails(self, content, *flags):
        return self.cli.fails("import", self.name, self.file(content), *flags)

    def features(self, **area):
        """By their ids."""
        page = self.ok("POST", "/query", {"limit": 10_000, **(area or {"bbox": WORLD})})
        assert page["next"] is None
        return {feature["id"]: feature for feature in page["features"]}

    def places(self):
        return {name: feature["geometry"]["coordinates"] for name, feature in self.features().items()}

    def put(self, name, lon, lat, **members):
        return self.ok("PUT", f"/features/{name}", point(lon, lat, **members))

    def watch(self, name, **members):
        self.ok("PUT", f"/watches/{name}", {"queue": self.queue, **members})

    def watches(self):
        return {watch["name"]: watch for watch in self.cli.lines("watch", "list", self.name)}

    def wait_until_matched(self):
        eventually(lambda: self.ok("GET", "")["backlog"] == 0, "the changes to be matched", within=60)

    @contextmanager
    def socket(self, key=None, query="", **hello):
        """Yields the feed's WebSocket, once its first message is sent."""
        with connect(f"ws://127.0.0.1:{self.api.port}{self.path}/feed{query}", proxy=None) as socket:
            socket.send(json.dumps({"auth": key or self.api.key, **(hello or {"bbox": WORLD})}))
            yield socket


def receive(socket):
    return json.loads(socket.recv(timeout=30))


def snapshot(socket):
    """The ids in the next snapshot."""
    ids = set()
    while (message := receive(socket))["type"] != "ready":
        assert message["type"] in ("reset", "snapshot"), message
        ids.update(feature["id"] for feature in message.get("features", []))
    return ids


def changes(socket, count):
    found = []
    while len(found) < count:
        found += receive(socket)["changes"]
    return found


def notifications(cli, queue, count):
    """The event, watch and id of each of the next notifications."""
    popped = cli.lines("pop", queue, f"--count={count}", "--wait=30s")
    return [(each["event"], each["watch"], each["id"]) for each in popped]
