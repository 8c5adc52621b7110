"""Carries out the container file's instructions. A few of this machine's programs stand in for the base image."""

import json
import shlex
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path
from string import Template

from sandbox import SHARED, Spec, own
from support import BINARIES, DEPLOY

BASE_PROGRAMS = ["base64", "cat", "env", "grep", "head", "mkdir", "mv", "sh", "sleep", "touch"]


@dataclass
class Image:
    root: Path
    user: str = "0:0"
    command: list | None = None


def base(root):
    for path in [*SHARED, "/usr/bin", "/etc", "/proc", "/var/lib"]:
        (root / path[1:]).mkdir(parents=True, exist_ok=True)
    for name in BASE_PROGRAMS:
        shutil.copy(shutil.which(name), root / "usr/bin" / name)
    (root / "etc/hosts").touch()
    (root / "etc/nsswitch.conf").write_text("hosts: files\n")
    return Image(root)


def pack(context):
    """Makes a tarball with the name and layout of that of `make dist`."""
    name = "fabriq-0.0.0-linux-any"
    (context / "target/dist").mkdir(parents=True)
    with tarfile.open(context / f"target/dist/{name}.tar.gz", "w:gz", compresslevel=0, dereference=True) as tarball:
        for binary in BINARIES:
            tarball.add(binary, f"{name}/bin/{binary.name}")


def build(world):
    context, arguments, stages = world.folder("context"), {}, {}
    pack(context)
    for line in (DEPLOY / "Containerfile").read_text().splitlines():
        words = shlex.split(Template(line).safe_substitute(arguments), comments=True)
        options = dict(word[2:].split("=") for word in words if word.startswith("--") and "=" in word)
        match words:
            case [] | ["EXPOSE", *_]:
                pass
            case ["ARG", setting]:
                arguments.update([setting.split("=")])
            case ["FROM", *_, name]:
                image = stages[name] = base(world.folder(f"stage{len(stages)}"))
            case ["ADD", pattern, target]:
                [archive] = context.glob(pattern)
                with tarfile.open(archive) as tarball:
                    tarball.extractall(image.root / target[1:], filter="data")
            case ["RUN", *_]:
                step = world.start(Spec(image.root, ["sh", "-c", line.removeprefix("RUN ")], is_read_only=False))
                assert step.wait() == 0, step.log()
            case ["COPY", *_, source, target]:
                copy = image.root / target[1:]
                shutil.copytree(stages[options["from"]].root / source[1:], copy, dirs_exist_ok=True)
                own(copy, *map(int, options.get("chown", "0:0").split(":")), 0o755)
            case ["USER", user]:
                image.user = user
            case ["CMD", *_]:
                image.command = json.loads(line.removeprefix("CMD "))
            case _:
                raise AssertionError(f"this builder does not know {line}")
    return image
