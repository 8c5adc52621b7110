"""Runs a scenario for all SDKs at once, on one cluster and under the same faults, and reports on each by itself."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from programs import COMMANDS, Driver


class Company:
    """A barrier that does not wait for those who have left, so that one SDK's failure is not another's."""

    def __init__(self, size):
        self.size, self.waiting, self.changed = size, 0, threading.Condition()
        self.outcomes = []

    def together(self, action):
        """Waits for all the others. One of them runs the action, and each gets its error, if any."""
        with self.changed:
            turn = len(self.outcomes)
            self.waiting += 1
            self.changed.wait_for(lambda: len(self.outcomes) > turn or self.waiting == self.size)
            if len(self.outcomes) == turn:
                with ThreadPoolExecutor(1) as pool:
                    self.outcomes.append(pool.submit(action))
                self.waiting = 0
                self.changed.notify_all()
        self.outcomes[turn].result()

    def leave(self):
        with self.changed:
            self.size -= 1
            self.changed.notify_all()


class Sdk:
    """One SDK's part in a scenario. Its drivers, and whatever is entered on `cleanup`, end with the scenario."""

    def __init__(self, name, cluster, company):
        self.name, self.cluster, self.together = name, cluster, company.together
        self.api, self.url, self.cleanup = cluster.api(), cluster.url, contextlib.ExitStack()

    def start(self, do, queue=None, url=None, **options):
        # A long time-out by default, since the machine may be busy.
        order = {"do": do, "timeout": 60, **({"queue": queue} if queue else {}), **options}
        driver = Driver(self.name, url or self.url, order)
        self.cleanup.callback(driver.close)
        return driver

    def run(self, do, queue=None, **options):
        """All that a driver prints, which must succeed."""
        driver = self.start(do, queue, **options)
        driver.result()
        return driver.lines


def perform(story, names, cluster):
    cluster.mend()
    company = Company(len(names))

    def take_part(name):
        try:
            sdk = Sdk(name, cluster, company)
            with sdk.cleanup:
                story(sdk)
        finally:
            company.leave()

    with ThreadPoolExecutor(len(names)) as pool:
        return {name: pool.submit(take_part, name) for name in names}


def scenario(story):
    """Makes a test for each SDK of a function that takes an `Sdk`. The first to run runs all that are selected."""
    outcomes = {}

    @pytest.mark.parametrize("name", COMMANDS)
    def test(name, cluster, request):
        if not outcomes:
            selected = [item for item in request.session.items if item.function is test]
            outcomes.update(perform(story, [item.callspec.params["name"] for item in selected], cluster))
        outcomes[name].result()

    return test
