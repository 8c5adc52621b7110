"""Child processes that write to files, and waiting for them."""

import os
import random
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path

SUITE = Path(__file__).resolve().parent
ROOT = SUITE.parents[1]
PATIENCE_SECONDS = 90

# No cluster or setting of the developer's may reach a child.
ENVIRONMENT = {
    name: value for name, value in os.environ.items() if not name.startswith(("FABRIQ_", "GEO_BRIDGE_", "RUST_LOG"))
}


def wait_for(what, look, seconds=PATIENCE_SECONDS):
    """Calls `look` until it gives something true, and returns that."""
    began = time.monotonic()
    while time.monotonic() - began < seconds:
        if found := look():
            return found
        time.sleep(0.05)
    raise TimeoutError(f"waited {seconds} s for {what}")


def free_port(host, besides=None):
    """Picks one below the ephemeral range, where no outgoing connection takes it during a restart."""
    for port in random.sample(range(10_000, 20_000), 100):
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
            try:
                tcp.bind((host, port))
                udp.bind((host, port))
            except OSError:
                continue
        if port != besides:
            return port
    raise OSError(f"found no free port on {host}")


class Process:
    """Runs from its creation until `kill` or the end of a `with` block."""

    def __init__(self, command, directory, **variables):
        self.name = Path(command[0]).name
        self.files = Path(tempfile.mkdtemp(prefix=f"{self.name}-", dir=directory))
        with open(self.files / "out", "wb") as out, open(self.files / "err", "wb") as err:
            self.child = subprocess.Popen(
                list(map(str, command)), cwd=self.files, env=ENVIRONMENT | variables, stdout=out, stderr=err
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        self.child.kill()
        self.child.wait()

    def status(self):
        """Waits for it to end by itself."""
        return self.child.wait(PATIENCE_SECONDS)

    def output(self):
        return "".join((self.files / name).read_text(errors="replace") for name in ("out", "err"))

    def wait_for(self, what, look, seconds=PATIENCE_SECONDS):
        """As `wait_for`, but gives up as soon as the process has ended."""

        def look_while_running():
            assert self.child.poll() is None, f"{self.name} ended before {what}:\n{self.output()[-4000:]}"
            return look()

        return wait_for(what, look_while_running, seconds)

    def printed_address(self):
        """The HOST:PORT of the HTTP address that it prints first."""
        return self.wait_for("an address", lambda: re.match(r"http://(\S+)/\n", self.output()))[1]

    def peak_bytes(self):
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])
