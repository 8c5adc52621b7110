"""What a file says of its coordinates counts, or the file is refused."""

import json

import pytest

from bridges import box, collection, point

pytest_plugins = ["geo_fixtures"]

MERCATOR = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::3857"}}


@pytest.mark.parametrize(
    ("header", "row", "place"),
    [
        ("Longitude (W),Latitude (N)", "70.5,33.25", [-70.5, 33.25]),
        ("Longitude (°W),Latitude (°S)", "70.5,33.25", [-70.5, -33.25]),
        ("West Longitude,South Latitude", "70.5,33.25", [-70.5, -33.25]),
        ("lon_deg_west,lat_deg_north", "70.5,33.25", [-70.5, 33.25]),
        ("Longitude (E),Latitude (N)", "-70.5,-33.25", [-70.5, -33.25]),
        ("Longitude (E/W),Latitude (N/S)", "70.5,-33.25", [70.5, -33.25]),
        ("Longitude (negative west),Latitude (-S)", "70.5,-33.25", [70.5, -33.25]),
        ("WestLongitude,SouthLatitude", "70.5,33.25", [-70.5, -33.25]),
        ("LonW,LatN", "70.5,33.25", [-70.5, 33.25]),
        ("lon_s,lat_s", "70.5,33.25", [70.5, 33.25]),
        ("lon,lat", "70.5 W,33.25°S", [-70.5, -33.25]),
        ("lon,lon_ref,lat,lat_ref", "70.5,W,33.25,S", [-70.5, -33.25]),
        ("lat,N/S,lon,E/W", "33.25,N,70.5,W", [-70.5, 33.25]),
        ("GPSLongitude,GPSLongitudeRef,GPSLatitude,GPSLatitudeRef", "70.5,West,33.25,South", [-70.5, -33.25]),
        ("lon (rad),lat (rad)", "-1.5707963268,0.7853981634", [-90, 45]),
        ("longitudeE7,latitudeE7", "-705000000,332500000", [-70.5, 33.25]),
        ("lon_e7,lat_e7", "-705000000,332500000", [-70.5, 33.25]),
    ],
)
def test_a_hemisphere_or_unit_counts(table, header, row, place):
    table.load(f"id,{header}\nvan,{row}\n")
    assert table.places() == {"van": pytest.approx(place)}


def test_it_counts_in_columns_that_flags_name(table):
    table.load("id,Across (W),Up (S)\nvan,70.5,33.25\n", "--lon=Across (W)", "--lat=Up (S)")
    assert table.places() == {"van": [-70.5, -33.25]}


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("Longitude (W),Latitude", "-70.5,33.25", "ambiguous"),
        ("lon,lat", "70.5N,33.25E", "70.5N"),
        ("lon,lon_ref,lat", "70.5,Ouest,33.25", "no hemisphere"),
        ("Longitude (°O),Latitude (°N)", "70.5,33.25", "some languages"),
        ("lon (m),lat (m)", "70.5,33.25", "decimal degrees"),
        ("Longitude (DMS),Latitude (DMS)", "70.3015,33.1500", "decimal degrees"),
        ("lon_deg,lon_min,lat_deg,lat_min", "70,30,33,15", "minutes"),
    ],
)
def test_what_cannot_be_read_as_degrees_is_refused_with_its_cause(table, header, row, cause):
    assert cause in table.load_fails(f"id,{header}\nvan,{row}\n")
    assert table.features() == {}


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("source", ["file", "pipe"])
def test_a_crs_after_the_features_keeps_them_all_out(table, source, indent):
    text = json.dumps(collection(*(point(1, 1, id=number) for number in range(3000)), crs=MERCATOR), indent=indent)
    said = table.load_fails(text) if source == "file" else table.cli.fails("import", table.name, "-", feed=text)
    assert "3857" in said
    assert table.features() == {}


def test_a_crs_on_a_later_line_of_a_text_sequence_keeps_them_all_out(table):
    documents = [point(1, 1), collection(point(2, 2), crs=MERCATOR)]
    assert "3857" in table.load_fails("".join(f"\x1e{json.dumps(each)}\n" for each in documents))
    assert table.features() == {}


def test_a_crs_of_plain_degrees_may_come_last_and_a_list_of_features_has_none(table):
    table.load(collection(point(1, 1, id="van"), crs={"type": "name", "properties": {"name": "EPSG:4326"}}))
    table.load([point(2, 2, id="bus", properties={"name": "Night bus"})])
    assert table.places() == {"van": [1, 1], "bus": [2, 2]}


def test_http_refuses_a_crs_after_the_features(table):
    assert "3857" in table.fails(400, "POST", "/features", collection(point(1, 1), crs=MERCATOR))
    assert table.features() == {}


def test_http_refuses_a_polygon_in_another_crs(table):
    assert "3857" in table.fails(400, "POST", "/query", {"polygons": box(0, 0, 1, 1) | {"crs": MERCATOR}})
