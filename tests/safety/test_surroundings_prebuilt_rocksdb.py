"""`scripts/rocksdb` hands on the prebuilt archives as they came. Tiny ones, from a stand-in for conda, show that."""

import os
import re
import shutil
import subprocess

import pytest

from harness import ROOT, need

# It has what the real one has: a call of an overload that the bundled snappy lacks, and a checksum in software.
ARCHIVE_SOURCE = """
namespace snappy { class Source; class Sink; unsigned long Compress(Source*, Sink*); }
unsigned long checksum() { return snappy::Compress(nullptr, nullptr); }
"""
CONDA = """
echo "$@" >"$HOME/asked"
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/lib/gcc/target/14"
cp "$HOME/prebuilt.a" "$2/lib/librocksdb.a"
cp "$HOME/prebuilt.a" "$2/lib/gcc/target/14/libstdc++.a"
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(("machine", "platform"), [("x86_64", "linux-64"), ("aarch64", "linux-aarch64")])
def test_the_prebuilt_archives_are_the_machines_own_and_are_not_edited(tmp_path, machine, platform):
    need(shutil.which("c++"), "a C++ compiler")
    if machine == "x86_64" != os.uname().machine:
        pytest.skip("only an x86 compiler takes its flags")
    script = shutil.copytree(ROOT / "scripts", tmp_path / "project/scripts") / "rocksdb"
    version = re.search(r"^version=(.*)", script.read_text(), re.MULTILINE)[1]
    write(tmp_path / f".cargo/registry/src/index/librocksdb-sys-0+{version}/rocksdb/util/crc32c.cc", "int hardware;\n")
    write(tmp_path / "crc32c.cc", ARCHIVE_SOURCE)
    subprocess.run("c++ -c crc32c.cc -o crc32c.cc.o && ar rcs prebuilt.a *.o", shell=True, cwd=tmp_path, check=True)
    for name, text in {"micromamba": CONDA, "uname": f"echo {machine}", "cargo": "exit 1"}.items():
        write(tmp_path / "bin" / name, f"#!/bin/sh -e\n{text}\n").chmod(0o755)

    subprocess.run([script], env={"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}, check=True)

    for name in ("librocksdb.a", "libstdc++.a"):
        assert (tmp_path / "project/.rocksdb" / name).read_bytes() == (tmp_path / "prebuilt.a").read_bytes(), name
    assert f"libstdcxx-devel_{platform}>" in (tmp_path / "asked").read_text()
