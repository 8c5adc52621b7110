"""A right on a name covers that name alone, and one on a prefix covers all that start with it."""

import pytest

from calls import Api, fabriq, geo_bridge, key_of

# What each scope is for, on the command line and over HTTP.
USES = {
    "push": (["push", "{}", "b"], ("POST", "/v1/queues/{}/messages", {"body": "b"})),
    "pop": (["pop", "{}"], ("POST", "/v1/queues/{}/pop", None)),
    "admin": (["queue", "purge", "{}"], ("POST", "/v1/queues/{}/purge", None)),
    "see": (["queue", "stats", "{}"], ("GET", "/v1/queues/{}", None)),
}


@pytest.fixture
def family(api, name):
    """A queue, two whose names start with its name, and two whose names do not."""
    names = [name, f"{name}-dead", f"{name}2", name[:-1], f"old-{name}"]
    for each in names:
        api.ok("PUT", f"/v1/queues/{each}")
    return names


def reach(dev, url, scope, queues):
    """Those of the queues on which a key can use the scope. Both doors must agree."""
    cli, api, (words, (method, path, body)) = fabriq(url), Api(dev.port, key_of(url)), USES[scope]
    statuses = {queue: api(method, path.format(queue), body).status for queue in queues}
    assert set(statuses.values()) <= {200, 204, 403}
    allowed = [queue for queue in queues if cli.run(*(word.format(queue) for word in words)).returncode == 0]
    assert allowed == [queue for queue in queues if statuses[queue] != 403]
    return allowed


def url_of(dev, key):
    return dev.url.replace(key_of(dev.url), f"{key['id']}:{key['secret']}")


@pytest.mark.parametrize("scope", USES)
@pytest.mark.parametrize(("pattern", "covered"), [("{}", 1), ("{}*", 3), ("*", 5), ("", 5)])
def test_a_name_is_exact_and_a_star_makes_a_prefix(dev, cli, name, family, scope, pattern, covered):
    url = cli.ok("key", "create", name, f"--{scope}", pattern.format(name)).strip()
    assert reach(dev, url, scope, family) == family[:covered]
    assert set(fabriq(url).ok("queue", "list").split()) & set(family) == set(family[:covered])


@pytest.mark.parametrize(("member", "covered"), [("name", 1), ("prefix", 3)])
def test_over_http_a_right_has_a_name_or_a_prefix(dev, api, name, family, member, covered):
    rights = [{"scope": "pop", member: name}]
    key = api.ok("POST", "/v1/keys", {"name": name, "rights": rights})
    url = url_of(dev, key)
    assert reach(dev, url, "pop", family) == family[:covered]
    assert key["rights"] == Api(dev.port, key_of(url)).ok("GET", "/v1/key")["rights"] == rights


def test_a_list_of_keys_tells_names_from_prefixes(cli, name):
    cli.ok("key", "create", name, "--push", "orders", "--pop", "orders*", "--see", "*")
    [row] = [line for line in cli.ok("key", "list").splitlines() if name in line]
    assert row.endswith("push 'orders', pop 'orders*', see '*'")


def test_a_right_that_could_be_read_in_two_ways_is_refused(cli, api, name):
    for pattern in ("*-dead", "orders*dead", "orders?", "orders$"):
        cli.fails("key", "create", name, "--pop", pattern)
    for right in ({}, {"name": ""}, {"name": "*"}, {"name": "orders*"}, {"name": "orders", "prefix": "orders"}):
        api.fails(400, "POST", "/v1/keys", {"name": name, "rights": [{"scope": "pop", **right}]})
    assert name not in cli.ok("key", "list")


def test_the_right_to_see_gives_no_message(dev, cli, queue):
    url = cli.ok("key", "create", queue, "--see", "*").strip()
    assert [scope for scope in USES if reach(dev, url, scope, [queue])] == ["see"]
    fabriq(url).fails("queue", "peek", queue)
    Api(dev.port, key_of(url)).fails(403, "GET", f"/v1/queues/{queue}/messages")


def test_the_admin_of_one_name_makes_no_other_queue_and_no_key(cli, name):
    admin = fabriq(cli.ok("key", "create", name, "--admin", name).strip())
    admin.ok("queue", "create", name)
    admin.fails("queue", "create", f"{name}-dead")
    admin.fails("key", "create", name, "--pop", name)
    cli.ok("queue", "create", f"{name}-dead")
    admin.fails("queue", "set", name, "--max-attempts=1", "--dead-letter", f"{name}-dead")


def test_a_table_brings_no_other_queue_into_its_admins_reach(cli, api, name):
    ordinary, like_a_feed = f"{name}.feed.eu", f"{name}.feed.0123456789"
    for queue in (ordinary, like_a_feed):
        api.ok("PUT", f"/v1/queues/{queue}")
    admin, reader = (
        cli.ok("key", "create", name, *right).strip() for right in (["--admin", name], ["--pop", ordinary])
    )
    assert like_a_feed in geo_bridge(admin).fails("import", name, "-", feed="id,lon,lat\n")

    api.ok("DELETE", f"/v1/queues/{like_a_feed}")
    geo_bridge(admin).ok("import", name, "-", feed="id,lon,lat\n")
    cli.ok("push", ordinary, "private")
    assert "lacks the scope" in fabriq(admin).fails("pop", ordinary)
    assert fabriq(reader).ok("pop", ordinary) == "private\n"
