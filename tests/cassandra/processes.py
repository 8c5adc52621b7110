"""Child processes that write to files, and waiting for them."""

import functools
import os
import re
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import harness

SUITE = Path(__file__).resolve().parent
PATIENCE_SECONDS = 90

eventually = functools.partial(harness.eventually, within=PATIENCE_SECONDS)


class Process:
    """Runs from its creation until `kill` or the end of a `with` block."""

    def __init__(self, command, directory, **variables):
        self.name = Path(command[0]).name
        self.files = Path(tempfile.mkdtemp(prefix=f"{self.name}-", dir=directory))
        with open(self.files / "out", "wb") as out, open(self.files / "err", "wb") as err:
            self.child = subprocess.Popen(
                list(map(str, command)), cwd=self.files, env=os.environ | variables, stdout=out, stderr=err
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        self.child.kill()
        self.child.wait()

    @contextmanager
    def frozen(self):
        self.child.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.child.send_signal(signal.SIGCONT)

    def status(self):
        """Waits for it to end by itself."""
        return self.child.wait(PATIENCE_SECONDS)

    def output(self):
        return "".join((self.files / name).read_text(errors="replace") for name in ("out", "err"))

    def wait_for(self, what, look, seconds=PATIENCE_SECONDS):
        """As `eventually`, but gives up as soon as the process has ended."""

        def look_while_running():
            assert self.child.poll() is None, f"{self.name} ended before {what}:\n{self.output()[-4000:]}"
            return look()

        return eventually(look_while_running, what, within=seconds)

    def printed_address(self):
        """The HOST:PORT of the HTTP address that it prints first."""
        return self.wait_for("an address", lambda: re.match(r"http://(\S+)/\n", self.output()))[1]
