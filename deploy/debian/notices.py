"""Prints the licences and notices of the third-party packages that are in fabriq's programs."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ("fabriq-server", "geo-bridge")
PAGES = ("fabriq-server/console", "geo-bridge/map")
NOTICE_NAME = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)
GPL_TITLE = re.compile(r"GNU (AFFERO )?GENERAL PUBLIC LICENSE")
PREFACE = """\
fabriq and geo-bridge contain the work of others. First come the packages, then each of their licence texts once.

RocksDB, with its parts of LevelDB and PerconaFT, and Snappy are under librocksdb-sys. Code that is offered under a GNU
licence or another is used under the other, and LZ4's own programs are not included. The map's outlines, from Natural
Earth, are in the public domain. The programs also contain Rust's standard library (MIT OR Apache-2.0), and may contain
GCC's C++ runtime, under the GCC Runtime Library Exception.
"""


@dataclass(frozen=True, order=True)
class Package:
    name: str
    version: str
    licence: str
    authors: str
    directory: Path

    def texts(self) -> Iterator[tuple[Path, str]]:
        """Its licence files, and those of the sources that it bundles."""
        for path in sorted(self.directory.rglob("*")):
            if NOTICE_NAME.match(path.name) and path.suffix not in (".rs", ".js", ".py") and path.is_file():
                text = textwrap.dedent(path.read_text("utf-8", "replace")).strip("\n")
                if not GPL_TITLE.search(text[:200]):
                    yield path.relative_to(self.directory), text


def cargo_metadata() -> Any:
    command = ["cargo", "metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple"]
    return json.loads(subprocess.check_output(command, cwd=ROOT))


def crates(metadata: Any) -> list[Package]:
    """What the programs depend on, with the features of the whole workspace, as they are built."""
    packages = {package["id"]: package for package in metadata["packages"]}
    edges = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    pending = [member for member in metadata["workspace_members"] if packages[member]["name"] in PROGRAMS]
    reached = set()
    while pending:
        if (current := pending.pop()) not in reached:
            reached.add(current)
            pending += [edge["pkg"] for edge in edges[current] if any(not use["kind"] for use in edge["dep_kinds"])]
    return [
        Package(
            name=crate["name"],
            version=crate["version"],
            licence=crate["license"] or "",
            authors=", ".join(author.split(" <")[0] for author in crate["authors"]),
            directory=Path(crate["manifest_path"]).parent,
        )
        for crate in (packages[crate_id] for crate_id in reached - set(metadata["workspace_members"]))
    ]


def page_packages(page: str, directory: Path) -> list[Package]:
    """A page's packages from npm, which this installs in `directory`. The optional ones are the bundler's binaries."""
    directory.mkdir(parents=True)
    for name in ("package.json", "package-lock.json", ".npmrc"):
        shutil.copy(ROOT / page / name, directory)
    flags = ["--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"]
    subprocess.run(["npm", "ci", *flags], cwd=directory, stdout=subprocess.DEVNULL, check=True)
    locked = json.loads((directory / "package-lock.json").read_text())["packages"]
    return [
        Package(path.split("node_modules/")[-1], entry["version"], entry.get("license", ""), "", directory / path)
        for path, entry in locked.items()
        if path and not entry.get("dev") and not entry.get("optional")
    ]


def npm_packages(directory: Path) -> list[Package]:
    """Those of the console and the map, which this installs under `directory`."""
    return [package for page in PAGES for package in page_packages(page, directory / page)]


def notices(packages: list[Package]) -> Iterator[str]:
    yield PREFACE
    # By their words, since copies of one text differ in layout.
    texts: dict[str, str] = {}
    sources = defaultdict(list)
    for package in sorted(packages):
        title = f"{package.name} {package.version}"
        yield f"{title}: {package.licence}" + (f"; by {package.authors}" if package.authors else "")
        for path, text in package.texts():
            words = " ".join(text.split())
            texts.setdefault(words, text)
            sources[words].append(f"{title}: {path}")
    for words, text in texts.items():
        yield from ["", "=" * 80, *sources[words], "-" * 80, text]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = notices(crates(cargo_metadata()) + npm_packages(Path(scratch)))
        sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode())
