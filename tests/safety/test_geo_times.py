"""A time is read as it was meant or refused, and none can make a feature deaf to later reports."""

from datetime import datetime, timedelta, timezone

import pytest

from bridges import collection, point

pytest_plugins = ["geo_fixtures"]


def from_now(**offset):
    return (datetime.now(timezone.utc) + timedelta(**offset)).strftime("%Y-%m-%dT%H:%M:%SZ")


@pytest.mark.parametrize("ahead", [{"days": 7000}, {"hours": 1}], ids=["years", "a zone"])
def test_a_row_from_the_future_is_bad_and_later_reports_still_move_the_feature(table, ahead):
    said = table.load_fails(f"id,lon,lat,at\nvan,1,1,{from_now(**ahead)}\nvan,2,2,{from_now(hours=-2)}\n", "--time=at")
    assert "line 2: its time is in the future" in said
    assert f"1 stored in `{table.name}`, 1 bad" in said
    assert table.places() == {"van": [2, 2]}
    table.load(f"id,lon,lat,at\nvan,3,3,{from_now(hours=-1)}\n", "--time=at")
    assert table.places() == {"van": [3, 3]}


def test_a_features_own_time_in_a_file_is_held_to_the_same(table):
    assert "future" in table.load_fails(collection(point(1, 1, id="van", time=from_now(days=1)), point(2, 2, id="bus")))
    assert table.places() == {"bus": [2, 2]}


def test_http_refuses_a_time_from_the_future(table):
    early = point(1, 1, id="van", time=from_now(days=1))
    assert "future" in table.fails(400, "PUT", "/features/van", early)
    assert "future" in table.fails(400, "POST", "/features", early)
    refused, stored = table.ok("POST", "/features", collection(early, point(2, 2, id="bus")))["results"]
    assert (refused["error"]["code"], "version" in stored) == ("invalid", True)
    assert table.places() == {"bus": [2, 2]}


def test_a_clock_that_is_a_little_fast_is_believed(table):
    time = from_now(minutes=5)
    assert table.put("van", 1, 1, time=time)["time"] == time
    table.fails(409, "PUT", "/features/van", point(2, 2, time=from_now(minutes=-5)))


@pytest.mark.parametrize(
    ("digits", "time"),
    [
        ("20240517", "2024-05-17T00:00:00Z"),
        ("202405170930", "2024-05-17T09:30:00Z"),
        ("20240517093015", "2024-05-17T09:30:15Z"),
        ("1715938215", "2024-05-17T09:30:15Z"),
        ("1715938215000", "2024-05-17T09:30:15Z"),
    ],
)
def test_digits_that_spell_a_date_are_that_date(table, digits, time):
    table.load(f"id,lon,lat,at\ncsv,1,1,{digits}\n", "--time=at")
    table.load(point(1, 1, id="geojson", properties={"at": int(digits)}), "--time=at")
    table.put("text", 1, 1, time=digits)
    table.put("number", 1, 1, time=int(digits))
    assert [feature["time"] for feature in table.features().values()] == [time] * 4


@pytest.mark.parametrize(
    ("number", "cause"),
    [("45429", "spreadsheet"), ("45429.395", "spreadsheet"), ("45429,395", "spreadsheet"), ("17052024", "year last")],
)
def test_a_number_that_is_hardly_seconds_since_1970_is_refused_with_its_cause(table, number, cause):
    said = table.load_fails(f"id;lon;lat;at\nvan;1;1;{number}\n", "--time=at")
    assert "line 2" in said
    assert cause in said
    assert cause in table.fails(400, "PUT", "/features/van", point(1, 1, time=number))
    assert table.features() == {}
