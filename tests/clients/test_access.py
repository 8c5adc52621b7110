"""Who can reach the Thrift port."""

import os
import ssl
from urllib.parse import urlsplit

import pytest
from thrift.Thrift import TException

from features import HERE, WORLD
from harness import EC_KEY, certify, need
from programs import Bridge, serve_command


@pytest.fixture
def isolated():
    """For a test that listens on every address, or would if the bridge were at fault."""
    network = os.readlink("/proc/self/ns/net")
    need(os.environ.get("OUTER_NETWORK", network) != network, "a network namespace from tests/clients/run")


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pem")
    for name, issuer in {"ca": None, "other-ca": None, "server": "ca", "good": "ca", "foreign": "other-ca"}.items():
        certify(directory / f"{name}.crt", issuer and directory / f"{issuer}.crt", key=EC_KEY)
    return directory


def server_flags(pem):
    return ["--thrift-cert", pem / "server.crt", "--thrift-key", pem / "server.key"]


def tls_flags(pem):
    return [*server_flags(pem), "--thrift-client-ca", pem / "ca.crt"]


def tls(pem, name):
    context = ssl.create_default_context(cafile=pem / "ca.crt")
    if name:
        context.load_cert_chain(pem / f"{name}.crt", pem / f"{name}.key")
    return context


def refusal(node, *flags):
    result = node.run(*serve_command(*flags))
    assert result.returncode in (1, 2)
    assert "thrift://" not in result.stdout
    return result.stderr


def test_thrift_is_off_by_default(node):
    with Bridge(node, address=None) as plain, Bridge(node) as both:
        plain.http("PUT")
        assert plain.listening_ports() == {urlsplit(plain.url).port}
        assert both.listening_ports() == {urlsplit(both.url).port, both.port}


def test_thrift_needs_a_table(node):
    assert "--thrift-table" in refusal(node, "--thrift", "127.0.0.1:0")


@pytest.mark.usefixtures("isolated")
@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0"])
def test_a_plain_port_beyond_loopback_is_refused(node, address):
    assert "--thrift-open" in refusal(node, "--thrift", address, "--thrift-table", "buses")


@pytest.mark.usefixtures("isolated")
def test_a_server_certificate_alone_is_refused_beyond_loopback(node, pem):
    flags = ["--thrift", "0.0.0.0:0", "--thrift-table", "buses", *server_flags(pem)]
    assert "--thrift-client-ca" in refusal(node, *flags)


@pytest.mark.usefixtures("isolated")
def test_the_flag_or_client_certificates_allow_every_address(node, pem):
    for flags, context in [(["--thrift-open"], None), (tls_flags(pem), tls(pem, "good"))]:
        with Bridge(node, *flags, address="0.0.0.0:0") as bridge:
            assert bridge.thrift_url.startswith("thrift://0.0.0.0:")
            assert bridge.client(bridge.connect(context)).getFeaturesInRect(WORLD) == []


@pytest.mark.parametrize("framing", [[], ["--thrift-framed"]], ids=["unframed", "framed"])
def test_only_a_certificate_of_the_client_ca_gets_in(node, pem, framing):
    with Bridge(node, *tls_flags(pem), *framing) as bridge:
        good = bridge.client(bridge.connect(tls(pem, "good")))
        created = good.createFeature(HERE, "x" * 20_000)
        for context in (tls(pem, None), tls(pem, "foreign"), None):
            with pytest.raises((TException, EOFError, ssl.SSLError, ConnectionError)):
                bridge.client(bridge.connect(context)).deleteFeature(created)
        assert good.getFeature(created.id) == created
