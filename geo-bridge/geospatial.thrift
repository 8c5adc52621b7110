// The Thrift API of geo-bridge: the features of one table. The manual is docs/thrift.md.

namespace java fabriq.geospatial
namespace py geospatial

/** A position in WGS 84 degrees. */
struct Point {
  /** Longitude, from -180 to 180. */
  1: double x
  /** Latitude, from -90 to 90. */
  2: double y
}

/** Its boundary is inside. With top_lt.x beyond btm_rt.x, it crosses 180 degrees. */
struct Rectangle {
  /** The north-west corner. */
  1: Point top_lt
  /** The south-east corner. */
  2: Point btm_rt
}

enum FeatureState {
  CLEAN = 1
  /** It has edits that are neither saved nor reverted. */
  DIRTY = 2
}

struct Feature {
  /** The quadkey of the point's cell. The server sets it, and ignores the one that it is sent. */
  1: string grid
  2: string id
  3: Point point
  4: FeatureState state
  /** A JSON object on one line is the feature's properties. Any other text is its property "payload". */
  5: string payload
}

/** The request is at fault, and changed nothing. */
exception InvalidFeature {
  1: string message
}

exception NotFound {
  1: string message
}

/** The cluster did not serve the request. */
exception Unavailable {
  1: string message
  /** A write may have been stored all the same. */
  2: bool outcome_unknown
}

service Geospatial {
  /** Stores a clean feature under a new id. */
  Feature createFeature(1: Point point, 2: string payload)
    throws (1: InvalidFeature invalid, 2: Unavailable unavailable)

  Feature getFeature(1: string id)
    throws (1: InvalidFeature invalid, 2: Unavailable unavailable, 3: NotFound not_found)

  /** A rectangle with more than 10,000 features, or 16 MiB of payloads, is invalid. */
  list<Feature> getFeaturesInRect(1: Rectangle rect)
    throws (1: InvalidFeature invalid, 2: Unavailable unavailable)

  /**
   * Replaces the point and the payload; the last writer wins. With the state DIRTY this is an edit, and otherwise the
   * feature is left clean. False if there is no such feature.
   */
  bool updateFeature(1: Feature feature)
    throws (1: InvalidFeature invalid, 2: Unavailable unavailable)

  /** Reads only the id. False if there is no such feature. */
  bool deleteFeature(1: Feature feature)
    throws (1: InvalidFeature invalid, 2: Unavailable unavailable)
}
