"""`versions.py [TAG]` prints the workspace's version, and fails unless the SDKs and the tag have the same."""

import json
import re
import sys
from pathlib import Path

# Go's module has none of its own: it is given the workspace's when it is packed.
SDK_FILES = (
    "sdk/python/pyproject.toml",
    "sdk/typescript/package.json",
    "sdk/typescript/package-lock.json",
    "package.json",
)


def version_in(file: Path) -> str:
    if file.suffix == ".json":
        return json.loads(file.read_text())["version"]
    return re.findall(r'^version = "(.*)"$', file.read_text(), re.MULTILINE)[0]


def main(tag: str = "") -> None:
    root = Path(__file__).resolve().parents[2]
    version = version_in(root / "Cargo.toml")
    wrong = [f"{name} has {found}" for name in SDK_FILES if (found := version_in(root / name)) != version]
    if tag and tag != f"v{version}":
        wrong.append(f"the tag is {tag} and not v{version}")
    if wrong:
        sys.exit(f"Cargo.toml has the version {version}, but {'; '.join(wrong)}")
    print(version)


if __name__ == "__main__":
    main(*sys.argv[1:])
