"""The programs under test, as processes on loopback."""

import json
import os
import queue
import random
import signal
import socket
import subprocess
import threading
import urllib.request
from urllib.error import HTTPError
from urllib.parse import urlsplit

from geospatial import Geospatial
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.transport.TSocket import TSocket
from thrift.transport.TTransport import TBufferedTransport, TFramedTransport

from harness import BRIDGE, FABRIQ, eventually, random_loopback_host

PATIENCE = 60


class Program:
    """Runs for the length of a `with` block."""

    def __init__(self, *command, **variables):
        self.lines = queue.Queue()
        self.process = subprocess.Popen(
            command, env=os.environ | variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )
        threading.Thread(target=self.read, daemon=True).start()

    def read(self):
        for line in self.process.stdout:
            self.lines.put(line.rstrip("\n"))
        self.lines.put(None)

    def line(self):
        """The next line of its output, or None at the end."""
        return self.lines.get(timeout=PATIENCE)

    def wait_until_up(self):
        pass

    def __enter__(self):
        try:
            self.wait_until_up()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


class Node(Program):
    def __init__(self, directory):
        self.url_file = directory / "data/client.url"
        address = f"{random_loopback_host()}:7400"
        files = ["--data-dir", directory / "data", "--secret-file", directory / "secret", "--disk-reserve", "16MiB"]
        super().__init__(FABRIQ, "serve", "--found", "--shards", "2", "--listen", address, *files)

    def wait_until_up(self):
        eventually(lambda: self.url_file.exists() or self.process.poll() is not None, "the node to serve", PATIENCE)
        self.url = self.url_file.read_text().strip()
        self.key = urlsplit(self.url).netloc.partition("@")[0]

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def run(self, *command):
        return subprocess.run(
            command, env=os.environ | {"FABRIQ_URL": self.url}, capture_output=True, text=True, timeout=PATIENCE
        )


def serve_command(*flags):
    return [BRIDGE, "serve", "--listen", "127.0.0.1:0", *flags]


class Bridge(Program):
    """Serves `table` over Thrift. Without an `address` it gets no Thrift flags."""

    def __init__(self, node, *flags, table=None, address="127.0.0.1:0"):
        self.node, self.table = node, table or f"table-{random.getrandbits(64):x}"
        self.has_thrift, self.is_framed = address is not None, "--thrift-framed" in flags
        self.connections = []
        thrift = ["--thrift", address, "--thrift-table", self.table] if address else []
        super().__init__(*serve_command(*thrift, *flags), FABRIQ_URL=node.url)

    def wait_until_up(self):
        self.url = self.line()
        assert self.url, "the bridge has ended"
        if self.has_thrift:
            self.thrift_url = self.line()
            self.port = urlsplit(self.thrift_url).port

    def __exit__(self, *_):
        self.hang_up()
        super().__exit__()

    def hang_up(self):
        while self.connections:
            self.connections.pop().close()

    def connect(self, tls=None):
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)
        self.connections.append(tls.wrap_socket(connection, server_hostname="127.0.0.1") if tls else connection)
        return self.connections[-1]

    def protocol(self, connection=None, **options):
        stream = TSocket("127.0.0.1", self.port)
        stream.setHandle(connection or self.connect())
        return TBinaryProtocol((TFramedTransport if self.is_framed else TBufferedTransport)(stream), **options)

    def client(self, connection=None, **options):
        return Geospatial.Client(self.protocol(connection, **options))

    def http(self, method, path="", body=None, status=None):
        """Calls a route of its table, which must succeed, or else answer with `status`."""
        data = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {self.node.key}"}
        request = urllib.request.Request(f"{self.url}v1/tables/{self.table}{path}", data, headers, method=method)
        try:
            response = urllib.request.urlopen(request, timeout=PATIENCE)
        except HTTPError as error:
            response = error
        with response:
            text = response.read()
        assert response.status in ([status] if status else [200, 204]), text
        return json.loads(text or "null")

    def listening_ports(self):
        table = subprocess.check_output(["ss", "--no-header", "-ltnp"], text=True)
        rows = [row.split() for row in table.splitlines() if f"pid={self.process.pid}," in row]
        return {int(row[3].rpartition(":")[2]) for row in rows}
