import json
import ssl

import pytest

import fabriq
from fabriq._pin import fingerprint
from fabriq._url import Url
from fake_node import FakeNode, Identity

CA = "Ab" * 32


def test_a_good_url_gives_its_parts():
    url = Url.parse(f" fabriq://K:hunter2@a.example:1,[::1]:7400/?x=1&ca={CA}\n")
    assert (url.credentials, url.fingerprint) == ("K:hunter2", b"\xab" * 32)
    assert url.addresses == (("a.example", 1), ("::1", 7400))
    assert "hunter2" not in repr(url)


@pytest.mark.parametrize(
    ("url", "fault"),
    [
        ("http://K:hunter2@h:1", "start with"),
        ("fabriq://h:1", "no access key"),
        ("fabriq://hunter2@h:1", "no secret"),
        ("fabriq://K:hunter2\r\nX:y@h:1", "printable"),
        ("fabriq://K:hunter2@h?ca=00", "not host:port"),
        ("fabriq://K:hunter2@h:1,?ca=00", "not host:port"),
        ("fabriq://K:hunter2@h:65536?ca=00", "not host:port"),
        ("fabriq://K:hunter2@h:1", "no ca"),
        ("fabriq://K:hunter2@h:1?ca=00", "64 hexadecimal"),
    ],
)
def test_a_bad_url_names_its_fault_and_hides_its_secret(url, fault):
    with pytest.raises(fabriq.Error, match=f"^failed: .*{fault}") as raised:
        fabriq.connect(url)
    assert raised.value.kind == "invalid"
    assert "hunter2" not in repr(raised.value)


def test_the_url_is_looked_for_in_three_places(node, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with pytest.raises(fabriq.Error, match="no URL"):
        fabriq.connect()
    (tmp_path / "fabriq/dev").mkdir(parents=True)
    (tmp_path / "fabriq/dev/dev.json").write_text(json.dumps({"url": node.url()}))
    fabriq.connect().close()

    (tmp_path / "url").write_text("fabriq://K:S@127.0.0.1:1\n")
    monkeypatch.setenv("FABRIQ_URL_FILE", str(tmp_path / "url"))
    with pytest.raises(fabriq.Error, match="no ca"):
        fabriq.connect()

    monkeypatch.setenv("FABRIQ_URL", node.url().replace("127.0.0.1", "localhost"))
    with fabriq.connect() as client:
        assert "hunter2" not in repr(client)


def test_a_certificate_that_merely_contains_the_pinned_key_gets_no_byte(identity, tmp_path):
    forged = Identity(tmp_path / "forged", "-addext", f"1.2.3.4=DER:{identity.public_key.hex(':')}")
    assert identity.public_key in ssl.PEM_cert_to_DER_cert(forged.certificate.read_text())
    with FakeNode(forged) as node:
        with pytest.raises(fabriq.Error, match=r"^failed: .*another cluster") as raised:
            fabriq.connect(node.url(identity.ca))
        assert raised.value.kind == "denied"
        assert not node.has_read_bytes
        fabriq.connect(node.url()).close()
        assert node.has_read_bytes


def test_a_certificate_that_is_cut_short_has_no_fingerprint(identity):
    certificate = ssl.PEM_cert_to_DER_cert(identity.certificate.read_text())
    assert fingerprint(certificate).hex() == identity.ca
    assert {fingerprint(certificate[:length]) for length in range(len(certificate))} == {None}


def test_one_address_of_another_cluster_does_not_spoil_a_url(node, tmp_path):
    with FakeNode(Identity(tmp_path / "stranger")) as stranger:
        for _ in range(8):
            fabriq.connect(node.url().replace("@", f"@127.0.0.1:{stranger.server_port},")).close()
        assert not stranger.has_read_bytes
