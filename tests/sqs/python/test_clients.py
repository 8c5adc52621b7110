"""Clients other than boto3, each in a process of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

from cluster import REGION
from harness import ROOT, eventually, stop

pytestmark = pytest.mark.once

TASKS = 1000
SDK_CHECKS = {
    "java": ["java", "-cp", "target/sqs/java/classes:target/sqs/java/lib/*", "SqsCheck"],
    "javascript": ["npm", "--prefix", "tests/sqs/js", "test"],
}


@pytest.mark.parametrize("language", SDK_CHECKS)
def test_sdk(cluster, language):
    environment = os.environ | {
        "SQS_ENDPOINTS": ",".join(cluster.endpoints),
        "AWS_ACCESS_KEY_ID": cluster.access_key,
        "AWS_SECRET_ACCESS_KEY": cluster.secret_key,
        "AWS_REGION": REGION,
    }
    subprocess.run(SDK_CHECKS[language], cwd=ROOT, env=environment, timeout=180, check=True)


def test_a_celery_worker_runs_every_task_while_another_node_is_killed(cluster, tmp_path):
    record = tmp_path / "record"
    record.touch()
    broker = f"sqs://{cluster.access_key}:{quote(cluster.secret_key, safe='')}@127.0.0.1:{cluster.port}"
    options = {"cwd": Path(__file__).parent, "env": os.environ | {"BROKER": broker, "RECORD": str(record)}}
    subprocess.run([sys.executable, "celery_app.py", str(TASKS)], timeout=120, check=True, **options)

    def finished():
        assert worker.poll() is None, "the worker has exited"
        return set(map(int, record.read_text().split()))

    command = "-m celery --app celery_app worker --concurrency 2 --prefetch-multiplier 100 --loglevel WARNING"
    worker = subprocess.Popen([sys.executable, *command.split()], **options)
    try:
        eventually(lambda: len(finished()) >= TASKS // 10, "the first tasks", within=60)
        recovered = cluster.signal(1, signal.SIGKILL)
        try:
            assert len(finished()) < TASKS, "the node was killed too late to matter"
            eventually(lambda: len(finished()) >= TASKS, "the other tasks", within=120)
        finally:
            recovered()
        assert finished() == set(range(TASKS))
    finally:
        stop(worker)
