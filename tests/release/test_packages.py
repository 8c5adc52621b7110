"""The tarball and the Debian package of scripts/dist, away from the checkout."""

import os
import platform
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from checkout import BINARIES, PROGRAMS, output
from harness import ROOT
from machine import Machine, UnavailableError
from smoke import Installation


@pytest.fixture(scope="module")
def version():
    return output(BINARIES / "fabriq", "--version").split()[1]


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    output("scripts/dist", BINARIES, directory)
    yield directory
    shutil.rmtree(directory)


@pytest.fixture(scope="module")
def tree(dist, version):
    name = f"fabriq-{version}-linux-{platform.machine()}"
    output("tar", "-xf", f"{name}.tar.gz", cwd=dist)
    return dist / name


@pytest.fixture(scope="module")
def deb(dist, version):
    if not shutil.which("dpkg"):
        pytest.skip("this system has no dpkg")
    return dist / f"fabriq_{version}_{output('dpkg', '--print-architecture').strip()}.deb"


@pytest.fixture(scope="module")
def unpacked(deb):
    output("dpkg-deb", "--raw-extract", deb, deb.with_name("root"))
    return deb.with_name("root")


@pytest.fixture
def machine(deb):
    def traces():
        files = ["/usr/bin/fabriq", "/etc/fabriq", "/var/lib/fabriq", "/var/lib/dpkg/info/fabriq.list"]
        return [file for file in files if os.path.exists(file)]

    if before := traces():
        pytest.skip(f"this machine has its own {before[0]}")
    users = Path("/etc/passwd").read_text()
    with ExitStack() as stack:
        try:
            machine = stack.enter_context(Machine())
        except UnavailableError as reason:
            pytest.skip(f"cannot install in a private mount namespace: {reason}")
        yield machine
    assert traces() == []
    assert ("\nfabriq:" in Path("/etc/passwd").read_text()) == ("\nfabriq:" in users)


def test_the_tarball_runs(tree, tmp_path):
    with Installation(tree / "bin", tmp_path) as installation:
        installation.check()


def test_the_unpacked_deb_runs(unpacked, tmp_path):
    with Installation(unpacked / "usr/bin", tmp_path) as installation:
        installation.check()


def test_the_tarball_has_what_goes_with_the_programs(tree):
    assert "Apache License" in (tree / "LICENSE").read_text()
    assert (tree / "docs/operating.md").is_file()
    assert (tree / "CHANGELOG.md").is_file()
    assert (tree / "deploy/sysctl/30-fabriq.conf").is_file()
    assert all(os.access(tree / "deploy" / script, os.X_OK) for script in ("certify", "kubernetes/roll"))
    for program in PROGRAMS:
        assert (tree / f"deploy/systemd/{program}.service").is_file()
        assert ".symtab" not in output("readelf", "--sections", tree / "bin" / program)
        for name in (f"{program}.bash", f"_{program}", f"{program}.fish"):
            assert "serve" in (tree / "completions" / name).read_text()


def test_the_notices_cover_what_is_bundled(tree):
    text = (tree / "THIRD-PARTY-NOTICES").read_text()
    for source in ["rocksdb/LICENSE.Apache", "rocksdb/LICENSE.leveldb", "snappy/COPYING", "zstd/LICENSE"]:
        assert f": {source}\n" in text
    for package in ["preact", "uplot", "leaflet", "topojson-client", "world-atlas", "tokio", "ring"]:
        assert re.search(rf"^{package} \S+: LICENSE", text, re.MULTILINE), package
    assert str(Path.home() / ".cargo") not in text


def test_the_deb_names_its_needs_and_its_settings(deb, unpacked):
    assert re.search(r"\blibc6 \(>= [\d.]+\)", output("dpkg-deb", "--field", deb, "Depends"))
    assert {line.split()[1] for line in output("dpkg-deb", "--contents", deb).splitlines()} == {"root/root"}
    conffiles = (unpacked / "DEBIAN/conffiles").read_text().split()
    for program in PROGRAMS:
        unit = (unpacked / f"usr/lib/systemd/system/{program}.service").read_text()
        binary, settings = re.search(r"^ExecStart=/(\S+) .*--config (\S+)", unit, re.MULTILINE).groups()
        assert os.access(unpacked / binary, os.X_OK)
        assert settings in conffiles


def test_the_deb_raises_the_udp_limits_only_where_systemd_runs(machine, deb):
    """Stand-ins take the calls, since the limits belong to the whole machine."""
    machine.shell(
        """
        for program in /usr/bin/systemctl /usr/lib/systemd/systemd-sysctl; do
            rm -f $program
            printf '#!/bin/sh\\necho "${0##*/} $*" >>/run/calls\\n' | install -D /dev/stdin $program
        done
        test /lib -ef /usr/lib
        touch /run/calls
        """
    )
    machine.shell('dpkg --install "$1"', deb)
    assert "net.core.rmem_max" in machine.shell("cat /usr/lib/sysctl.d/30-fabriq.conf")
    assert machine.shell("cat /run/calls") == ""
    machine.shell('mkdir -p /run/systemd/system; dpkg --install "$1"', deb)
    assert "systemd-sysctl --prefix=/net/core/rmem_max --prefix=/net/core/wmem_max" in machine.shell("cat /run/calls")


def test_the_deb_installs_runs_upgrades_and_leaves_the_data(machine, deb):
    machine.shell('dpkg --install "$1"', deb)
    assert machine.shell("stat -c '%U:%G %a' /var/lib/fabriq") == "fabriq:fabriq 700"
    assert machine.shell("id -Gn geo-bridge") == "geo-bridge"
    with Installation(Path("/usr/bin"), Path("/var/lib/fabriq"), machine.as_user("fabriq")) as installation:
        installation.check()

    machine.shell("echo '# edited' >>/etc/fabriq/fabriq.toml; echo secret >/etc/fabriq/secret")
    fingerprint = "find /var/lib/fabriq /etc/fabriq/secret -type f -printf '%p %s %u\n' | sort"
    data = machine.shell(fingerprint)
    assert "client.url" in data
    for action in ['--install "$1"', "--remove fabriq"]:
        machine.shell(f"dpkg {action}", deb)
        assert machine.shell("tail -n1 /etc/fabriq/fabriq.toml") == "# edited"
    machine.shell("dpkg --purge fabriq; test ! -e /usr/bin/fabriq; test ! -e /etc/fabriq/fabriq.toml")
    assert machine.shell(fingerprint) == data


@pytest.mark.parametrize(
    ("flag", "complaint"), [("-Wl,-rpath,/opt/lib", "directory of this machine"), ("-lextra", "libextra.so")]
)
def test_a_program_that_needs_the_build_machine_is_refused(tmp_path, flag, complaint):
    (tmp_path / "main.c").write_text("int main(void) { return 0; }\n")
    output("cc", "-shared", "-o", "libextra.so", "main.c", cwd=tmp_path)
    output("cc", "-o", "fabriq", "main.c", "-L.", "-Wl,--no-as-needed", flag, cwd=tmp_path)
    result = subprocess.run([ROOT / "scripts/dist", tmp_path, tmp_path / "dist"], capture_output=True, text=True)
    assert result.returncode == 1
    assert complaint in result.stderr
