"""A Celery application whose one task writes its number to a file. Run as a program, it sends the tasks."""

import os
import sys

from celery import Celery

app = Celery(broker=os.environ["BROKER"])
app.conf.task_default_queue = os.environ["QUEUE"]
# Celery's own half an hour would outlast the test, should the killed node lease a task and never deliver it.
app.conf.broker_transport_options = {"visibility_timeout": 15, "wait_time_seconds": int(os.environ["WAIT"])}


@app.task(name="record")
def record(number):
    with open(os.environ["RECORD"], "a") as file:
        file.write(f"{number}\n")


if __name__ == "__main__":
    for number in range(int(sys.argv[1])):
        record.delay(number)
