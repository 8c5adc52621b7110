"""`/metrics` gives a name only to a key that may see it."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from calls import call, key_of


@pytest.fixture
def names(cli, name):
    """Two queues and two topics, each with a message pushed to it."""
    for queue in (name, f"{name}-other"):
        cli.ok("queue", "create", queue)
        cli.ok("topic", "create", f"{queue}-topic")
        cli.ok("topic", "subscribe", f"{queue}-topic", queue)
        cli.ok("push", f"{queue}-topic", "b")
    return {name, f"{name}-other", f"{name}-topic", f"{name}-other-topic"}


def scrape(dev, key):
    answer = call(dev.port, "GET", "/metrics", key)
    assert answer.status == 200, answer
    return [sample for family in text_string_to_metric_families(answer.text) for sample in family.samples]


def labels(samples):
    return {value for sample in samples for value in sample.labels.values()}


def test_without_a_key_the_node_is_measured_and_nothing_is_named(dev, names):
    samples = scrape(dev, None)
    assert {"fabriq_nodes", "fabriq_shards_without_leader"} <= {sample.name for sample in samples}
    assert not names & labels(samples)


@pytest.mark.parametrize("scope", ["see", "push", "pop", "admin"])
def test_a_key_gets_the_names_that_it_has_a_right_on(dev, cli, api, name, names, scope):
    key = key_of(cli.ok("key", "create", name, f"--{scope}", name, f"--{scope}", f"{name}-topic"))
    assert names <= labels(scrape(dev, api.key))
    assert names & labels(scrape(dev, key)) == {name, f"{name}-topic"}


def test_a_wrong_or_revoked_key_is_refused_so_that_the_scrape_is_seen_to_fail(dev, cli, name):
    key = key_of(cli.ok("key", "create", name, "--pop", name))
    assert call(dev.port, "GET", "/metrics", key + "x").status == 401
    cli.ok("key", "revoke", key.partition(":")[0])
    assert call(dev.port, "GET", "/metrics", key).status == 401
