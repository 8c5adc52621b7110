"""Each file passes its validator, and fails it with a fault planted."""

import shutil

import pytest

from harness import ROOT
from support import DEPLOY, tool


def systemd(file):
    # It wants the program to be installed, and reports an unknown key without failing.
    file.write_text(file.read_text().replace("ExecStart=", f"ExecStart={shutil.which('env')} "))
    status, output = tool("systemd-analyze", "verify", file)
    return status or file.name in output, output


def exposure(file):
    return tool("systemd-analyze", "security", "--offline=true", "--threshold=20", file)


def hadolint(file):
    return tool("hadolint", file)


def compose(file):
    return tool("docker-compose", "--file", file, "config", "--quiet")


def kubernetes(file):
    return tool("kubernetes-validate", "--strict", file)


def prometheus(file):
    for name in ("fabriq-key", "fabriq-ca.crt"):
        file.with_name(name).touch()
    return tool("promtool", "check", "config", file)


def alert_cases(file):
    cases = file.parents[2] / "tests/deploy/alert-cases.yml"
    cases.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / "tests/deploy/alert-cases.yml", cases)
    return tool("promtool", "test", "rules", cases)


CASES = [
    (systemd, "systemd/fabriq.service", "ProtectHome=", "ProtectHouse="),
    (systemd, "systemd/geo-bridge.service", "Restart=on-failure", "Restart=often"),
    (exposure, "systemd/fabriq.service", "CapabilityBoundingSet=", ""),
    (exposure, "systemd/geo-bridge.service", "CapabilityBoundingSet=", ""),
    (hadolint, "Containerfile", "--from=unpack", "--from=unpacked"),
    (compose, "compose/compose.yaml", "node3:/var", "node4:/var"),
    (kubernetes, "kubernetes/statefulset.yaml", "livenessProbe", "lifeProbe"),
    (kubernetes, "kubernetes/services.yaml", "port: 7400", "port: https"),
    (kubernetes, "kubernetes/kafka/outside.yaml", "loadBalancerSourceRanges", "sourceRanges"),
    (kubernetes, "kubernetes/geo-bridge.yaml", "secretName", "secretTitle"),
    (kubernetes, "sysctl/daemonset.yaml", "initContainers", "firstContainers"),
    (kubernetes, "kubernetes/disruption-budget.yaml", "maxUnavailable", "maxAbsent"),
    (prometheus, "monitoring/prometheus.yml", "alerts.yml", "alarms.yml"),
    (alert_cases, "monitoring/alerts.yml", "min by (job)", "max by (job)"),
]


@pytest.mark.parametrize(("validate", "name", "good", "bad"), CASES)
def test_a_file_is_valid(tmp_path, validate, name, good, bad):
    file = shutil.copytree(DEPLOY, tmp_path / "deploy") / name
    text = file.read_text()
    failed, output = validate(file)
    assert not failed, output

    assert good in text
    file.write_text(text.replace(good, bad))
    assert validate(file)[0], "the planted fault was missed"
