"""Stands in for a follower's /metrics, since a real one needs Cassandra. tests/cassandra scrapes the real one."""

import re
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

from harness import ROOT

LABELS = {"geo_bridge_follow_scans_total": ['{result="complete"}', '{result="failed"}']}


def page():
    """Every metric that the follower's source names."""
    source = "".join(file.read_text() for file in (ROOT / "geo-bridge/src/follow").glob("*.rs"))
    for name in sorted(set(re.findall(r'"(geo_bridge_follow_\w+)"', source))):
        yield f"# HELP {name} A stand-in.\n# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}\n"
        yield from (f"{name}{labels} 0\n" for labels in LABELS.get(name, [""]))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write("".join(page()).encode())

    def log_message(self, *_):
        pass


def follower():
    """Returns its address."""
    server = HTTPServer(("127.0.0.1", 0), Handler)
    Thread(target=server.serve_forever, daemon=True).start()
    return f"127.0.0.1:{server.server_port}"
