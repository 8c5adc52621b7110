"""Mounts, and if asked a network, that only the programs of one test see."""

import contextlib
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from harness import need

NEAR, FAR = "192.0.2.1", "192.0.2.2"


@contextlib.contextmanager
def holding(unshare):
    """A process in new namespaces, which last until its input closes."""
    command = [*unshare, "sh", "-c", "echo made; read -r _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        need(holder.stdout.readline(), "the right to make namespaces")
        yield holder


class Namespaces:
    def __init__(self, holder, options):
        # What runs a command in them.
        self.enter = ["nsenter", f"--target={holder.pid}", *options]
        self.root = Path(f"/proc/{holder.pid}/root")

    def run(self, *command):
        subprocess.run([*self.enter, *map(str, command)], check=True)

    def drop(self, *matches, table="firewall"):
        """Drops what arrives and fits one of these, in the words of nftables."""
        need(shutil.which("nft"), "nftables")
        rules = "".join(f"{match} drop; " for match in matches)
        self.run("nft", f"table inet {table} {{ chain input {{ type filter hook input priority 0; {rules}}}; }}")

    @contextlib.contextmanager
    def neighbour(self, rate):
        """Another network, behind a link that carries this much each way and loses nothing. This end is at `NEAR`."""
        with holding([*self.enter, "unshare", "--net"]) as holder:
            far = Namespaces(holder, self.enter[2:])
            self.run("ip", "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", holder.pid)
            for end, address in [(self, NEAR), (far, FAR)]:
                end.run("ip", "address", "add", f"{address}/24", "dev", "wire")
                end.run("ip", "link", "set", "wire", "up")
                end.run("tc", "qdisc", "add", "dev", "wire", "root", "tbf", "rate", rate, "burst", "70k", "limit", "8m")
            yield far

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
    need(all(map(shutil.which, ["unshare", "nsenter", "ip", "tc"])), "util-linux and iproute2")
    kinds, is_root = ["--mount", *["--net"] * network], os.geteuid() == 0
    with holding(["unshare", *kinds, *([] if is_root else ["--map-root-user"])]) as holder:
        made = Namespaces(holder, kinds if is_root else [*kinds, "--user", "--preserve-credentials"])
        if network:
            made.run("ip", "link", "set", "lo", "up")
        yield made
