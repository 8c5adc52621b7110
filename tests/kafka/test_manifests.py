"""The Kubernetes manifests, with their lines for clients outside taken in, lead each of those to its node."""

import re

import yaml

from harness import ROOT

KUBERNETES = ROOT / "deploy/kubernetes"


def test_each_pod_has_a_service_and_an_outside_address():
    text = re.sub(r"(?m)^( +)#(?=- |  )", r"\1", (KUBERNETES / "statefulset.yaml").read_text())
    spec = yaml.safe_load(text)["spec"]
    [container], pods = spec["template"]["spec"]["containers"], [f"fabriq-{at}" for at in range(spec["replicas"])]
    variables = {each["name"]: each.get("value") for each in container["env"]}
    assert list(variables).index("DOMAIN") < list(variables).index("FABRIQ_KAFKA_ADVERTISE")
    aliases = dict(each.split("=") for each in variables["FABRIQ_KAFKA_ADVERTISE"].split(","))
    [advertised] = [word.partition("=")[2] for word in container["command"] if word.startswith("--advertise=")]
    assert list(aliases) == [advertised.replace("$(POD_NAME)", pod) for pod in pods]

    services = [each["spec"] for each in yaml.safe_load_all((KUBERNETES / "kafka/outside.yaml").read_text())]
    protocols = {port["name"]: port["protocol"] for port in container["ports"]}
    for pod, outside, service in zip(pods, aliases.values(), services, strict=True):
        labels = spec["template"]["metadata"]["labels"] | {"statefulset.kubernetes.io/pod-name": pod}
        [port] = service["ports"]
        assert service["selector"] == labels
        assert (protocols[port["targetPort"]], port["port"]) == ("TCP", int(outside.rpartition(":")[2]))
        assert service["loadBalancerSourceRanges"]
