"""An import neither doubles nor drops a row unannounced, and its counts are true."""

import pytest

from bridges import collection, point

pytest_plugins = ["geo_fixtures"]


def test_a_renamed_stop_is_still_one_stop(table):
    for stop_name in ("Quay", "North Quay"):
        table.load(f"stop_id,stop_name,stop_lat,stop_lon\n42,{stop_name},2,1\n")
    stops = {name: feature["properties"] for name, feature in table.features().items()}
    assert stops == {"42": {"stop_id": "42", "stop_name": "North Quay"}}


def test_vehicles_at_one_stop_are_not_taken_for_that_stop(table):
    table.load("vehicle,stop_id,lon,lat\nbus-1,42,1,2\nbus-2,42,1,2\n")
    assert len(table.features()) == 2


@pytest.mark.parametrize(
    "content",
    ["lon,lat,kind\n1,1,oak\n1,1,oak\n2,2,elm\n", collection(point(1, 1), point(1, 1), point(2, 2))],
    ids=["csv", "geojson"],
)
def test_without_an_id_each_row_is_a_feature_and_a_second_import_adds_none(table, content):
    for _ in range(2):
        said = table.load(content)
        assert sorted(table.places().values()) == [[1, 1], [1, 1], [2, 2]]
        assert "--id" in said
        assert said.endswith(f"3 stored in `{table.name}`\n")


@pytest.mark.parametrize("flags", [[], ["--time=at"]])
def test_rows_with_one_id_count_as_one_feature(table, flags):
    said = table.load("id,lon,lat,at\nvan,1,1,2024-05-01\nbus,2,2,2024-05-02\nvan,3,3,2024-05-03\n", *flags)
    assert said == f"2 stored in `{table.name}`, 1 replaced by a later row with the same id\n"
    assert table.places() == {"van": [3, 3], "bus": [2, 2]}


def test_the_counts_add_up_to_the_rows(table):
    table.put("tram", 9, 9, time="2024-06-01")
    rows = ["van,1,1", "van,2,2", "tram,3,3", "bus,4,", "cab,5,5"]
    said = table.load_fails("id,lon,lat,at\n" + "".join(f"{row},2024-05-01\n" for row in rows), "--time=at")
    assert all(count in said for count in ("2 stored", "1 replaced", "1 ignored", "1 bad")), said
    assert table.places() == {"van": [2, 2], "tram": [9, 9], "cab": [5, 5]}
