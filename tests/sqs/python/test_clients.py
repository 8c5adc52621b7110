"""Clients other than boto3, each in a process of its own."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest

from cluster import REGION
from harness import ROOT, eventually, stop
from queues import Queue, refused, unique

pytestmark = pytest.mark.once

TASKS = 1000
JAVA = ["java", "-cp", "target/sqs/java/classes:target/sqs/java/lib/*"]
SDK_CHECKS = {"java": [*JAVA, "SqsCheck"], "javascript": ["npm", "--prefix", "tests/sqs/js", "test"]}
SDK_POLLERS = {"java": [*JAVA, "SqsPoller"], "javascript": ["node", "tests/sqs/js/poller.js"]}


def sdk_options(cluster):
    environment = os.environ | {
        "SQS_ENDPOINTS": ",".join(cluster.endpoints),
        "AWS_ACCESS_KEY_ID": cluster.access_key,
        "AWS_SECRET_ACCESS_KEY": cluster.secret_key,
        "AWS_REGION": REGION,
    }
    return {"cwd": ROOT, "env": environment}


@pytest.mark.parametrize("language", SDK_CHECKS)
def test_sdk(cluster, language):
    subprocess.run(SDK_CHECKS[language], timeout=180, check=True, **sdk_options(cluster))


def test_the_sdks_poll_on_after_a_poll_without_a_majority(cluster, create, tmp_path):
    with ExitStack() as stack:
        pollers = []
        for language, command in SDK_POLLERS.items():
            queue, log = create(), tmp_path / language
            process = subprocess.Popen(
                [*command, queue.url], stdout=stack.enter_context(log.open("w")), **sdk_options(cluster)
            )
            stack.callback(stop, process)
            pollers.append((queue, log, process))
        eventually(lambda: all(log.read_text() for _, log, _ in pollers), "the first polls", within=60)
        with cluster.without_majority():
            eventually(lambda: all("503" in log.read_text() for _, log, _ in pollers), "a poll of each to fail", 30)
        for queue, log, process in pollers:
            queue.send("after")
            assert process.wait(30) == 0
            assert log.read_text().split()[-2:] == ["200", "after"]


class Celery:
    """An application with a queue of its own on the first node, whose polls wait so many seconds."""

    def __init__(self, cluster, directory, wait):
        self.queue, self.record = unique(), directory / "record"
        self.record.touch()
        broker = f"sqs://{cluster.access_key}:{quote(cluster.secret_key, safe='')}@127.0.0.1:{cluster.port}"
        environment = os.environ | {
            "BROKER": broker,
            "QUEUE": self.queue,
            "RECORD": str(self.record),
            "WAIT": str(wait),
        }
        self.options = {"cwd": Path(__file__).parent, "env": environment}

    def send(self, tasks):
        subprocess.run([sys.executable, "celery_app.py", str(tasks)], timeout=120, check=True, **self.options)

    @contextmanager
    def worker(self):
        """Yields a function that gives the numbers of the finished tasks."""

        def finished():
            assert worker.poll() is None, "the worker has exited"
            return set(map(int, self.record.read_text().split()))

        command = "-m celery --app celery_app worker --concurrency 2 --prefetch-multiplier 100 --loglevel WARNING"
        worker = subprocess.Popen([sys.executable, *command.split()], **self.options)
        try:
            yield finished
        finally:
            stop(worker)


def test_a_celery_worker_runs_every_task_while_another_node_is_killed(cluster, tmp_path):
    celery = Celery(cluster, tmp_path, wait=10)
    celery.send(TASKS)
    with celery.worker() as finished:
        eventually(lambda: len(finished()) >= TASKS // 10, "the first tasks", within=60)
        recovered = cluster.signal(1, signal.SIGKILL)
        try:
            assert len(finished()) < TASKS, "the node was killed too late to matter"
            eventually(lambda: len(finished()) >= TASKS, "the other tasks", within=120)
        finally:
            recovered()
        assert finished() == set(range(TASKS))


def test_a_celery_worker_polls_on_after_the_loss_of_the_majority(cluster, sqs, tmp_path):
    celery = Celery(cluster, tmp_path, wait=1)
    celery.send(1)
    queue = Queue(sqs, sqs.get_queue_url(QueueName=celery.queue)["QueueUrl"])
    with celery.worker() as finished:
        eventually(finished, "the first task", within=60)
        queue.settles_at()
        # This poll is longer than two of the worker's, so one that began without a majority is answered first.
        with cluster.without_majority(), refused("ServiceUnavailable"):
            queue.poll(wait=5)
        celery.send(2)
        eventually(lambda: finished() == {0, 1}, "the next task", within=60)
