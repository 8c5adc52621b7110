"""Places and features, in the types of both APIs."""

from geospatial.ttypes import Feature, FeatureState, Point, Rectangle

CLEAN, DIRTY = FeatureState.CLEAN, FeatureState.DIRTY
HERE, THERE = Point(-122.411, 37.771), Point(151.21, -33.87)


def rectangle(west, south, east, north):
    return Rectangle(top_lt=Point(west, north), btm_rt=Point(east, south))


WORLD = rectangle(-180, -90, 180, 90)


def changed(feature, **fields):
    return Feature(**vars(feature) | fields)


def geojson(point, **properties):
    geometry = {"type": "Point", "coordinates": [point.x, point.y]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}
