import os
import shutil
import signal

import pytest

from harness import need
from image import build
from pods import Kubernetes
from sandbox import World
from support import shell

# As process 1 of its namespace, pytest would ignore SIGTERM.
signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.fixture(scope="session")
def image():
    """Also lays the network, since whatever runs a program needs both."""
    need("FABRIQ_TEST_IN_NAMESPACE" in os.environ, "the right to make namespaces, and iproute2")
    os.umask(0o022)
    shell("mount -t tmpfs none /run; ip link set lo up")
    # A bridge without an address of its own takes that of a port, and so changes it as hosts come and go.
    shell("ip link add hub address 02:00:00:00:00:01 type bridge")
    shell("ip addr add 10.77.0.254/24 dev hub; ip link set hub up")
    return build(World())


@pytest.fixture
def world(image):
    world = World()
    yield world
    world.end()
    shutil.rmtree(world.directory)


@pytest.fixture
def kubernetes(world, image):
    return Kubernetes(world, image)
