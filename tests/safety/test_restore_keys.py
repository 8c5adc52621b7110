"""A backup gives away no key, and created keys come back from it only when the operator asks."""

import base64
import shutil

import pytest

from calls import fabriq
from nodes import Cluster, key_of


@pytest.fixture(scope="module")
def lost(tmp_path_factory):
    """A stopped cluster with a backup and a copy of its node, and the URLs of keys by when they were revoked."""
    with Cluster(tmp_path_factory.mktemp("lost"), shards=1) as cluster:
        [node] = cluster.launch(1)
        cluster.cli.ok("queue", "create", "q")
        cluster.keys = {
            when: cluster.cli.ok("key", "create", when, "--push", "q").strip() for when in ("before", "since", "never")
        }

        def revoke(when):
            cluster.cli.ok("key", "revoke", key_of(cluster.keys[when]).partition(":")[0])

        revoke("before")
        cluster.backup = cluster.directory / "backup"
        cluster.cli.ok("backup", cluster.backup)
        node.kill()
        cluster.survivor = shutil.copytree(node.directory, cluster.directory / "survivor")
        cluster.healthy(node.start())
        revoke("since")
        cluster.kill()
        yield cluster


def keys_that_work(cluster, *command):
    node = cluster.successor(*command).start()
    try:
        cluster.healthy(node)
        working = {when for when, url in cluster.keys.items() if fabriq(url).run("push", "q", "x").returncode == 0}
        statuses = {when: node.call("GET", "/v1/key", key_of(url)).status for when, url in cluster.keys.items()}
        assert statuses == {when: 200 if when in working else 401 for when in cluster.keys}
        return working
    finally:
        node.kill()


def test_a_backup_holds_no_secret_in_the_clear(lost):
    backup = lost.backup.read_bytes()
    secrets = [key_of(url).partition(":")[2] for url in [lost.url, *lost.keys.values()]]
    for secret in [*secrets, lost.secret_file.read_text().strip()]:
        for form in (secret.encode(), bytes.fromhex(secret), base64.b64encode(secret.encode())):
            assert backup.count(form) == 0


def test_restore_and_recover_bring_back_no_created_key_unasked(lost):
    assert keys_that_work(lost, "restore", lost.backup) == set()
    assert keys_that_work(lost, "recover", "--from", lost.survivor) == set()


def test_restore_says_that_it_leaves_keys_out(lost, tmp_path):
    said = fabriq(None).run("restore", lost.backup, "--data-dir", tmp_path / "node").stderr.decode()
    assert "created keys are left out (2)" in said
    assert "--with-keys" in said


def test_the_keys_of_that_moment_return_when_asked_for(lost):
    with_keys = ["restore", lost.backup, "--with-keys", "--secret-file", lost.secret_file]
    assert keys_that_work(lost, *with_keys) == {"since", "never"}
    assert keys_that_work(lost, "recover", "--from", lost.survivor, "--with-keys") == {"since", "never"}


def test_the_keys_of_a_backup_open_only_with_the_clusters_secret(lost, tmp_path):
    other, directory = tmp_path / "other", tmp_path / "node"
    other.write_text("the secret of another cluster\n")
    for flags in ([], ["--secret-file", other]):
        refusal = fabriq(None).fails("restore", lost.backup, "--data-dir", directory, "--with-keys", *flags)
        assert "--secret-file" in refusal
        assert not list(directory.glob("db*")) + list(directory.glob("node.json"))

    # After a rotation the old secret is a later line of the file.
    other.write_text(other.read_text() + lost.secret_file.read_text())
    assert keys_that_work(lost, "restore", lost.backup, "--with-keys", "--secret-file", other) == {"since", "never"}
