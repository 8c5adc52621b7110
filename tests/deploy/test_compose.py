import json
import re
from pathlib import PurePath

import yaml

from bridges import check_bridge
from sandbox import Spec, own
from support import DEPLOY, bearer, certify_as_documented, documented, eventually, http, key_of

COMPOSE = yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())
NODES = ["node1", "node2", "node3"]


def prepare(world):
    """Leaves the certificates where the manual does, with the modes that it gives them."""
    _, mode, *opened = documented("Compose", "chmod")
    for name in ("fabriq", "geo-bridge"):
        directory = documented("Compose", rf"certify \S+ {name} ")[1]
        for suffix, text in zip(("crt", "key"), certify_as_documented("Compose", name), strict=True):
            path = f"{directory}/{name}.{suffix}"
            assert {"file": path} in COMPOSE["secrets"].values()
            world.file(
                f"{name}.{suffix}", text, mode=int(mode, 8) if path in opened else 0o600 if suffix == "key" else 0o644
            )


def up(world, image, name):
    service, mounts = COMPOSE["services"][name], []
    for volume, target, *options in (mount.split(":") for mount in service["volumes"]):
        assert volume in COMPOSE["volumes"]
        if not (world.directory / volume).exists():
            covered = (image.root / target[1:]).stat()
            own(world.folder(volume), covered.st_uid, covered.st_gid, covered.st_mode)
        mounts.append((world.directory / volume, target, "ro" in options))
    for secret in service.get("secrets", []):
        mounts.append(
            (world.directory / PurePath(COMPOSE["secrets"][secret]["file"]).name, f"/run/secrets/{secret}", True)
        )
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
    prepare(world)
    assert up(world, image, "secret").wait() == 0
    nodes = [up(world, image, name) for name in NODES]
    maker, bridge = up(world, image, "bridge-key"), up(world, image, "bridge")
    nodes[0].run("touch", "/var/lib/fabriq/found")
    assert sorted(node["address"] for node in nodes[0].healthy()["nodes"]) == [f"{name}:7400" for name in NODES]

    url = nodes[0].run("cat", "/var/lib/fabriq/client.url").strip()
    for name, node in [("localhost", nodes[0]), *zip(NODES, nodes, strict=True)]:
        assert http(f"https://{name}:7400/v1/queues", headers=bearer(url), at=node.spec.host.address)[0] == 200

    assert maker.wait() == 0
    assert up(world, image, "bridge-key").wait() == 0
    assert [key["name"] for key in json.loads(nodes[0].run("fabriq", "key", "list", "--json"))].count("geo-bridge") == 1
    assert all(name in bridge.run("cat", "/etc/fabriq/url") for name in NODES)
    eventually(lambda: http("https://bridge:7500/readyz", at=bridge.spec.host.address)[0] == 200, "the bridge")
    check_bridge(bridge, nodes[1], url, "https://localhost:7500")
    assert not bridge.holds(key_of(url))
    assert not bridge.holds(nodes[0].run("cat", "/etc/fabriq/secret").strip())

    # The host reaches the first node alone, through its published port, and can resolve none of the names.
    published = re.sub(r"@.*\?", f"@{nodes[0].spec.host.address}:7400?", url)
    hidden = world.start(Spec(image.root, ["sleep", "infinity"], world.plug(), {"FABRIQ_URL": published}))
    hidden.hosts_file = world.file("no-hosts", "")
    bodies = [str(number) for number in range(20)]
    hidden.run("fabriq", "queue", "create", "orders")
    hidden.run("fabriq", "push", "orders", *bodies)
    assert sorted(hidden.run("fabriq", "pop", "orders", "--count", "20", "--wait", "60s").split()) == sorted(bodies)
