"""A file that an import cannot read is named for what it is, and text is read in the encoding that it has."""

import gzip
import io
import json
import zipfile
from contextlib import suppress

import pytest

from bridges import point
from harness import eventually, peak_memory_mib

pytest_plugins = ["geo_fixtures"]

SHEET = "id,lon,lat,name\nvan,1,1,Café Müller\n"
FEATURE = json.dumps(point(1, 1, id="van", properties={"name": "Café Müller"}), ensure_ascii=False)


def zipped():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("places.csv", SHEET)
    return archive.getvalue()


FORMATS = {
    "XML": '<?xml version="1.0" encoding="UTF-8"?>\n<osm><node lat="2" lon="1"/></osm>\n',
    "zip": zipped(),
    "gzip": gzip.compress(SHEET.encode()),
    "Parquet": b"PAR1\x15\x04\x15\x10",
    "shapefile": b"\0\0\x27\x0a\0\0\0\0",
    "xls": bytes.fromhex("d0cf11e0a1b11ae10000"),
    "GeoPackage": b"SQLite format 3\0\x10\0",
}


@pytest.mark.parametrize("kind", FORMATS)
def test_another_format_is_named(table, kind):
    polygons = ["--polygons", table.file(FORMATS[kind])]
    for said in (table.load_fails(FORMATS[kind]), table.cli.fails("query", table.name, *polygons)):
        assert kind in said.partition("the file is")[2], said
        assert "convert it" in said


def names(table):
    return [feature["properties"]["name"] for feature in table.features().values()]


@pytest.mark.parametrize("text", [SHEET, FEATURE], ids=["csv", "geojson"])
@pytest.mark.parametrize(
    ("codec", "flags"),
    [
        ("cp1252", ["--encoding=windows-1252"]),
        ("utf-16-le", ["--encoding=utf-16le"]),
        ("utf-16", []),
        ("utf-8-sig", []),
    ],
)
def test_text_is_read_in_the_encoding_that_a_flag_or_its_mark_names(table, text, codec, flags):
    table.load(text.encode(codec), *flags)
    assert names(table) == ["Café Müller"]


@pytest.mark.parametrize("text", [SHEET, FEATURE, "id,lon,lat,Straße\nvan,1,1,Kai\n"], ids=["row", "geojson", "header"])
def test_text_that_is_not_utf_8_is_refused_with_advice(table, text):
    assert "--encoding" in table.load_fails(text.encode("cp1252"))
    assert table.features() == {}


@pytest.mark.parametrize("encoding", ["utf-8", "shift_jis"])
def test_bytes_that_do_not_fit_the_named_encoding_are_not_stored_as_others(table, encoding):
    table.load_fails(b"id,lon,lat,name\nvan,1,1,caf\x81\xff\n", f"--encoding={encoding}")
    assert table.features() == {}


@pytest.mark.parametrize("start", ["", "bus,2,2,"], ids=["empty", "with a point"])
def test_a_row_of_millions_of_commas_takes_memory_near_its_size(table, start):
    def has_ended():
        with suppress(IndexError):  # One that has just ended has no memory to tell of.
            peaks.append(peak_memory_mib(process))
        return process.poll() is not None

    peaks, content = [], SHEET + start + "," * 15_000_000 + "\ncab,3,3,\n"
    with table.cli.start("import", table.name, table.file(content)) as process:
        eventually(has_ended, "the import to end", within=60, every=0.005)
    assert max(peaks) < 100
    assert {"van", "cab"} <= table.features().keys()
