"""Runs `roll` against a stand-in for kubectl, which plays the StatefulSet's controller over pods with real nodes."""

import json
import os
import subprocess
import time

from pods import NodePod
from support import DEPLOY, NAMESPACE

# Hands its arguments and input to the test, and gives back the answer.
KUBECTL = """\
#!/bin/sh
cd "${0%/*}"
{ printf '%s\\n' "$@"; [ "$3" != create ] || cat; } >call.new && mv call.new call
read -r status <answered
cat answer
exit "$status"
"""


class Controller:
    def __init__(self, kubernetes):
        self.kubernetes, self.pods = kubernetes, kubernetes.found()
        self.revision, self.revisions = 1, [1] * len(self.pods)
        # For each eviction, the pod's ordinal and whether the cluster was healthy then.
        self.evictions = []
        self.directory = kubernetes.world.folder("kubectl")
        kubernetes.world.file(self.directory / "kubectl", KUBECTL, mode=0o755)
        os.mkfifo(self.directory / "answered")

    def update(self, **variables):
        """Sets variables of the pods' template."""
        [container] = self.kubernetes.pod["containers"]
        kept = [variable for variable in container["env"] if variable["name"] not in variables]
        container["env"] = kept + [{"name": name, "value": value} for name, value in variables.items()]
        self.revision += 1

    def replace(self, ordinal):
        self.pods[ordinal].delete(gracefully=True)
        self.pods[ordinal], self.revisions[ordinal] = NodePod(self.kubernetes, ordinal, "abc"[ordinal]), self.revision

    def is_ready(self, ordinal):
        return self.pods[ordinal].program.is_running() and self.pods[ordinal].passes("readiness")

    def status(self):
        return json.loads(self.pods[0].program.run("fabriq", "cluster", "status", "--json"))

    def fields(self, ordinal):
        return {
            ".metadata.name": f"fabriq-{ordinal}",
            ".metadata.labels.controller-revision-hash": f"fabriq-{self.revisions[ordinal]}",
            ".metadata.deletionTimestamp": "<none>",
            '.status.conditions[?(@.type=="Ready")].status': self.is_ready(ordinal),
        }

    def answer(self, words):
        """Returns the output, or None for a failure."""
        assert words[:2] == ["--namespace", NAMESPACE]
        paths = words[-1].removeprefix("custom-columns=:").split(",:")
        match words[2:]:
            case ["get", "statefulset", "fabriq", "--output", "name"]:
                return "statefulset.apps/fabriq"
            case ["get", "statefulset", "fabriq", "--no-headers", "--output", _]:
                fields = {
                    ".metadata.namespace": NAMESPACE,
                    ".metadata.generation": self.revision,
                    ".status.observedGeneration": self.revision,
                    ".spec.replicas": len(self.pods),
                    ".status.updateRevision": f"fabriq-{self.revision}",
                }
                return "   ".join(str(fields[path]) for path in paths)
            case ["get", "pods", "--selector", "app.kubernetes.io/name=fabriq", "--no-headers", "--output", _]:
                pods = map(self.fields, range(len(self.pods)))
                return "\n".join("   ".join(str(fields[path]) for path in paths) for fields in pods)
            case ["exec", "fabriq-0", "--", *command]:
                return self.pods[0].program.attempt(*command)
            case ["create", "--raw", path, "--filename", "-", eviction]:
                name = json.loads(eviction)["metadata"]["name"]
                assert path == f"/api/v1/namespaces/{NAMESPACE}/pods/{name}/eviction"
                self.evictions.append((int(name[-1]), self.status()["healthy"]))
                self.replace(int(name[-1]))
                return "{}"
        raise AssertionError(f"this kubectl does not know {words}")

    def roll(self, patience=120):
        """Returns its status and what it printed."""
        environment = {"PATH": f"{self.directory}:/usr/bin:/bin", "STEADY": "2", "PATIENCE": str(patience)}
        command, call = [DEPLOY / "kubernetes/roll", "--namespace", NAMESPACE], self.directory / "call"
        deadline = time.monotonic() + 300
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as roll:
            try:
                while roll.poll() is None:
                    assert time.monotonic() < deadline, "roll does not end"
                    if not call.exists():
                        time.sleep(0.02)
                        continue
                    output = self.answer(call.read_text().splitlines())
                    call.unlink()
                    (self.directory / "answer").write_text(f"{output or ''}\n")
                    (self.directory / "answered").write_text(f"{int(output is None)}\n")
            finally:
                roll.kill()
            return roll.returncode, roll.stdout.read()
