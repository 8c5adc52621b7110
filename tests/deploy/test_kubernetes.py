from bridges import check_bridge
from pods import BridgePod, NodePod, manifests, ready
from support import NAMESPACE, bearer, documented, eventually, http, key_of


def identities(status):
    return status["cluster"], {node["address"].split(".")[0]: node["id"] for node in status["nodes"]}


def waits(pod):
    """Whether a pod with an empty volume goes on waiting for the others, alive and not ready, and founds nothing."""
    identity = pod.volumes["data"] / "node.json"
    eventually(lambda: identity.exists() or "cannot join yet" in pod.program.log(), "the pod to give up a first try")
    return not identity.exists() and pod.passes("startup") and pod.passes("liveness") and not pod.passes("readiness")


def test_nodes_start_together_and_have_names_before_they_are_ready():
    found = manifests()
    spec = found["StatefulSet", "fabriq"]["spec"]
    headless = found["Service", spec["serviceName"]]["spec"]
    assert spec["podManagementPolicy"] == "Parallel"
    assert (headless["clusterIP"], headless["publishNotReadyAddresses"]) == ("None", True)
    assert spec["template"]["spec"]["enableServiceLinks"] is False


def test_selectors_and_target_ports_lead_to_the_pods():
    for name, kind in [("fabriq", "StatefulSet"), ("geo-bridge", "Deployment")]:
        found = {key: document for key, document in manifests().items() if key[1].startswith(name)}
        template = found[kind, name]["spec"]["template"]
        assert template["metadata"]["labels"] == {"app.kubernetes.io/name": name}
        selectors = [document["spec"]["selector"] for document in found.values()]
        selectors += [spread["labelSelector"] for spread in template["spec"]["topologySpreadConstraints"]]
        assert all(selector.get("matchLabels", selector) == template["metadata"]["labels"] for selector in selectors)

        containers = template["spec"]["containers"]
        opened = {(port["name"], port.get("protocol", "TCP")) for each in containers for port in each["ports"]}
        served = [port for document in found.values() for port in document["spec"].get("ports", [])]
        assert {(port["targetPort"], port.get("protocol", "TCP")) for port in served} == opened


def test_the_services_speak_https_and_a_bridge_waits_for_its_cluster_with_a_key_of_its_own(kubernetes):
    [pod] = kubernetes.found("a")
    url = pod.program.run("cat", "/var/lib/fabriq/client.url").strip()
    for name in ("fabriq", f"fabriq.{NAMESPACE}.svc"):
        assert http(f"https://{name}:7400/v1/queues", headers=bearer(url), at=pod.host.address)[0] == 200

    kubernetes.certify("geo-bridge")
    kubernetes.secrets["geo-bridge"] = {
        "url": pod.program.run(*documented("Kubernetes", "fabriq key create geo-bridge"))
    }
    pod.delete(gracefully=True)
    bridge = BridgePod(kubernetes)
    eventually(lambda: "cannot connect" in bridge.program.log(), "the bridge to give up a first try")
    assert not bridge.passes("readiness")

    pod = NodePod(kubernetes, 0, "a")
    eventually(lambda: bridge.passes("readiness"), "the bridge")
    check_bridge(bridge.program, pod.program, url, f"https://geo-bridge.{NAMESPACE}.svc:7500")
    assert not bridge.program.holds(key_of(url))
    assert not bridge.program.holds(kubernetes.secrets["fabriq"]["secret"])
    assert bridge.program.stop() == 0


def test_pods_return_under_new_addresses_and_without_a_volume_to_the_same_cluster(kubernetes):
    pods = kubernetes.found()
    status = ready(pods)
    assert sorted(node["zone"] for node in status["nodes"]) == ["a", "b", "c"]
    cluster, nodes = identities(status)
    bodies = sorted(str(number) for number in range(100))
    pods[1].program.run("fabriq", "queue", "create", "orders")
    pods[1].program.run("fabriq", "push", "orders", *bodies)

    # One pod is evicted.
    pods[1].delete(gracefully=True)
    assert pods[1].program.wait() == 0
    pods[1] = NodePod(kubernetes, 1, "b")
    assert identities(ready(pods)) == (cluster, nodes)

    # All die. The first loses its volume and returns alone, and then the others return with each other's addresses.
    for pod in pods:
        pod.delete()
    kubernetes.lose_volume(0)
    first = NodePod(kubernetes, 0, "a")
    assert waits(first)
    pods = [first, NodePod(kubernetes, 1, "b", pods[2].host.address), NodePod(kubernetes, 2, "c", pods[1].host.address)]
    ready(pods)
    cluster_now, nodes_now = identities(first.program.healthy())
    assert cluster_now == cluster
    assert nodes_now.pop("fabriq-0") != nodes.pop("fabriq-0")
    assert nodes_now == nodes
    assert sorted(first.program.run("fabriq", "pop", "orders", "--count", "100", "--wait", "60s").split()) == bodies


def test_a_pod_that_waits_stops_when_told_to(kubernetes):
    pod = NodePod(kubernetes, 0)
    assert waits(pod)
    pod.delete(gracefully=True)


def test_a_manifest_that_lets_the_first_pod_found_is_caught(kubernetes):
    node = kubernetes.pod["containers"][0]
    node["command"] = ["--found" if word.startswith("--join") else word for word in node["command"]]
    assert not waits(NodePod(kubernetes, 0))
