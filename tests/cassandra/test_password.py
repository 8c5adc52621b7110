"""The password reaches another machine only over TLS, unless the operator allows otherwise."""

import secrets

import pytest

from source import Source


@pytest.fixture(scope="module")
def cassandra(two_datacenters):
    return two_datacenters


@pytest.fixture(scope="module")
def source(cassandra):
    source = Source(cassandra)
    source.fill(3)
    return source


@pytest.fixture
def role(cassandra):
    name = f"r{secrets.token_hex(4)}"
    cassandra.add_role(name)
    return name


@pytest.fixture
def remote(cassandra):
    return cassandra.nodes[1]


def has_had_the_password(node, role):
    return (role,) in node.execute("SELECT role FROM system_views.credentials_cache_keys")


def test_it_is_not_sent_to_a_named_node_in_the_clear(source, follow, role, remote):
    complaint = follow(source.name, cassandra=remote.address, username=role, ca_file=None, once=True).complaint()
    assert "--ca-file" in complaint
    assert "--password-in-the-clear" in complaint
    assert not has_had_the_password(remote, role)


def test_it_is_not_sent_in_the_clear_to_a_node_that_a_local_one_tells_of(source, mirror, scan, role, remote):
    scan(source.name, username=role, ca_file=None)
    assert not has_had_the_password(remote, role)
    mirror.check(source.contents())


def test_a_datacenter_that_would_need_it_in_the_clear_is_refused(source, follow, role, remote):
    complaint = follow(source.name, datacenter=remote.datacenter, username=role, ca_file=None, once=True).complaint()
    assert "--ca-file" in complaint
    assert not has_had_the_password(remote, role)


@pytest.mark.parametrize("settings", [{}, {"ca_file": None, "password_in_the_clear": True}], ids=["TLS", "allowed"])
def test_it_is_sent_over_tls_or_when_allowed(source, mirror, scan, role, remote, settings):
    scan(source.name, cassandra=remote.address, username=role, **settings)
    assert has_had_the_password(remote, role)
    mirror.check(source.contents())
