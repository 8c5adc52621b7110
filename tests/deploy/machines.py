"""Machines that run the systemd units' command lines, with the example settings edited as the manual says."""

import json
import re
import secrets
import shlex

from sandbox import Spec
from support import DEPLOY, eventually, http

# Stands for the user fabriq.
USER = 999


def service(name):
    lines = (DEPLOY / "systemd" / name).read_text().splitlines()
    return dict(line.split("=", 1) for line in lines if re.match(r"\w+=", line))


def edited(name, settings):
    """Sets keys that the example has, or shows in a comment."""
    text = (DEPLOY / "systemd" / name).read_text()
    for key, value in settings.items():
        text, count = re.subn(rf"^#?{key} = .*", f"{key} = {json.dumps(value)}", text, flags=re.MULTILINE)
        assert count == 1, f"{name} shows {key} once"
    return text


class Machine:
    def __init__(self, world, image, secret):
        self.world, self.image, self.host = world, image, world.plug()
        self.address = f"{self.host.address}:7400"
        self.data = world.folder(f"{self.host.name}-data", USER, USER, 0o700)
        self.etc = world.folder(f"{self.host.name}-etc")
        self.secret = secret
        world.file(self.etc / "secret", f"{secret}\n", group=USER, mode=0o640)

    def start(self, program, settings, environment=None):
        unit = service(f"{program}.service")
        self.world.file(self.etc / f"{program}.toml", edited(f"{program}.toml", settings))
        # ProtectSystem=strict leaves only a unit's state directory writable.
        mounts = [
            (self.etc, "/etc/fabriq", True),
            (self.data, "/var/lib/fabriq", unit.get("StateDirectory") != "fabriq"),
        ]
        command = shlex.split(unit["ExecStart"])
        return self.world.start(Spec(self.image.root, command, self.host, environment or {}, mounts, f"{USER}:{USER}"))

    def found(self):
        self.world.file(self.data / "found", "")

    def url(self):
        file = self.data / "client.url"
        return eventually(lambda: file.exists() and file.read_text().strip(), "client.url")

    def shell(self):
        """Where an operator types commands."""
        environment = {"FABRIQ_URL": self.url()}
        return self.world.start(Spec(self.image.root, ["sleep", "infinity"], self.host, environment))


def cluster(world, image, size=3, environment=None, **shared):
    """Returns machines with a node each, and on the first a bridge. `shared` are settings of both programs."""
    secret = secrets.token_hex(32)
    machines = [Machine(world, image, secret) for _ in range(size)]
    join = [machine.address for machine in machines]
    for zone, machine in zip("abc", machines, strict=False):
        settings = {"listen": machine.address, "join": join, "zone": zone, **shared}
        machine.node = machine.start("fabriq", settings, environment)
    first = machines[0]
    first.found()
    first.operator = first.shell()
    first.status = first.operator.healthy(size)
    first.bridge_address = f"{first.host.address}:7500"
    first.bridge = first.start("geo-bridge", {"listen": first.bridge_address, **shared}, environment)
    eventually(lambda: http(f"http://{first.bridge_address}/readyz")[0] == 200, "the bridge")
    return machines
