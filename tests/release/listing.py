"""The listing in surface/ of the commands, routes, Thrift IDL and metrics. Run as a program, it adds what is new."""

import argparse
import sys

import read_documents
import read_help
from checkout import BINARIES
from harness import ROOT

DIRECTORY = ROOT / "tests/release/surface"

SOURCES = {
    "fabriq-commands": lambda: read_help.entries(BINARIES / "fabriq"),
    "fabriq-http": lambda: read_documents.openapi((ROOT / "fabriq-server/openapi.json").read_text()),
    "geo-bridge-commands": lambda: read_help.entries(BINARIES / "geo-bridge"),
    "geo-bridge-http": lambda: read_documents.openapi((ROOT / "geo-bridge/openapi.json").read_text()),
    "geo-bridge-thrift": lambda: read_documents.thrift((ROOT / "geo-bridge/geospatial.thrift").read_text()),
    "metrics": lambda: read_documents.metrics((ROOT / "docs/monitoring.md").read_text()),
}


def listed(file):
    return set(file.read_text().splitlines()) if file.exists() else set()


def problems(file, entries):
    promised, present = listed(file), set(entries)
    gone = [f"{file.name}: gone or changed, which breaks users: {entry}" for entry in sorted(promised - present)]
    new = [f"{file.name}: new, so run `tests/release/run update`: {entry}" for entry in sorted(present - promised)]
    return gone + new


def update(file, entries, force=False):
    kept = set(entries) | (set() if force else listed(file))
    file.write_text("".join(f"{entry}\n" for entry in sorted(kept)))


def main():
    parser = argparse.ArgumentParser(prog="tests/release/run update")
    parser.add_argument("--force", action="store_true", help="also drop the entries that are gone")
    force, remaining = parser.parse_args().force, []
    for name, source in SOURCES.items():
        file, entries = DIRECTORY / f"{name}.txt", set(source())
        update(file, entries, force)
        remaining += problems(file, entries)
    sys.exit("\n".join(remaining) or None)


if __name__ == "__main__":
    main()
