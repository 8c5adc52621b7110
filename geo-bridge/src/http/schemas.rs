//! The forms of GeoJSON, filters and feeds. The bridge reads and writes those by hand, so no type implies them.

use fabriq_support::schema;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::Value;

use crate::Error;

/// For a schema that adds to another.
fn reference<T: JsonSchema>(generator: &mut SchemaGenerator) -> Value {
    generator.subschema_for::<T>().remove("$ref").expect("it has a name")
}

pub struct Version;

schema!(Version as "Version": |_| {
    "type": "integer",
    "minimum": 1,
    "description": "Rises with each write of a feature, but not by one.",
});

pub struct Next;

schema!(Next as "Next": |_| {
    "type": ["string", "null"],
    "description": "The `cursor` for the next page. Only null marks the last.",
});

pub struct Position;

schema!(Position as "Position": |_| {
    "type": "array",
    "description": "Longitude and latitude in WGS 84 degrees. An altitude is dropped.",
    "minItems": 2,
    "prefixItems": [
        { "type": "number", "minimum": -180, "maximum": 180 },
        { "type": "number", "minimum": -90, "maximum": 90 },
    ],
});

pub struct Point;

schema!(Point as "Point": |generator| {
    "type": "object",
    "required": ["type", "coordinates"],
    "properties": { "type": { "const": "Point" }, "coordinates": generator.subschema_for::<Position>() },
});

pub struct Corner;

schema!(Corner as "Corner": |_| {
    "type": "array",
    "description": "A `Position` whose longitude may go on past 180 degrees.",
    "minItems": 2,
    "prefixItems": [
        { "type": "number", "minimum": -360, "maximum": 360 },
        { "type": "number", "minimum": -90, "maximum": 90 },
    ],
});

pub struct Rings;

schema!(Rings as "Rings": |generator| {
    "type": "array",
    "items": { "type": "array", "items": generator.subschema_for::<Corner>(), "minItems": 4 },
    "minItems": 1,
    "description": "The outer ring, then the holes. Each ends where it began, and may wind either way.",
});

pub struct Polygons;

schema!(Polygons as "Polygons": |generator| {
    "description": "Up to 100,000 vertices. An edge is straight between its two longitudes, as in RFC 7946, so to \
        cross 180 degrees go on past it. An edge over 270 degrees is refused as ambiguous, unless it \
        ends on -180 or 180 or runs along a pole.",
    "oneOf": [
        {
            "type": "object",
            "required": ["type", "coordinates"],
            "properties": { "type": { "const": "Polygon" }, "coordinates": generator.subschema_for::<Rings>() },
        },
        {
            "type": "object",
            "required": ["type", "coordinates"],
            "properties": {
                "type": { "const": "MultiPolygon" },
                "coordinates": { "type": "array", "items": generator.subschema_for::<Rings>(), "minItems": 1 },
            },
        },
    ],
});

pub struct Crs;

schema!(Crs as "Crs": |_| { "description": "If present, it must name CRS84, or EPSG 4326, 4979, 4269 or 4258." });

pub struct NewFeature;

schema!(NewFeature as "NewFeature": |generator| {
    "description": "A Feature with a point, or a bare Point. One that the bridge gave out, and so has a `cell`, may \
        keep its `version`, `state`, `expires_at` and `distance`, which have no effect. Other members \
        are refused.",
    "type": "object",
    "oneOf": [
        {
            "type": "object",
            "required": ["type", "geometry"],
            "properties": { "type": { "const": "Feature" }, "geometry": generator.subschema_for::<Point>() },
        },
        generator.subschema_for::<Point>(),
    ],
    "properties": {
        "id": {
            "type": ["string", "number", "null"],
            "description": "1 to 512 bytes. A number becomes text.",
        },
        "properties": { "type": ["object", "null"], "description": "Up to 30,000 bytes as compact JSON." },
        "time": {
            "type": ["string", "number", "null"],
            "description": "When it was there: a date and time (UTC unless it has a zone), or seconds, milli-, micro- or \
                nanoseconds since 1970. Eight, twelve or fourteen digits are a date, with the year first. It may \
                be at most 15 minutes ahead of the cluster's clock.",
        },
        "bbox": { "description": "Has no effect." },
        "crs": generator.subschema_for::<Crs>(),
        "cell": { "type": "string", "description": "Marks a feature that the bridge gave out." },
    },
    "dependentSchemas": {
        "cell": { "properties": { "version": {}, "state": {}, "expires_at": {}, "distance": {} } },
    },
    "unevaluatedProperties": false,
});

