"""Does with the manifests what Kubernetes would: names, variables, volumes and probes."""

import re
import secrets
import shutil

import yaml

from sandbox import Spec
from support import DEPLOY, NAMESPACE, certify_as_documented, documented, eventually, http


def manifests():
    """By kind and name."""
    files = (DEPLOY / "kubernetes").glob("*.yaml")
    found = [document for file in files for document in yaml.safe_load_all(file.read_text())]
    return {(document["kind"], document["metadata"]["name"]): document for document in found}


def expand(text, variables):
    return re.sub(r"\$\((\w+)\)", lambda reference: variables[reference[1]], text)


class Kubernetes:
    """A namespace with the manifests applied, and the Secrets of the nodes."""

    def __init__(self, world, image):
        self.world, self.image, self.secrets = world, image, {}
        self.spec = manifests()["StatefulSet", "fabriq"]["spec"]
        self.pod = self.spec["template"]["spec"]
        self.group = self.pod["securityContext"]["fsGroup"]
        self.secrets["fabriq"] = {"secret": secrets.token_hex(32)}
        self.certify("fabriq")

    def certify(self, name):
        secret = documented("Kubernetes", f"kubectl create secret tls {name}-")[4]
        certificate, key = certify_as_documented("Kubernetes", name)
        self.secrets[secret] = {"tls.crt": certificate, "tls.key": key}

    def found(self, zones="abc"):
        """Returns the ready pods of a new cluster."""
        pods = [NodePod(self, ordinal, zone) for ordinal, zone in enumerate(zones)]
        pods[0].program.run("touch", "/var/lib/fabriq/found")
        ready(pods)
        return pods

    def volume(self, ordinal):
        """A fresh file system, as the kubelet leaves it."""
        path = self.world.directory / f"data-{ordinal}"
        if not path.exists():
            self.world.folder(path, group=self.group, mode=0o2775)
            self.world.folder(path / "lost+found", group=self.group, mode=0o2770)
        return path

    def lose_volume(self, ordinal):
        shutil.rmtree(self.volume(ordinal))


class Pod:
    def __init__(self, owner, spec, name, fields=None, claims=None, address=None):
        world, security, [self.container] = owner.world, spec["securityContext"], spec["containers"]
        self.world, self.name, self.host = world, name, world.plug(address)
        self.volumes = dict(claims or {})
        for volume in spec["volumes"]:
            folder = self.volumes[volume["name"]] = world.folder(f"{self.host.name}-{volume['name']}")
            for file, text in owner.secrets[volume["secret"]["secretName"]].items():
                world.file(folder / file, text, group=security["fsGroup"], mode=volume["secret"]["defaultMode"])

        variables = {}
        for variable in self.container["env"]:
            source = variable.get("valueFrom")
            value = fields[source["fieldRef"]["fieldPath"]] if source else expand(variable["value"], variables)
            variables[variable["name"]] = value
        command = [expand(word, variables) for word in self.container["command"]]
        mounts = [
            (self.volumes[at["name"]], at["mountPath"], at.get("readOnly")) for at in self.container["volumeMounts"]
        ]
        user = "{runAsUser}:{runAsGroup}".format(**security)
        self.program = world.start(Spec(owner.image.root, command, self.host, variables, mounts, user))

    def passes(self, kind):
        """Whether its probe of this kind passes. The container may not have ended: that would be a crash loop."""
        assert self.program.is_running(), self.program.log()
        probe = self.container[f"{kind}Probe"]["httpGet"]
        [port] = [port["containerPort"] for port in self.container["ports"] if port["name"] == probe["port"]]
        url = f"{probe.get('scheme', 'HTTP').lower()}://localhost:{port}{probe['path']}"
        return http(url, at=self.host.address)[0] == 200

    def delete(self, gracefully=False):
        self.program.stop() if gracefully else self.program.kill()
        self.host.unplug()
        self.world.name(self.name, None)


class NodePod(Pod):
    def __init__(self, owner, ordinal, zone="", address=None):
        name = f"fabriq-{ordinal}.{owner.spec['serviceName']}.{NAMESPACE}.svc.cluster.local"
        fields = {
            "metadata.name": f"fabriq-{ordinal}",
            "metadata.namespace": NAMESPACE,
            "metadata.labels['topology.kubernetes.io/zone']": zone,
        }
        [claim] = owner.spec["volumeClaimTemplates"]
        super().__init__(owner, owner.pod, name, fields, {claim["metadata"]["name"]: owner.volume(ordinal)}, address)
        self.world.name(name, self.host.address)


class BridgePod(Pod):
    def __init__(self, owner):
        super().__init__(owner, manifests()["Deployment", "geo-bridge"]["spec"]["template"]["spec"], "geo-bridge")


def ready(pods):
    """Waits for the nodes of these pods, and returns the cluster's status."""
    eventually(lambda: all(pod.passes("readiness") for pod in pods), "ready pods")
    return pods[-1].program.healthy(len(pods))
