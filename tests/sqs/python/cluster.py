"""A `fabriq dev` cluster on loopback, and clients for it."""

import functools
import json
import os
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import boto3
from botocore.config import Config

from harness import FABRIQ, DevCluster, eventually

ACCOUNT = "000000000000"
REGION = "us-east-1"


class Cluster(DevCluster):
    @property
    def endpoints(self) -> list[str]:
        scheme = "https" if "FABRIQ_HTTP_CERT" in self.settings else "http"
        return [f"{scheme}://127.0.0.1:{port}" for port in self.ports]

    @functools.cached_property
    def session(self) -> boto3.Session:
        return boto3.Session(self.access_key, self.secret_key, region_name=REGION)

    def client(self, node=0, attempts=1, **options):
        """By default it neither retries nor validates, so that every answer is the server's first."""
        config = Config(
            retries={"mode": "standard", "total_max_attempts": attempts}, parameter_validation=False, read_timeout=40
        )
        return self.session.client("sqs", config=config, **{"endpoint_url": self.endpoints[node], **options})

    def cli(self, *arguments, stdin=b""):
        environment = os.environ | {"FABRIQ_URL": self.url}
        command = [FABRIQ, *arguments]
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
            return listens and self.is_healthy()

        return lambda: eventually(is_whole, f"node {node} to come back", within=60)

    @contextmanager
    def without_majority(self):
        """Freezes every node but the first. Afterwards, waits until the cluster is whole."""
        others = [node["pid"] for node in self.info()["nodes"][1:]]
        try:
            for pid in others:
                os.kill(pid, signal.SIGSTOP)
            eventually(lambda: all(map(is_frozen, others)), "every thread to stop")
            yield
        finally:
            for pid in others:
                os.kill(pid, signal.SIGCONT)
            eventually(self.is_healthy, "the cluster to be whole", within=60)

    def is_healthy(self):
        return json.loads(self.cli("cluster", "status", "--json"))["healthy"]


def is_frozen(pid):
    return all("(stopped)" in status.read_text() for status in Path(f"/proc/{pid}/task").glob("*/status"))


def accepts_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
