"""Stands in for machines and a container engine: hosts on a bridge, and programs that each have their own root."""

import contextlib
import itertools
import json
import os
import shlex
import signal
import subprocess
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from support import eventually, shell

# A user namespace maps one user only, so there every program runs as that one.
HAS_USERS = Path("/proc/self/uid_map").read_text().split()[2] != "1"
SHARED = [path for path in ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/dev") if Path(path).exists()]
NUMBERS = itertools.count(1)


def own(path, user, group, mode):
    if HAS_USERS:
        os.chown(path, user, group)
    path.chmod(mode)
    return path


class World:
    """Holds one test's hosts, their names and their programs."""

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(dir="/run"))
        self.addresses, self.programs = {}, []
        self.hosts_file = self.file("hosts", "")

    def file(self, name, text, user=0, group=0, mode=0o644):
        path = self.directory / name
        path.write_text(text)
        return own(path, user, group, mode)

    def folder(self, name, user=0, group=0, mode=0o755):
        path = self.directory / name
        path.mkdir()
        return own(path, user, group, mode)

    def plug(self, address=None):
        """Makes a host, by default with an address that none has had."""
        number = next(NUMBERS)
        host = Host(f"host{number}", address or f"10.77.0.{number}")
        shell(
            f"ip netns add {host.name}; ip link add {host.name} type veth peer name eth0 netns {host.name};"
            f"ip link set {host.name} master hub up; ip -n {host.name} link set lo up;"
            f"ip -n {host.name} addr add {host.address}/24 dev eth0; ip -n {host.name} link set eth0 up;"
            "ip neigh flush dev hub"
        )
        return host

    def name(self, name, address):
        """Gives a name an address or, with None, takes it away."""
        self.addresses[name] = address
        # In place, since programs have the file mounted.
        self.hosts_file.write_text("".join(f"{at} {known}\n" for known, at in self.addresses.items() if at))

    def start(self, spec):
        self.programs.append(Program(spec, self.hosts_file, self.directory / f"log{len(self.programs)}"))
        return self.programs[-1]

    def end(self):
        for program in self.programs:
            program.kill()
            print(f"--- {program.spec.command} on {program.spec.host}\n{program.log()[-3000:]}")


@dataclass
class Host:
    name: str
    address: str

    def unplug(self):
        shell(f"ip link delete {self.name}; ip netns delete {self.name}")


@dataclass
class Spec:
    root: Path
    command: list
    host: Host | None = None
    environment: dict = field(default_factory=dict)
    # Each is (source, target, is read-only).
    mounts: list = field(default_factory=list)
    user: str = "0:0"
    is_read_only: bool = True

    def script(self, hosts_file):
        root, lines = self.root, []
        for source, target, _ in self.mounts:
            point = root / target[1:]
            point.parent.mkdir(parents=True, exist_ok=True)
            point.mkdir(exist_ok=True) if source.is_dir() else point.touch()
        mounts = [(root, "", self.is_read_only), (hosts_file, "/etc/hosts", True), *self.mounts]
        for source, target, is_read_only in mounts:
            lines.append(f"mount --bind {source} {root}{target}")
            lines.append(f"mount -o remount,bind,{'ro' if is_read_only else 'rw'} {root}{target}")
        lines += [f"mount --rbind {path} {root}{path}" for path in SHARED]
        lines.append(f"mount -t proc none {root}/proc")
        user = [f"--userspec={self.user}", "--groups="] if HAS_USERS else []
        variables = [f"{name}={value}" for name, value in {"PATH": "/usr/bin", **self.environment}.items()]
        lines.append(shlex.join(["exec", "chroot", *user, str(root), "/usr/bin/env", "-i", *variables, *self.command]))
        return "\n".join(lines)


class Program:
    """Runs as process 1, as in a container."""

    def __init__(self, spec, hosts_file, log_file):
        self.spec, self.hosts_file, self.log_file = spec, hosts_file, log_file
        self.output_file = log_file.with_suffix(".out")
        self.launch()

    def launch(self):
        network = ["nsenter", f"--net=/run/netns/{self.spec.host.name}"] if self.spec.host else ["unshare", "--net"]
        apart = ["unshare", "--mount", "--pid", "--fork", "--kill-child"]
        with self.output_file.open("w") as output, self.log_file.open("w") as log:
            command = [*network, *apart, "sh", "-ec", self.spec.script(self.hosts_file)]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=log)

    def log(self):
        return self.log_file.read_text(errors="replace")

    def is_running(self):
        return self.process.poll() is None

    def wait(self):
        return self.process.wait(120)

    def send(self, number):
        def is_sent():
            if not self.is_running():
                return True
            children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
            for child in children:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(child), number)
            return children

        eventually(is_sent, "the program to start")

    def stop(self):
        self.send(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.send(signal.SIGKILL)
        self.wait()

    def attempt(self, *command):
        """Runs another command in the same surroundings. Returns its output, or None if it fails."""
        self.last = Program(replace(self.spec, command=command), self.hosts_file, self.log_file.with_name("command"))
        return self.last.output_file.read_text() if self.last.wait() == 0 else None

    def run(self, *command):
        output = self.attempt(*command)
        assert output is not None, f"{command}: {self.last.log()}"
        return output

    def holds(self, text):
        """Whether its variables, or the files that it is given and may read, have this text."""
        targets = [target for _, target, _ in self.spec.mounts]
        search = f"grep -rlsF {shlex.quote(text)} {shlex.join(targets)}; env"
        found = self.run("sh", "-c", search)
        return text in found or any(line.startswith("/") for line in found.splitlines())

    def healthy(self, nodes=3):
        """Waits until this node finds its cluster whole, and returns the status."""

        def status():
            assert self.is_running(), self.log()
            seen = json.loads(self.attempt("fabriq", "cluster", "status", "--json") or "null")
            return seen and seen["healthy"] and len(seen["nodes"]) == nodes and seen

        return eventually(status, f"a healthy cluster of {nodes}")
