"""Zones, routes and tracks as GIS programs and recorders save them."""

import io
import zipfile

import pytest
import shapefile

from bridges import notifications

pytest_plugins = ["geo_fixtures"]

OUTER = [(0, 0), (0, 4), (4, 4), (4, 0), (0, 0)]
HOLE = [(1, 1), (2, 1), (2, 2), (1, 2), (1, 1)]
ISLAND = [(6, 0), (6, 1), (7, 1), (7, 0), (6, 0)]
GEOGRAPHIC = 'GEOGCS["GCS_{0}",DATUM["D_{0}",SPHEROID["S",6378137.0,298.257]],UNIT["Degree",0.0174532925199433]]'
WGS_84 = GEOGRAPHIC.format("WGS_1984")


def zipped(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as parts:
        for name, content in files.items():
            parts.writestr(name, content)
    return archive.getvalue()


def layer(system=WGS_84, encoding="utf-8"):
    """The hole follows the island, which is not the ring that it is in."""
    parts = {ending: io.BytesIO() for ending in ("shp", "shx", "dbf")}
    with shapefile.Writer(**parts, encoding=encoding) as writer:
        writer.field("name", "C")
        writer.field("fee", "N")
        writer.poly([OUTER, ISLAND, HOLE])
        writer.record("Café", 3)
    files = {f"zones/Z.{ending.upper()}": part.getvalue() for ending, part in parts.items()}
    return {**files, "zones/Z.prj": system, "zones/Z.cpg": encoding, "__MACOSX/zones/._Z.shp": ""}


def boundary(side, ring):
    corners = "\n".join(f"{lon},{lat},0" for lon, lat in ring)
    return f"<{side}BoundaryIs><LinearRing><coordinates>{corners}</coordinates></LinearRing></{side}BoundaryIs>"


def text(*rings):
    return "({})".format(", ".join("({})".format(", ".join(f"{lon} {lat}" for lon, lat in ring)) for ring in rings))


PIN = "<Point><coordinates>3,3</coordinates></Point>"
KML = f"""<?xml version="1.0" encoding="UTF-8"?>
<kml xmlns="http://www.opengis.net/kml/2.2"><Document><Folder><name>Zones</name>
<Placemark><name>A pin</name>{PIN}</Placemark>
<Placemark><name>Café</name><ExtendedData><Data name="fee"><value>3</value></Data></ExtendedData>
<MultiGeometry>{PIN}<Polygon>{boundary("outer", OUTER)}{boundary("inner", HOLE)}</Polygon>
<Polygon>{boundary("outer", ISLAND)}</Polygon></MultiGeometry></Placemark></Folder></Document></kml>"""
WKT = f"MULTIPOLYGON ({text(OUTER, HOLE)}, {text(ISLAND)})"
ZONES = {
    "KML": KML,
    "KML in UTF-16": KML.encode("utf-16"),
    "KML with character data": KML.replace(">3<", "><![CDATA[3]]><").replace("Zones", "<![CDATA[<b>&]]>"),
    "KMZ": zipped({"doc.kml": KML}),
    "shapefile": zipped(layer()),
    "shapefile in Latin letters": zipped(layer(encoding="cp1252")),
    "WKT": f'name,WKT,fee\nCafé,"{WKT}",3\n',
    "WKT from a spreadsheet": f"\ufeffZones\r\n\r\nname;Shape;fee\r\n;;\r\nCafé;{WKT.lower()};3\r\n",
    "WKT under a padded title": f'Zones,,\nWKT,name,fee\n"{WKT}",Café,3\n',
    "WKT first, with semicolons": f'WKT;name;fee\n"{WKT}";Café;3\n',
    "WKT from PostGIS": f"geom\tname\tfee\nSRID=4326;{WKT}\tCafé\t3\n",
}
GPX = """<?xml version="1.0" encoding="UTF-8"?>
<gpx version="1.1" creator="a recorder" xmlns="http://www.topografix.com/GPX/1/1"><trk><name>van</name><trkseg>
<trkpt lat="1" lon="0"><ele>12.5</ele><time>2026-03-25T14:05:00+01:00</time></trkpt>
<trkpt lat="1" lon="1"><time>2026-03-25T13:06:00Z</time></trkpt>
<trkpt lat="2" lon="1"><ele>14</ele><time>2026-03-25T13:07:00Z</time></trkpt></trkseg></trk></gpx>"""


def add(table, content, flag="--polygons", metres=""):
    return ["watch", "add", table.name, "--queue", table.queue, flag, f"{table.file(content)}{metres}"]


def holds(table, lon, lat):
    return bool(table.ok("GET", f"/watches?at={lon},{lat}")["watches"])


@pytest.mark.parametrize("kind", ZONES)
def test_each_format_gives_the_same_zone(table, kind):
    assert table.cli.ok(*add(table, ZONES[kind])).splitlines() == ["Café"]
    assert str(table.watches()["Café"]["properties"]["fee"]) == "3"
    assert [holds(table, *at) for at in [(3, 3), (1.5, 1.5), (6.5, 0.5), (5, 1)]] == [True, False, True, False]


REFUSED = {
    "WGS_1984_UTM_Zone_33N": zipped(layer(f'PROJCS["WGS_1984_UTM_Zone_33N",{WGS_84}]')),
    "GCS_Tokyo": zipped(layer(GEOGRAPHIC.format("Tokyo"))),
    "ED50": zipped(layer('GEOGCS["ED50",DATUM["European_Datum_1950",TOWGS84[-87,-98,-121,0,0,0,0]]]')),
    "1 shapes and 0 records": zipped({**layer(), "zones/Z.DBF": layer()["zones/Z.DBF"].replace(b"\r Caf", b"\r*Caf")}),
    "no header": f'Café,"{WKT}"\nDocks,"{WKT}"\n',
    "coordinates are empty": KML.replace("<coordinates>3,3</coordinates>", "<coordinates/>"),
    "a point's coordinates": KML.replace(PIN, "<Point/>"),
    "27700": f'name,geom\nCafé,"SRID=27700;{WKT}"\n',
    "projected": 'name,geom\nCafé,"POLYGON ((500000 0, 500100 0, 500100 100, 500000 0))"\n',
    "line 3: its geometry is not valid WKT": f'name,geom\nCafé,"{WKT}"\nDocks,"POLYGON ((0 0, 1"\n',
    "one layer": zipped({**layer(), "other.shp": ""}),
    ".dbf": zipped({name: part for name, part in layer().items() if not name.endswith("DBF")}),
    "not a valid shapefile": zipped({**layer(), "zones/Z.SHP": layer()["zones/Z.SHP"][:150]}),
    "cut off": KML[: KML.index("<value>")],
    "128": "<kml>" + "<Folder>" * 100_000,
    "no polygon": GPX,
    "a column of WKT": "name,geom\n",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_file_that_cannot_be_used_is_refused_with_its_cause(table, cause):
    assert cause in table.cli.fails(*add(table, REFUSED[cause]))
    assert table.watches() == {}


def test_a_track_is_one_feature_that_moves(cli, table):
    table.watch("corner", bbox=[0.5, 0.5, 1.5, 1.5])
    table.load(GPX)
    assert notifications(cli, table.queue, 2) == [("enter", "corner", "van"), ("exit", "corner", "van")]
    [van] = table.features().values()
    assert (van["geometry"]["coordinates"], van["time"]) == ([1, 2], "2026-03-25T13:07:00Z")
    assert van["properties"] == {"ele": 14}


def test_tracks_without_names_stay_apart(table):
    unnamed = GPX.replace("<name>van</name>", "")
    for track in [unnamed, unnamed, unnamed.replace('lon="0"', 'lon="5"')]:
        table.load(track)
    assert len(table.features()) == 2


def test_pins_are_imported_as_points(table):
    table.load(f'<kml><Placemark id="gate"><name>Gate</name>{PIN}</Placemark></kml>')
    assert table.places() == {"gate": [3, 3]}


@pytest.mark.parametrize("route", [GPX, 'name,wkt\nvan,"LINESTRING (0 1, 1 1, 1 2)"\n'], ids=["GPX", "WKT"])
def test_a_corridor_tells_when_a_van_leaves_its_route(cli, table, route):
    assert table.cli.ok(*add(table, route, "--line", ",100"), "--events=enter,exit").splitlines() == ["van"]
    for lon, lat in [(0.5, 1.0008), (1.0008, 1.5), (1.001, 1.5)]:
        table.put("a", lon, lat)
    heard = cli.lines("pop", table.queue, "--count=2", "--wait=30s")
    assert [(each["event"], each["new"]["geometry"]["coordinates"][0]) for each in heard] == [
        ("enter", 0.5),
        ("exit", 1.001),
    ]
