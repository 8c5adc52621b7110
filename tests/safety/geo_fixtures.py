"""The fixtures of the tests of geo-bridge, which name this module in `pytest_plugins`."""

import pytest

from bridges import Bridge, Table


@pytest.fixture(scope="module")
def bridge(dev, tmp_path_factory):
    with Bridge(dev.url, tmp_path_factory.mktemp("bridge")) as bridge:
        yield bridge


@pytest.fixture
def table(dev, bridge, name, tmp_path):
    table = Table(bridge, dev.url, name, tmp_path)
    yield table
    table.api("DELETE", table.path)
