"""`smoke_sdks.py PACKAGE...` installs each in an empty project, and runs its README's first program on $FABRIQ_BIN."""

import shlex
import sys
import tempfile
from pathlib import Path

from checkout import output
from harness import DevCluster
from test_install import PROGRAMS, Project


def install(package, directory, url):
    if package.name.endswith("-go.tar.gz"):
        project = Project("go", directory, url)
        output("tar", "-C", directory, "-xf", package)
        project.follow("DIRECTORY", directory / "go")
    else:
        sdk, installer = ("typescript", "npm") if package.suffix == ".tgz" else ("python", "pip")
        project = Project(sdk, directory, url)
        project.run(f"{installer} install {shlex.quote(str(package))}")
    return project


def check(package, directory):
    with DevCluster(directory / "cluster", 1) as cluster:
        project = install(package, directory, cluster.url)
        language, file, command = PROGRAMS[project.sdk]
        (project.directory / file).write_text(project.blocks(language)[0])
        assert "world" in project.run(command)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            check(Path(name).resolve(), Path(scratch))
        print(f"{name} works")
