"""Runs the pricing job as docs/pricing.md does, in a JVM that is tuned to start quickly."""

import os
import subprocess

from calls import key_of
from harness import ROOT

JVM = "-Xmx512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"
OPTIONS = ["parallelism.default=2", "execution.checkpointing.interval=500ms"]


class Job:
    """It ends with the `with` block, and its log goes into a failed test's report."""

    def __init__(self, directory, cluster):
        self.directory, self.process = directory, None
        self.properties, self.log_file = directory / "kafka.properties", directory / "job.log"
        key, secret = key_of(cluster.url).split(":")
        login = f'org.apache.kafka.common.security.plain.PlainLoginModule required username="{key}" password="{secret}"'
        self.properties.write_text(
            f"bootstrap.servers={','.join(node.address for node in cluster.nodes)}\n"
            f"security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config={login};\n"
        )

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        print(f"--- the job\n{self.log()[-8000:]}")

    def start(self):
        command = [ROOT / "examples/pricing/run", self.properties, self.directory / "checkpoints", *OPTIONS]
        # A killed Flink leaves its temporary files behind.
        env = os.environ | {"JAVA_TOOL_OPTIONS": f"{JVM} -Djava.io.tmpdir={self.directory}"}
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def is_running(self):
        return self.process.poll() is None

    def log(self):
        return self.log_file.read_text(errors="replace")
