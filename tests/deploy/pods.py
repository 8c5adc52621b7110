"""Does with the manifests what Kubernetes would: names, variables, volumes and probes."""

import re
import secrets
import shutil

import yaml

from sandbox import Spec
from support import DEPLOY, http

NAMESPACE = "shop"


def manifests():
    """By kind and name."""
    files = (DEPLOY / "kubernetes").glob("*.yaml")
    found = [document for file in files for document in yaml.safe_load_all(file.read_text())]
    return {(document["kind"], document["metadata"]["name"]): document for document in found}


def expand(text, variables):
    return re.sub(r"\$\((\w+)\)", lambda reference: variables[reference[1]], text)


class StatefulSet:
    def __init__(self, world, image):
        self.world, self.image = world, image
        self.spec = manifests()["StatefulSet", "fabriq"]["spec"]
        self.pod = self.spec["template"]["spec"]
        self.group = self.pod["securityContext"]["fsGroup"]
        [volume] = self.pod["volumes"]
        self.shared = {volume["name"]: world.folder("secret")}
        world.file("secret/secret", secrets.token_hex(32), group=self.group, mode=volume["secret"]["defaultMode"])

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
    def __init__(self, owner, ordinal, zone="", address=None):
        self.owner, self.host = owner, owner.world.plug(address)
        self.name = f"fabriq-{ordinal}.{owner.spec['serviceName']}.{NAMESPACE}.svc.cluster.local"
        self.fields = {
            "metadata.name": f"fabriq-{ordinal}",
            "metadata.namespace": NAMESPACE,
            "metadata.labels['topology.kubernetes.io/zone']": zone,
        }
        [claim] = owner.spec["volumeClaimTemplates"]
        self.volumes = {**owner.shared, claim["metadata"]["name"]: owner.volume(ordinal)}
        self.node, self.bridge = self.programs = [self.start(container) for container in owner.pod["containers"]]
        owner.world.name(self.name, self.host.address)

    def start(self, container):
        variables = {}
        for variable in container["env"]:
            source = variable.get("valueFrom")
            value = self.fields[source["fieldRef"]["fieldPath"]] if source else expand(variable["value"], variables)
            variables[variable["name"]] = value
        command = [expand(word, variables) for word in container["command"]]
        mounts = [(self.volumes[at["name"]], at["mountPath"], at.get("readOnly")) for at in container["volumeMounts"]]
        user = "{runAsUser}:{runAsGroup}".format(**self.owner.pod["securityContext"])
        return self.owner.world.start(Spec(self.owner.image.root, command, self.host, variables, mounts, user))

    def passes(self, kind):
        """Whether the probes of this kind pass. No container may have ended: that would be a crash loop."""
        statuses = []
        for container, program in zip(self.owner.pod["containers"], self.programs, strict=True):
            assert program.is_running(), program.log()
            if probe := container.get(f"{kind}Probe", {}).get("httpGet"):
                [port] = [port["containerPort"] for port in container["ports"] if port["name"] == probe["port"]]
                statuses.append(http(f"http://{self.host.address}:{port}{probe['path']}")[0])
        return set(statuses) == {200}

    def delete(self, gracefully=False):
        for program in self.programs:
            program.stop() if gracefully else program.kill()
        self.host.unplug()
        self.owner.world.name(self.name, None)
