"""What every way of installing must give: a cluster that moves a message, its console, and the map.

`smoke.py DIRECTORY` checks the programs there.
"""

import http.client
import json
import posixpath
import random
import re
import select
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

from checkout import output
from harness import ROOT, eventually

PATIENCE_S = 120
REFERENCES = {
    "text/html": re.compile(r'<(?:script|link|img)\b[^>]*?\b(?:src|href)="([^":#]+)"'),
    "text/javascript": re.compile(r"""(?:\bfrom|^import) ["'](\.[^"']+)["']""", re.MULTILINE),
}


def fetch(address, path):
    with closing(http.client.HTTPConnection(address, timeout=PATIENCE_S)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        body = response.read()
        assert response.status == 200, f"{path}: {response.status}"
        assert body, f"{path} is empty"
        return response.headers.get_content_type(), body.decode(errors="replace")


def load_page(address, page):
    """Fetches a page and all that it refers to, and returns their paths."""
    pending, loaded = [page], set()
    while pending:
        if (path := pending.pop()) not in loaded:
            loaded.add(path)
            kind, text = fetch(address, path)
            names = REFERENCES[kind].findall(text) if kind in REFERENCES else []
            pending += [posixpath.normpath(posixpath.join(posixpath.dirname(path), name)) for name in names]
    assert {".js", ".css"} <= {posixpath.splitext(path)[1] for path in loaded}, f"{page} has only {loaded}"
    return loaded


class Installation(ExitStack):
    """Runs the programs of `directory`, after `prefix`, with no environment but an empty home."""

    def __init__(self, directory, home, prefix=()):
        super().__init__()
        self.directory, self.home, self.prefix = directory, home, prefix
        self.options = {"env": {"HOME": str(home), "PATH": "/nonexistent"}, "cwd": "/", "text": True}
        self.connection = ["--url-file", home / "0/client.url"]
        self.servers = []

    def command(self, program, *arguments):
        return [*self.prefix, self.directory / program, *arguments]

    def start(self, *arguments):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        server = self.enter_context(subprocess.Popen(self.command(*arguments), **streams, **self.options))
        self.callback(server.kill)
        self.servers.append(server)
        return server

    def run(self, *arguments):
        return output(*self.command(*arguments, *self.connection), timeout=PATIENCE_S, **self.options)

    def has_healthy(self, count):
        assert all(server.poll() is None for server in self.servers), "a node has ended"
        command = self.command("fabriq", "cluster", "status", "--json", *self.connection)
        printed = subprocess.run(command, capture_output=True, timeout=PATIENCE_S, **self.options).stdout
        status = json.loads(printed or "null")
        return status and status["healthy"] and len(status["nodes"]) == count

    def start_cluster(self):
        network, port = f"127.{random.randrange(1, 255)}.{random.randrange(256)}", random.randrange(20_000, 30_000)
        self.addresses = [f"{network}.{host}:{port}" for host in (1, 2, 3)]

        def serve(index, *flags):
            files = ["--data-dir", self.home / str(index), "--secret-file", self.home / "secret"]
            self.start("fabriq", "serve", *files, "--listen", self.addresses[index], "--shards", "4", *flags)

        serve(0, "--found")
        eventually(lambda: self.has_healthy(1), "the first node", PATIENCE_S)
        serve(1, "--join", self.addresses[0])
        serve(2, "--join", self.addresses[0])
        eventually(lambda: self.has_healthy(3), "three healthy nodes", PATIENCE_S)

    def start_bridge(self):
        bridge = self.start("geo-bridge", "serve", "--listen", "127.0.0.1:0", *self.connection)
        assert select.select([bridge.stdout], [], [], PATIENCE_S)[0], "the bridge printed no address"
        return urlsplit(bridge.stdout.readline().strip()).netloc

    def check(self):
        self.start_cluster()
        self.run("fabriq", "queue", "create", "orders")
        self.run("fabriq", "push", "orders", "paid")
        assert self.run("fabriq", "pop", "orders", "--wait", "60s") == "paid\n"
        load_page(self.addresses[1], "/console/")
        assert "/v1/queues" in json.loads(fetch(self.addresses[2], "/openapi.json")[1])["paths"]

        bridge = self.start_bridge()
        assert "/vendor/leaflet.js" in load_page(bridge, "/")
        for line in (ROOT / "geo-bridge/map/vendor.txt").read_text().splitlines():
            fetch(bridge, "/vendor/" + line.split()[0])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, Installation(Path(sys.argv[1]).resolve(), Path(home)) as installation:
        installation.check()
