"""Runs `fabriq serve` nodes on loopback, for tests that stop, harm, wipe or confine them."""

import json
import re
import subprocess

from calls import call, fabriq
from harness import FABRIQ, eventually, free_ports, random_loopback_host, stop

PATIENCE = 60


class Node:
    """`program` is the command that stands for `fabriq`, so that a test can put another in front of it."""

    def __init__(self, directory, host, port, secret_file, flags):
        self.directory, self.host, self.port, self.secret_file = directory, host, port, secret_file
        self.address, self.flags, self.program = f"{host}:{port}", list(flags), [FABRIQ]
        self.log_file, self.log_start, self.process = directory.with_suffix(".log"), 0, None

    def start(self, *flags):
        assert not self.is_running()
        place = ["--data-dir", self.directory, "--listen", self.address, "--secret-file", self.secret_file]
        command = [*self.program, "serve", *place, *self.flags, *flags]
        with self.log_file.open("ab") as log:
            self.log_start = log.tell()
            self.process = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        return self

    def log(self):
        """What it has said since its last start."""
        return self.log_file.read_bytes()[self.log_start :].decode(errors="replace")

    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def comes_up(self):
        """Waits until it has opened its data or has ended, and returns whether it runs."""
        eventually(lambda: "serves at" in self.log() or not self.is_running(), "a node to start or end", PATIENCE)
        return self.is_running()

    def serving(self):
        assert self.comes_up(), f"the node has ended with {self.process.returncode}: {self.log()}"
        eventually((self.directory / "client.url").exists, "a node's URL", PATIENCE)
        return self

    def stop(self):
        stop(self.process)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def identity(self):
        return json.loads((self.directory / "node.json").read_text())["identity"]

    def set_aside(self):
        """The mark of damage, and the databases that the node has given up."""
        return sorted(path.name for path in self.directory.glob("damaged*"))

    def url(self):
        return (self.directory / "client.url").read_text().strip()

    def metric(self, name):
        """The sum of a metric's series."""
        series = re.findall(rf"^{name}(?:{{.*}})? (\S+)$", self.call("GET", "/metrics").text, re.MULTILINE)
        assert series, f"there is no {name}"
        return sum(map(float, series))

    def call(self, method, path, key=None, body=None):
        return call(self.port, method, path, key, body, host=self.host)


def key_of(url):
    return url.removeprefix("fabriq://").partition("@")[0]


def by_way_of(url, *nodes):
    """The URL with the addresses of these nodes in place of its own."""
    return re.sub(r"@[^?]*", "@" + ",".join(node.address for node in nodes), url)


def is_settled(status):
    return status["healthy"] and all(group["balanced"] for group in [*status["shards"], status["catalog"]])


class Cluster:
    """Nodes that share a secret. They end with the `with` block, and their logs go into a failed test's report."""

    def __init__(self, directory, shards=4):
        self.directory, self.shards, self.nodes = directory, shards, []
        self.host, self.secret_file = random_loopback_host(), directory / "secret"
        self.client = fabriq

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        for node in self.nodes:
            if node.log_file.exists():
                print(f"--- {node.directory.name}\n{node.log_file.read_text(errors='replace')[-3000:]}")

    def plan(self, *flags, port=None):
        """A node with an empty directory, which is not started yet."""
        while port is None:
            port = next(iter(set(free_ports(1, self.host)) - {node.port for node in self.nodes}), None)
        directory = self.directory / f"node{len(self.nodes)}"
        self.nodes.append(Node(directory, self.host, port, self.secret_file, flags))
        return self.nodes[-1]

    def launch(self, count=0):
        """Founds a healthy cluster of the planned nodes and `count` more, and returns them."""
        for _ in range(count):
            self.plan()
        founder, *others = nodes = list(self.nodes)
        # As under `fabriq dev`, it then founds at once, without listening for members of an earlier cluster.
        self.url = founder.start("--found", "--supervised", "--shards", self.shards).serving().url()
        for node in others:
            node.start("--join", founder.address)
        self.url = by_way_of(self.url, *nodes)
        self.cli = self.client(self.url)
        self.healthy(*nodes)
        return nodes

    def kill(self):
        """Ends all nodes at once, as a power cut does."""
        running = [node for node in self.nodes if node.is_running()]
        for node in running:
            node.process.kill()
        for node in running:
            node.process.wait()

    def status(self, node):
        """The cluster as this node sees it, or None if it does not answer."""
        assert node.is_running(), f"the node has ended with {node.process.returncode}: {node.log()}"
        done = self.client(by_way_of(self.url, node)).run("cluster", "status", "--json", "--request-timeout", "2s")
        return json.loads(done.stdout) if done.returncode == 0 else None

    def status_when(self, node, holds, what, within=PATIENCE):
        return eventually(lambda: (seen := self.status(node)) and holds(seen) and seen, what, within, every=0.1)

    def healthy(self, *nodes, within=PATIENCE):
        """Waits until the first of these nodes finds a healthy cluster of just these, and returns the status."""

        def is_whole(status):
            for node in nodes:
                assert node.is_running(), f"a node has ended with {node.process.returncode}: {node.log()}"
            return status["healthy"] and len(status["nodes"]) == len(nodes)

        return self.status_when(nodes[0], is_whole, f"a healthy cluster of {len(nodes)}", within)

    def settled(self):
        """Waits until every leader is where the placement wants it, and returns how many elections there have been."""
        self.status_when(self.nodes[0], is_settled, "the leaders to take their places")
        return self.elections()

    def elections(self):
        return sum(node.metric("fabriq_elections_total") for node in self.nodes)

    def successor(self, *command):
        """Has `restore` or `recover` make a node at the first one's address. Returns it, not started yet."""
        node = self.plan(port=self.nodes[0].port)
        fabriq(None).ok(*command, "--data-dir", node.directory)
        return node

    def fill(self, queue, count, width=0):
        """Makes the queue if it is missing, pushes so many lines of at least this width, and returns them."""
        lines = [f"{number}-".ljust(width, "x") for number in range(count)]
        self.cli.ok("queue", "create", queue)
        self.cli.ok("push", queue, feed="\n".join(lines))
        return sorted(lines)

    def drain(self, queue):
        return sorted(self.cli.ok("pop", queue, "--all").splitlines())
