"""Fills a queue with tasks that do nothing, and times a worker that runs them: `tasks.py fabriq|celery COUNT`.

fabriq's worker has its defaults. Its time runs from its start until the cluster has confirmed the last ack. Celery has
the Redis at $REDIS_URL, and its time runs only from its first task to its last.
"""

import itertools
import json
import multiprocessing
import os
import secrets
import sys
import threading
import time

CELERY_WORKERS = 2  # A process with the solo pool for each core is faster than the prefork or the thread pool.
CELERY_SETTINGS = {
    "task_protocol": 1,
    "task_serializer": "pickle",
    "accept_content": ["pickle"],
    "task_ignore_result": True,
    "worker_prefetch_multiplier": 0,
    "worker_disable_rate_limits": True,
    "worker_enable_remote_control": False,
    # Faster, though a worker that dies then loses the tasks that it holds.
    "broker_transport_options": {"ack_emulation": False, "priority_steps": [0]},
}
PATIENCE = 600


def with_fabriq(queue, count):
    import fabriq

    numbers, done = itertools.count(1), threading.Event()

    def nothing(_):
        if next(numbers) == count:
            done.set()

    with fabriq.connect() as client:
        client.create_queue(queue)
        try:
            with client.producer(queue) as producer:
                for _ in range(count):
                    producer.send(b"")
            started = time.monotonic()
            report = client.work(queue, nothing, stop=done)
            seconds = time.monotonic() - started
        finally:
            client.delete_queue(queue)
    if report != fabriq.WorkReport(succeeded=count):
        raise RuntimeError(report)
    return seconds


def with_celery(queue, count):
    from celery import Celery

    app = Celery(broker=os.environ["REDIS_URL"])
    app.conf.update(CELERY_SETTINGS, task_default_queue=queue)
    forks = multiprocessing.get_context("fork")
    # Each worker writes only its own place, so that counting takes no lock.
    counts, firsts, lasts = (forks.RawArray(kind, CELERY_WORKERS) for kind in "qdd")
    place = 0

    @app.task(name="nothing")
    def nothing():
        lasts[place] = time.monotonic()
        firsts[place] = firsts[place] or lasts[place]
        counts[place] += 1

    def work(number):
        nonlocal place
        place = number
        flags = ["--pool=solo", "--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=ERROR"]
        app.worker_main(["--quiet", "worker", f"--hostname={queue}-{number}", *flags])

    with app.producer_or_acquire() as producer:
        for _ in range(count):
            nothing.apply_async(producer=producer)
    os.environ["C_FORCE_ROOT"] = "1"  # Else it refuses pickle when it runs as root.
    workers = [forks.Process(target=work, args=[number], daemon=True) for number in range(CELERY_WORKERS)]
    deadline = time.monotonic() + PATIENCE
    try:
        for worker in workers:
            worker.start()
        while sum(counts) < count:
            if time.monotonic() > deadline or not all(worker.is_alive() for worker in workers):
                raise RuntimeError(f"Celery ran only {sum(counts)} tasks")
            time.sleep(0.1)
    finally:
        for worker in workers:
            if worker.is_alive():
                worker.kill()
    return max(lasts) - min(filter(None, firsts))


if __name__ == "__main__":
    side, total = sys.argv[1], int(sys.argv[2])
    took = {"fabriq": with_fabriq, "celery": with_celery}[side](f"tasks-{secrets.token_hex(4)}", total)
    print(json.dumps({"messages": total, "seconds": took}))
