"""Mounts, and if asked a network, that only the programs of one test see."""

import contextlib
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from harness import need


class Namespaces:
    def __init__(self, holder, options):
        # What runs a command in them.
        self.enter = ["nsenter", f"--target={holder.pid}", *options]
        self.root = Path(f"/proc/{holder.pid}/root")

    def run(self, *command):
        subprocess.run([*self.enter, *map(str, command)], check=True)

    def seen_inside(self, path):
        return self.root / path.relative_to("/")

    def launcher(self, program, directory):
        """Writes a script that runs the program in them."""
        script = directory / f"{program.name}-inside"
        script.write_text(f'#!/bin/sh\nexec {shlex.join([*self.enter, str(program)])} "$@"\n')
        script.chmod(0o755)
        return script


@contextlib.contextmanager
def namespaces(network=False):
    need(all(map(shutil.which, ["unshare", "nsenter", "ip"])), "util-linux and iproute2")
    kinds, is_root = ["--mount", *["--net"] * network], os.geteuid() == 0
    # They last until this shell's input closes.
    command = ["unshare", *kinds, *([] if is_root else ["--map-root-user"]), "sh", "-c", "echo made; read -r _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        need(holder.stdout.readline(), "the right to make namespaces")
        made = Namespaces(holder, kinds if is_root else [*kinds, "--user", "--preserve-credentials"])
        if network:
            made.run("ip", "link", "set", "lo", "up")
        yield made
