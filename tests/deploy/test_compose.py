import json
import re

import yaml

from sandbox import Spec, own
from support import DEPLOY, bearer, eventually, http

COMPOSE = yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())
NODES = ["node1", "node2", "node3"]


def up(world, image, name):
    service, mounts = COMPOSE["services"][name], []
    for volume, target, *options in (mount.split(":") for mount in service["volumes"]):
        assert volume in COMPOSE["volumes"]
        if not (world.directory / volume).exists():
            covered = (image.root / target[1:]).stat()
            own(world.folder(volume), covered.st_uid, covered.st_gid, covered.st_mode)
        mounts.append((world.directory / volume, target, "ro" in options))
    host = None if service.get("network_mode") == "none" else world.plug()
    world.name(name, host and host.address)
    return world.start(Spec(image.root, service["command"], host, service.get("environment", {}), mounts, image.user))


def test_the_image_runs_its_default_command_as_a_plain_user(world, image):
    program = world.start(Spec(image.root, image.command, user=image.user))
    assert program.wait() == 0
    assert not image.user.startswith("0")


def test_the_secret_is_made_once_and_is_private(world, image):
    file, made = world.directory / "secret/secret", []
    for _ in range(2):
        assert up(world, image, "secret").wait() == 0
        made.append(file.read_text())
    assert made[0] == made[1]
    assert len(made[0].splitlines()) == 1
    assert file.stat().st_mode & 0o077 == 0


def test_three_nodes_and_a_bridge_serve_containers_and_the_host(world, image):
    assert up(world, image, "secret").wait() == 0
    nodes, bridge = [up(world, image, name) for name in NODES], up(world, image, "bridge")
    nodes[0].run("touch", "/var/lib/fabriq/found")
    assert sorted(node["address"] for node in nodes[0].healthy()["nodes"]) == [f"{name}:7400" for name in NODES]

    url, geo = nodes[0].run("cat", "/var/lib/fabriq/client.url").strip(), f"http://{bridge.spec.host.address}:7500"
    eventually(lambda: http(f"{geo}/readyz")[0] == 200, "the bridge")
    nodes[1].run("geo-bridge", "watch", "add", "buses", "--queue", "depot", "--circle", "10,50,500")
    bus = {"type": "Feature", "geometry": {"type": "Point", "coordinates": [10, 50]}, "properties": {}}
    assert http(f"{geo}/v1/tables/buses/features/bus-7", "PUT", bus, bearer(url))[0] in (200, 201)

    # The host reaches the first node alone, through its published port, and can resolve none of the names.
    published = re.sub(r"@.*\?", f"@{nodes[0].spec.host.address}:7400?", url)
    hidden = world.start(Spec(image.root, ["sleep", "infinity"], world.plug(), {"FABRIQ_URL": published}))
    hidden.hosts_file = world.file("no-hosts", "")
    assert json.loads(hidden.run("fabriq", "pop", "depot", "--wait", "60s"))["id"] == "bus-7"
    bodies = [str(number) for number in range(20)]
    hidden.run("fabriq", "queue", "create", "orders")
    hidden.run("fabriq", "push", "orders", *bodies)
    assert sorted(hidden.run("fabriq", "pop", "orders", "--count", "20", "--wait", "60s").split()) == sorted(bodies)
