"""Which cluster a command acts on: any flag beats any variable."""

import pytest

from calls import Api, fabriq, key_of
from harness import DevCluster

WAYS = {"--url": "FABRIQ_URL", "--url-file": "FABRIQ_URL_FILE"}


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    with DevCluster(tmp_path_factory.mktemp("other"), nodes=1) as cluster:
        yield cluster


@pytest.fixture
def depths(dev, other, name):
    """Gives both clusters a queue with one message. Returns a function that counts them."""
    apis = [Api(cluster.port, key_of(cluster.url)) for cluster in (dev, other)]
    for api in apis:
        api.ok("PUT", f"/v1/queues/{name}")
        api.push(name, {"body": "b"})
    return lambda: {cluster: api.stats(name)["ready"] for cluster, api in zip((dev, other), apis, strict=True)}


@pytest.fixture
def naming(tmp_path):
    """The value with which a flag or a variable names a cluster."""

    def naming(way, cluster):
        path = tmp_path / f"{cluster.port}.url"
        path.write_text(cluster.url + "\n")
        return str(path) if way.lower().endswith("file") else cluster.url

    return naming


def program(**variables):
    cli = fabriq(None)
    cli.env |= variables
    return cli


@pytest.mark.parametrize("place", [0, 1, 3], ids=["first", "between", "last"])
@pytest.mark.parametrize("variable", WAYS.values())
@pytest.mark.parametrize("flag", WAYS)
def test_a_flag_beats_a_variable(dev, other, name, depths, naming, flag, variable, place):
    words = ["queue", "purge", name]
    words[place:place] = [flag, naming(flag, other)]
    program(**{variable: naming(variable, dev)}).ok(*words)
    assert depths() == {dev: 1, other: 0}


@pytest.mark.parametrize("variable", WAYS.values())
def test_a_flag_that_names_no_cluster_does_not_fall_back_on_a_variable(dev, other, name, depths, naming, variable):
    cli, missing = program(**{variable: naming(variable, dev)}), dev.directory / "missing.url"
    assert str(missing) in cli.fails("queue", "purge", name, "--url-file", missing)
    assert "empty" in cli.fails("queue", "purge", name, "--url", "")
    assert depths() == {dev: 1, other: 1}


@pytest.mark.parametrize("variable", WAYS.values())
def test_an_empty_variable_is_as_good_as_none(dev, other, name, depths, naming, variable):
    program(**dict.fromkeys(WAYS.values(), "") | {variable: naming(variable, other)}).ok("queue", "purge", name)
    assert depths() == {dev: 1, other: 0}
