"""The far end of webhooks, on loopback. It notes each call, and answers as the test says."""

import contextlib
import ssl
import threading
import time
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from standardwebhooks import Webhook, WebhookVerificationError

from harness import eventually


class Call(NamedTuple):
    target: str
    headers: Message
    body: bytes
    at: float

    @property
    def id(self):
        return self.headers["webhook-id"]

    @property
    def attempt(self):
        return int(self.headers["fabriq-attempt"])

    def is_signed_with(self, secret):
        try:
            Webhook(secret).verify(self.body, dict(self.headers), json_parse=False)
        except WebhookVerificationError:
            return False
        return True


class Reply(NamedTuple):
    status: int = 200
    body: bytes = b""
    location: str | None = None


class Hook:
    """One path. `answer` gives the reply to a call, or None to hang up, and is not asked while `gate` is clear."""

    def __init__(self, url):
        self.url, self.calls, self.gate = url, [], threading.Event()
        self.answer = lambda _: Reply()
        self.gate.set()

    def called(self, count, within=30):
        """Waits for so many calls, and returns all so far."""
        eventually(lambda: len(self.calls) >= count, f"{count} calls of {self.url}", within, every=0.01)
        return list(self.calls)

    def bodies(self):
        return [call.body.decode() for call in self.calls]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        hook = self.server.hooks[self.path.partition("?")[0]]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = Call(self.path, self.headers, body, time.monotonic())
        hook.calls.append(call)
        hook.gate.wait()
        reply = hook.answer(call)
        if reply is None:
            self.close_connection = True
            return
        self.send_response(reply.status)
        self.send_header("Content-Length", str(len(reply.body)))
        if reply.location:
            self.send_header("Location", reply.location)
        self.end_headers()
        self.wfile.write(reply.body)

    # Whoever follows a redirect may do so with this.
    do_GET = do_POST

    def handle(self):
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """Serves for the length of a `with` block, and with a certificate over HTTPS."""

    request_queue_size = 128

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address, self.hooks = f"127.0.0.1:{self.server_port}", {}
        self.origin = f"{'https' if certificate else 'http'}://{self.address}"
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05]).start()
        return self

    def __exit__(self, *_):
        for hook in self.hooks.values():
            hook.gate.set()
        self.shutdown()
        self.server_close()

    def hook(self):
        path = f"/{len(self.hooks)}"
        self.hooks[path] = Hook(self.origin + path)
        return self.hooks[path]
