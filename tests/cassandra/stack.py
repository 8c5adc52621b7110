"""One fabriq node and one bridge, used through their command lines."""

import json
import os
import subprocess
from contextlib import ExitStack

from harness import BRIDGE, FABRIQ, DevCluster
from processes import PATIENCE_SECONDS, Process


class Stack:
    """Serves for the length of a `with` block, which also ends whatever `spawn` has started."""

    def __init__(self, directory):
        self.directory = directory

    def __enter__(self):
        with ExitStack() as self.running:
            cluster = self.running.enter_context(DevCluster(self.directory / "fabriq", nodes=1))
            self.variables = {"FABRIQ_URL": cluster.url}
            self.key = f"{cluster.access_key}:{cluster.secret_key}"
            self.bridge_address = self.spawn(BRIDGE, "serve", "--listen", "127.0.0.1:0").printed_address()
            self.running = self.running.pop_all()
        return self

    def __exit__(self, *_):
        self.running.close()

    def spawn(self, *command):
        return self.running.enter_context(Process(command, self.directory, **self.variables))

    def run(self, *command):
        """Runs a command that must succeed, and gives what it printed."""
        environment = os.environ | self.variables
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json_lines(self, *command):
        return [json.loads(line) for line in self.run(*command).splitlines()]

    def is_empty(self, queue):
        stats = json.loads(self.run(FABRIQ, "queue", "stats", queue, "--json"))
        return stats["ready"] + stats["leased"] + stats["delayed"] == 0
