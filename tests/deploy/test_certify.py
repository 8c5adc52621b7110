import pytest

from support import DEPLOY, certify, tool


def verifies(directory, name, *check):
    command = ["verify", "-x509_strict", "-purpose", "sslserver", "-CAfile", directory / "ca.crt", *check]
    return tool("openssl", *command, directory / f"{name}.crt")[0] == 0


def test_one_authority_signs_each_certificate_for_its_hosts_alone_and_keys_are_private(tmp_path):
    directory = tmp_path / "tls"
    certify("first", "node1.example.com", "127.0.0.1", "::1", directory=directory)
    certify("second", "bridge", directory=directory)
    assert verifies(directory, "first", "-verify_hostname", "node1.example.com")
    assert all(verifies(directory, "first", "-verify_ip", address) for address in ("127.0.0.1", "::1"))
    assert verifies(directory, "second", "-verify_hostname", "bridge")
    assert not verifies(directory, "second", "-verify_hostname", "node1.example.com")
    assert [path.stat().st_mode & 0o077 for path in (directory, *directory.glob("*.key"))] == [0] * 4


@pytest.mark.parametrize("arguments", [["fabriq"], ["ca", "localhost"], ["fabriq", "127.0.1"]])
def test_a_mistake_is_refused_and_changes_nothing(tmp_path, arguments):
    certify("fabriq", "localhost", directory=tmp_path)
    before = {file: file.read_text() for file in tmp_path.iterdir()}
    assert tool(DEPLOY / "certify", tmp_path, *arguments)[0] != 0
    assert {file: file.read_text() for file in tmp_path.iterdir()} == before
