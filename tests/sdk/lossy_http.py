"""Loses replies on their way to an SDK that speaks HTTP.

A relay stands before each node. It ends TLS with a key of its own, which its URL pins, so it can tell which request
a reply belongs to, and that the node has answered it with a success.
"""

import contextlib
import hashlib
import http.client
import http.server
import json
import re
import ssl
import subprocess
import threading

from harness import certify, eventually
from programs import PATIENCE


class Relay(http.server.ThreadingHTTPServer):
    def __init__(self, node, link):
        super().__init__((node.host, 0), Exchange)
        self.node, self.link, self.address = node, link, f"{node.host}:{self.server_address[1]}"

    def finish_request(self, request, client_address):
        # Clients hang up whenever they like.
        with contextlib.suppress(OSError), self.link.tls.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, client_address)


class Exchange(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        node, link = self.server.node, self.server.link
        request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with contextlib.closing(http.client.HTTPConnection(node.host, node.port, timeout=PATIENCE)) as upstream:
            upstream.request(self.command, self.path, request, dict(self.headers))
            response = upstream.getresponse()
            reply = response.read()
        if link.loses(self.path, response.status, reply):
            self.close_connection = True
            self.rfile.read()  # Silence, until the client gives up.
            return
        if self.path == "/v1/cluster":
            reply = link.with_relays(reply)
        head = f"HTTP/1.1 {response.status} {response.reason}\r\nContent-Type: application/json\r\n"
        self.wfile.write(f"{head}Content-Length: {len(reply)}\r\n\r\n".encode() + reply)

    do_GET = do_POST = relay


class HttpLink:
    def __init__(self, cluster, directory, cleanup):
        self.api, self.route, self.lost, self.is_for_good = cluster.api(), None, 0, False
        certificate = certify(directory / "relay.pem", key=("ed25519",))
        key = certificate.with_suffix(".key")
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(certificate, key)
        public_key = subprocess.check_output(["openssl", "pkey", "-in", key, "-pubout", "-outform", "DER"])

        self.relays = [cleanup.enter_context(Relay(node, self)) for node in cluster.nodes]
        for relay in self.relays:
            threading.Thread(target=relay.serve_forever, args=[0.05]).start()
            cleanup.callback(relay.shutdown)
        addresses = ",".join(relay.address for relay in self.relays)
        self.url = re.sub(r"@.*", f"@{addresses}?ca={hashlib.sha256(public_key).hexdigest()}", cluster.url)

    def with_relays(self, status):
        for relay in self.relays:
            status = status.replace(f'"{relay.node.address}"'.encode(), f'"{relay.address}"'.encode())
        return status

    def loses(self, path, status, reply):
        if self.lost:
            return self.is_for_good
        if path.endswith(f"/{self.route}") and status == 200 and json.loads(reply) != {"messages": []}:
            self.lost += 1
        return self.lost > 0

    def await_pop(self):
        """Nothing to wait for: the relay knows a pop's reply whenever it comes."""

    def lose_reply(self, route, effects, provoke, for_good):
        self.route, self.is_for_good = route, for_good
        provoke()
        eventually(lambda: self.lost, f"a reply from {route}", PATIENCE)
        assert effects() > 0