pub struct NewCollection;

schema!(NewCollection as "NewCollection": |generator| {
    "type": "object",
    "description": "A FeatureCollection. Its `name`, `bbox` and `next` have no effect, so that an export or a \
        query's page can be posted as it is.",
    "required": ["features"],
    "properties": {
        "features": { "type": "array", "items": generator.subschema_for::<NewFeature>(), "maxItems": 10000 },
        "crs": generator.subschema_for::<Crs>(),
        "type": {},
        "name": {},
        "bbox": {},
        "next": {},
    },
    "additionalProperties": false,
});

pub struct Feature;

schema!(Feature as "Feature": |generator| {
    "type": "object",
    "required": ["type", "id", "geometry", "properties", "version", "state", "cell"],
    "properties": {
        "type": { "const": "Feature" },
        "id": { "type": "string" },
        "geometry": generator.subschema_for::<Point>(),
        "properties": { "type": "object" },
        "version": generator.subschema_for::<Version>(),
        "state": { "enum": ["clean", "dirty"] },
        "cell": {
            "type": "string",
            "pattern": "^[0-3]{17}$",
            "description": "Its quadkey on a grid of plain longitude and latitude.",
        },
        "time": {
            "type": "string",
            "format": "date-time",
            "description": "The latest time that a write gave it.",
        },
        "expires_at": { "type": "string", "format": "date-time" },
        "distance": { "type": "number", "description": "In metres. Only in answers to `nearest`." },
    },
});

pub struct PastFeature;

schema!(PastFeature as "PastFeature": |generator| {
    "type": "object",
    "required": ["written_at"],
    "properties": { "written_at": { "type": "string", "format": "date-time", "description": "By the cluster's clock." } },
    "oneOf": [
        generator.subschema_for::<Feature>(),
        {
            "required": ["type", "id", "geometry", "version", "ended"],
            "properties": { "geometry": { "type": "null" }, "ended": { "enum": ["deleted", "expired"] } },
        },
    ],
});

pub struct Proximity;

schema!(Proximity as "Proximity": |generator| {
    "type": "object",
    "description": "Pairs in place of an area. It needs `admin` on the other table too, and has no margin, dwell or silence.",
    "required": ["near"],
    "properties": {
        "near": {
            "type": "object",
            "required": ["table", "metres"],
            "properties": {
                "table": { "type": "string", "description": "It may be the watch's own." },
                "metres": { "type": "number", "exclusiveMinimum": 0, "maximum": 100_000 },
                "pair_by": { "type": ["string", "null"], "description": "Both must have the same value of this property." },
            },
            "additionalProperties": false,
        },
        "filter": generator.subschema_for::<Filter>(),
    },
});

pub struct Operators;

schema!(Operators as "Operators": |_| {
    "type": "object",
    "properties": {
        "eq": {},
        "ne": {},
        "lt": {},
        "le": {},
        "gt": {},
        "ge": {},
        "in": { "type": "array" },
        "exists": { "type": "boolean" },
    },
    "additionalProperties": false,
});

pub struct Filter;

schema!(Filter as "Filter": |generator| {
    "type": ["object", "null"],
    "additionalProperties": { "anyOf": [generator.subschema_for::<Operators>(), { "not": { "type": "object" } }] },
    "examples": [{ "route": "14", "speed": { "gt": 5 } }],
    "description": "By property, a value to equal or an object of operators. All must hold. An absent property is \
        null, and a number compares with text that spells one. Up to 1,000 terms.",
});

pub struct Area;

