"""A program written for the last release's Rust client still compiles."""

import re
import subprocess
from pathlib import Path

import pytest

from harness import ROOT

COMPATIBLE, BROKEN = 0, 100
MANIFEST = """\
[package]
name = "sample"
version = "0.1.0"
edition = "2024"

[workspace]
"""
PUBLIC = "pub fn pop() {}\n"
INTERNAL = "#[doc(hidden)]\npub fn peek() {}\n"


def check(*arguments: str | Path) -> tuple[int, str]:
    command = [ROOT / "tests/release/run", "semver", *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert re.search(r"\b[1-9]\d* checks: ", done.stdout), f"nothing was checked:\n{done.stdout}"
    return done.returncode, done.stdout


def crate(directory: Path, source: str) -> Path:
    (directory / "src").mkdir(parents=True)
    (directory / "src/lib.rs").write_text(source)
    (directory / "Cargo.toml").write_text(MANIFEST)
    return directory


def test_the_client_keeps_what_the_last_release_had() -> None:
    status, report = check()
    assert status == COMPATIBLE, report


@pytest.mark.parametrize(
    ("source", "expected"),
    [(INTERNAL, BROKEN), (PUBLIC + "pub fn push() {}\n", COMPATIBLE)],
    ids=["a public item goes", "an internal item goes and a public one comes"],
)
def test_only_a_break_fails_though_the_version_is_the_same(tmp_path: Path, source: str, expected: int) -> None:
    old, new = crate(tmp_path / "old", PUBLIC + INTERNAL), crate(tmp_path / "new", source)
    status, report = check("--manifest-path", new / "Cargo.toml", "--baseline-root", old)
    assert status == expected, report
