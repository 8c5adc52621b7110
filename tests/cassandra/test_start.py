"""Signing in, TLS, and the check of the columns."""

import re

import pytest

from harness import BRIDGE, certify
from server import KEYSPACE, READER
from source import COLUMNS, create_table


def names(text, word):
    return re.search(rf"\b{re.escape(word)}\b", text)


@pytest.mark.parametrize("tls", [True, False])
def test_it_signs_in_with_or_without_tls(cassandra, source, mirror, follow, tls):
    source.fill(3)
    follower = follow(source.name, **({} if tls else {"ca_file": None}))
    follower.wait_for_first_scan()
    clients = cassandra.execute("SELECT username, ssl_enabled FROM system_views.clients")
    assert {client.ssl_enabled for client in clients if client.username == READER} == {tls}
    assert cassandra.password not in follower.process.output()
    mirror.check(source.contents())


def test_wrong_credentials_end_it_at_the_start(source, mirror, follow, tmp_path):
    source.fill(3)
    (tmp_path / "password").write_text("not-the-one\n")
    complaint = follow(source.name, password_file=tmp_path / "password").complaint()
    assert re.search("password|authenticat", complaint, re.IGNORECASE)
    assert "not-the-one" not in complaint
    assert re.search("authenticat", follow(source.name, username=None, password_file=None).complaint(), re.IGNORECASE)
    mirror.check({})


def test_a_certificate_from_another_authority_ends_it_at_the_start(source, mirror, follow, tmp_path):
    source.fill(3)
    complaint = follow(source.name, ca_file=certify(tmp_path / "stranger.pem")).complaint()
    assert re.search("certificate", complaint, re.IGNORECASE)
    mirror.check({})


def test_a_missing_table_is_named(source, follow):
    assert names(follow(f"{KEYSPACE}.nowhere").complaint(), "nowhere")
    assert names(follow(source.name, outbox=f"{KEYSPACE}.nowhere").complaint(), "nowhere")


def test_each_missing_column_is_named(source, follow):
    for role in ["grid", "id", "payload", "x", "y", "state"]:
        assert names(follow(source.name, **{f"{role}_column": f"absent_{role}"}).complaint(), f"absent_{role}")


def test_each_column_of_a_wrong_type_is_named(cassandra, follow):
    table = create_table(cassandra, f"{COLUMNS}, odd boolean")
    for role in ["grid", "id", "payload", "x", "y", "state"]:
        complaint = follow(table, **{f"{role}_column": "odd"}).complaint()
        assert names(complaint, "odd")
        assert names(complaint.lower(), "boolean")


@pytest.mark.parametrize("columns", ["other text", "feature_id boolean"])
def test_an_outbox_without_a_fitting_id_is_refused(source, follow, columns):
    assert names(follow(source.name, outbox=source.add_outbox(columns)).complaint(), "feature_id")


def test_a_missing_mirror_is_made(stack, source, scan):
    source.fill(3)
    scan(source.name, table="made-by-follow")
    assert len(stack.json_lines(BRIDGE, "query", "made-by-follow", "--circle=1.5,2.5,10")) == 3