schema!(Area as "Area": |generator| {
    "type": "object",
    "description": "The boundary is inside.",
    "properties": {
        "bbox": {
            "type": "array",
            "items": { "type": "number" },
            "minItems": 4,
            "maxItems": 4,
            "description": "West, south, east, north. With west beyond east, it crosses 180 degrees.",
        },
        "circle": {
            "type": "array",
            "items": { "type": "number" },
            "minItems": 3,
            "maxItems": 3,
            "description": "Longitude, latitude, and a radius of 0 or more metres.",
        },
        "polygons": generator.subschema_for::<Polygons>(),
        "corridor": {
            "type": "object",
            "description": "All that is within `metres` of a line.",
            "required": ["line", "metres"],
            "properties": {
                "line": { "type": "object", "description": "A GeoJSON LineString or MultiLineString." },
                "metres": { "type": "number", "exclusiveMinimum": 0, "maximum": 100_000 },
            },
            "additionalProperties": false,
        },
        "filter": generator.subschema_for::<Filter>(),
    },
    "oneOf": [{ "required": ["bbox"] }, { "required": ["circle"] }, { "required": ["polygons"] }, { "required": ["corridor"] }],
});

pub struct AreaQuery;

schema!(AreaQuery as "AreaQuery": |generator| {
    "$ref": reference::<Area>(generator),
    "type": "object",
    "properties": {
        "limit": {
            "type": ["integer", "null"],
            "minimum": 0,
            "maximum": 10000,
            "default": 1000,
            "description": "The most features in the page; 0 counts as 1.",
        },
        "cursor": { "type": ["string", "null"], "description": "The `next` of the page before." },
    },
    "unevaluatedProperties": false,
});

pub struct NearestQuery;

schema!(NearestQuery as "NearestQuery": |generator| {
    "type": "object",
    "required": ["nearest"],
    "properties": {
        "nearest": {
            "type": "array",
            "description": "Longitude, latitude, and how many, up to 10,000.",
            "minItems": 3,
            "maxItems": 3,
            "prefixItems": [{ "type": "number" }, { "type": "number" }, { "type": "integer", "minimum": 0 }],
        },
        "filter": generator.subschema_for::<Filter>(),
        "limit": {
            "type": ["integer", "null"],
            "minimum": 0,
            "description": "Lowers the number asked for.",
        },
        "cursor": { "type": "null", "description": "There is one page." },
    },
    "additionalProperties": false,
});

pub struct Page;

schema!(Page as "Page": |generator| {
    "type": "object",
    "description": "A page may be short or empty and still have a `next`.",
    "required": ["type", "features", "next"],
    "properties": {
        "type": { "const": "FeatureCollection" },
        "features": { "type": "array", "items": generator.subschema_for::<Feature>() },
        "next": generator.subschema_for::<Next>(),
    },
});

pub struct WatchSettings;

schema!(WatchSettings as "WatchSettings": |generator| {
    "oneOf": [generator.subschema_for::<Area>(), generator.subschema_for::<Proximity>()],
    "type": "object",
    "required": ["queue"],
    "properties": {
        "queue": {
            "type": "string",
            "description": "A queue or topic, other than a table's change queue.",
        },
        "events": {
            "type": ["array", "null"],
            "items": { "enum": ["enter", "update", "exit", "dwell", "silent"] },
            "minItems": 1,
            "default": ["enter", "update", "exit"],
        },
        "margin": {
            "type": ["number", "null"],
            "minimum": 0,
            "maximum": 10000,
            "default": 0,
            "description": "A feature that has entered leaves only when it is more than this many metres outside.",
        },
        "dwell": {
            "type": ["string", "number", "null"],
            "description": "Such as `5m`, or seconds. A feature that stays inside for so long gets a `dwell`.",
        },
        "silence": {
            "type": ["string", "number", "null"],
            "description": "The same. A feature inside that has no report for so long gets a `silent`.",
        },
        "properties": { "type": ["object", "null"], "description": "Its notifications carry them." },
        "expires_at": { "type": ["string", "null"], "format": "date-time", "description": "When it is removed." },
        "name": { "type": "string", "description": "In a request, it must be the name in the path." },
    },
});

pub struct NewWatch;

schema!(NewWatch as "NewWatch": |generator| { "$ref": reference::<WatchSettings>(generator), "unevaluatedProperties": false });

pub struct Watch;

schema!(Watch as "Watch": |generator| {
    "$ref": reference::<WatchSettings>(generator),
    "required": ["name", "filter", "events", "margin"],
    "properties": {
        "edges": {
            "const": "shortest",
            "description": "The watch is of data format 1, and its edges of over 180 degrees go the short way, across 180. \
                A request cannot have this.",
        },
    },
});

pub struct Notification;

