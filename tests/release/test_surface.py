"""The commands, routes and metrics are as surface/ lists them."""

import pytest

import listing
import read_documents
import read_help
from checkout import BINARIES, output
from harness import ROOT


@pytest.mark.parametrize("name", listing.SOURCES)
def test_the_listing_is_kept_and_complete(name):
    entries = set(listing.SOURCES[name]())
    assert entries
    if problems := listing.problems(listing.DIRECTORY / f"{name}.txt", entries):
        pytest.fail("\n".join(problems), pytrace=False)


def test_an_update_drops_an_entry_only_by_force(tmp_path):
    file, entries = tmp_path / "listing.txt", ["kept", "added"]
    listing.update(file, ["kept", "removed"])
    gone, new = listing.problems(file, entries)
    assert gone.endswith("breaks users: removed")
    assert new.endswith("update`: added")
    listing.update(file, entries)
    assert listing.problems(file, entries) == [gone]
    listing.update(file, entries, force=True)
    assert listing.problems(file, entries) == []


def lost(read, text, old, new):
    """The entries that go away with an edit of their source."""
    assert old in text
    return "\n".join(set(read(text)) - set(read(text.replace(old, new))))


@pytest.mark.parametrize(
    ("old", "new", "entry"),
    [
        ("--zone", "--rack", "--zone VALUE"),
        ("FABRIQ_SQS_URL", "FABRIQ_PUBLIC_URL", "$FABRIQ_SQS_URL"),
        ("[OPTIONS]", "[OPTIONS] --zone <Z>", "--zone VALUE"),
    ],
)
def test_a_change_to_a_command_is_caught(old, new, entry):
    text = output(BINARIES / "fabriq", "serve", "--help", env={})
    assert entry in lost(lambda text: read_help.parse(text)[0], text, old, new)


@pytest.mark.parametrize(
    ("read", "file", "old", "new", "entry"),
    [
        (read_documents.openapi, "fabriq-server/openapi.json", "/purge", "/empty", "POST /v1/queues/{name}/purge"),
        (read_documents.openapi, "fabriq-server/openapi.json", '"leased"', '"held"', ".leased: "),
        (read_documents.openapi, "geo-bridge/openapi.json", '"ttl"', '"life"', "query ttl"),
        (read_documents.thrift, "geo-bridge/geospatial.thrift", "2: double y", "3: double y", "Point: 2: double y"),
        (read_documents.thrift, "geo-bridge/geospatial.thrift", "3: NotFound", "4: NotFound", "getFeature("),
        (read_documents.metrics, "docs/monitoring.md", "fabriq_shards_led", "fabriq_led", "fabriq_shards_led"),
    ],
)
def test_a_change_to_a_document_is_caught(read, file, old, new, entry):
    assert entry in lost(read, (ROOT / file).read_text(), old, new)
