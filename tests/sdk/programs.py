"""Runs the drivers: a small program for each SDK, which takes an order in JSON and prints JSON lines."""

import json
import os
import subprocess
import sys
import tempfile
import threading

from harness import FABRIQ, ROOT, eventually

DRIVERS = ROOT / "tests/sdk/drivers"
COMMANDS = {
    "rust": [FABRIQ.with_name("sdk-driver")],
    "python": [sys.executable, DRIVERS / "python/driver.py"],
    "python-asyncio": [sys.executable, DRIVERS / "python/aio_driver.py"],
    "typescript": ["node", DRIVERS / "typescript/driver.mjs"],
    "go": [ROOT / "target/sdk/bin/driver"],
}
PATIENCE = 90


class Driver:
    """A running driver. `lines` has what it has printed so far."""

    def __init__(self, sdk, url, order):
        self.order, self.lines = order, []
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [*COMMANDS[sdk], json.dumps(order)],
            env=os.environ | {"FABRIQ_URL": url, "PYTHONPATH": str(ROOT / "sdk/python/src")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
        )
        self.reader = threading.Thread(target=self.read, daemon=True)
        self.reader.start()

    def __str__(self):
        said = os.pread(self.errors.fileno(), 4000, 0).decode(errors="replace")
        return f"the driver for {self.order}, with the status {self.process.poll()} after {self.lines[-3:]}\n{said}"

    def read(self):
        for line in self.process.stdout:
            if line.endswith(b"\n"):  # A kill may cut the last one short.
                self.lines.append(json.loads(line))

    def printed(self, member):
        return [line for line in self.lines if member in line]

    def until(self, condition, what, every=0.25):
        """Waits for something that cannot happen once the driver has ended."""

        def holds():
            has_ended = not self.reader.is_alive()
            result = condition()
            assert result or not has_ended, f"waited in vain for {what} from {self}"
            return result

        return eventually(holds, f"{what} from the driver for {self.order}", PATIENCE, every)

    def prints(self, member, count=1):
        """Waits for so many lines with this member, and returns the last of them."""
        self.until(lambda: len(self.printed(member)) >= count, f"{count} lines with {member!r}", every=0.02)
        return self.printed(member)[count - 1]

    def go_on(self):
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()
        return self

    def ends_with(self, status):
        self.reader.join(PATIENCE)
        assert not self.reader.is_alive(), f"waited {PATIENCE} s for the end of {self}"
        assert self.process.wait(PATIENCE) == status, str(self)
        return self.lines[-1]

    def result(self):
        """The last line of a driver that succeeds."""
        return self.ends_with(0)

    def failure(self):
        """The kind of the error that ends it, and the label of its text."""
        error = self.ends_with(1)
        label = error["text"].partition(": ")[0]
        assert label == ("outcome unknown" if error["outcome_unknown"] else "failed"), error
        return error["error"], label

    def stop(self):
        """The last line after SIGTERM."""
        self.process.terminate()
        return self.result()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.reader.join()

    def close(self):
        self.kill()
        for file in (self.process.stdin, self.process.stdout, self.errors):
            file.close()
