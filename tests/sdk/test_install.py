"""Each SDK installs outside the checkout as its README says, and runs the README's first program there."""

import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from harness import FABRIQ, ROOT

# The language of the README's programs, and how to run the first.
PROGRAMS = {
    "python": ("python", "hello.py", "python hello.py"),
    "typescript": ("js", "hello.mjs", "node hello.mjs"),
    "go": ("go", "hello.go", "go run ."),
}


def shell(script, directory, env=None):
    done = subprocess.run(
        ["bash", "-ec", script], cwd=directory, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=600
    )
    assert done.returncode == 0, f"{script}\n{done.stdout.decode()}{done.stderr.decode()}"
    return done.stdout.decode()


class Project:
    """An empty project of a user's, which sees nothing of the checkout."""

    def __init__(self, sdk, directory, url):
        self.sdk, self.directory = sdk, directory / "project"
        self.readme = (ROOT / "sdk" / sdk / "README.md").read_text()
        self.env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"FABRIQ_URL": url}
        self.directory.mkdir()
        if sdk == "python":
            venv.create(directory / "venv")
            pip = directory / "venv/bin/pip"
            pip.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m pip --python "{pip.with_name("python")}" "$@"\n')
            pip.chmod(0o755)
            self.env["PATH"] = f"{pip.parent}:{self.env['PATH']}"
        elif sdk == "typescript":
            (self.directory / "package.json").write_text("{}")
            self.env |= {"npm_config_audit": "false", "npm_config_prefer_offline": "true"}
        else:
            # A cache of its own, since the shared one would keep an earlier zip of this version.
            downloads = Path(self.run("go env GOMODCACHE").strip()) / "cache/download"
            self.env["GOPROXY"] = f"{downloads.as_uri()},{self.run('go env GOPROXY').strip()}"
            self.env["GOFLAGS"] = f"{self.run('go env GOFLAGS').strip()} -modcacherw -trimpath"
            self.env["GOMODCACHE"] = str(directory / "modules")
            self.run("go mod init hello")

    def run(self, script):
        return shell(script, self.directory, self.env)

    def blocks(self, language):
        return re.findall(rf"^```{language}\n(.*?)^```", self.readme, re.MULTILINE | re.DOTALL)

    def follow(self, placeholder, value):
        """Runs the README's commands that have this placeholder."""
        block = next(block for block in self.blocks("sh") if placeholder in block)
        if self.sdk == "python":  # Its block has a line for each way.
            block = next(line for line in block.splitlines() if placeholder in line)
        self.run(block.replace(placeholder, str(value)))

    def assert_first_program_works(self, api):
        language, file, command = PROGRAMS[self.sdk]
        (self.directory / file).write_text(self.blocks(language)[0])
        api("DELETE", "queues/hello")
        assert "world" in self.run(command)
        assert api.counts("hello", "pushed", "acked") == (1, 1)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository whose one commit has the working tree's files."""
    directory = tmp_path_factory.mktemp("repository")
    for name in shell("git ls-files -z --cached --others --exclude-standard", ROOT).split("\0"):
        if (ROOT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    git = "git -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false"
    shell(f"git init -q && git add --all --force && {git} commit -q -m 'The working tree'", directory)
    return directory


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    directory = tmp_path_factory.mktemp("packages")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    printed = shell(f"scripts/dist-sdks '{directory}'", ROOT, env).splitlines()
    assert sorted(Path(path).suffix for path in printed if Path(path).is_file()) == [".gz", ".tgz", ".whl", ".zip"]
    return directory


@pytest.mark.parametrize("sdk", PROGRAMS)
def test_from_a_git_url(cluster, api, tmp_path, repository, sdk):
    project = Project(sdk, tmp_path, cluster.url)
    project.follow("REPOSITORY_URL", repository.as_uri())
    project.assert_first_program_works(api)


@pytest.mark.parametrize(
    ("sdk", "command", "pattern"),
    [("python", "pip install", "*.whl"), ("python", "pip install", "*.tar.gz"), ("typescript", "npm install", "*.tgz")],
    ids=["python wheel", "python sdist", "typescript tarball"],
)
def test_from_a_package(cluster, api, tmp_path, packages, sdk, command, pattern):
    project = Project(sdk, tmp_path, cluster.url)
    (package,) = packages.glob(pattern)
    assert command in project.readme
    project.run(f"{command} '{package}'")
    assert any(path.name in {"py.typed", "index.d.ts"} for path in tmp_path.rglob("fabriq/**/*")), "it has no types"
    project.assert_first_program_works(api)


def test_from_a_go_module_zip(cluster, api, tmp_path, packages):
    project = Project("go", tmp_path, cluster.url)
    project.follow("DIRECTORY", packages / "go")
    project.assert_first_program_works(api)


def test_the_packages_have_the_servers_version(packages):
    version = shell(f"'{FABRIQ}' --version", ROOT).split()[1]
    names = [path.name for path in packages.rglob("*") if path.suffix in {".gz", ".tgz", ".whl", ".zip"}]
    assert [name for name in names if version not in name] == []
