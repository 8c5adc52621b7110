"""The built programs, and commands run in the checkout."""

import subprocess

from harness import FABRIQ, ROOT

BINARIES = FABRIQ.parent
PROGRAMS = ("fabriq", "geo-bridge")


def output(*command, **options):
    """The standard output of a command that must succeed."""
    return subprocess.check_output(command, **{"cwd": ROOT, "text": True, "stdin": subprocess.DEVNULL, **options})
