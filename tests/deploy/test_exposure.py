"""What the files give away, read from the files alone: no key in the clear, and none that is wider than its use."""

import re

import pytest
import yaml

from harness import ROOT
from machines import service
from pods import manifests
from support import DEPLOY

COMPOSE = yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())["services"]
PODS = [each["spec"]["template"]["spec"] for each in manifests().values() if "template" in each["spec"]]
CONTAINERS = [container for pod in PODS for container in pod["containers"]]


def runs(program, container):
    return f"{program} serve" in " ".join(container["command"])


@pytest.mark.parametrize("containers", [CONTAINERS, COMPOSE.values()], ids=["kubernetes", "compose"])
@pytest.mark.parametrize("program", ["fabriq", "geo-bridge"])
def test_each_server_in_a_container_has_a_certificate(containers, program):
    servers = [str(each).lower().replace("_", "-") for each in containers if runs(program, each)]
    assert servers
    assert all("http-cert" in server and "http-key" in server for server in servers)


def test_no_file_claims_a_proxy():
    files = [file for file in DEPLOY.rglob("*") if file.is_file() and file.suffix != ".pyc"]
    assert not [file for file in files if re.search("(?i)behind.tls.proxy", file.read_text())]


@pytest.mark.parametrize("program", ["fabriq", "geo-bridge"])
def test_a_unit_listens_on_loopback_and_its_settings_show_the_certificate(program):
    text = (DEPLOY / f"systemd/{program}.toml").read_text()
    assert '\nlisten = "127.0.0.1:' in text
    assert "\n#http-cert = " in text


def test_no_bridge_is_given_the_root_key_or_the_secret():
    [container] = [each for each in CONTAINERS if runs("geo-bridge", each)]
    assert not {"data", "secret"} & {mount["name"] for mount in container["volumeMounts"]}
    assert [mount.split(":")[0] for mount in COMPOSE["bridge"]["volumes"]] == ["bridge"]
    assert "client.url" not in (DEPLOY / "systemd/geo-bridge.toml").read_text()
    assert service("geo-bridge.service")["User"] != service("fabriq.service")["User"]


@pytest.mark.parametrize("source", ["deploy/monitoring/prometheus.yml", "docs/monitoring.md"])
def test_scrapes_carry_a_key_and_only_over_verified_https(source):
    text = (ROOT / source).read_text()
    example = re.search(r"```yaml\n(.*?)```", text, re.DOTALL)
    jobs = yaml.safe_load(example[1]) if example else yaml.safe_load(text)["scrape_configs"]
    keyed = [job for job in jobs if "authorization" in job]
    assert [job["job_name"] for job in keyed] == ["fabriq", "geo-bridge"]
    for job in keyed:
        assert job["scheme"] == "https"
        assert job["tls_config"].keys() - {"server_name"} == {"ca_file"}
