"""Where the sources and the built programs are."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARIES = (ROOT / os.environ.get("FABRIQ_BIN", "target/debug/fabriq")).parent
PROGRAMS = ("fabriq", "geo-bridge")


def output(*command, **options):
    """The standard output of a command that must succeed."""
    return subprocess.check_output(command, **{"cwd": ROOT, "text": True, "stdin": subprocess.DEVNULL, **options})
