"""A CSV column has one type, so that a filter finds every row that it should."""

import csv
import io
import json

import pytest

pytest_plugins = ["geo_fixtures"]

# A separator, and a longitude that shows the file's decimal mark.
POINT, COMMA = (",", "1.5"), (";", "1,5")


def sheet(fields, notation=POINT):
    text, (separator, lon) = io.StringIO(), notation
    rows = [[f"{number:06}", lon, 1, field] for number, field in enumerate(fields)]
    csv.writer(text, delimiter=separator).writerows([["id", "lon", "lat", "value"], *rows])
    return text.getvalue()


def values(table, **filter):
    """As JSON, in which true is not 1."""
    features = table.features(bbox=[0, 0, 2, 2], filter=filter)
    return json.dumps([features[name]["properties"].get("value") for name in sorted(features)])


@pytest.mark.parametrize(
    ("notation", "fields", "expected"),
    [
        (COMMA, ["6,75", "81,5", "90", "-0,5"], [6.75, 81.5, 90, -0.5]),
        (COMMA, ["1.234,5", "1.500", "12"], [1234.5, 1500, 12]),
        (COMMA, ["1\u00a0234,5", "1\u202f500"], [1234.5, 1500]),
        ((";", "1"), ["6.750", "81.125"], [6.75, 81.125]),
        ((";", "1"), ["6,750", "81,125"], [6.75, 81.125]),
        ((",", "1,5"), ["6,75", "90"], [6.75, 90]),
        (("\t", "1.5"), ["6.75", "1.500"], [6.75, 1.5]),
        (POINT, ["1,234.5", "1,500", "12"], [1234.5, 1500, 12]),
        (POINT, ["2.5", "0.30000000000000004", "104.71975511965977"], [2.5, 0.30000000000000004, 104.71975511965977]),
        (POINT, ["0.25", "1.5e-05"], [0.25, 1.5e-05]),
        (POINT, ["true", "False", "TRUE"], [True, False, True]),
        (POINT, ["3", "NA", "", "n/a", "NULL", "NaN", "-"], [3, *[None] * 6]),
    ],
)
def test_numbers_in_the_files_notation_and_booleans_in_any_case_are_typed(table, notation, fields, expected):
    table.load(sheet(fields, notation))
    assert values(table) == json.dumps(expected)


@pytest.mark.parametrize(
    "fields",
    [["12", "007"], ["14", "14X"], ["12", "1e5"], ["12", "12345678901234567890"], ["true", "1"], ["EU", "NA", "-"]],
)
def test_one_code_makes_the_whole_column_text(table, fields):
    table.load(sheet(fields))
    assert values(table) == json.dumps(fields)


@pytest.mark.parametrize("source", ["file", "pipe"])
def test_the_last_row_of_a_long_file_has_its_say(table, source):
    text = sheet(["14"] * 30_000 + ["14X"])
    table.cli.ok("import", table.name, table.file(text) if source == "file" else "-", feed=text)
    assert table.ok("GET", "/features/000000")["properties"] == {"value": "14"}


def test_filters_find_decimal_commas_and_booleans(table):
    table.load(sheet(["6,75", "81,5", "90"], COMMA))
    assert values(table, value={"gt": 50}) == "[81.5, 90]"
    table.load(sheet(["true", "False", "TRUE"]))
    assert values(table, value=True) == "[true, true]"


def test_the_value_that_keeps_numbers_from_being_numbers_is_pointed_out(table):
    said = table.load(sheet(["1.5", "2", "#DIV/0!", "4"]))
    assert 'line 4: "#DIV/0!" makes the column "value" text' in said
    assert "makes" not in table.load(sheet(["Quay", "12", "Mill"]))


def test_a_column_stays_text_when_asked(table):
    assert "postcode" in table.load_fails(sheet(["1.10"]), "--text=postcode")
    table.load(sheet(["1.10", "1.1"]), "--text=value")
    assert values(table) == '["1.10", "1.1"]'
