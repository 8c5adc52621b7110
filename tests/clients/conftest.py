import pytest

pytest.register_assert_rewrite("programs")

from features import WORLD  # noqa: E402
from harness import forget_settings  # noqa: E402
from programs import Bridge, Node  # noqa: E402

forget_settings()


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    with Node(tmp_path_factory.mktemp("node")) as node:
        yield node


@pytest.fixture(scope="session", params=[[], ["--thrift-framed"]], ids=["unframed", "framed"])
def shared_bridge(node, request):
    with Bridge(node, *request.param) as bridge:
        yield bridge


@pytest.fixture
def bridge(shared_bridge):
    """A bridge of each transport in turn, with an empty table."""
    yield shared_bridge
    shared_bridge.hang_up()
    client = shared_bridge.client()
    for feature in client.getFeaturesInRect(WORLD):
        client.deleteFeature(feature)


@pytest.fixture
def client(bridge):
    return bridge.client()
