"""A `fabriq dev` cluster on loopback, and clients for it."""

import json
import os
import random
import socket
import subprocess
import time
from pathlib import Path

import boto3
from botocore.config import Config

ROOT = Path(__file__).resolve().parents[3]
BINARY = ROOT / os.environ.get("FABRIQ_BIN", "target/debug/fabriq")
ACCOUNT = "000000000000"
REGION = "us-east-1"


def eventually(condition, what, within=15):
    """Returns the first true result of `condition`."""
    deadline = time.monotonic() + within
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {within} s for {what}"
        time.sleep(0.05)
    return result


def stop(process):
    process.terminate()
    try:
        process.wait(15)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def is_free(port):
    try:
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
            with socket.socket(type=kind) as probe:
                probe.bind(("127.0.0.1", port))
    except OSError:
        return False
    return True


def free_ports(count):
    # Below the ephemeral range, so that no outgoing connection takes the port of a node that is restarting.
    starts = random.sample(range(20_000, 30_000), 100)
    return next(start for start in starts if all(is_free(start + offset) for offset in range(count)))


class Cluster:
    """Serves for the length of a `with` block. `settings` are environment variables for its nodes."""

    def __init__(self, directory, nodes, **settings):
        self.directory, self.settings = directory, settings
        self.port = free_ports(nodes)
        scheme = "https" if "FABRIQ_HTTP_CERT" in settings else "http"
        self.endpoints = [f"{scheme}://127.0.0.1:{self.port + node}" for node in range(nodes)]

    def __enter__(self):
        flags = ["--nodes", str(len(self.endpoints)), "--data-dir", self.directory, "--port", str(self.port)]
        self.process = subprocess.Popen(
            [BINARY, "dev", *flags], env=os.environ | self.settings, stdout=subprocess.DEVNULL
        )
        try:
            eventually(self.is_serving, "the cluster to serve", within=60)
        except BaseException:
            stop(self.process)
            raise
        info = self.info()
        self.url, self.access_key, self.secret_key = info["url"], info["access_key"], info["secret_key"]
        self.session = boto3.Session(self.access_key, self.secret_key, region_name=REGION)
        return self

    def __exit__(self, *_):
        stop(self.process)

    def is_serving(self):
        assert self.process.poll() is None, "fabriq dev has ended"
        return (self.directory / "dev.json").exists()

    def info(self):
        return json.loads((self.directory / "dev.json").read_text())

    def client(self, node=0, attempts=1, **options):
        """By default it neither retries nor validates, so that every answer is the server's first."""
        config = Config(
            retries={"mode": "standard", "total_max_attempts": attempts}, parameter_validation=False, read_timeout=40
        )
        return self.session.client("sqs", config=config, **{"endpoint_url": self.endpoints[node], **options})

    def cli(self, *arguments, stdin=b""):
        environment = os.environ | {"FABRIQ_URL": self.url}
        command = [BINARY, *arguments]
        return subprocess.run(
            command, env=environment, input=stdin, stdout=subprocess.PIPE, timeout=60, check=True
        ).stdout

    def signal(self, node, number):
        """Ends a node. Returns a function that waits until it is back and the cluster is whole."""
        pid = self.info()["nodes"][node]["pid"]
        os.kill(pid, number)

        def is_whole():
            restarted = self.info()["nodes"][node]["pid"] not in (pid, None)
            listens = restarted and accepts_connections(self.port + node)
            return listens and json.loads(self.cli("cluster", "status", "--json"))["healthy"]

        return lambda: eventually(is_whole, f"node {node} to come back", within=60)


def accepts_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
