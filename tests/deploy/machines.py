"""Machines that run the systemd units' command lines, with the example settings edited as the manual says."""

import json
import re
import secrets
import shlex

from sandbox import Spec
from support import DEPLOY, certify, documented, eventually, http

SECTION = "Three machines with systemd"
USERS = {"fabriq": 999, "geo-bridge": 998}


def service(name):
    lines = (DEPLOY / "systemd" / name).read_text().splitlines()
    return dict(line.split("=", 1) for line in lines if re.match(r"\w+=", line))


def edited(name, settings):
    """Sets keys that the example has, or shows in a comment. None stands for the value that it shows."""
    text = (DEPLOY / "systemd" / name).read_text()
    for key, value in settings.items():
        line = rf"{key} = \1" if value is None else f"{key} = {json.dumps(value)}"
        text, count = re.subn(rf"^#?{key} = (.*)", line, text, flags=re.MULTILINE)
        assert count == 1, f"{name} shows {key} once"
    return text


class Machine:
    def __init__(self, world, image, secret):
        self.world, self.image, self.host = world, image, world.plug()
        self.address = f"{self.host.address}:7400"
        self.data = world.folder(f"{self.host.name}-data", USERS["fabriq"], USERS["fabriq"], 0o700)
        self.etc = world.folder(f"{self.host.name}-etc")
        self.secret = secret
        self.install("secret", f"{secret}\n", "fabriq")

    def install(self, name, text, group):
        self.world.file(self.etc / name, text, group=USERS[group], mode=0o640)

    def certify(self, program):
        """Returns the settings that go with it."""
        for suffix, text in zip(("crt", "key"), certify(program, self.host.address), strict=True):
            self.install(f"{program}.{suffix}", text, program)
        return {"http-cert": None, "http-key": None}

    def make_bridge_key(self, operator):
        self.bridge_url = operator.run(*documented(SECTION, "fabriq key create geo-bridge")).strip()
        self.install("geo-bridge.url", self.bridge_url, "geo-bridge")

    def start(self, program, settings, environment=None):
        unit = service(f"{program}.service")
        self.world.file(self.etc / f"{program}.toml", edited(f"{program}.toml", settings))
        # ProtectSystem=strict leaves only a unit's state directory writable.
        mounts = [
            (self.etc, "/etc/fabriq", True),
            (self.data, "/var/lib/fabriq", unit.get("StateDirectory") != "fabriq"),
        ]
        command, user = shlex.split(unit["ExecStart"]), f"{USERS[unit['User']]}:{USERS[unit['Group']]}"
        return self.world.start(Spec(self.image.root, command, self.host, environment or {}, mounts, user))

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
        settings = {"listen": machine.address, "join": join, "zone": zone, **machine.certify("fabriq"), **shared}
        machine.node = machine.start("fabriq", settings, environment)
    first = machines[0]
    first.found()
    first.operator = first.shell()
    first.status = first.operator.healthy(size)
    first.bridge_address = f"{first.host.address}:7500"
    first.make_bridge_key(first.operator)
    settings = {"listen": first.bridge_address, **first.certify("geo-bridge"), **shared}
    first.bridge = first.start("geo-bridge", settings, environment)
    eventually(lambda: http(f"https://{first.bridge_address}/readyz")[0] == 200, "the bridge")
    return machines
