"""The limits belong to the whole machine, so no test sets them."""

import re

import yaml

from harness import FABRIQ
from support import DEPLOY, shell, tool


def wanted():
    mebibytes = re.search(r"--udp-buffer.*?default:\s+(\d+)MiB", tool(FABRIQ, "serve", "--help")[1], re.DOTALL)[1]
    return int(mebibytes) << 20


def test_the_sysctl_file_grants_what_a_node_asks_for():
    lines = (DEPLOY / "sysctl/30-fabriq.conf").read_text().splitlines()
    settings = [line for line in lines if not line.startswith("#")]
    assert settings == [f"net.core.{name} = {wanted()}" for name in ("rmem_max", "wmem_max")]


def test_the_daemon_set_raises_a_low_limit_and_leaves_a_high_one(tmp_path):
    pod = yaml.safe_load((DEPLOY / "sysctl/daemonset.yaml").read_text())["spec"]["template"]["spec"]
    script = pod["initContainers"][0]["command"][-1].replace("/proc/sys/net/core", str(tmp_path))
    assert "/proc" not in script
    limits = [tmp_path / "rmem_max", tmp_path / "wmem_max"]
    for before, after in [((212992, 1 << 30), [wanted(), 1 << 30]), ((1 << 30, 212992), [1 << 30, wanted()])]:
        for limit, value in zip(limits, before, strict=True):
            limit.write_text(f"{value}\n")
        shell(script)
        assert [int(limit.read_text()) for limit in limits] == after
