"""Installs the last commit as a user of cargo would. Its arguments go to `cargo install`."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from checkout import output
from harness import ROOT
from smoke import PATIENCE_S, Installation

MANIFEST = f"""\
[package]
name = "hello"
edition = "2024"

[dependencies]
fabriq-client = {{ git = "{ROOT.as_uri()}" }}
tokio = {{ version = "1", features = ["macros", "rt-multi-thread"] }}
"""


def install_programs(work):
    if not (ROOT / ".rocksdb").exists():
        output("scripts/rocksdb")
    flags = ["--locked", "--git", ROOT.as_uri(), "--root", work / "root", *sys.argv[1:]]
    environment = os.environ | {"ROCKSDB_LIB_DIR": str((ROOT / ".rocksdb").resolve())}
    output("cargo", "install", *flags, "fabriq-server", "geo-bridge", cwd=work, env=environment)
    return work / "root/bin"


def build_new_crate(work):
    """With a target directory of its own, so that nothing built with a C++ compiler is at hand."""
    crate, broken = work / "hello", work / "broken"
    (crate / "src").mkdir(parents=True)
    (crate / "Cargo.toml").write_text(MANIFEST)
    shutil.copy(ROOT / "fabriq-client/examples/hello.rs", crate / "src/main.rs")
    broken.mkdir()
    for compiler in ("c++", "g++", "clang++"):
        (broken / compiler).symlink_to("/bin/false")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ROCKSDB_")}
    environment |= {"CXX": "/bin/false", "LIBCLANG_PATH": str(broken), "PATH": f"{broken}:{os.environ['PATH']}"}
    output("cargo", "build", "--target-dir", crate / "target", cwd=crate, env=environment)
    assert "rocksdb" not in (crate / "Cargo.lock").read_text()
    return crate / "target/debug/hello"


def main():
    if target := os.environ.get("CARGO_TARGET_DIR"):
        os.environ["CARGO_TARGET_DIR"] = str(ROOT / target)
    with tempfile.TemporaryDirectory() as directory:
        work = Path(directory)
        programs, hello = install_programs(work), build_new_crate(work)
        (work / "home").mkdir()
        with Installation(programs, work / "home") as installation:
            installation.check()
            url = (work / "home/0/client.url").read_text().strip()
            assert output(hello, cwd=work, env={"FABRIQ_URL": url}, timeout=PATIENCE_S) == "hello, world\n"
    print("The installed programs ran a cluster, the console and the map, and a new crate used that cluster.")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(str(error))
