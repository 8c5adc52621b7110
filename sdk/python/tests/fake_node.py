"""A TLS server on loopback that answers as a test tells it to."""

import hashlib
import json
import ssl
import subprocess
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG_UP = None


def openssl(*arguments):
    return subprocess.run(["openssl", *arguments], check=True, capture_output=True).stdout


class Identity:
    """An Ed25519 key with a self-signed certificate."""

    def __init__(self, path, *options):
        self.certificate, self.key = path.with_suffix(".crt"), path.with_suffix(".key")
        files = ["-out", self.certificate, "-keyout", self.key]
        openssl("req", "-x509", "-nodes", "-newkey", "ed25519", "-subj", "/CN=node", *files, *options)
        self.public_key = openssl("pkey", "-in", self.key, "-pubout", "-outform", "DER")
        self.ca = hashlib.sha256(self.public_key).hexdigest()


@dataclass
class Call:
    verb: str
    key: str | None
    body: dict


def refusal(code, outcome_unknown=False):
    return {"error": {"code": code, "message": f"it is {code}", "outcome_unknown": outcome_unknown}}


def stored(call):
    return 200, {"results": [{"id": message["body"]} for message in call.body["messages"]]}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def parse_request(self):
        self.server.has_read_bytes = True
        return super().parse_request()

    def do_GET(self):
        self.reply(200, {"nodes": []})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "{}")
        call = Call(self.path.rpartition("/")[2], self.headers["Idempotency-Key"], body)
        self.server.calls.append(call)
        if answer := self.server.answer(call):
            self.reply(*answer)
        else:
            self.close_connection = True

    def reply(self, status, answer):
        self.send_response(status)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        body = json.dumps(answer).encode()
        self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in (body[:1], body[1:], b"")))

    def log_message(self, *_):
        pass


class FakeNode(ThreadingHTTPServer):
    """`answer` takes each POST as a `Call`, and gives a status with JSON, or `HANG_UP`."""

    def __init__(self, identity):
        super().__init__(("127.0.0.1", 0), Handler)
        self.identity, self.answer, self.calls, self.has_read_bytes = identity, stored, [], False
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(identity.certificate, identity.key)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def url(self, ca=None):
        return f"fabriq://K:hunter2@127.0.0.1:{self.server_port}?ca={ca or self.identity.ca}"

    def answer_in_turn(self, *answers):
        """The last one is repeated."""
        self.answer = lambda call: answers[min(len(self.calls), len(answers)) - 1]

    def handle_error(self, *_):
        pass

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