schema!(Notification as "Notification": |generator| {
    "type": "object",
    "description": "The body of a message on a watch's queue, keyed by `id`. An `overflow` says that the watch has \
        ended, and has null for the last four.",
    "required": ["event", "reason", "table", "watch", "id", "version", "old", "new"],
    "properties": {
        "event": { "enum": ["enter", "update", "exit", "dwell", "silent", "overflow"] },
        "reason": {
            "enum": [
                "created",
                "moved",
                "changed",
                "filter",
                "snapshot",
                "reshaped",
                "deleted", "expired", "unwatched",
                "stayed", "no_report", "resumed",
                "queue_full",
            ],
        },
        "table": { "type": "string" },
        "watch": { "type": "string" },
        "watch_properties": { "type": "object", "description": "Only if the watch has some." },
        "other": { "$ref": reference::<Feature>(generator), "description": "Only of a `near` watch: the second feature." },
        "distance": { "type": ["number", "null"], "description": "With `other`: in metres, unless one of them is gone." },
        "id": { "type": ["string", "null"] },
        "version": { "oneOf": [generator.subschema_for::<Version>(), { "type": "null" }] },
        "old": { "oneOf": [generator.subschema_for::<Feature>(), { "type": "null" }] },
        "new": { "oneOf": [generator.subschema_for::<Feature>(), { "type": "null" }] },
    },
});

pub struct Viewport;

schema!(Viewport as "Viewport": |generator| {
    "$ref": reference::<Area>(generator),
    "type": "object",
    "properties": {},
    "unevaluatedProperties": false,
});

pub struct Hello;

schema!(Hello as "Hello": |generator| {
    "$ref": reference::<Area>(generator),
    "type": "object",
    "required": ["auth"],
    "properties": { "auth": { "type": "string", "description": "KEY:SECRET" } },
    "unevaluatedProperties": false,
});

pub struct Crossing;

schema!(Crossing as "Crossing": |_| {
    "type": "object",
    "required": ["watch", "event", "reason"],
    "properties": {
        "watch": { "type": "string" },
        "event": { "enum": ["enter", "exit", "dwell", "silent", "update"] },
        "other": { "type": "string", "description": "Only in `pairs`: the id of the second feature." },
        "reason": {
            "enum": [
                "created",
                "moved",
                "changed",
                "filter",
                "snapshot",
                "reshaped",
                "deleted", "expired", "unwatched",
                "stayed", "no_report", "resumed",
            ],
        },
    },
});

pub struct Change;

schema!(Change as "Change": |generator| {
    "type": "object",
    "required": ["id", "version", "feature", "fences"],
    "properties": {
        "id": { "type": "string" },
        "version": generator.subschema_for::<Version>(),
        "feature": { "oneOf": [generator.subschema_for::<Feature>(), { "type": "null" }] },
        "fences": {
            "type": "array",
            "items": generator.subschema_for::<Crossing>(),
            "maxItems": 100,
            "description": "The exits come first.",
        },
    },
});

pub struct FeedMessage;

schema!(FeedMessage as "FeedMessage": |generator| {
    "oneOf": [
        {
            "type": "object",
            "required": ["type"],
            "properties": { "type": { "const": "reset" } },
        },
        {
            "type": "object",
            "required": ["type", "features"],
            "properties": {
                "type": { "const": "snapshot" },
                "features": { "type": "array", "items": generator.subschema_for::<Feature>() },
            },
        },
        {
            "type": "object",
            "required": ["type"],
            "properties": { "type": { "const": "ready" } },
        },
        {
            "type": "object",
            "required": ["type", "changes"],
            "properties": {
                "type": { "const": "changes" },
                "changes": { "type": "array", "items": generator.subschema_for::<Change>() },
            },
        },
        {
            "type": "object",
            "required": ["type", "pairs"],
            "properties": {
                "type": { "const": "pairs" },
                "pairs": {
                    "type": "array",
                    "items": {
                        "type": "object",
                        "required": ["id", "fences"],
                        "properties": {
                            "id": { "type": "string" },
                            "fences": { "type": "array", "items": generator.subschema_for::<Crossing>() },
                        },
                    },
                },
            },
        },
        {
            "type": "object",
            "required": ["type"],
            "properties": { "type": { "const": "heartbeat" } },
        },
        {
            "type": "object",
            "required": ["type", "error"],
            "properties": { "type": { "const": "error" }, "error": generator.subschema_for::<Error>() },
        },
    ],
});
