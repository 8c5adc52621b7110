"""A request takes effect, and its reply never reaches the SDK."""

import tempfile
from pathlib import Path

from exactness import assert_exact, numbered
from lossy_http import HttpLink
from lossy_quic import QuicLink
from scenarios import scenario


class Losses:
    """A queue, which the SDK's drivers now reach over a link that loses what it is told to."""

    def __init__(self, sdk):
        directory = Path(sdk.cleanup.enter_context(tempfile.TemporaryDirectory()))
        is_quic = sdk.name == "rust"
        self.link = QuicLink(directory, sdk.cleanup) if is_quic else HttpLink(sdk.cluster, directory, sdk.cleanup)
        sdk.api, sdk.url = self.link.api, self.link.url
        # So long that no test can pass by waiting for a lease to run out.
        self.queue = sdk.api.queue(lease="10m")

    def count(self, name):
        return self.link.api.stats(self.queue)[name]

    def lose(self, route, count, provoke=lambda: None, for_good=False):
        """Returns once a request to the route has raised this count of the queue, and its reply has been lost."""
        self.link.lose_reply(route, lambda: self.count(count), provoke, for_good)


@scenario
def test_a_push_whose_reply_is_lost_is_stored_once(sdk):
    losses = Losses(sdk)
    pusher = sdk.start("push", losses.queue, count=30, keys=3, pace=5)
    pusher.until(lambda: losses.count("pushed"), "a first push")
    losses.lose("messages", "pushed")
    assert pusher.result() == {"confirmed": 30}
    assert_exact(sdk.api.drain(losses.queue), numbered(range(30), keys=3))


@scenario
def test_a_pop_whose_reply_is_lost_spends_no_attempt(sdk):
    losses = Losses(sdk)
    consumer = sdk.start("pop", losses.queue, wait=80, then="ack")
    losses.link.await_pop()
    losses.lose("pop", "leased", provoke=lambda: sdk.api.push(losses.queue, {"body": "only"}))
    assert consumer.result() == {"settled": True}
    assert consumer.lines[0].items() >= {"body": "only", "attempt": 1}.items()
    assert sdk.api.counts(losses.queue, "acked", "leased", "ready") == (1, 0, 0)


@scenario
def test_an_ack_and_push_whose_reply_is_lost_succeeds_once(sdk):
    losses = Losses(sdk)
    to = sdk.api.queue()
    sdk.api.push(losses.queue, {"body": "in"})
    worker = sdk.start("work", losses.queue, concurrency=1, grace=60, hold=True, to=to, suffix=" and out")
    worker.prints("started")
    losses.lose("ack-and-push", "acked", provoke=worker.go_on)
    assert worker.stop() == {"succeeded": 1, "failed": 0, "released": 0, "unconfirmed": 0}
    assert len(worker.printed("started")) == 1
    assert sdk.api.bodies(to) == ["in and out"]


@scenario
def test_with_no_reply_at_all_the_outcome_is_unknown(sdk):
    losses = Losses(sdk)
    held = sdk.api.queue()
    sdk.api.push(held, {"body": "held"})
    holder = sdk.start("pop", held, wait=30, then="hold", timeout=5)
    holder.prints("id")
    pusher = sdk.start("push", losses.queue, count=30, keys=0, pace=5, timeout=5)
    pusher.until(lambda: losses.count("pushed"), "a first push")
    losses.lose("messages", "pushed", for_good=True)
    assert holder.go_on().failure() == ("unavailable", "outcome unknown")
    assert sdk.api.counts(held, "acked") == (1,)
    assert pusher.failure() == ("unavailable", "outcome unknown")
    stored = sdk.api.bodies(losses.queue)
    assert len(set(stored)) == len(stored)
