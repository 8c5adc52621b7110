"""A follower overwrites its table, so it takes none that holds anything else."""

import json
from http.client import HTTPConnection

import pytest

from follower import Scan
from harness import BRIDGE
from mirror import Mirror
from processes import PATIENCE_SECONDS, eventually
from source import Source

GRID, SEEN = {"grid": "g0"}, {"seen": "2020-03-04T05:06:07Z"}


@pytest.fixture
def load(stack, mirror, tmp_path):
    """Imports the feature `own` into the mirror's table, and gives that table's contents."""

    def load(properties, *flags):
        point = {"type": "Point", "coordinates": [9, 9]}
        feature = {"type": "Feature", "id": "own", "geometry": point, "properties": properties}
        (tmp_path / "own.geojson").write_text(json.dumps(feature))
        stack.run(BRIDGE, "import", mirror.table, tmp_path / "own.geojson", *flags)
        return mirror.contents()

    return load


def delete_table(stack, table):
    connection = HTTPConnection(stack.bridge_address, timeout=PATIENCE_SECONDS)
    connection.request("DELETE", f"/v1/tables/{table}", headers={"Authorization": f"Bearer {stack.key}"})
    assert connection.getresponse().status == 204
    connection.close()


@pytest.mark.parametrize(
    ("properties", "flags"),
    [({}, []), (SEEN, ["--time=seen"]), (GRID, [])],
    ids=["plain", "with a time", "with a grid"],
)
def test_a_table_of_other_features_is_refused_and_left_alone(source, mirror, follow, load, properties, flags):
    source.write(source.put("own"))
    before = load(properties, *flags)
    complaint = follow(source.name, once=True).complaint()
    assert f"`{mirror.table}` is no mirror" in complaint
    assert mirror.check(before) == {"own": ["enter created"]}


@pytest.mark.parametrize("rows", [3, 0])
def test_the_mirror_of_another_source_is_refused_and_left_alone(cassandra, source, mirror, follow, scan, rows):
    source.fill(rows)
    scan(source.name)
    other = Source(cassandra)
    other.write(other.put("other"))
    assert source.name in follow(other.name, once=True).complaint().replace('"', "")
    mirror.check(source.contents())
    assert scan(source.name) == Scan(rows=rows, written=0, deleted=0, bad=0)


def test_a_source_of_the_same_name_in_another_cluster_is_another_source(
    cassandra, two_datacenters, source, mirror, follow, scan
):
    source.fill(3)
    scan(source.name)
    namesake = Source(two_datacenters, source.name)
    assert cassandra.name in follow(namesake.name, cluster=two_datacenters, once=True).complaint()
    mirror.check(source.contents())


def test_of_two_sources_that_race_for_a_table_one_gets_it(cassandra, mirror, follow):
    sources = [Source(cassandra), Source(cassandra)]
    for source in sources:
        source.write(source.put(source.name))
    followers = [follow(source.name, once=True) for source in sources]
    statuses = [follower.process.status() for follower in followers]
    assert sorted(statuses) == [0, 1]
    mirror.check(sources[statuses.index(0)].contents())


def test_a_source_is_known_in_any_spelling(source, scan):
    source.fill(3)
    scan(source.name)
    assert scan(source.name.upper()) == Scan(rows=3, written=0, deleted=0, bad=0)


def test_an_unmarked_mirror_is_taken_and_marked(cassandra, source, mirror, follow, scan, load):
    load(GRID | SEEN, "--time=seen")
    source.write(source.put("own"))
    scan(source.name)
    assert source.name in follow(Source(cassandra).name, once=True).complaint().replace('"', "")
    mirror.check(source.contents())


def test_an_unmarked_mirror_of_ids_that_the_source_lacks_is_refused(source, mirror, follow, load):
    source.fill(3)
    before = load(GRID | SEEN, "--time=seen")
    assert f"`{mirror.table}` is no mirror" in follow(source.name, once=True).complaint()
    mirror.check(before)


def test_a_deleted_mirror_leaves_its_name_free(stack, cassandra, source, mirror, scan):
    source.fill(3)
    scan(source.name)
    mirror.hear()
    delete_table(stack, mirror.table)
    successor, other = Mirror(stack, mirror.table), Source(cassandra)
    other.write(other.put("other"))
    scan(other.name)
    successor.reach(other.contents())


def test_a_running_follower_spares_a_new_table_of_its_mirrors_name(stack, source, mirror, follow, load):
    source.fill(3)
    follower = follow(source.name, every="2s")
    follower.wait_for_first_scan()
    with follower.process.frozen():
        delete_table(stack, mirror.table)
        before = load({})

    def has_looked_again():
        return follower.process.child.poll() is not None or follower.scans() + follower.scans("failed") > 1

    eventually(has_looked_again, "the follower's next scan")
    assert mirror.contents() == before
